"""NVIDIA's GPUs and libraries. Nothing here initializes CUDA, which would not survive a fork."""

import ctypes
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from policy_engine.plugin import Host
from policy_engine.probing.installed import distributions

from ..ort import cuda_of_build

_WINDOWS = sys.platform == "win32"
_NVML = "nvml.dll" if _WINDOWS else "libnvidia-ml.so.1"
_CUDA_MAJORS = (13, 12, 11)


def read_nvidia(host: Host) -> dict[str, object]:
    release = host.read("/etc/nv_tegra_release")
    if release and (found := re.search(r"R(\d+) \(release\), REVISION: ([\d.]*\d)", release)):
        return {"nvidia.l4t": f"{found[1]}.{found[2]}", "gpu.count": 1, "gpu.vendor": "nvidia"} | (
            _from_jetson_nvml(host) if host.local else {}
        )
    if re.search(r"nvidia,tegra(210|186|194|2[3-9]\d)", host.read("/proc/device-tree/compatible") or ""):
        return {"gpu.count": 1, "gpu.vendor": "nvidia"}  # a Jetson, from a container without that file
    return (_from_nvml(host.device) if host.local else {}) or _from_kernel(host)


def visible(uuids: Sequence[str], setting: str | None) -> list[int]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, in its order. As in CUDA, a bad entry ends the list."""
    if setting is None:
        return list(range(len(uuids)))
    indices: list[int] = []
    for entry in map(str.strip, setting.split(",")):
        named = [index for index, uuid in enumerate(uuids) if entry[4:] and uuid.startswith(entry)]
        fitting = [int(entry)] if entry.isdecimal() and int(entry) < len(uuids) else named
        if len(fitting) != 1:
            break
        if fitting[0] in indices:
            return []
        indices += fitting
    return indices


def _from_nvml(device: int) -> dict[str, object]:
    # Importing the binding takes longer than all the other probes, so look for its library first.
    with _loaded(_NVML) as library:
        if library is None and "pynvml" not in sys.modules:
            return {}
        import pynvml

        try:
            pynvml.nvmlInit()
        except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
            return {}
    try:
        return _describe(pynvml, device)
    finally:
        pynvml.nvmlShutdown()


def _from_jetson_nvml(host: Host) -> dict[str, object]:
    try:
        return _from_nvml(host.device)
    except Exception:  # a Jetson has part of NVML at best
        return {}


def _describe(nvml: Any, device: int) -> dict[str, object]:
    handles = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting and setting.startswith("MIG-"):  # a process gets one slice of one GPU
        piece = nvml.nvmlDeviceGetHandleByUUID(setting.split(",")[0])
        handles = [nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(piece)]
    else:
        handles = [handles[index] for index in visible(list(map(nvml.nvmlDeviceGetUUID, handles)), setting)]
    driver = nvml.nvmlSystemGetDriverVersion()
    facts: dict[str, object] = {"gpu.count": len(handles), "nvidia.driver": driver}
    if device >= len(handles):
        return facts
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handles[device])
    return facts | {
        "gpu.vendor": "nvidia",
        "gpu.model": nvml.nvmlDeviceGetName(handles[device]),
        "gpu.driver": driver,
        "nvidia.compute_capability": f"{major}.{minor}",
    }


def _from_kernel(host: Host) -> dict[str, object]:
    text = host.read("/proc/driver/nvidia/version")
    # The next line has GCC's version.
    if not text or not (found := re.search(r"NVRM version:.*?[ \t](\d+\.\d+(?:\.\d+)?)\s", text)):
        return {}
    cards = [
        host.read(f"/proc/driver/nvidia/gpus/{address}/information") or ""
        for address in host.listdir("/proc/driver/nvidia/gpus")
    ]
    model = re.search(r"^Model:\s*(.*\S)", cards[host.device], re.M) if host.device < len(cards) else None
    return {
        "gpu.count": len(cards) or None,
        "gpu.vendor": "nvidia",
        "gpu.model": model[1] if model else None,
        "gpu.driver": found[1],
        "nvidia.driver": found[1],
    }


def read_cuda_libraries(host: Host) -> dict[str, object]:
    """pip's packages come first, as they do for the provider, and need not be loaded to tell a version."""
    if not host.local:
        return {}
    wanted = int((cuda_of_build() or "0").partition(".")[0])
    installed = distributions()
    runtimes = [version for name, version in installed.items() if name.startswith("nvidia-cuda-runtime")]
    cudnns = [version for name, version in installed.items() if name.startswith("nvidia-cudnn-cu")]

    def runtime(major: int) -> str | None:
        packaged = (".".join(each.split(".")[:2]) for each in runtimes if each.startswith(f"{major}."))
        name = f"cudart64_{major}.dll" if _WINDOWS else f"libcudart.so.{'11.0' if major == 11 else major}"
        return next(packaged, None) or _version_of(name, _runtime_version)

    def cudnn(major: int) -> str | None:
        packaged = (".".join(each.split(".")[:3]) for each in cudnns if each.startswith(f"{major}."))
        name = f"cudnn64_{major}.dll" if _WINDOWS else f"libcudnn.so.{major}"
        return next(packaged, None) or _version_of(name, _cudnn_version)

    majors = filter(None, dict.fromkeys((wanted, *_CUDA_MAJORS)))
    return {
        "cuda.version": next(filter(None, map(runtime, majors)), None),
        "cudnn.version": cudnn(9) or cudnn(8),
    }


def _version_of(name: str, ask: Callable[[Any], str | None]) -> str | None:
    with _loaded(name) as library:
        return None if library is None else ask(library)


def _runtime_version(library: Any) -> str | None:
    number = ctypes.c_int()
    failed = library.cudaRuntimeGetVersion(ctypes.byref(number))
    return None if failed else f"{number.value // 1000}.{number.value % 1000 // 10}"


def _cudnn_version(library: Any) -> str:
    library.cudnnGetVersion.restype = ctypes.c_size_t
    number = library.cudnnGetVersion()
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


@contextmanager
def _loaded(name: str) -> Iterator[Any]:
    """Unloaded afterwards, so that a framework which brings its own copy still gets that one."""
    import _ctypes

    try:
        library = ctypes.CDLL(name, winmode=0)  # Windows then searches PATH
    except OSError:
        yield None
        return
    try:
        yield library
    finally:
        getattr(_ctypes, "FreeLibrary" if _WINDOWS else "dlclose")(library._handle)
