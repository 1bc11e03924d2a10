import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from policy_engine.exporting.triton import triton_config
from policy_engine.model.inspection import inspect_model
from policy_engine.types.declarations import Settings
from tests.support import environments, models, other_runtimes, testbed, transforming
from tests.support.commands import cli

FEED = {"x": np.float32([[1, 2, 3]])}


@pytest.fixture
def export(tmp_path, policy_of):
    def export(model, *flags, policy=None, form="tuned"):
        policy = policy or policy_of(["cpu"], measure=False)
        return cli(
            "export",
            "--format",
            form,
            "--model",
            model,
            "--policy",
            policy,
            "--out",
            tmp_path / "out",
            *flags,
        )

    return export


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr("policy_engine.exporting.tuned._checked_cost", lambda *_: 1.0)


def settings(folder):
    return json.loads((folder / "session.json").read_text())


@pytest.mark.slow
def test_the_rewritten_model_is_written_with_its_evidence(
    export, tmp_path, install_plugin, policy_of, monkeypatch
):
    install_plugin("transforming_plugin", transforming.SOURCE)
    monkeypatch.setenv("STANDIN_REWRITES", "lighten")
    result = export(models.with_ballast(tmp_path / "m.onnx"), "--workers", 1024, policy=policy_of(["cpu"]))
    assert result.exit_code == 0, result.stderr
    written, evidence = tmp_path / "out/model.onnx", settings(tmp_path / "out")["evidence"]
    assert "Sin" not in {node.op_type for node in onnx.load(written).graph.node}
    assert onnxruntime.InferenceSession(written).run(None, FEED)[0].tolist() == [[2, 6, 12]]
    assert evidence["cost"] < 0.5 and evidence["decision"]["trials"][0]["transforms"] == ["lighten"]


def test_external_weights_and_pinned_shapes_go_into_the_one_file(export, untimed, tmp_path):
    export(models.conv(tmp_path / "m.onnx", external=True), "--shape", "x=5,3,32,32", "--fixed-shapes")
    assert sorted(os.listdir(tmp_path / "out")) == ["model.onnx", "session.json"]
    assert onnxruntime.InferenceSession(tmp_path / "out/model.onnx").get_inputs()[0].shape == [5, 3, 32, 32]


@pytest.mark.parametrize("session", [{}, {"intra_op_num_threads": 1}, {"graph_optimization_level": "basic"}])
def test_it_has_the_settings_that_were_chosen_and_not_this_machines_cores(
    export, untimed, conv_model, tmp_path, session
):
    export(conv_model, *(f"--session={key}={value}" for key, value in session.items()))
    assert settings(tmp_path / "out")["session"] == session


@pytest.mark.parametrize("form", ["tuned", "triton"])
def test_an_export_replaces_only_what_it_wrote(export, untimed, conv_model, tmp_path, form):
    assert [export(conv_model, form=form).exit_code for _ in range(2)] == [0, 0]
    (written,) = (tmp_path / "out").rglob("model.onnx")
    written.write_text("edited")
    result = export(conv_model, form=form)
    assert (result.exit_code, "is not as this command wrote it" in result.stderr) == (2, True)
    assert written.read_text() == "edited"


@pytest.mark.parametrize("name", ["model.onnx", "session.json"])
def test_another_file_in_its_way_is_kept_and_nothing_is_measured(
    export, conv_model, tmp_path, children, name
):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text('{"files": {}}')
    assert (export(conv_model).exit_code, os.listdir(tmp_path / "out"), children) == (2, [name], [])


def test_an_export_is_not_written_over_its_own_input(export, untimed, conv_model, tmp_path):
    export(conv_model)
    assert "would overwrite an input" in export(tmp_path / "out/model.onnx").stderr


def test_a_private_model_stays_private(export, untimed, conv_model, tmp_path):
    conv_model.chmod(0o600)
    export(conv_model)
    assert (tmp_path / "out/model.onnx").stat().st_mode & 0o077 == 0


def test_without_a_winner_nothing_is_left(export, conv_model, policy_of, tmp_path):
    result = export(conv_model, policy=policy_of(["nnapi"]))
    assert (result.exit_code, "nothing was written" in result.stderr) == (1, True)
    assert not [*tmp_path.glob("out"), *tmp_path.glob(".ort-policy*")]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["tuned", "--out", "out"], "needs --model"),
        (["tuned", "--facts", "f.json"], "does not take --facts"),
        (["json", "--inputs", "f.npz"], "does not take --inputs"),
        (["tritn"], "did you mean 'triton'"),
        (["triton", "--model", "conv.onnx", "--out", "out", "--name", "../up"], "cannot name a model"),
        (["tuned", "--model", "conv.onnx", "--out", "conv.onnx"], "a folder is needed"),
    ],
)
def test_bad_input_gets_a_clear_error(conv_model, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    result = cli("export", "--format", *flags)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@pytest.mark.external
def test_tritons_own_schema_reads_the_config(tmp_path):
    model = onnx.load(
        models.from_text(tmp_path / "m.onnx", "g (float[n,3] x, int64 k) => (float[n,3] y) { y = Abs(x) }")
    )
    model.graph.input[1].name = hostile = 'k" } größer\n'
    providers = [
        ("Tensorrt", {"trt_fp16_enable": "True", "device_id": "1"}),
        ("CUDA", {"use_tf32": "0"}),
        ("CPU", {}),
    ]
    given = {
        "providers": [
            {"name": f"{name}ExecutionProvider", "options": options} for name, options in providers
        ],
        "session": {
            "graph_optimization_level": "basic",
            "intra_op_num_threads": 3,
            "enable_cpu_mem_arena": False,
        },
        "config": {"session.intra_op.allow_spinning": "0"},
        "custom_ops": ["/ops/lib.so"],
    }
    text, lost = triton_config("m", inspect_model(model.SerializeToString()), given, 2, Settings())
    code = """import sys, importlib.util, pathlib
folder = pathlib.Path(importlib.util.find_spec("tritonclient").submodule_search_locations[0], "grpc")
sys.path.insert(0, str(folder))
from google.protobuf import json_format, text_format
import model_config_pb2
print(json_format.MessageToJson(text_format.Parse(sys.stdin.read(), model_config_pb2.ModelConfig())))"""
    env = environments.packages("tritonclient")
    parsed = json.loads(subprocess.check_output([sys.executable, "-c", code], input=text.encode(), env=env))
    assert lost == ["session.intra_op.allow_spinning"]
    assert [(entry["name"], entry["dims"]) for entry in parsed["input"]] == [
        ("x", ["-1", "3"]),
        (hostile, ["1"]),
    ]
    assert parsed["instanceGroup"] == [{"count": 2, "kind": "KIND_GPU"}]
    assert parsed["parameters"] == {
        "intra_op_thread_count": {"stringValue": "3"},
        "enable_mem_arena": {"stringValue": "0"},
    }
    assert parsed["optimization"] == {
        "graph": {"level": -1},
        "executionAccelerators": {
            "gpuExecutionAccelerator": [
                {"name": "tensorrt", "parameters": {"precision_mode": "FP16"}},
                {"name": "cuda", "parameters": {"use_tf32": "0"}},
            ]
        },
    }


@pytest.mark.external
def test_a_real_winner_gives_the_originals_answers_in_node_and_java(export, tmp_path, policy_of):
    model, feed = testbed.fetch("layout"), testbed.feeds("layout")
    np.savez(tmp_path / "page.npz", **feed)
    assert (
        export(
            model, "--inputs", tmp_path / "page.npz", policy=policy_of(["cpu"], measure={"rewrite": True})
        ).exit_code
        == 0
    )
    written = tmp_path / "out/model.onnx"
    assert "HardSigmoid" in {node.op_type for node in onnx.load(written).graph.node}
    assert not any("nchwc" in opset.domain for opset in onnx.load(written).opset_import)
    right = onnxruntime.InferenceSession(model).run(None, feed)[0].ravel()
    for runtime in ("node", "java"):
        (got,), _ = other_runtimes.run_on(runtime, [written], feed, tmp_path)
        np.testing.assert_allclose(got, right, atol=1e-4)


def test_settings_that_were_edited_are_kept(export, untimed, conv_model, tmp_path):
    export(conv_model)
    edited = settings(tmp_path / "out") | {"session": {"intra_op_num_threads": 3}}
    (tmp_path / "out/session.json").write_text(json.dumps(edited))
    assert (export(conv_model).exit_code, settings(tmp_path / "out")) == (2, edited)
