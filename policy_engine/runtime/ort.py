"""Imports ONNX Runtime, which is the user's own and may be absent."""

import os
from typing import Any

from policy_engine.errors import PolicyEngineError

MINIMUM = (1, 24, 1)
INSTALL = "pip install onnxruntime (or onnxruntime-gpu for NVIDIA); the extras cpu and gpu do the same"


def import_ort() -> Any:
    # Official wheels upload telemetry unless this is set before the import. An explicit value stands.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime

        version = onnxruntime.__version__
    except (ImportError, AttributeError, OSError) as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "onnxruntime"
        problem = "is not installed" if absent else f"cannot be imported: {error}"
        raise PolicyEngineError(f"ONNX Runtime {problem}", INSTALL) from error
    if tuple(int(part) for part in version.split(".") if part.isdigit()) < MINIMUM:
        raise PolicyEngineError(
            f"ONNX Runtime {version} is too old", "upgrade it to " + ".".join(map(str, MINIMUM)) + " or later"
        )
    return onnxruntime


def built_in_providers() -> list[str]:
    """ORT's own providers end with the CPU. It appends those that this process has registered."""
    available: list[str] = import_ort().get_available_providers()
    return available[: available.index("CPUExecutionProvider") + 1]
