import subprocess
import sys
import time
from types import SimpleNamespace

import pynvml
import pytest

from policy_engine.errors import PolicyEngineWarning
from policy_engine.facts.hosts import LocalHost
from policy_engine.testing import FakeHost, read_facts
from policy_engine_plugins.probes import gpu
from policy_engine_plugins.probes.gpu import nvidia, nvidia_libraries

CARDS = [
    SimpleNamespace(uuid="GPU-aa11", name="Tesla T4", capability=(7, 5)),
    SimpleNamespace(uuid="GPU-ab22", name="NVIDIA L4", capability=(8, 9)),
]


@pytest.fixture
def two_cards(monkeypatch):
    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.65.06",
        "nvmlDeviceGetCount": lambda: len(CARDS),
        "nvmlDeviceGetHandleByIndex": CARDS.__getitem__,
        "nvmlDeviceGetUUID": lambda card: card.uuid,
        "nvmlDeviceGetName": lambda card: card.name,
        "nvmlDeviceGetCudaComputeCapability": lambda card: card.capability,
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")


@pytest.mark.external
def test_of_unlike_gpus_the_one_that_cuda_puts_first_is_described(two_cards, monkeypatch, tmp_path):
    fastest_first = """
        int cuInit(int flags) { return 0; }
        int cuDeviceGet(int *device, int index) { *device = 1 - index; return 0; }
        int cuDeviceGetPCIBusId(char *bus, int size, int device) { bus[0] = '0' + device; return 0; }
    """
    driver = tmp_path / "libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", driver], input=fastest_first.encode(), check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_DEVICE_ORDER")
    monkeypatch.setattr(nvidia, "_bus_of", nvidia._bus_of.__wrapped__)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByPciBusId", lambda bus: CARDS[int(bus)])
    models = [read_facts(gpu, LocalHost(device))["gpu.model"] for device in (0, 1)]
    assert models == ["NVIDIA L4", "Tesla T4"]


@pytest.mark.parametrize(
    ("setting", "device", "count", "capability"),
    [
        (None, 1, 2, "8.9"),
        ("1,0", 1, 2, "7.5"),
        ("GPU-ab", 0, 1, "8.9"),
        ("GPU-a", 0, 0, None),
        ("0,7,1", 1, 1, None),
        ("", 0, 0, None),
        ("-1", 0, 0, None),
    ],
)
def test_the_chosen_visible_gpu_is_described(two_cards, monkeypatch, setting, device, count, capability):
    if setting is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    facts = read_facts(gpu, LocalHost(device))
    assert (facts["gpu.count"], facts.get("nvidia.compute_capability")) == (count, capability)
    assert (facts["nvidia.driver"], facts.get("gpu.vendor")) == ("580.65.06", capability and "nvidia")


def failing(code, *indices):
    def handle(index):
        if index in indices:
            raise pynvml.NVMLError(code)
        return CARDS[index]

    return handle


@pytest.mark.parametrize("code", [pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_GPU_IS_LOST])
@pytest.mark.parametrize(("closed", "model"), [(0, "NVIDIA L4"), (1, "Tesla T4")])
def test_a_gpu_that_may_not_be_opened_is_not_counted(two_cards, monkeypatch, code, closed, model):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", failing(code, closed))
    facts = read_facts(gpu, LocalHost())
    assert (facts["gpu.count"], facts["gpu.model"]) == (1, model)


@pytest.mark.parametrize(("setting", "device", "count"), [("0,1", 1, 2), ("GPU-ab22", 0, 1)])
def test_where_gpus_are_slow_to_open_only_one_is(two_cards, monkeypatch, tmp_path, setting, device, count):
    for index, card in enumerate(CARDS):
        (tmp_path / str(index)).mkdir()
        (tmp_path / str(index) / "information").write_text(f"Model: \t L4\nGPU UUID: \t {card.uuid}\n")
    opened = []
    monkeypatch.setattr(nvidia, "_CARDS", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetHandleByIndex", lambda at: opened.append(at) or time.sleep(0.25) or CARDS[at]
    )
    facts = read_facts(gpu, LocalHost(device))
    assert (facts["gpu.count"], facts["gpu.model"], opened) == (count, "NVIDIA L4", [1])


def test_the_kernel_is_asked_where_nvml_cannot_describe_a_gpu(two_cards, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", failing(pynvml.NVML_ERROR_UNKNOWN, 0))
    host = FakeHost({"/proc/driver/nvidia/version": "NVRM version: Kernel Module  535.54.03  Tue"})
    host.local = True
    assert nvidia.read_nvidia(host)["gpu.vendor"] == "nvidia"


def test_free_memory_is_that_of_the_visible_gpu(two_cards, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda card: SimpleNamespace(free=len(card.name)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert (nvidia.free_memory(0), nvidia.free_memory(1)) == (len("NVIDIA L4"), None)


@pytest.mark.external
def test_libraries_on_the_loaders_path_tell_their_versions(tmp_path, monkeypatch):
    source = (
        "int getInferLibVersion() { return 100900; } int curandGetProperty(int k, int *v) { *v = k + 7; }"
    )
    for name in ("libnvinfer.so.10", "libcurand.so.10"):
        subprocess.run(
            ["gcc", "-shared", "-xc", "-", "-o", tmp_path / name], input=source.encode(), check=True
        )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    code = "from policy_engine.plugin import *; print(declared_providers()['tensorrt'].libraries())"
    shown = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "'curand': '7.8.9'" in shown and "'TensorRT': '100900'" in shown and "'cublas': None" in shown


def test_a_broken_driver_costs_a_warning(two_cards, monkeypatch):
    def mismatch():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.setattr(pynvml, "nvmlInit", mismatch)
    with pytest.raises(PolicyEngineWarning, match="mismatch"):
        read_facts(gpu, LocalHost())


@pytest.mark.parametrize(("built_for", "expected"), [("12.8", "12.9"), ("13.0", "13.1"), (None, "13.1")])
def test_of_several_cuda_majors_the_one_that_ort_needs_counts(monkeypatch, built_for, expected):
    wheels = {
        "nvidia-cuda-runtime-cu12": "12.9.79",
        "nvidia-cuda-runtime": "13.1.80",
        "nvidia-cudnn-cu13": "9.14.0.64",
    }
    monkeypatch.setattr("policy_engine_plugins.probes.gpu.nvidia_libraries.installed_version", wheels.get)
    monkeypatch.setattr(nvidia_libraries, "cuda_of_build", lambda: built_for)
    assert nvidia_libraries.read_cuda_libraries(LocalHost()) == {
        "cuda.version": expected,
        "cudnn.version": "9.14.0",
    }


@pytest.mark.parametrize(
    ("line", "driver"),
    [
        ("x86_64 Kernel Module  535.54.03  Tue", "535.54.03"),
        ("Open Kernel Module for x86_64  570.86  R", "570.86"),
    ],
)
def test_a_dump_has_the_kernel_modules_version(line, driver):
    text = f"NVRM version: NVIDIA UNIX {line}\nGCC version:  gcc version 12.2.0 \n"
    assert read_facts(gpu, FakeHost({"/proc/driver/nvidia/version": text}))["nvidia.driver"] == driver


def test_a_jetson_has_its_release():
    facts = read_facts(gpu, FakeHost({"/etc/nv_tegra_release": "# R36 (release), REVISION: 3.0, GCID: 1\n"}))
    assert (facts["nvidia.l4t"], facts["gpu.vendor"]) == ("36.3.0", "nvidia")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ARM, Mali-G57 MC2, OpenGL ES 3.2 v1.r32p1-01eac0", ("arm", "Mali-G57 MC2", "32.1")),
        (
            "Imagination, PowerVR GE8320, OpenGL ES 3.2 build 1.13@57",
            ("imagination", "PowerVR GE8320", "1.13"),
        ),
        ("Samsung Co., Ltd., Xclipse 920, OpenGL ES 3.2 ANGLE", ("samsung", "Xclipse 920", None)),
    ],
)
def test_a_phones_gpu_is_on_its_gles_line(line, expected):
    facts = read_facts(gpu, FakeHost({}, {"dumpsys SurfaceFlinger": f"---RE GLES---\nGLES: {line}\n"}))
    assert (facts["gpu.vendor"], facts["gpu.model"], facts.get("gpu.driver")) == expected


def test_linux_lists_the_gpus_that_can_compute():
    files = {
        "/sys/class/drm/card0/device/uevent": "DRIVER=ast\nPCI_ID=1A03:2000\n",
        "/sys/class/drm/renderD128/device/uevent": "DRIVER=i915\nPCI_ID=8086:46A6\n",
        "/sys/class/drm/renderD129/device/uevent": "DRIVER=amdgpu\nPCI_ID=1002:7590\n",
        "/sys/module/amdgpu/version": "6.12.12\n",
    }
    assert read_facts(gpu, FakeHost(files, device=1))["gpu.vendor"] == "intel"  # the integrated one is last
    assert read_facts(gpu, FakeHost(files)) == {
        "gpu.count": 2,
        "gpu.driver": "6.12.12",
        "gpu.kernel_driver": "amdgpu",
        "gpu.model": "1002:7590",
        "gpu.vendor": "amd",
    }


def test_a_command_that_hangs_raises(monkeypatch):
    monkeypatch.setattr("policy_engine.facts.hosts.COMMAND_TIME_LIMIT", 0.1)
    with pytest.raises(Exception, match="timed out"):
        LocalHost().run(f"{sys.executable} -c 'import time; time.sleep(60)'")
