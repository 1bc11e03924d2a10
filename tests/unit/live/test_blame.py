import numpy as np
import onnxruntime
import pytest

from policy_engine.live import blame
from policy_engine.runtime.settings import NO_SPINNING, THREADS
from tests.support import models
from tests.unit.live.selections import rewritten, select

GRAPH = "g (float[n] x, int64[1] at) => (float[2] y) { a = Gather(x, at) b = Reshape(x, two) y = Add(a, b) }"
GOOD = {"x": np.float32([1, 2]), "at": np.int64([0])}
INSIDE = GOOD | {"x": np.float32([1, 2, 3])}
LEAN = {"session": {"enable_cpu_mem_arena": False}}


@pytest.fixture
def model(tmp_path):
    return models.from_text(tmp_path / "m.onnx", GRAPH, two=np.int64([2]))


def error_of(model, feed, names=None, options=None):
    """ORT's own words, so that a release that changes them is noticed."""
    with pytest.raises(Exception) as caught:
        onnxruntime.InferenceSession(model).run(names, feed, options)
    return repr(caught.value)


def test_wrong_names_types_and_ranks_and_a_request_to_stop_are_the_callers(model, policy_of):
    selection, stop = rewritten(select(policy_of, model)), onnxruntime.RunOptions()
    stop.terminate = True
    errors = [
        error_of(model, {}),
        error_of(model, GOOD, names=["absent"]),
        error_of(model, GOOD | {"absent": GOOD["x"]}),
        error_of(model, GOOD | {"x": np.float64([1, 2])}),
        error_of(model, GOOD | {"x": np.float32([[1, 2]])}),
        error_of(model, GOOD | {"at": np.int64([0, 0])}),
        error_of(model, GOOD, options=stop),
    ]
    assert [error for error in errors if not blame.is_callers_mistake(error, selection)] == []


def test_an_index_out_of_range_is_the_callers_on_its_own_graph(model, policy_of):
    assert blame.is_callers_mistake(error_of(model, GOOD | {"at": np.int64([9])}), select(policy_of, model))


def test_a_nodes_error_is_the_callers_only_on_its_own_graph_on_the_cpu(model, policy_of):
    plain, error = select(policy_of, model), error_of(model, INSIDE)
    choices = plain, select(policy_of, model, **LEAN), rewritten(plain)
    choices += (select(policy_of, model, provider="standin"),)
    assert [blame.is_callers_mistake(error, each) for each in choices] == [True, True, False, False]


def test_a_wrong_shape_may_be_the_fault_of_fixed_shapes(model, policy_of):
    selection = select(policy_of, model)
    pinned = selection._replace(spec=selection.spec._replace(pin=object()))
    assert not blame.is_callers_mistake(error_of(model, GOOD | {"at": np.int64([0, 0])}), pinned)


def test_an_unknown_error_is_the_callers_only_where_nothing_but_threads_differ(model, policy_of):
    threads = select(policy_of, model, session={THREADS: 3}, config=NO_SPINNING)
    choices = threads, select(policy_of, model, overrides=LEAN), select(policy_of, model, **LEAN)
    assert [blame.is_callers_mistake("Fail('odd')", each) for each in choices] == [True, True, False]


def test_errors_that_differ_in_sizes_are_of_one_kind(model, policy_of):
    feeds = INSIDE, GOOD | {"x": np.ones(77, np.float32)}, GOOD | {"at": np.int64([9])}
    three, many, index = (
        blame.kind_of(error_of(model, feed), select(policy_of, model), feed) for feed in feeds
    )
    assert three == many != index
