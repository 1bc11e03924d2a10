"""`export --format model` on a float16 model."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from policy_engine.model.float32 import to_float32
from policy_engine.tuning import phone_model
from tests.support.commands import cli

LAYERS = "c = Conv(h, w)  k = Constant<value = float16 {14336}>()  m = Mul(c, k)  r = Tanh(m)"  # k is 0.5
MODELS = {
    "float16 ends": f"(float16[1,3,8,8] h) => (float16[1,4,6,6] r) {{ {LAYERS} }}",
    "float32 ends": f"""(float[1,3,8,8] x) => (float[1,4,6,6] y)
        {{ h = Cast<to = 10>(x)  {LAYERS}  y = Cast<to = 1>(r) }}""",
    "an output that is read again": f"""(float16[1,3,8,8] h) => (float16[1,4,6,6] c, float16[1,4,6,6] r)
        {{ {LAYERS} }}""",
    "a subgraph": f"""(float16[1,3,8,8] h, bool b) => (float16[1,4,6,6] y) {{ y = If(b) <
        then_branch = t () => (float16[1,4,6,6] r) {{ {LAYERS} }},
        else_branch = e () => (float16[1,4,6,6] z) {{ z = Conv(h, w) }}> }}""",
    "a filled tensor": """(float16[1,3,8,8] h) => (float16[1,4,6,6] y) { c = Conv(h, w)  s = Shape(c)
        f = ConstantOfShape<value = float16[1] {14336}>(s)  y = Add(c, f) }""",
}
ON_THE_RANGE = {
    "IsInf": """(float16[1,3,8,8] h) => (float16[1,4,6,6] y) { c = Conv(h, w)  f = Cast<to = 1>(c)
        i = IsInf(f)  n = Neg(c)  y = Where(i, n, c) }""",
    "overflow": """(float[1,3,8,8] x) => (float16[1,4,6,6] y, float[1,3,8,8] z) { h = Cast<to = 10>(x)
        t = Tanh(h)  y = Conv(t, w)  f = Cast<to = 1>(h)  q = Div(x, f)  z = Relu(q) }""",
}


def save(tmp_path, kind):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 17]> g {(MODELS | ON_THE_RANGE)[kind]}'
    )
    weights = np.random.default_rng(0).standard_normal((4, 3, 3, 3)) / 4
    model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float16), "w"))
    onnx.save(model, tmp_path / "half.onnx")
    return tmp_path / "half.onnx"


def ship(model, *arguments):
    out = model.with_name("out.onnx")
    return cli("export", "--format", "model", "--model", model, "--out", out, *arguments).stderr, out


def weight_types(path):
    return {tensor.data_type for tensor in onnx.load(path).graph.initializer}


@pytest.mark.parametrize("kind", MODELS)
def test_the_float32_model_answers_the_same_feed_alike(tmp_path, kind):
    said, out = ship(model := save(tmp_path, kind))
    assert "converted float16 to float32" in said
    assert onnx.TensorProto.FLOAT16 not in weight_types(out)
    image = np.random.default_rng(1).standard_normal((1, 3, 8, 8), np.float32)
    given = {"x": image, "h": image.astype(np.float16), "b": np.array(True)}
    before, after = map(onnxruntime.InferenceSession, (model, out))
    feed = {value.name: given[value.name] for value in before.get_inputs()}
    names = [value.name for value in before.get_outputs()]
    for got, wanted in zip(after.run(names, feed), before.run(names, feed), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got, wanted, atol=5e-3)


def test_the_coverage_is_shown_before_and_after(tmp_path):
    said, _ = ship(save(tmp_path, "float32 ends"))
    assert "before: by an estimate, npu takes 0 of 4 nodes" in said
    assert "after:  by an estimate, npu takes 2 of 2 nodes" in said


def test_the_float16_ends_that_remain_are_named(tmp_path):
    assert "the app still sees float16 in h, r\n" in ship(save(tmp_path, "float16 ends"))[0]


def test_lint_names_the_command_until_it_has_been_run(tmp_path):
    _, out = ship(model := save(tmp_path, "float16 ends"))
    advice = "the float32 model that export --format model writes"
    assert advice in cli("lint", "builtin:android", "--model", model).stdout
    assert advice not in cli("lint", "builtin:android", "--model", out).stdout


def test_float16_stays_for_a_provider_that_takes_it(tmp_path, write_policy):
    policy = write_policy("version: 1\nrules: [{id: r, prefer: [coreml]}]")
    said, out = ship(save(tmp_path, "float16 ends"), "--policy", policy)
    assert "kept float16, which stops no candidate" in said
    assert weight_types(out) == {onnx.TensorProto.FLOAT16}


def test_a_model_that_looks_for_infinity_stays_in_float16(tmp_path):
    assert "kept float16, since its IsInf may rely on float16's range" in ship(save(tmp_path, "IsInf"))[0]


def test_real_inputs_can_refute_a_conversion(tmp_path):
    np.savez(tmp_path / "large.npz", x=np.full((1, 3, 8, 8), 1e9, np.float32))
    said, _ = ship(save(tmp_path, "overflow"), "--inputs", tmp_path / "large.npz")
    assert "kept float16, since in float32 output 'z'" in said


def test_a_conversion_that_is_a_tenth_off_is_refused(tmp_path, monkeypatch):
    def wrong(data):
        model = onnx.load_from_string(to_float32(data))
        for tensor in (tensor for tensor in model.graph.initializer if tensor.name == "w"):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(1.1), "w"))
        return model.SerializeToString()

    monkeypatch.setattr(phone_model, "to_float32", wrong)
    said, out = ship(save(tmp_path, "float16 ends"))
    assert "kept float16, since in float32 output 'r'" in said
    assert weight_types(out) == {onnx.TensorProto.FLOAT16}
