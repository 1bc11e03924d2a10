"""A request that plain ORT answers is answered. One that it refuses costs no second session."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest

from policy_engine import Engine, InferenceSession
from tests.integration.live.conftest import FEED, RIGHT, answer, is_rewritten
from tests.integration.live.steering import (
    LEAN,
    any_release_switches,  # noqa: F401
    count_openings,
    look,
)
from tests.support import models

pytestmark = pytest.mark.filterwarnings("ignore:.*switched back")

POSITIONS = "g (float[n] x) => (float[n] y) { end = Shape(x) own = Slice(table, start, end) y = Add(x, own) }"
LOOKUP = "g (int64[n] at) => (float[n] y) { y = Gather(table, at) }"


@pytest.fixture
def lean(policy_of):
    return Engine(policy_of(["lean"], candidates=LEAN, measure=False))


@pytest.fixture
def shrinking():
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    return options


@pytest.fixture
def on_another_model(tmp_path, policy_of):
    """Opens m.onnx, and has it switch to m.other.onnx on this feed."""

    def start(feed):
        other = {"provider": "cpu", "model": "{stem}.other.onnx", "accuracy": {"min_cosine": 0.99}}
        engine = Engine(policy_of(["other"], candidates={"other": other}), workers=1024)
        session = InferenceSession(tmp_path / "m.onnx", engine=engine)
        session.run(None, feed)
        assert session.tune().candidate == "other"
        session._ort_policy.switcher.end_validation()
        assert look(session)._ort_policy_dispatcher.retired == []
        return session

    return start


@pytest.fixture
def on_fewer_positions(tmp_path, on_another_model):
    """The caller's model takes 20,000 positions, and the one that serves takes half as many."""
    for name, size in (("m.onnx", 20_000), ("m.other.onnx", 10_000)):
        models.from_text(tmp_path / name, POSITIONS, table=np.ones(size, np.float32), start=np.int64([0]))
    return on_another_model(positions(3))


def positions(count):
    return {"x": np.ones(count, np.float32)}


@pytest.mark.slow
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_run_may_shrink_an_arena_that_the_policy_turned_off(live, model, lean, shrinking, is_deleted):
    session = live(engine=lean)
    assert session.decision.candidate == "lean"
    if is_deleted:
        model.unlink()
    assert (session.run(None, FEED, shrinking)[0].tolist(), session.decision) == (RIGHT, None)
    assert look(session).decision is None


@pytest.mark.slow
def test_an_async_run_is_repeated_too(live, lean, shrinking):
    session, replies = live(engine=lean), queue.Queue()
    session.run_async(None, FEED, lambda *reply: replies.put(reply), "data", shrinking)
    [output], *rest = replies.get(timeout=90)
    assert (output.tolist(), rest) == (RIGHT, ["data", ""])


@pytest.mark.slow
def test_a_size_that_another_model_refuses_is_answered(on_fewer_positions):
    assert answer(on_fewer_positions, positions(15_000)) == [2] * 15_000
    assert on_fewer_positions.decision is None


@pytest.mark.slow
def test_a_size_that_both_models_refuse_does_not_cost_that_answer(on_fewer_positions):
    with pytest.raises(Exception, match="Add node"):
        answer(on_fewer_positions, positions(25_000))
    assert answer(on_fewer_positions, positions(15_000)) == [2] * 15_000


@pytest.mark.slow
def test_an_index_that_only_another_model_lacks_is_answered(tmp_path, on_another_model):
    """As of a model that was exported for fewer positions."""
    for name, size in (("m.onnx", 512), ("m.other.onnx", 128)):
        models.from_text(tmp_path / name, LOOKUP, table=np.arange(size, dtype=np.float32))
    assert answer(on_another_model({"at": np.int64([1, 2, 3])}), {"at": np.int64([300])}) == [300]


@pytest.mark.slow
def test_a_size_that_a_rewrite_refuses_is_answered(model, install_plugin, policy_of, monkeypatch):
    source = """
        from policy_engine.plugin import Transform, hookimpl
        from tests.support.transforming import _ending_in
        apply = _ending_in(
            "start = Constant<value = int64[1] {0}>()",
            "end = Constant<value = int64[1] {50000}>()",
            "some = Slice(right, start, end)",
            "y = Max(right, some)",
        )
        @hookimpl
        def ort_policy_transforms():
            return [Transform(name="few-rows", exact=True, applies=lambda _: True, apply=apply)]
    """
    install_plugin("few_rows", source)
    monkeypatch.setenv("STANDIN_REWRITES", "")
    engine = Engine(policy_of(["cpu"]), workers=1024)
    engine.decide(model, inputs=FEED)
    session = InferenceSession(model, engine=engine)
    assert is_rewritten(session), session.decision.explain()
    assert (answer(session, {"x": np.tile(FEED["x"], (50_001, 1))})[-1:], session.decision) == (RIGHT, None)


def test_an_index_out_of_range_opens_no_second_session(tmp_path, lean, jobs, monkeypatch):
    path = models.from_text(tmp_path / "lookup.onnx", LOOKUP, table=np.float32([1, 2]))
    session, openings = InferenceSession(path, engine=lean), count_openings(monkeypatch)
    with pytest.raises(Exception, match="out of data bounds"):
        answer(session, {"at": np.int64([2])})
    assert (openings, jobs, session.decision.candidate) == ([], [], "lean")


@pytest.mark.slow
def test_a_mismatch_inside_a_rewritten_graph_opens_no_second_session(model, engine, jobs, monkeypatch):
    proto = onnx.load(model)
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "width"
    onnx.save(proto, model)
    engine.decide(model, inputs=FEED)
    session, openings = InferenceSession(model, engine=engine), count_openings(monkeypatch)
    for width in (4, 5):
        with pytest.raises(Exception, match="Mul node"):
            answer(session, {"x": np.ones((1, width), np.float32)})
    assert (openings, len(jobs), is_rewritten(session), answer(session)) == ([], 1, True, RIGHT)
