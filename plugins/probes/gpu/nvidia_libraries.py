"""The versions of NVIDIA's libraries. Nothing here initializes CUDA, which would not survive a fork."""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from policy_engine.plugin import Host, installed_version

from ..ort import cuda_of_build

_WINDOWS = sys.platform == "win32"
_CUDA_MAJORS = (13, 12, 11)


def nvidia_versions(library: str) -> list[str]:
    """The versions of a library's packages, whose names may end in the major version of their CUDA."""
    names = [f"nvidia-{library}", *(f"nvidia-{library}-cu{major}" for major in range(11, 20))]
    return list(filter(None, map(installed_version, names)))


def tensorrt_package(cuda_major: int) -> str | None:
    """The version of pip's TensorRT libraries for this CUDA, if it is the one that ORT links."""
    version = installed_version(f"tensorrt-cu{cuda_major}-libs") or ""
    return version if version.startswith("10.") else None


def cuda_major() -> int:
    """Return the major version of the CUDA that ORT was built for, or 0."""
    return int((cuda_of_build() or "0").partition(".")[0])


def torch_cuda() -> str | None:
    """Return the version of PyTorch's CUDA where ORT takes that: on Windows, if it is of ORT's major."""
    found = re.search(r"\+cu(\d\d)(\d+)", installed_version("torch") or "") if _WINDOWS else None
    return f"{found[1]}.{found[2]}" if found and int(found[1]) == cuda_major() else None


def _cudnn_of_torch() -> str | None:
    """Only the major, from the file's name: the library does not work without the others beside it."""
    from importlib import metadata

    folder = Path(str(metadata.distribution("torch").locate_file("torch/lib")))
    return next((file.stem.removeprefix("cudnn64_") for file in folder.glob("cudnn64_?.dll")), None)


def read_cuda_libraries(host: Host) -> dict[str, object]:
    """pip's packages come first, as they do for the provider, and need not be loaded to tell a version."""
    if not host.local:
        return {}
    if from_torch := torch_cuda():
        return {"cuda.version": from_torch, "cudnn.version": _cudnn_of_torch()}
    wanted = cuda_major()
    runtimes, cudnns = nvidia_versions("cuda-runtime"), nvidia_versions("cudnn")

    def runtime(major: int) -> str | None:
        packaged = (
            ".".join(version.split(".")[:2]) for version in runtimes if version.startswith(f"{major}.")
        )
        name = f"cudart64_{major}.dll" if _WINDOWS else f"libcudart.so.{'11.0' if major == 11 else major}"
        return next(packaged, None) or _version_of(name, _runtime_version)

    def cudnn(major: int) -> str | None:
        packaged = (".".join(version.split(".")[:3]) for version in cudnns if version.startswith(f"{major}."))
        name = f"cudnn64_{major}.dll" if _WINDOWS else f"libcudnn.so.{major}"
        return next(packaged, None) or _version_of(name, _cudnn_version)

    majors = filter(None, dict.fromkeys((wanted, *_CUDA_MAJORS)))
    return {
        "cuda.version": next(filter(None, map(runtime, majors)), None),
        "cudnn.version": cudnn(9) or cudnn(8),
    }


@cache
def cuda_libraries() -> dict[str, str | None]:
    """Return the versions of what the CUDA provider links, beside the two that are facts."""
    if torch_cuda():  # asking the loader would give one answer before `import torch`, and another after it
        return {"torch": installed_version("torch")}
    major = cuda_major()
    linked = {"cublas": major, "curand": 10, "cufft": major - 1}  # each with the number in its file's name

    def version(name: str, number: int) -> str | None:
        file = f"{name}64_{number}.dll" if _WINDOWS else f"lib{name}.so.{number}"
        return ", ".join(nvidia_versions(name)) or _version_of(
            file, lambda library: _properties(library, name)
        )

    return {name: version(name, number) for name, number in linked.items()}


@cache
def tensorrt_version() -> str | None:
    """pip's package comes first, as it does for the provider."""
    name = "nvinfer_10.dll" if _WINDOWS else "libnvinfer.so.10"
    return tensorrt_package(cuda_major()) or _version_of(
        name, lambda library: str(library.getInferLibVersion())
    )


def _properties(library: Any, name: str) -> str:
    parts = [ctypes.c_int() for _ in ("major", "minor", "patch")]
    for kind, part in enumerate(parts):
        getattr(library, f"{name}GetProperty")(kind, ctypes.byref(part))
    return ".".join(str(part.value) for part in parts)


def _version_of(name: str, ask: Callable[[Any], str | None]) -> str | None:
    with loaded(name) as library:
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
def loaded(name: str) -> Iterator[Any]:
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
        handle = library._handle  # noqa: SLF001 (ctypes documents it as public)
        getattr(_ctypes, "FreeLibrary" if _WINDOWS else "dlclose")(handle)
