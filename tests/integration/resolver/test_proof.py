"""What a config has to show before it serves: right answers beyond the samples, and plain ORT's draws."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

from policy_engine import Engine, NoCandidateError, PolicyEngineWarning
from policy_engine.tuning import artifacts
from tests.integration.resolver.test_transforms import FEED, applied
from tests.support import models, transforming
from tests.support.commands import statuses, trial_of
from tests.support.models import with_ballast

pytestmark = pytest.mark.slow

ONES = {"x": np.ones((2, 3, 32, 32), np.float32)}
EMPTY = {"x": np.ones((0, 3, 32, 32), np.float32)}
ANY_SPEED = {"tolerance": "10000%"}


@pytest.fixture
def rewriting(install_plugin, policy_of, monkeypatch):
    install_plugin("transforming_plugin", transforming.SOURCE)

    def engine(rewrites, **rule):
        monkeypatch.setenv("STANDIN_REWRITES", rewrites)
        return Engine(policy_of(["cpu"], **rule), workers=1024)

    return engine


@pytest.mark.parametrize(
    ("got", "wanted"),
    [([-3, 8, 3, -1e4], [5, 1, -2, -1e4]), ([320, 240, 640, 480, 0.1], [320, 240, 640, 480, 0.7])],
    ids=["a mask", "a box"],
)
def test_a_large_value_hides_no_error_beside_it(tmp_path, policy_of, got, wanted):
    model = models.from_text(tmp_path / "m.onnx", "g (float[1,n] x) => (float[1,n] y) { y = Identity(x) }")
    engine = Engine(policy_of(["cpu"], on_failure="error"), workers=1024)
    with pytest.raises(NoCandidateError, match="wrong_output"):
        engine.decide(model, inputs={"x": np.float32([got])}, expected={"y": np.float32([wanted])})


@pytest.mark.parametrize("rewrite", ["positive-only", "one-row-only", "never-empty"])
def test_a_rewrite_that_is_right_only_on_the_samples_is_not_taken(rewriting, tmp_path, rewrite):
    session = rewriting(rewrite).create_session(with_ballast(tmp_path / "m.onnx"), inputs=FEED)
    assert (applied(session), trial_of(session.decision, "cpu").variants) == ([], {rewrite: None})


def test_a_loose_bound_does_not_excuse_a_wrong_rewrite(rewriting, tmp_path):
    engine = rewriting("positive-only", require={"accuracy": {"min_cosine": 0.99}})
    assert applied(engine.create_session(with_ballast(tmp_path / "m.onnx"), inputs=FEED)) == []


def test_a_provider_that_is_right_only_on_the_samples_is_rejected(policy_of, conv_model):
    policy = policy_of(["fickle", "cpu"], {"fickle": {"wrong_below": 0}}, ANY_SPEED)
    trial = trial_of(Engine(policy, workers=1024).decide(conv_model, inputs=ONES), "fickle")
    assert (trial.status, trial.reason[:18]) == ("wrong_output", "with seeded values")


def test_an_accelerator_that_crashes_on_an_empty_input_is_rejected(policy_of, conv_model):
    policy = policy_of(["brittle", "cpu"], {"brittle": {"on_empty": "abort"}}, ANY_SPEED)
    assert statuses(Engine(policy, workers=1024).decide(conv_model, inputs=ONES))["brittle"] == "crashed"


def test_the_cpu_answers_the_empty_inputs_that_an_accelerator_refuses(policy_of, conv_model, monkeypatch):
    policy = policy_of(["picky"], {"picky": {"on_empty": "raise"}})
    session = Engine(policy, workers=1024).create_session(conv_model, inputs=ONES)
    wanted, run = (
        onnxruntime.InferenceSession(conv_model).run(None, EMPTY)[0],
        onnxruntime.InferenceSession.run,
    )

    def picky(self, *arguments):
        assert self is not session
        return run(self, *arguments)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", picky)
    assert (session.decision.candidate, session.run(None, EMPTY)[0].shape) == ("picky", wanted.shape)
    with pytest.raises(AssertionError):
        session.run(None, ONES)


@pytest.fixture
def amplifier(tmp_path):
    """The sine of a vast number: a change in the last bit of that moves it anywhere."""
    graph = """g (float[4096,256] x) => (float[4096,256] y) {
        scaled = Mul(x, gain)  angle = Mul(scaled, vast)  y = Sin(angle) }"""
    random = np.random.default_rng(0)
    weights = {"gain": random.random(256, np.float32) + 1, "vast": random.random(256, np.float32) * 1e6}
    return models.from_text(tmp_path / "m.onnx", graph, **weights)


@pytest.mark.parametrize(("rewrite", "is_right"), [("fold", True), ("misfold", False)])
def test_where_rounding_is_amplified_a_rewrite_is_judged_at_its_own_nodes(
    rewriting, amplifier, rewrite, is_right
):
    trial = trial_of(rewriting(rewrite).decide(amplifier), "cpu")
    assert (trial.variants[rewrite] is not None) == is_right


def test_a_quantized_models_answers_do_not_move(tmp_path, policy_of):
    graph = """g (float[1,64,16,16] x) => (float[1,16,16,64] y) {
        kernel = DequantizeLinear(bytes, step)  mixed = Conv<pads=[1,1,1,1]>(x, kernel)
        rows = Transpose<perm=[0,2,3,1]>(mixed)
        weights = DequantizeLinear<axis=0, block_size=32>(nibbles, steps)  y = MatMul(rows, weights) }"""
    random = np.random.default_rng(0)
    weights = {
        "bytes": random.integers(-127, 128, (64, 64, 3, 3), np.int8),
        "step": np.float32(0.0003),
        "steps": random.uniform(0.01, 0.02, (2, 64)).astype(np.float32),
    }
    model = onnx.load(path := models.from_text(tmp_path / "m.onnx", graph, **weights))
    nibbles = onnx.helper.make_tensor(
        "nibbles", onnx.TensorProto.INT4, (64, 64), random.integers(-7, 8, 4096)
    )
    model.graph.initializer.append(nibbles)
    model.opset_import[0].version, model.ir_version = 21, 10
    onnx.save(model, path)
    feed = {"x": random.standard_normal((1, 64, 16, 16), np.float32)}
    dequantized = {"folded": {"provider": "cpu", "config": {"session.disable_quant_qdq": True}}}
    engine = Engine(policy_of(["folded", "cpu"], measure=ANY_SPEED, candidates=dequantized), workers=1024)
    got = engine.create_session(path, inputs=feed).run(None, feed)[0]
    np.testing.assert_allclose(got, onnxruntime.InferenceSession(path).run(None, feed)[0], atol=1e-4)


def test_a_seeded_random_model_draws_what_plain_ort_draws(rewriting, tmp_path, monkeypatch):
    monkeypatch.setattr(artifacts, "_LEAST_GAIN", -1e9)
    monkeypatch.setattr(artifacts, "_LEAST_SHARE", -1e9)
    model = onnx.load(path := with_ballast(tmp_path / "m.onnx"))
    model.graph.node[0].output[0] = "quiet"
    model.graph.node.insert(1, onnx.parser.parse_node("scaled = RandomNormalLike(quiet)"))
    onnx.save(model, path)
    decision, draws = rewriting("lighten").decide(path, inputs=FEED), []
    for open_session in (decision.create_session, lambda: onnxruntime.InferenceSession(path)):
        onnxruntime.set_seed(7)
        session = open_session()
        draws.append((session._model_path, session.run(None, FEED)[0].tolist()))
    assert draws[0] == draws[1]


def test_a_random_model_gets_no_setting_that_changes_its_arithmetic(tmp_path, policy_of):
    graph = """g (float[8] x) => (float[8] y) {
        gain = DequantizeLinear(bytes, step)  noise = RandomNormalLike(x)  y = Mul(gain, noise) }"""
    model = models.from_text(tmp_path / "m.onnx", graph, bytes=np.ones(8, np.int8), step=np.float32(0.1))
    decision = Engine(policy_of(["cpu"], measure={"effort": "normal"}), workers=1024).decide(model)
    assert trial_of(decision, "cpu").variants == {}


def test_a_race_between_threads_gets_one_thread(tmp_path, policy_of):
    """While ORT has the fault: ScatterND loses sums where two threads add to one row."""
    graph = """g (float[n,64] x, int64[n,1] at) => (float[10,64] y) {
        y = ScatterND<reduction="add">(zeros, at, x) }"""
    model = models.from_text(tmp_path / "m.onnx", graph, zeros=np.zeros((10, 64), np.float32))
    feed = {"x": np.ones((100_000, 64), np.float32), "at": np.arange(100_000).reshape(-1, 1) % 10}
    with warnings.catch_warnings(action="ignore"):
        session = Engine(policy_of(["cpu"])).create_session(model, inputs=feed)
    assert "is random" not in session.decision.explain()
    if "vary from run to run" in session.decision.explain():
        assert all((session.run(None, feed)[0] == 10_000).all() for _ in range(20))
    else:
        pytest.skip("this ONNX Runtime does not show the fault")


def test_where_buffer_reuse_breaks_a_model_only_that_is_off(tmp_path, policy_of):
    graph = """g (float[1,1,4] x, float[1,n,4] past) => (float[1,1,4] y) <float[1,n,4] present> {
        mixed = MatMul(past, w)  bent = Tanh(mixed)  summary = ReduceSum(bent, axis)  step = Add(x, summary)
        present = Concat<axis=1>(past, step)  again = MatMul(present, w)  y = ReduceSum(again, axis) }"""
    model = models.from_text(tmp_path / "m.onnx", graph, w=np.eye(4, dtype=np.float32), axis=np.int64([1]))
    feed = {"x": np.ones((1, 1, 4), np.float32), "past": np.ones((1, 5, 4), np.float32)}
    with pytest.warns(PolicyEngineWarning, match="enable_mem_reuse is off"):
        decision = Engine(policy_of(["cpu"]), workers=1024).decide(model, inputs=feed)
    assert decision.to_dict()["settings"]["session"] == {"intra_op_num_threads": 1, "enable_mem_reuse": False}


def test_where_one_optimizer_pass_breaks_a_model_only_that_is_off(tmp_path, policy_of):
    graph = """g (float[4] x) => (float[4] y) {
        bent = Tanh(x)  cast = Cast<to=1>(bent)  factor = Div(one, two)  y = Mul(factor, cast) }"""
    model = models.from_text(tmp_path / "m.onnx", graph, one=np.float32([1]), two=np.float32([2]))
    try:
        onnxruntime.InferenceSession(model)
        pytest.skip("this ONNX Runtime does not show the fault")
    except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument:
        pass
    with pytest.warns(PolicyEngineWarning, match="the optimizer pass DivMulFusion is off"):
        decision = Engine(policy_of(["cpu"]), workers=1024).decide(model)
    assert "graph_optimization_level" not in decision.to_dict()["settings"]["session"]


def test_an_applications_config_values_reach_ort_as_written(policy_of, conv_model):
    config = {"optimization.enable_gelu_approximation": "true"}
    with pytest.warns(PolicyEngineWarning, match="knows only '0' and '1'"):
        session = Engine(policy_of(["cpu"]), workers=1024).create_session(
            conv_model, overrides={"config": config}
        )
    assert session.get_session_options().get_session_config_entry(*config) == "true"


@pytest.mark.external  # it needs idle cores
def test_a_setting_that_wins_on_few_rows_and_loses_on_many_is_not_taken(tmp_path, policy_of):
    model = models.dense(tmp_path / "m.onnx", layers=200, width=128)
    decision = Engine(policy_of(["cpu"])).decide(model, inputs={"x": np.ones((5, 128), np.float32)})
    assert "threads" not in trial_of(decision, "cpu").variant
