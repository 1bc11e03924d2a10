"""Choose ONNX Runtime providers by policy, prove the choice by measurement, and remember it."""

from typing import TYPE_CHECKING, Any

from policy_engine import log as log  # now, so that loguru is silent until the application enables it
from policy_engine.errors import (
    FleetError,
    ModelError,
    NoCandidateError,
    PolicyEngineError,
    PolicyEngineWarning,
    PolicyError,
)
from policy_engine.version import VERSION as __version__

if TYPE_CHECKING:
    from policy_engine.api import Engine, create_session
    from policy_engine.live.session import InferenceSession
    from policy_engine.types.decision import Decision
    from policy_engine.types.trial import Trial

__all__ = [
    "Decision",
    "Engine",
    "FleetError",
    "InferenceSession",
    "ModelError",
    "NoCandidateError",
    "PolicyEngineError",
    "PolicyEngineWarning",
    "PolicyError",
    "Trial",
    "__version__",
    "create_session",
]

# Loaded on first use: trial processes and the commands that read no model have no need of the engine.
_HOMES = {
    "Decision": "types.decision",
    "Engine": "api",
    "InferenceSession": "live.session",
    "Trial": "types.trial",
    "create_session": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
