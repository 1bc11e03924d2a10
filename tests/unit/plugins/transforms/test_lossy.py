"""int8, int8-static and fp16."""

import sys
import tempfile

import numpy as np
import onnx
import onnxruntime
import pytest

from policy_engine import Engine, PolicyEngineError
from policy_engine.registry.plugins import load_registry
from policy_engine.testing import check_transform
from tests.support import models, testbed
from tests.support.commands import trial_of

NAMES = ("int8", "int8-static", "fp16")
WEIGHT = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8
ROWS = [{"x": sample} for sample in np.random.default_rng(1).standard_normal((8, 4, 64), np.float32)]
SENTENCES = """The train to the coast leaves at seven.
Who fed the cat this morning?
Bake the loaf until its crust sounds hollow, and let it cool on a rack before you cut it.
Interest rates rose again last quarter.
My password stopped working after the update, and the reset link never arrived.
She repaired the old violin with glue that her grandfather had left in the shed.
Rain is likely in the north by evening.
The committee put off its vote because two members were stranded at the airport."""


def transformed(name, model, feeds=ROWS):
    return check_transform(load_registry().vocabulary.transforms[name], model, feeds)


def session_of(model):
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def cosine(one, other, feed):
    left, right = (session_of(model).run(None, feed)[0].ravel() for model in (one, other))
    return left @ right / np.linalg.norm(left) / np.linalg.norm(right)


@pytest.fixture
def dense(tmp_path):
    return models.dense(tmp_path / "dense.onnx", layers=2, width=64, external=True)


@pytest.mark.parametrize("name", NAMES)
def test_the_model_gets_smaller(name, dense):
    assert transformed(name, dense).ByteSize() < 0.6 * onnx.load(dense).ByteSize()


@pytest.mark.parametrize("name", NAMES)
def test_the_answers_stay_close(name, dense):
    assert cosine(onnx.load(dense), transformed(name, dense), ROWS[1]) > 0.99


@pytest.mark.parametrize("name", NAMES)
def test_what_an_application_reads_of_the_model_stays(name, dense):
    original, made = onnx.load(dense), transformed(name, dense)
    assert (made.graph.input, made.graph.output) == (original.graph.input, original.graph.output)
    assert (made.producer_name, made.metadata_props) == (original.producer_name, original.metadata_props)


@pytest.mark.parametrize("name", NAMES)
def test_the_result_is_repeatable(name, dense):
    assert transformed(name, dense).SerializeToString() == transformed(name, dense).SerializeToString()


@pytest.mark.parametrize("name", NAMES)
def test_no_temporary_file_is_left(name, dense, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.chdir(scratch)
    transformed(name, dense)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("name", ["int8", "int8-static"])
def test_the_largest_products_do_not_saturate(name, tmp_path):
    graph = "g (float[4, 64] x) => (float[4, 64] y) { y = MatMul(x, w) }"
    feed = {"x": np.ones((4, 64), np.float32)}
    made = transformed(name, models.from_text(tmp_path / "m.onnx", graph, w=np.ones_like(WEIGHT)), feed)
    np.testing.assert_allclose(session_of(made).run(None, feed)[0], 64, rtol=0.01)
    (weight,) = (tensor for tensor in made.graph.initializer if tensor.dims == [64, 64])
    assert 2 * 255 * int(onnx.numpy_helper.to_array(weight).max()) < 2**15  # so on any CPU


@pytest.mark.parametrize("name", NAMES)
def test_a_default_can_still_be_overridden(name, tmp_path):
    graph = """g (float[4, 64] x, float[64, 64] v) => (float[4, 64] y) {
        h = Gemm<transB = 1>(x, w)  y = Gemm<transB = 1>(h, v) }"""
    path = models.from_text(tmp_path / "m.onnx", graph, w=WEIGHT, v=WEIGHT.T)
    made = transformed(name, path)
    for feed in (ROWS[0], {**ROWS[0], "v": -WEIGHT.T}):
        assert cosine(onnx.load(path), made, feed) > 0.99


@pytest.mark.parametrize("name", NAMES)
def test_an_old_model_is_converted_too(name, tmp_path):
    graph = "g (float[4, 64] x, float[64, 64] w) => (float[4, 64] y) { y = MatMul(x, w) }"
    model = onnx.load(models.from_text(tmp_path / "m.onnx", graph, w=WEIGHT))
    model.ir_version, model.opset_import[0].version = 3, 8
    assert cosine(model, transformed(name, model), ROWS[0]) > 0.99


@pytest.mark.parametrize("name", ["int8", "fp16"])
def test_a_model_without_weights_is_left_alone(name, tmp_path):
    graph = "g (float[4, 64] x) => (float[4, 4] y) { t = Transpose(x)  y = MatMul(x, t) }"
    assert transformed(name, models.from_text(tmp_path / "m.onnx", graph)) is None


@pytest.mark.parametrize("name", NAMES)
def test_a_second_time_changes_nothing(name, tmp_path):
    made = transformed(name, models.dense(tmp_path / "dense.onnx", layers=1, width=64))
    assert load_registry().vocabulary.transforms[name].apply(made, *[ROWS] * (name == "int8-static")) is None


def test_a_shared_bias_takes_no_other_tensors_name(tmp_path):
    graph = """g (float[4, 64] x) => (float[4, 64] y) {
        h = Gemm(x, w, b)  b1 = Tanh(h)  b2 = Neg(b1)  y = Gemm(b2, v, b) }"""
    path = models.from_text(tmp_path / "m.onnx", graph, w=WEIGHT, v=WEIGHT.T, b=WEIGHT[0])
    assert cosine(onnx.load(path), transformed("int8-static", path), ROWS[0]) > 0.99


def test_a_missing_package_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime.quantization", None)
    with pytest.raises(PolicyEngineError, match=r"ort-policy\[quantize\]"):
        transformed("int8", models.dense(tmp_path / "dense.onnx", layers=1, width=64))


def sentences():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(testbed.fetch("minilm_tokenizer")))
    tokenizer.padding = None
    for encoding in map(tokenizer.compile().encode, SENTENCES.splitlines()):
        ids = np.array([encoding.ids], np.int64)
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def stripes():
    """Dark strokes on white, like a line of text."""
    for columns in np.random.default_rng(0).choice(np.float32([-1, 1, 1]), (8, 64)):
        image = np.ones((1, 3, 48, 192), np.float32)
        image[:, :, 10:38] = columns.repeat(3)
        yield {"x": image}


@pytest.mark.external
@pytest.mark.parametrize(
    ("model", "name", "samples", "bound"),
    [
        ("minilm", "int8", sentences, 0.98),
        ("ocr_cls", "int8-static", stripes, 0.9),
        ("ocr_cls", "fp16", stripes, 0.99),
    ],
)
def test_a_real_model_serves_within_its_bound(policy_of, model, name, samples, bound):
    small = {"provider": "cpu", "transform": name, "accuracy": {"min_cosine": bound}}
    policy = policy_of(["small"], candidates={"small": small}, measure={"rewrite": False}, on_failure="error")
    feeds = list(samples())
    decision = Engine(policy).decide(testbed.fetch(model), inputs=feeds)
    trial = trial_of(decision, "small")
    assert (trial.status, list(trial.transforms)) == ("chosen", [name])
    assert bound <= trial.cosine < 1
    assert decision.create_session().run(None, feeds[0])[0].dtype == np.float32
