"""In a forked child a session has lost its threads: it hangs or crawls, and crashes when it is freed."""

import os
import weakref
from typing import Any

from policy_engine.errors import PolicyEngineError
from policy_engine.runtime.options import SessionSpec, accelerated

_sessions: "weakref.WeakSet[Any]" = weakref.WeakSet()


def refuse_after_fork(session: Any, spec: SessionSpec) -> None:
    """Make a session that has threads or a device raise in a forked child. It costs `run` nothing."""
    settings = spec.candidate.session
    has_threads = settings.get("intra_op_num_threads") != 1 or settings.get("execution_mode") == "parallel"
    if has_threads or accelerated(spec.candidate):
        _sessions.add(session)


def allow_after_fork(session: Any) -> None:
    """Leave a session to an owner that looks after it in a forked child."""
    _sessions.discard(session)


def never_free(session: Any) -> None:
    """Keep a session that has lost its threads, even past the exit."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(session))))


def _refuse(*_: Any, **__: Any) -> None:
    raise PolicyEngineError(
        "this session was made before a fork, and cannot be used after it",
        "call engine.decide() before the fork, and decision.create_session() in each worker",
    )


def _disarm() -> None:
    for session in list(_sessions):
        never_free(session)
        for name in dir(type(session)):
            if name.startswith(("run", "io_binding", "set_providers")):
                setattr(session, name, _refuse)
    _sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disarm)
