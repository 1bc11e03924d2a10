"""--shape, and the model that `export --format model` writes."""

import json
import re
import zlib

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from tests.support import models
from tests.support.commands import cli

SHAPE = ("--shape", "x=1,3,8,8")


@pytest.fixture
def model(tmp_path):
    """A convolution, a scale after it, and a hard swish, which NNAPI takes only as it is written."""
    steps = [("Conv", "x w"), ("Mul", "half v0"), ("Add", "v1 three"), ("Clip", "v2 zero six")]
    steps += [("Mul", "v1 v3"), ("Div", "v4 six")]
    nodes = [helper.make_node(op, inputs.split(), [f"v{at}"]) for at, (op, inputs) in enumerate(steps)]
    weights = {
        name: np.float32(value) for name, value in {"half": [0.5], "three": 3, "zero": 0, "six": 6}.items()
    }
    weights["w"] = np.random.default_rng(0).standard_normal((4, 3, 3, 3), np.float32)
    ends = [("x", models.FLOAT, ("n", 3, "h", "w"))], [("v5", models.FLOAT, ("n", 4, None, None))]
    return models.save(tmp_path / "open.onnx", nodes, *ends, weights)


def ship(model, *arguments):
    return cli("export", "--format", "model", "--model", model, *arguments)


def test_lint_explain_and_export_estimate_the_pinned_model(model, write_policy):
    phone = ("--facts", write_policy('{"android.api_level": 31}', "phone.json"), "--model", model)
    assert "--shape NAME=SIZES" in cli("lint", "builtin:android", *phone).stdout
    assert "npu takes 6 of 6 nodes" in cli("lint", "builtin:android", *phone, *SHAPE).stdout
    for command in (("explain", "--json"), ("export", "--format", "json")):
        results = (cli(*command, "--policy", "builtin:android", *phone, *shape) for shape in ((), SHAPE))
        assert [json.loads(run.stdout)["estimates"][0]["taken"] for run in results] == [0, 6]


@pytest.mark.parametrize(("shape", "cause"), [("y=1", "its inputs are: x"), ("x=1,4,8,8", "the model takes")])
def test_a_shape_that_does_not_fit_gets_its_cause(model, shape, cause):
    result = cli("lint", "builtin:android", "--model", model, "--shape", shape)
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_the_model_is_pinned_and_has_only_the_rewrites_that_help(model, tmp_path):
    out = tmp_path / "assets/model.onnx"
    said = ship(model, *SHAPE, "--out", out).stderr
    assert ("applied the rewrite fold-affine" in said, "left out the rewrite hard-swish" in said) == (
        True,
        True,
    )
    written = onnx.load(out)
    assert [node.op_type for node in written.graph.node] == ["Conv", "Add", "Clip", "Mul", "Div"]
    assert [opset.domain for opset in written.opset_import] == [""]
    before, after = map(onnxruntime.InferenceSession, (model, out))
    assert (after.get_inputs()[0].shape, after.get_modelmeta().custom_metadata_map) == (
        [1, 3, 8, 8],
        {"classes": "cat,dog"},
    )
    feed = {"x": np.random.default_rng(1).standard_normal((1, 3, 8, 8), np.float32)}
    np.testing.assert_allclose(after.run(None, feed), before.run(None, feed), atol=1e-5)
    rules = cli(
        "export", "--format", "java-rules", "--policy", "builtin:android", "--model", model, *SHAPE
    ).stdout
    assert f"(model {out.stat().st_size}:{zlib.crc32(out.read_bytes())})" in rules


@pytest.mark.parametrize(("op", "opset"), [("HardSigmoid", 10), ("HardSigmoid", 17), ("HardSwish", 17)])
def test_a_hard_activation_is_spelt_out_where_that_lets_nnapi_run(tmp_path, write_policy, op, opset):
    settings = {"alpha": 0.3, "beta": 0.4} if op == "HardSigmoid" else {}
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node(op, ["c"], ["y"], **settings)]
    weights = {"w": np.random.default_rng(0).standard_normal((4, 3, 1, 1), np.float32)}
    ends = [("x", models.FLOAT, (1, 3, 8, 8))], [("y", models.FLOAT, (1, 4, 8, 8))]
    model, out = models.save(tmp_path / "hard.onnx", nodes, *ends, weights), tmp_path / "out.onnx"
    proto = onnx.load(model)
    proto.opset_import[0].version = opset
    onnx.save(proto, model)
    assert re.search(r"npu takes \d of \d nodes \(100%\) in 1 partition\n", ship(model, "--out", out).stderr)
    feed = {"x": np.random.default_rng(1).standard_normal((1, 3, 8, 8), np.float32)}
    before, after = (onnxruntime.InferenceSession(file).run(None, feed) for file in (model, out))
    np.testing.assert_allclose(after, before, atol=1e-5)
    content = write_policy("version: 1\nrules: [{id: r, prefer: [nnapi]}]")  # with half of the nodes
    assert (
        "left out the rewrite hard-sigmoid-as-clip" in ship(model, "--policy", content, "--out", out).stderr
    )


def test_a_rewrite_that_changes_the_answers_is_left_out(model, tmp_path, install_plugin):
    source = """
        from policy_engine.plugin import Transform, hookimpl

        def drop_last(model):
            last = model.graph.node.pop()
            model.graph.node[-1].output[0] = last.output[0]
            return model

        @hookimpl
        def ort_policy_transforms():
            return [Transform(name="wrong", exact=True, applies=bool, apply=drop_last)]
    """
    install_plugin("wrong_rewrite", source)
    said = ship(model, *SHAPE, "--out", tmp_path / "out.onnx").stderr
    assert "left out the rewrite wrong: output 'v5' differs" in said
    assert onnx.load(tmp_path / "out.onnx").graph.node[-1].op_type == "Div"


def test_external_weights_move_into_the_file_and_no_input_is_overwritten(tmp_path):
    model = models.conv(tmp_path / "m.onnx", shape=("n", 3, 8, 8), external=True)
    before = [file.read_bytes() for file in (model, tmp_path / "m.data")]
    for out in (model, tmp_path, tmp_path / "m.data", tmp_path / "new/../m.onnx"):
        assert "would overwrite the model" in ship(model, *SHAPE, "--out", out).stderr
    assert [file.read_bytes() for file in (model, tmp_path / "m.data")] == before
    ship(model, *SHAPE, "--out", f"{tmp_path}/app/")
    assert onnxruntime.InferenceSession((tmp_path / "app/m.onnx").read_bytes()).get_inputs()[0].shape[0] == 1


def test_what_is_missing_is_named(model, tmp_path):
    assert "add --out" in ship(model, *SHAPE).stderr
    assert "add --shape x=SIZES" in ship(model, "--out", tmp_path / "a.onnx").stderr
    too_small = ship(model, "--shape", "x=1,3,1,1", "--out", tmp_path / "b.onnx")
    assert (too_small.exit_code, "--shape" in too_small.stderr, (tmp_path / "b.onnx").exists()) == (
        2,
        True,
        False,
    )
