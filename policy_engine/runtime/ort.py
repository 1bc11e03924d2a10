"""Imports ONNX Runtime, which is the user's own and may be absent."""

import os
from typing import Any

from policy_engine.errors import ModelError, PolicyEngineError

MINIMUM = (1, 24, 1)
INSTALL = "pip install onnxruntime (or onnxruntime-gpu for NVIDIA); the extras cpu and gpu do the same"
_RELEASES_GIL = (1, 31)  # from this version on, other threads run while a session opens
_COPIES_OUTPUTS = (1, 30)  # before this version, `get_outputs` returns references into the binding
IN_WORKER = "_ORT_POLICY_TRIAL"  # the variable that marks the engine's own child processes
UNPATCHED_INIT = "_ort_policy_init"  # where a patch keeps the `__init__` that it replaces
_REPAIR = (
    "install what it lacks (a GPU build needs its CUDA libraries), or uninstall it before you install "
    "another build: two builds overwrite each other's files. `ort-policy doctor` lists them"
)


def import_ort() -> Any:
    # Official wheels upload telemetry unless this is set before the import. An explicit value stands.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime

        version = onnxruntime.__version__
    except (ImportError, AttributeError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "onnxruntime":
            raise PolicyEngineError("ONNX Runtime is not installed", INSTALL) from error
        raise PolicyEngineError(f"ONNX Runtime cannot be imported: {error}", _REPAIR) from error
    if _numbers(version) < MINIMUM:
        raise PolicyEngineError(
            f"ONNX Runtime {version} is too old", "upgrade it to " + ".".join(map(str, MINIMUM)) + " or later"
        )
    return onnxruntime


def holds_gil_while_opening() -> bool:
    return _numbers(import_ort().__version__) < _RELEASES_GIL


def lends_bound_outputs() -> bool:
    return _numbers(import_ort().__version__) < _COPIES_OUTPUTS


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdigit())


def session_class() -> Any:
    """Return ORT's own InferenceSession, whatever an application has put under that name."""
    return import_ort().capi.onnxruntime_inference_collection.InferenceSession


def new_session(cls: Any, *arguments: Any, **keywords: Any) -> Any:
    """Return a session of this class that no patch has made live."""
    session = cls.__new__(cls)
    getattr(cls, UNPATCHED_INIT, cls.__init__)(session, *arguments, **keywords)
    return session


def built_in_providers() -> list[str]:
    """Return the providers that this ORT brings, and so every process has.

    Its list goes on after the CPU with the plugins that this process has registered. A build with CUDA as a
    plugin registers that itself, and lists it only once its libraries have loaded.
    """
    ort = import_ort()
    available: list[str] = ort.get_available_providers()
    bundled = ["CUDAExecutionProvider"] if ", cuda-plugin-ep=" in ort.get_build_info() else []
    return [*bundled, *available[: available.index("CPUExecutionProvider") + 1]]


def load_error(model: str, cause: str) -> ModelError:
    """Return the error for a model that ORT does not load, with the repair where the cause is a known one."""
    help = None
    if "not a registered" in cause:
        help = "pass its operator library as `custom_ops`"
    elif "IR version" in cause or "official support for domain" in cause:
        help = "the model is newer than this ONNX Runtime: upgrade that, or export for an older opset and IR"
    return ModelError(f"ONNX Runtime cannot load {model}: {cause}", help)
