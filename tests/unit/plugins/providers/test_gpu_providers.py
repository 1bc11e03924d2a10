"""NVIDIA's libraries, and the wheels for TensorRT for RTX and MLX, up to the calls that ORT gets."""

import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from policy_engine.facts.hosts import LocalHost
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.planner import make_plan
from policy_engine.runtime import options
from policy_engine.runtime.ort import import_ort
from policy_engine.runtime.session import open_session
from policy_engine.tuning.worker import _brief
from policy_engine.types.plan import Candidate
from policy_engine_plugins.probes.gpu import nvidia_libraries
from policy_engine_plugins.probes.ort import read_ort
from policy_engine_plugins.providers import cuda, tensorrt_rtx
from tests.support.commands import write_files
from tests.unit.plugins.providers.test_providers import PROVIDERS, VOCABULARY, Options, Session


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(versions, files=()):
        for name, version in versions.items():
            about = f"Name: {name}\nVersion: {version}\n"
            write_files(tmp_path, {f"{name.replace('-', '_')}-{version}.dist-info/METADATA": about})
        write_files(tmp_path, dict(files))
        monkeypatch.syspath_prepend(tmp_path)
        for name in dict(files):
            if name.endswith(".py"):  # so that it is forgotten afterwards
                monkeypatch.setitem(sys.modules, name[:-3], None)
                del sys.modules[name[:-3]]

    return install


@pytest.fixture
def preloads(monkeypatch):
    calls = []
    monkeypatch.setattr(import_ort(), "preload_dlls", lambda: calls.append("CUDA"))
    monkeypatch.setattr(nvidia_libraries, "cuda_of_build", lambda: "13.0")
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    cuda.preload.cache_clear()
    yield calls
    cuda.preload.cache_clear()


@pytest.mark.parametrize(
    ("windows", "packages", "expected"),
    [
        (True, {"torch": "2.9.0+cu130"}, ["CUDA"]),
        (True, {"torch": "2.9.0+cu128"}, []),
        (True, {"torch": "2.9.0+cpu"}, []),
        (False, {"torch": "2.9.0+cu130"}, []),
        (False, {"nvidia-cudnn-cu13": "9.14.0"}, ["CUDA"]),
        (False, {"nvidia-cuda-runtime": "13.0.96"}, ["CUDA"]),
    ],
)
def test_cuda_is_preloaded_from_wherever_ort_looks(
    install, preloads, monkeypatch, windows, packages, expected
):
    install(packages)
    monkeypatch.setattr(nvidia_libraries, "_WINDOWS", windows)
    PROVIDERS["cuda"].preload()
    assert preloads == expected


def test_pytorchs_libraries_are_facts_on_windows(install, preloads, monkeypatch):
    install({"torch": "2.9.0+cu130"}, {"torch/lib/cudnn64_9.dll": ""})
    monkeypatch.setattr(nvidia_libraries, "_WINDOWS", True)
    assert nvidia_libraries.read_cuda_libraries(LocalHost()) == {"cuda.version": "13.0", "cudnn.version": "9"}
    assert nvidia_libraries.cuda_libraries.__wrapped__() == {"torch": "2.9.0+cu130"}


@pytest.mark.parametrize(("version", "is_taken"), [("10.14.1", True), ("11.0.0", False)])
def test_tensorrt_from_pip_is_preloaded(install, preloads, version, is_taken):
    install({"tensorrt-cu13-libs": version}, {"tensorrt_libs.py": ""})
    PROVIDERS["tensorrt"].preload()
    assert ("tensorrt_libs" in sys.modules) == is_taken
    assert (nvidia_libraries.tensorrt_version.__wrapped__() == version) == is_taken


@pytest.mark.parametrize(("version", "severity"), [("1.27.0", "error"), ("1.28.0", "warning")])
def test_a_missing_cudnn_is_an_error_only_where_ort_links_it(version, severity):
    facts = {"ort.version": version, "ort.cuda": "13.0", "cuda.version": "13.1"}
    assert [finding.severity for finding in cuda.check_libraries(LocalHost(), facts)] == [severity]


def test_a_cuda_error_is_cut_down_to_its_cause():
    frame = f"/src/cuda_call.cc:154 std::conditional_t<THRW, void> Call({'T, ' * 50}) [with T = cudaError] "
    call = f"expr=convolve({'x, ' * 70})"
    assert _brief(f"{frame * 2}CUDA failure 2: out of memory ; GPU=0 ; hostname=db-7 ; {call}") == (
        f"CUDA failure 2: out of memory ; GPU=0 ; {call}"
    )


@pytest.mark.parametrize(
    ("error", "is_absent"),
    [
        ("CreateFromDeviceOptions Failed to load dxcore.dll.", True),
        ("Exception(1) tid(110) 887A0004", True),
        ("Exception(1) tid(110) 887A0005", False),  # the device was reset
    ],
)
def test_directml_tells_an_absent_gpu_from_a_failing_one(error, is_absent):
    assert bool(re.search(PROVIDERS["directml"].no_device, error)) == is_absent


@pytest.mark.parametrize("after_cpu", [[], ["CUDAExecutionProvider"]])
def test_a_bundled_cuda_plugin_counts_whether_or_not_it_has_loaded(monkeypatch, after_cpu):
    monkeypatch.setattr(import_ort(), "get_available_providers", lambda: ["CPUExecutionProvider", *after_cpu])
    assert "cuda" not in read_ort(LocalHost())["ort.providers"]
    monkeypatch.setattr(import_ort(), "get_build_info", lambda: "ORT Build Info: a=b, cuda-plugin-ep=1")
    assert "cuda" in read_ort(LocalHost())["ort.providers"]


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"gpu.vendor": "nvidia", "nvidia.compute_capability": "8.9"}, ["tensorrt-rtx"]),
        ({"gpu.vendor": "nvidia", "nvidia.compute_capability": "12.1"}, ["tensorrt-rtx"]),
        ({"gpu.vendor": "nvidia", "nvidia.compute_capability": "9.0"}, []),
        ({"os.name": "macos", "cpu.arch": "aarch64"}, ["mlx"]),
        ({"os.name": "macos", "cpu.arch": "x86_64"}, []),
    ],
)
def test_a_wheel_is_tried_only_on_its_device(facts, expected):
    installed = {"ort.providers": frozenset({"cpu", "mlx", "tensorrt-rtx"})}
    plan = make_plan(load_policy("builtin:default", VOCABULARY), facts | installed, VOCABULARY)
    assert [candidate.name for candidate in plan.candidates] == ["cpu", *expected]


@pytest.mark.parametrize("facts", [{"gpu.vendor": "nvidia"}, {"os.name": "macos", "cpu.arch": "aarch64"}])
def test_a_wheel_that_is_not_installed_changes_no_plan(facts):
    policy, facts = load_policy("builtin:default", VOCABULARY), facts | {"ort.providers": frozenset({"cpu"})}
    others = {name: provider for name, provider in PROVIDERS.items() if name not in ("mlx", "tensorrt-rtx")}
    without = VOCABULARY._replace(providers=others)
    assert make_plan(policy, facts, VOCABULARY) == make_plan(policy, facts, without)


@pytest.fixture
def registered(monkeypatch):
    """The libraries that ORT is given. Each offers the GPUs 0 and 2."""
    libraries, ort = {}, import_ort()

    class WithPlugins(Options):
        def add_provider_for_devices(self, devices, given):
            [device] = devices
            self.added[device.ep_name] = device.ep_options | given

    def devices():
        return [
            SimpleNamespace(ep_name=name, ep_options={"device_id": at}) for name in libraries for at in "02"
        ]

    monkeypatch.setattr(ort, "SessionOptions", WithPlugins)
    monkeypatch.setattr(ort, "register_execution_provider_library", libraries.__setitem__)
    monkeypatch.setattr(ort, "get_ep_devices", devices)
    monkeypatch.setattr(options, "_registered", set())
    return libraries


@pytest.mark.parametrize("cuda_major", [12, 13])
def test_tensorrt_rtx_is_attached_to_the_chosen_gpu(install, registered, cuda_major):
    module = {"onnxruntime_ep_nv_tensorrt_rtx.py": "get_library_path = lambda: 'rtx.so'"}
    install({f"onnxruntime-ep-nv-tensorrt-rtx-cu{cuda_major}": "0.5.0"}, module)
    providers = {"tensorrt-rtx": tensorrt_rtx.provider()}
    candidate = Candidate("c", "tensorrt-rtx", {"nv_detailed_build_log": True})
    assert options.session_options(options.SessionSpec(candidate, 2), providers).added == {
        "NvTensorRTRTXExecutionProvider": {"device_id": "2", "nv_detailed_build_log": "1"}
    }
    assert registered == {"NvTensorRTRTXExecutionProvider": "rtx.so"}
    with pytest.raises(options.NoDevice):
        options.session_options(options.SessionSpec(candidate, 1), providers)


def test_tensorrt_rtx_gets_the_cuda_runtime_of_its_wheel(install, tmp_path, monkeypatch):
    install({}, {"onnxruntime_ep_nv_tensorrt_rtx.py": "", "libcudart.so.13.4.36": ""})
    loaded = []
    monkeypatch.setattr(tensorrt_rtx.ctypes, "CDLL", loaded.append)
    PROVIDERS["tensorrt-rtx"].preload()
    assert loaded == [str(tmp_path / "libcudart.so.13.4.36")]


def test_an_mlx_session_runs_on_the_thread_that_opened_it(install, registered, monkeypatch):
    class Affine(Session):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            self.home = threading.get_ident()

        def run(self, divisor):
            return 6 / divisor, threading.get_ident()

    monkeypatch.setattr(import_ort().capi.onnxruntime_inference_collection, "InferenceSession", Affine)
    install({"onnxruntime-ep-mlx": "0.31.0"}, {"onnxruntime_ep_mlx.py": "library_path = lambda: 'mlx.dylib'"})
    session = open_session(b"", options.SessionSpec(Candidate("c", "mlx")), PROVIDERS)
    assert registered == {"MLXExecutionProvider": "mlx.dylib"}
    with pytest.raises(ZeroDivisionError):
        session.run(0)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(session.run, (1, 2, 3))) == [(number, session.home) for number in (6, 3, 2)]
