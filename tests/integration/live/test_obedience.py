"""What binds `create_session` binds a live session too: cold, warm, or left alone."""

import onnx
import onnxruntime
import pytest

from policy_engine import Engine, InferenceSession, NoCandidateError, PolicyError
from policy_engine.live.controller import State
from tests.integration.live.conftest import FEED, RIGHT, answer, is_rewritten, serve_until
from tests.support import models

DENY = {
    "deny": [{"id": "d", "match": {"model.ops": {"contains": "sin"}}, "providers": ["cpu"], "reason": "no"}]
}


@pytest.fixture(params=["cold", "left alone"])
def options(request):
    options = onnxruntime.SessionOptions()
    if request.param == "left alone":
        options.add_free_dimension_override_by_name("n", 1)
    return options


def test_a_deny_that_matches_on_the_model_binds(live, policy_of, options):
    with pytest.raises(NoCandidateError, match="denied"):
        live(options, engine=Engine(policy_of(["cpu"], top=DENY)))


def test_a_force_that_cannot_be_obeyed_raises(live, policy_of, options, monkeypatch):
    monkeypatch.setenv("ORT_POLICY_FORCE", "cuda")
    with pytest.raises(NoCandidateError, match="ORT_POLICY_FORCE"):
        live(options, engine=Engine(policy_of(["cpu"])))


def test_a_force_that_names_no_candidate_raises(live, policy_of, options, monkeypatch):
    monkeypatch.setenv("ORT_POLICY_FORCE", "cdua")
    with pytest.raises(PolicyError, match="unknown candidate"):
        live(options, engine=Engine(policy_of(["cpu"])))


def test_a_cold_session_opens_on_the_forced_candidate(live, policy_of, monkeypatch):
    monkeypatch.setenv("ORT_POLICY_FORCE", "standin")
    decision = live(engine=Engine(policy_of(["cpu"]))).decision
    assert (decision.candidate, decision.source) == ("standin", "forced")


@pytest.mark.slow
def test_a_random_model_keeps_its_session_so_that_no_draw_repeats(live, model):
    proto = onnx.load(model)
    proto.graph.node[0].output[0] = "quiet"
    proto.graph.node.insert(1, onnx.parser.parse_node("scaled = RandomNormalLike<seed=7.0>(quiet)"))
    onnx.save(proto, model)
    session, plain = live(), onnxruntime.InferenceSession(model)
    for _ in range(2):
        assert answer(session) == answer(plain)
        session.tune()


@pytest.mark.slow
def test_a_session_goes_through_its_states_in_order(live):
    session, seen = live(), []

    def is_stable():
        with session._ort_policy.lock:
            seen.append(session._ort_policy.state)
        return seen[-1] is State.STABLE

    serve_until(session, is_stable, FEED, RIGHT)
    assert (list(dict.fromkeys(seen)), is_rewritten(session)) == (
        ["sampling", "tuning", "validating", "stable"],
        True,
    )


def test_under_the_default_policy_weights_from_memory_open_as_in_plain_ort(tmp_path):
    path = models.dense(tmp_path / "m.onnx", layers=1, external=True)
    weights, options = onnx.load(path).graph.initializer, onnxruntime.SessionOptions()
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(onnx.numpy_helper.to_array(one)) for one in weights]
    options.add_external_initializers([one.name for one in weights], values)
    assert InferenceSession(path.read_bytes(), options, engine=Engine()).decision is None


def test_under_the_default_policy_a_cold_session_does_not_parse_its_model(model):
    assert InferenceSession(model, engine=Engine())._ort_policy.decider.context is None


def test_set_providers_does_not_undo_a_force(live, policy_of, monkeypatch):
    monkeypatch.setenv("ORT_POLICY_FORCE", "standin")
    session = live(engine=Engine(policy_of(["cpu"])))
    session.set_providers([("CPUExecutionProvider", {})])
    assert session.decision.source == "forced"
