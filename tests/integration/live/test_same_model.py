"""A live session serves the model that was opened, with its caller's options, whatever happens on disk."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest

from policy_engine import Engine, InferenceSession
from policy_engine.live.controller import Controller
from tests.integration.live.conftest import FEED, RIGHT, answer, is_rewritten
from tests.integration.live.steering import (
    LEAN,
    any_release_switches,  # noqa: F401
    cached_only,
    cold,
    count_openings,
    have_two_cores,
    in_a_service,
    listed,
    look,
    neighbour,
    pool_of,
)
from tests.support import models
from tests.support.commands import run_python
from tests.support.models import with_ballast

pytestmark = pytest.mark.filterwarnings("ignore:.*no decision is cached")


@pytest.fixture
def deployed(tmp_path):
    """current/m.onnx is that of v1. The weights of v2 differ, and its graph is the same."""
    for version, gain in (("v1", (2, 3, 4)), ("v2", (7, 7, 7))):
        (tmp_path / version).mkdir()
        path = with_ballast(tmp_path / version / "m.onnx", gain, ballast=False)
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / "current").symlink_to("v1")
    (tmp_path / "next").symlink_to("v2")
    return tmp_path / "current/m.onnx"


@pytest.fixture(params=[("next", "current"), ("v2/m.data", "v1/m.data")], ids=["link", "weights"])
def renaming(request, tmp_path):
    return [tmp_path / name for name in request.param]


@pytest.fixture
def untuned(monkeypatch):
    monkeypatch.setattr(Controller, "wants_tuning", False)


@pytest.mark.parametrize("is_warm", [False, True], ids=["cold", "warm"])
def test_a_switch_of_threads_takes_up_no_new_files(
    deployed, renaming, is_warm, policy_of, untuned, monkeypatch
):
    have_two_cores(monkeypatch)
    engine = Engine(policy_of(["cpu"], measure=False if is_warm else {}))
    session = InferenceSession(deployed, engine=engine)
    assert bool(session.decision) == is_warm
    os.replace(*renaming)
    with neighbour(session):
        assert answer(look(session)) == RIGHT


@pytest.mark.parametrize("is_inspected", [False, True], ids=["cold", "warm"])
def test_a_decision_for_the_new_files_is_not_taken_up(deployed, renaming, is_inspected, policy_of, untuned):
    policy = policy_of(["lean"], candidates=LEAN)
    if is_inspected:
        InferenceSession(deployed, engine=Engine(policy, cached_only=True))
    session = InferenceSession(deployed, engine=Engine(policy))
    os.replace(*renaming)
    policy_of(["lean"], candidates=LEAN, measure=False)
    assert answer(InferenceSession(deployed, engine=Engine(policy))) == [[7, 14, 21]]
    assert answer(look(session)) == RIGHT


def test_nothing_is_measured_on_new_files(deployed, renaming, policy_of, jobs):
    session = InferenceSession(deployed, engine=Engine(policy_of(["cpu"])))
    os.replace(*renaming)
    assert (session.tune(), answer(session), jobs) == (None, RIGHT, [])
    assert (listed(session).state, listed(session).reason) == (
        "left_alone",
        "its file has changed, or is gone",
    )


@pytest.mark.slow
def test_a_forked_child_serves_the_model_of_its_parent(deployed, renaming, policy_of, write_policy):
    code = """
        engines = [Engine(policy), Engine(arguments[0]), Engine(arguments[1])]
        sessions = [InferenceSession(model, engine=engine) for engine in engines]
        os.replace(*arguments[2:])
        decided = [each.decision and each.decision.candidate for each in sessions]
        print(json.dumps([decided, in_a_child(lambda: [answer(look(each) or each) for each in sessions])]))
    """
    by_rules = [
        write_policy(f"version: 1\nrules: [{{id: a, prefer: [{name}], measure: false}}]", f"{name}.yaml")
        for name in ("cpu", "standin")
    ]
    found = in_a_service(code, deployed, policy_of(["cpu"]), *by_rules, *renaming)
    assert found == [[None, "cpu", "standin"], [RIGHT] * 3]


@pytest.mark.slow
def test_options_from_before_the_import_leave_a_session_alone_after_a_warm_up_on_zeros(model, policy_of):
    code = """
        import json, sys, numpy as np, onnxruntime as ort
        options, gain = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([1, 1, 1]))
        options.add_initializer("gain", gain)
        from policy_engine import Engine
        with Engine(sys.argv[2]).patch():
            session = ort.InferenceSession(sys.argv[1], options)
        session.run(None, {"x": np.zeros((1, 3), np.float32)})
        print(json.dumps([session.tune(), session.run(None, {"x": [[1, 2, 3]]})[0].tolist()]))
    """
    assert run_python(code, model, policy_of(["cpu"])) == [None, [[1, 2, 3]]]


RANDOM = {
    "noise": "y = RandomNormalLike<seed = 7.0>(x)",
    "dropout": """half = Constant<value = float {0.5}>() on = Constant<value = bool {1}>()
        y = Dropout<seed = 7>(x, half, on)""",
}


@pytest.mark.parametrize("is_inspected", [False, True], ids=["cold", "warm"])
@pytest.mark.parametrize("kind", RANDOM)
def test_a_random_model_gets_no_switch_of_threads(
    tmp_path, kind, is_inspected, policy_of, untuned, monkeypatch
):
    have_two_cores(monkeypatch)
    path = models.from_text(tmp_path / "r.onnx", f"g (float[64] x) => (float[64] y) {{ {RANDOM[kind]} }}")
    session = InferenceSession(path, engine=Engine(policy_of(["cpu"]), cached_only=is_inspected))
    plain, feed = onnxruntime.InferenceSession(path), {"x": np.ones(64, np.float32)}
    assert bool(session._ort_policy.decider.context) == is_inspected
    assert answer(session, feed) == answer(plain, feed)
    with neighbour(session):
        assert answer(look(session), feed) == answer(plain, feed)
        assert "random" in listed(session).reason


def test_a_random_model_gets_no_switch_to_a_new_policys_choice(tmp_path, policy_of, monkeypatch):
    engine = Engine(policy_of(["cpu"], measure=False))
    session = InferenceSession(models.random_output(tmp_path / "r.onnx"), engine=engine)
    policy_of(["lean"], candidates=LEAN, measure=False)
    openings = count_openings(monkeypatch)
    assert (look(session).decision.candidate, openings) == ("cpu", [])
    assert "random" in listed(session).reason


def test_set_providers_opens_the_file_again_as_ort_does_and_ends_the_choosing(live, tuned, model):
    sessions = live(), onnxruntime.InferenceSession(model)
    with_ballast(model, gain=(7, 7, 7))
    for session in sessions:
        session.set_providers(["CPUExecutionProvider"])
        assert answer(session) == [[7, 14, 21]]
    assert (look(sessions[0]).decision, listed(sessions[0]).state) == (None, "left_alone")


def test_a_decision_that_comes_later_is_taken_up(live, tuned, cache_dir, policy_of):
    with cold(cache_dir):
        session = live(engine=cached_only(policy_of))
    assert (session.decision, pool_of(session)) == (None, (1, True))
    assert (is_rewritten(look(session)), answer(session, FEED)) == (True, RIGHT)
