"""NVIDIA's GPUs. CUDA is never initialized in this process, since it would not survive a fork."""

import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from policy_engine.plugin import Host

from .nvidia_libraries import loaded

_NVML = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"
_CARDS = "/proc/driver/nvidia/gpus"
_SLOW_TO_OPEN = 0.2  # seconds
_TIME_FOR_CUDA = 3  # seconds, of the five that a probe may take
_CUDA = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_ASK_FOR_BUS = """
import ctypes, sys
cuda, device, bus = ctypes.CDLL(sys.argv[1]), ctypes.c_int(), ctypes.create_string_buffer(32)
if not (cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), int(sys.argv[2]))):
    cuda.cuDeviceGetPCIBusId(bus, len(bus), device)
print(bus.value.decode())
"""
_Answer = TypeVar("_Answer")


def read_nvidia(host: Host) -> dict[str, object]:
    release = host.read("/etc/nv_tegra_release")
    if release and (found := re.search(r"R(\d+) \(release\), REVISION: ([\d.]*\d)", release)):
        return {"nvidia.l4t": f"{found[1]}.{found[2]}", "gpu.count": 1, "gpu.vendor": "nvidia"} | (
            _from_jetson_nvml(host) if host.local else {}
        )
    if re.search(r"nvidia,tegra(210|186|194|2[3-9]\d)", host.read("/proc/device-tree/compatible") or ""):
        return {"gpu.count": 1, "gpu.vendor": "nvidia"}  # a Jetson, from a container without that file
    return (_from_nvml(host) if host.local else {}) or _from_kernel(host)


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


def free_memory(device: int) -> int | None:
    """Return the free bytes of a visible GPU. One that shares the host's memory has no such figure."""

    def ask(nvml: Any) -> int | None:
        handle = _find(nvml, device)[1]
        return None if handle is None else int(nvml.nvmlDeviceGetMemoryInfo(handle).free)

    return _ask_nvml(ask)


def _ask_nvml(question: Callable[[Any], _Answer]) -> _Answer | None:
    # Importing the binding takes longer than all the other probes, so look for its library first.
    with loaded(_NVML) as library:
        if library is None and "pynvml" not in sys.modules:
            return None
        import pynvml

        try:
            pynvml.nvmlInit()
        except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
            return None
    try:
        return question(pynvml)
    except pynvml.NVMLError:  # the driver runs, and the kernel's files tell the most of it
        return None
    finally:
        pynvml.nvmlShutdown()


def _from_nvml(host: Host) -> dict[str, object]:
    return _ask_nvml(lambda nvml: _describe(nvml, host)) or {}


def _from_jetson_nvml(host: Host) -> dict[str, object]:
    try:
        return _from_nvml(host)
    except Exception:  # a Jetson has part of NVML at best
        return {}


def _describe(nvml: Any, host: Host) -> dict[str, object]:
    count, handle = _find(nvml, host.device)
    driver = nvml.nvmlSystemGetDriverVersion()
    facts: dict[str, object] = {"gpu.count": count, "nvidia.driver": driver}
    if handle is None:
        return facts
    if os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-"):
        handle = nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    return facts | {
        "gpu.vendor": "nvidia",
        "gpu.model": nvml.nvmlDeviceGetName(handle),
        "gpu.driver": driver,
        "nvidia.compute_capability": f"{major}.{minor}",
    }


def _find(nvml: Any, device: int) -> tuple[int, Any]:
    """Return how many GPUs are visible, and the handle of the one with this index, or None.

    NVML also counts those that this process may not open, and CUDA does not.
    """
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting and setting.startswith("MIG-"):  # a process gets one slice of one GPU
        return 1, None if device else nvml.nvmlDeviceGetHandleByUUID(setting.split(",")[0])

    @cache
    def handle_of(index: int) -> Any:
        try:
            return nvml.nvmlDeviceGetHandleByIndex(index)
        except (nvml.NVMLError_NoPermission, nvml.NVMLError_GpuIsLost):
            return None

    count = nvml.nvmlDeviceGetCount()
    guess = visible(_kernel_uuids(count), setting)
    if device < len(guess) and len(set(_from_cards("Model"))) == 1:
        started = time.monotonic()
        # Without persistence mode each GPU takes seconds to open, so the others are taken on trust.
        if handle_of(guess[device]) is not None and time.monotonic() - started > _SLOW_TO_OPEN:
            return len(guess), handle_of(guess[device])
    handles = [handle for handle in map(handle_of, range(count)) if handle is not None]
    shown = visible(list(map(nvml.nvmlDeviceGetUUID, handles)), setting)
    if device >= len(shown):
        return len(shown), None
    # NVML numbers GPUs by their bus, and CUDA from the fastest. The two agree where all are alike.
    are_unlike = len(set(map(nvml.nvmlDeviceGetName, handles))) > 1
    if are_unlike and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and (bus := _bus_of(device)):
        return len(shown), nvml.nvmlDeviceGetHandleByPciBusId(bus)
    return len(shown), handles[shown[device]]


@cache
def _bus_of(device: int) -> str:
    """Return the PCI address of CUDA's device with this index, or nothing where CUDA does not start."""
    import subprocess  # here, since every start loads this module

    if getattr(sys, "frozen", False):  # there is no interpreter to start
        return ""
    ask = [sys.executable, "-ISc", _ASK_FOR_BUS, _CUDA, str(device)]
    try:
        return subprocess.run(ask, capture_output=True, text=True, timeout=_TIME_FOR_CUDA).stdout.strip()
    except subprocess.TimeoutExpired:
        return ""


def _kernel_uuids(count: int) -> list[str]:
    """Return the GPUs' UUIDs in NVML's order without opening any, or blanks if the kernel has none."""
    uuids = _from_cards("GPU UUID")
    return uuids if len(uuids) == count else [""] * count


def _from_cards(field: str) -> list[str]:
    """Return one field of each GPU, from the kernel's files."""
    texts = (file.read_text() for file in sorted(Path(_CARDS).glob("*/information")))
    return [value for text in texts for value in re.findall(rf"^{field}:\s*(.*\S)", text, re.M)]


def _from_kernel(host: Host) -> dict[str, object]:
    text = host.read("/proc/driver/nvidia/version")
    # The next line has GCC's version.
    if not text or not (found := re.search(r"NVRM version:.*?[ \t](\d+\.\d+(?:\.\d+)?)\s", text)):
        return {}
    cards = [host.read(f"{_CARDS}/{address}/information") or "" for address in host.listdir(_CARDS)]
    model = re.search(r"^Model:\s*(.*\S)", cards[host.device], re.M) if host.device < len(cards) else None
    return {
        "gpu.count": len(cards) or None,
        "gpu.vendor": "nvidia",
        "gpu.model": model[1] if model else None,
        "gpu.driver": found[1],
        "nvidia.driver": found[1],
    }
