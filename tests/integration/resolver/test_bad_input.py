"""Each mistake gets a clear error, and leaves nothing in the cache."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper

from policy_engine import Engine, ModelError, PolicyEngineError, create_session
from tests.support import models
from tests.support.commands import command, run_python

GOOD = np.zeros((1, 3, 32, 32), np.float32)


@pytest.fixture(autouse=True)
def nothing_is_cached(cache_dir):
    yield
    assert list(cache_dir.rglob("*.json")) == []


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "truncated"),
        (lambda path: path.write_text("<html>Not found</html>"), "not an ONNX model"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: (path.unlink(), path.mkdir()), "not a file"),
    ],
)
def test_a_bad_model_file(conv_model, children, damage, words):
    damage(conv_model)
    with pytest.raises(ModelError, match=words) as caught:
        create_session(conv_model)
    assert conv_model.name in str(caught.value)
    assert children == []


@pytest.mark.parametrize(
    ("damage", "words"),
    [(lambda path: path.unlink(), "missing"), (lambda path: path.write_bytes(b"1"), "truncated")],
)
def test_bad_external_data(tmp_path, damage, words):
    model = models.conv(tmp_path / "m.onnx", external=True)
    damage(tmp_path / "m.data")
    with pytest.raises(ModelError, match=f"m.data is {words}"):
        create_session(model)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"inputs": {"image": GOOD}}, "no input 'image'\nhelp: its inputs are: x"),
        ({"inputs": {}}, "lacks 'x'"),
        ({"inputs": []}, "empty"),
        ({"inputs": GOOD}, "must be a dict"),
        ({"inputs": {"x": GOOD.astype(np.float64)}}, "is float64, and the model takes float32"),
        ({"inputs": {"x": GOOD[0]}}, r"shape \[3, 32, 32\], and the model takes \[batch, 3, 32, 32\]"),
        ({"inputs": "absent.npz"}, "cannot read absent.npz"),
        ({"inputs": __file__}, "not an .npz"),
        ({"shapes": {"x": [1, 4, 32, 32]}}, "the model takes"),
        ({"shapes": {"x": [-1, 3, 32, 32]}}, "whole numbers"),
        ({"shapes": {"x": [10**9, 3, 32, 32]}}, "elements"),
        ({"expected": {"y": GOOD}}, "needs the `inputs`"),
        ({"inputs": {"x": GOOD}, "expected": {"z": GOOD}}, "no output 'z'"),
        ({"inputs": {"x": GOOD}, "expected": {"y": GOOD[0]}}, "gives 4 dimensions"),
        ({"custom_ops": "absent.so"}, "operator library"),
    ],
)
def test_bad_keywords(conv_model, children, keywords, words):
    with pytest.raises(ModelError, match=words):
        create_session(conv_model, **keywords)
    assert children == []


def test_a_model_that_ort_cannot_load(tmp_path):
    tensor = (models.FLOAT, (1,))
    node = helper.make_node("Secret", ["x"], ["y"], domain="acme")
    model = models.save(tmp_path / "m.onnx", [node], [("x", *tensor)], [("y", *tensor)], opsets=[("acme", 1)])
    with pytest.raises(ModelError, match=r"(?s)Secret.*custom_ops"):
        create_session(model)


def test_inputs_that_the_model_rejects(tmp_path):
    with pytest.raises(ModelError, match="does not run on the given inputs"):
        create_session(models.needs_real_inputs(tmp_path / "m.onnx"), inputs={"x": np.zeros(5, np.float32)})


def test_a_model_that_is_newer_than_ort(conv_model):
    model = onnx.load(conv_model)
    model.ir_version = 99
    with pytest.raises(ModelError, match="help: the model is newer"):
        create_session(model.SerializeToString())


@pytest.mark.parametrize(("kind", "value"), [("FLOAT16", 1e6), ("INT8", 300)])
def test_expected_values_that_the_output_cannot_hold(tmp_path, kind, value):
    kind = getattr(onnx.TensorProto, kind)
    node = helper.make_node("Cast", ["x"], ["y"], to=kind)
    model = models.save(tmp_path / "m.onnx", [node], [("x", models.FLOAT, (1,))], [("y", kind, (1,))])
    with pytest.raises(ModelError, match="cannot hold"):
        create_session(model, inputs={"x": [value]}, expected={"y": [value]})


def test_an_ort_that_lacks_a_library_is_not_to_be_installed_over(conv_model, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('libcudart.so.13: cannot open')")
    result = command("tune", conv_model, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert "libcudart" in result.stderr
    assert "uninstall it before" in result.stderr


@pytest.mark.parametrize(
    ("name", "value"), [("WORKERS", "0"), ("DEVICE", "gpu"), ("LABELS", "edge"), ("CACHED_ONLY", "maybe")]
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"ORT_POLICY_{name}", value)
    with pytest.raises(PolicyEngineError, match=f"ORT_POLICY_{name}"):
        Engine()


@pytest.mark.parametrize(
    ("name", "value"),
    [("policy", {}), ("labels", ["a=b"]), ("cache_dir", 5), ("cache_dir", ""), ("cached_only", "0")],
)
def test_an_argument_of_the_wrong_type_is_named(name, value):
    with pytest.raises(PolicyEngineError, match=f"{name} must be"):
        Engine(**{name: value})


def test_without_ort_the_error_names_the_install_command(conv_model):
    code = """
        import json, sys
        sys.modules["onnxruntime"] = None
        import policy_engine
        try:
            policy_engine.create_session(sys.argv[1])
        except policy_engine.PolicyEngineError as error:
            print(json.dumps(str(error)))
    """
    assert "pip install onnxruntime" in run_python(code, conv_model)
