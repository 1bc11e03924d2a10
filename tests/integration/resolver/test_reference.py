"""The model as written is the authority. These are real faults of ORT's optimizer, while it has them."""

import contextlib
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

from policy_engine import Engine, PolicyEngineWarning
from tests.support import models, testbed
from tests.support.commands import statuses

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
CONSTANTS = {"two": np.float32(2), "tiny": np.float32(1e-5), "gain": RANDOM.random(5, np.float32) + 1}


def plain(model, feed, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options).run(None, feed)[0]


def start(policy, model, feed, **keywords):
    """Returns the session and its warnings, having checked that it answers as the model is written."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        session = Engine(policy, workers=1024).create_session(model, inputs=feed, **keywords)
    right = plain(model, feed, "DISABLE_ALL")
    np.testing.assert_allclose(session.run(None, feed)[0], right, atol=0.01)
    is_faulty = True
    with contextlib.suppress(Exception):
        is_faulty = not np.allclose(plain(model, feed, "ENABLE_ALL"), right, atol=0.01)
    assert any("m: " in str(each.message) for each in caught) == is_faulty
    return session, is_faulty


@pytest.fixture
def no_layer_norm(tmp_path):
    """Its means lose their axis, so they spread over the wrong one. ORT fuses it into a layer norm anyway."""
    graph = """g (float[5,5] x) => (float[5,5] y) {
        mean = ReduceMean<axes=[-1], keepdims=0>(x)  centred = Sub(x, mean)  squared = Pow(centred, two)
        variance = ReduceMean<axes=[-1], keepdims=0>(squared)  padded = Add(variance, tiny)
        deviation = Sqrt(padded)  unit = Div(centred, deviation)  scaled = Mul(unit, gain)
        y = Add(scaled, gain) }"""
    feed = {"x": np.random.default_rng(1).standard_normal((5, 5), np.float32)}
    return models.from_text(tmp_path / "m.onnx", graph, **CONSTANTS), feed


def test_a_wrong_fusion_steps_the_baseline_down_and_the_right_candidate_passes(no_layer_norm, policy_of):
    named = {"full": "all", "disable": "disable"}
    levels = {
        name: {"provider": "cpu", "session": {"graph_optimization_level": named[name]}} for name in named
    }
    policy = policy_of(["cpu", *levels], candidates=levels, measure={"tolerance": "9000%"})
    for source in ("measured", "cache"):
        session, is_faulty = start(policy, *no_layer_norm)
        assert (session.decision.source, session.decision.candidate) == (source, "cpu")
    assert statuses(session.decision)["disable"] == "not_preferred"
    assert (statuses(session.decision)["full"] == "wrong_output") == is_faulty


def test_inputs_that_hide_the_fault_do_not_undo_the_correction(no_layer_norm, policy_of):
    (model, feed), policy = no_layer_norm, policy_of(["cpu"])
    with warnings.catch_warnings(action="ignore"):
        Engine(policy, workers=1024).decide(model)
        Engine(policy, workers=1024).decide(model, inputs=[{"x": 0 * feed["x"]}] * 2)
        session = Engine(policy, workers=1024).create_session(model)
    np.testing.assert_allclose(session.run(None, feed)[0], plain(model, feed, "DISABLE_ALL"), atol=0.01)


def test_an_output_that_amplifies_rounding_excuses_no_other(no_layer_norm, policy_of):
    path, feed = no_layer_norm
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1234567.8), "vast"))
    model.graph.node.extend(map(onnx.parser.parse_node, ["angle = Mul(x, vast)", "noise = Sin(angle)"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("noise", models.FLOAT, (5, 5)))
    onnx.save(model, path)
    start(policy_of(["cpu"]), path, feed)


def test_the_fallback_is_corrected_too(no_layer_norm, policy_of):
    session, _ = start(policy_of(["cpu"], require={"max_latency": "1us"}), *no_layer_norm)
    assert session.decision.source == "fallback"


def test_a_baseline_that_fails_steps_down(tmp_path, policy_of):
    graph = """g (float[3,1] x) => (float[3,5] y) {
        squared = Pow(x, two)  power = ReduceMean<axes=[-1]>(squared)  padded = Add(power, tiny)
        size = Sqrt(padded)  unit = Div(x, size)  y = Mul(gain, unit) }"""
    model = models.from_text(tmp_path / "m.onnx", graph, **CONSTANTS)
    session, _ = start(policy_of(["cpu"]), model, {"x": np.float32([[1], [-2], [3]])})
    assert session.decision.source == "measured"


def test_int8_products_do_not_saturate(tmp_path, policy_of):
    graph = """g (float[2,128] x) => (float[2,8] y) {
        bytes = QuantizeLinear(x, step, zero)  input = DequantizeLinear(bytes, step, zero)
        weights = DequantizeLinear(w, step, signed_zero)  y = MatMul(input, weights) }"""
    weights = RANDOM.integers(90, 128, (128, 8), np.int8)
    constants = {"step": np.float32(1 / 255), "zero": np.uint8(0), "signed_zero": np.int8(0), "w": weights}
    model = models.from_text(tmp_path / "m.onnx", graph, **constants)
    session, saturates = start(policy_of(["cpu"]), model, {"x": np.ones((2, 128), np.float32)})
    settings = session.decision.to_dict()["settings"]
    assert ("session.x64quantprecision" in settings["config"]) == saturates
    assert "graph_optimization_level" not in settings["session"]


@pytest.mark.filterwarnings("ignore:.*saturate")
def test_the_products_of_integer_operators_do_not_saturate(tmp_path, policy_of):
    graph = "g (uint8[2,128] x) => (int32[2,8] y) { y = MatMulInteger(x, w) }"
    model = models.from_text(tmp_path / "m.onnx", graph, w=np.full((128, 8), 127, np.int8))
    feed = {"x": np.full((2, 128), 255, np.uint8)}
    session = Engine(policy_of(["cpu"]), workers=1024).create_session(model, inputs=feed)
    assert set(session.run(None, feed)[0].flat) == {128 * 255 * 127}


def test_saturation_is_corrected_where_the_optimizer_changes_nothing(tmp_path, policy_of, monkeypatch):
    monkeypatch.setattr("policy_engine.tuning.reference._saturates", lambda *_: True)  # as without VNNI
    model = models.from_text(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    with pytest.warns(PolicyEngineWarning, match="x64quantprecision is on"):
        Engine(policy_of(["cpu"]), workers=1024).decide(model)


def test_a_model_that_amplifies_rounding_keeps_its_baseline(tmp_path, policy_of):
    graph = """g (float[1,4,8,8] x) => (float[1,4,8,8] y) {
        mixed = Conv(x, w)  scaled = Mul(mixed, k)  y = Sin(scaled) }"""
    weights = {"w": RANDOM.random((4, 4, 1, 1), np.float32), "k": np.full((4, 1, 1), 1234567.8, np.float32)}
    model = models.from_text(tmp_path / "m.onnx", graph, **weights)
    written = {"written": {"provider": "cpu", "session": {"graph_optimization_level": "disable"}}}
    policy = policy_of(["cpu", "written"], candidates=written, measure={"tolerance": "9000%"})
    with warnings.catch_warnings(action="error"):
        decision = Engine(policy, workers=1024).decide(model)
    assert "amplifies rounding" in decision.explain()
    assert statuses(decision) == {"cpu": "chosen", "written": "wrong_output"}
    assert "graph_optimization_level" not in decision.to_dict()["settings"]["session"]


def test_non_finite_answers_to_real_inputs_get_a_warning(tmp_path, policy_of):
    model = models.from_text(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = Log(x) }")
    with pytest.warns(PolicyEngineWarning, match=r"NaN or infinity on the given inputs \(y\)"):
        Engine(policy_of(["cpu"]), workers=1024).decide(model, inputs={"x": [-1, 1]})


@pytest.mark.external
@pytest.mark.parametrize("name", testbed.cases([*testbed.ALL, "kokoro"]))
def test_no_real_model_gets_a_false_alarm_or_a_slower_baseline(name, policy_of):
    with warnings.catch_warnings(action="error", category=PolicyEngineWarning):
        decision = Engine(policy_of(["cpu"])).decide(testbed.fetch(name), inputs=testbed.feeds(name))
    settings = decision.to_dict()["settings"]
    assert "graph_optimization_level" not in settings["session"]
    assert "session.x64quantprecision" not in settings["config"]
