"""In a forked child a session has lost its threads: it hangs or crawls, and crashes when it is freed."""

import os
import weakref
from typing import Any

from policy_engine.errors import PolicyEngineError

_sessions: "weakref.WeakSet[Any]" = weakref.WeakSet()


def refuse_after_fork(session: Any) -> None:
    """It costs `run` nothing: the child's copy is changed as the fork happens."""
    _sessions.add(session)


class _Inherited:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise PolicyEngineError(
            "this session was made before a fork, and cannot be used after it",
            "call engine.decide() before the fork, and decision.create_session() in each worker",
        )


def _disarm() -> None:
    for session in list(_sessions):
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session._sess))  # never freed, not even at exit
        session._sess = _Inherited()
    _sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disarm)
