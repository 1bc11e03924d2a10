"""The log. It goes to loguru, which is imported only if it is asked for: that takes as long as ORT.

As loguru asks of a library, the package is disabled there until the application enables it.
"""

import contextlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from typing import Any, cast

from policy_engine.errors import PolicyEngineWarning

PACKAGE = "policy_engine"
LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")
_prefix: ContextVar[str] = ContextVar("prefix", default="")


@contextlib.contextmanager
def about(model: str) -> Iterator[None]:
    """Begin each message meanwhile with this process and a model, since a service has several of both."""
    token = _prefix.set(f"[pid {os.getpid()}, {model}] ")
    try:
        yield
    finally:
        _prefix.reset(token)


def debug(message: str) -> None:
    _log("DEBUG", message)


def info(message: str) -> None:
    _log("INFO", message)


def warn(message: str) -> None:
    """Raise a Python warning, which shows whether or not logging is on."""
    _log("WARNING", message)
    warnings.warn(_prefix.get() + message, PolicyEngineWarning, stacklevel=2)


def caution(message: str) -> None:
    """Warn where nothing may raise, whatever the application's warning filters say."""
    with contextlib.suppress(PolicyEngineWarning):
        warn(message)


def _log(level: str, message: str) -> None:
    asked = os.environ.get("ORT_POLICY_LOG", "").strip().upper()
    is_wanted = LEVELS.index(level) >= LEVELS.index(asked) if asked in LEVELS else sys.modules.get("loguru")
    if is_wanted:
        from loguru import logger

        if asked in LEVELS:
            logger.enable(PACKAGE)
        logger.opt(depth=2).log(level, _prefix.get() + message)


class _DisableOnImport:
    """An import hook that disables the package in loguru, before the application can enable it.

    Doing so at the first message would undo the application's `logger.enable`.
    """

    _loader: Any = None  # loguru's own
    _is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "loguru" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader and name not in sys.modules:
            self._loader, spec.loader = spec.loader, cast(Any, self)
        return spec

    def create_module(self, spec: ModuleSpec) -> object:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        module.logger.disable(PACKAGE)


if sys.modules.get("loguru"):
    importlib.import_module("loguru").logger.disable(PACKAGE)
else:
    sys.meta_path.insert(0, _DisableOnImport())
