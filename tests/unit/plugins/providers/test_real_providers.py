"""QNN's emulator, WebGPU on a software driver, and the GPU build without a GPU."""

import json

import numpy as np
import pytest

from tests.support import environments, models, testbed
from tests.support.commands import command

pytestmark = pytest.mark.external


@pytest.fixture
def tune(write_policy):
    def run(env, model, candidate, *arguments, terms=""):
        policy = write_policy(
            f"version: 1\ncandidates: {{it: {candidate}}}\n"
            f"rules: [{{id: only, measure: {{effort: rapid}}, {terms or 'prefer: [it, cpu]'}}}]"
        )
        result = command("tune", model, "--policy", policy, "--json", "--workers", 1024, *arguments, env=env)
        assert result.stdout, result.stderr
        decision = json.loads(result.stdout)
        return decision, next(trial for trial in decision["trials"] if trial["candidate"] == "it")

    return run


QNN = "{provider: qnn, options: {soc_model: 57}, accuracy: {min_cosine: 0.999}}"


def test_qnn_runs_a_static_model(tune, tmp_path):
    model = models.conv(tmp_path / "static.onnx", shape=(1, 3, 32, 32))
    decision, trial = tune(environments.packages("onnxruntime-qnn"), model, QNN, terms="prefer: [it]")
    assert (decision["provider"], trial["coverage"]) == ("qnn", 1)


def test_qnn_needs_fixed_shapes_on_a_dynamic_model(tune, conv_model):
    env, shape = environments.packages("onnxruntime-qnn"), ("--shape", "x=1,3,32,32")
    decision, trial = tune(env, conv_model, QNN, *shape)
    assert (decision["provider"], trial["status"]) == ("cpu", "low_coverage")
    assert "fixed_shapes" in trial["reason"]
    assert tune(env, conv_model, QNN, *shape, "--fixed-shapes")[1]["coverage"] == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [("{preferredLayout: NHWC}", ("wrong_output", "")), ("{}", ("slower", "preferredLayout=NCHW"))],
)
def test_webgpu_answers_rightly_on_vad_only_in_its_other_layout(tune, tmp_path, options, expected):
    np.savez(tmp_path / "inputs.npz", **testbed.feeds("vad"))
    inputs = ("--inputs", tmp_path / "inputs.npz")
    candidate = f"{{provider: webgpu, options: {options}}}"
    decision, trial = tune(environments.with_webgpu(), testbed.fetch("vad"), candidate, *inputs)
    assert (decision["provider"], trial["status"], trial["variant"]) == ("cpu", *expected)


def test_webgpu_is_slower_in_software(tune):
    candidate = "{provider: webgpu, options: {preferredLayout: NCHW, enableGraphCapture: false}}"
    model, shape = testbed.fetch("ocr_cls"), ("--shape", "x=1,3,48,192")
    decision, trial = tune(environments.with_webgpu(), model, candidate, *shape)
    assert (decision["provider"], trial["status"]) == ("cpu", "slower")


def test_a_device_that_openvino_lacks_is_unavailable_for_good(tune, conv_model):
    candidate = "{provider: openvino, options: {device_type: GPU.9}}"
    decision, trial = tune(environments.packages("onnxruntime-openvino"), conv_model, candidate)
    assert (trial["status"], decision["provisional"]) == ("unavailable", False)
    assert "Device GPU.9 is not available" in trial["reason"]


@pytest.fixture
def gpu_build():
    return environments.packages("onnxruntime-gpu") | {"CUDA_VISIBLE_DEVICES": ""}


def test_the_gpu_build_without_a_gpu_is_unavailable(tune, gpu_build, conv_model):
    decision, trial = tune(gpu_build, conv_model, "{provider: cuda}")
    assert (decision["provider"], trial["status"]) == ("cpu", "unavailable")
    assert "NVIDIA GPU" in trial["reason"]


def test_the_gpu_build_without_a_gpu_raises_where_the_policy_says_so(gpu_build, conv_model):
    result = command("tune", conv_model, "--policy", "builtin:gpu-pool", "--label", "pool=gpu", env=gpu_build)
    assert (result.returncode, result.stdout) == (1, "")
    assert "no candidate can run conv: cuda is unavailable" in result.stderr


CLAIMS_A_GPU = """
from policy_engine.plugin import Fact, Probe, hookimpl
@hookimpl
def ort_policy_probes():
    return [Probe(name="claim", facts=[Fact("gpu.vendor", "text")], read=lambda _: {"gpu.vendor": "nvidia"})]
"""


def test_a_missing_cuda_library_is_named(tune, install_plugin, conv_model):
    install_plugin("claims_a_gpu", CLAIMS_A_GPU)
    env = environments.packages("onnxruntime-gpu") | {"CUDA_VISIBLE_DEVICES": ""}
    if "cuda.version" in json.loads(command("facts", "--json", env=env).stdout):
        pytest.skip("CUDA is installed here")
    _, trial = tune(env, conv_model, "{provider: cuda}")
    assert trial["status"] == "unavailable"
    assert "cannot open shared object" in trial["reason"]
    report = json.loads(command("doctor", "--json", env=env).stdout)
    assert "cuda-library-missing" in [finding["code"] for finding in report["findings"]]
    assert next(standing for standing in report["providers"] if standing["provider"] == "cuda")[
        "repair"
    ].startswith("install lib")
