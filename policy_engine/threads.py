"""Hidden threads, which `threading` does not list. Programs count or join all the threads that it does."""
# ruff: noqa: SLF001

import _thread
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

_own = threading.local()


def start_hidden(function: Callable[[], object]) -> threading.Event:
    """Run a function on a hidden daemon thread. Return an event that is set at its end.

    Raises RuntimeError where the system refuses a thread.
    """
    if sys.is_finalizing():  # it would never begin
        raise RuntimeError("the interpreter is shutting down")
    began, ended = threading.Event(), threading.Event()

    def run() -> None:
        _own.is_hidden = True
        began.set()
        try:
            function()
        finally:
            ended.set()

    _keep_unlisted()
    _thread.start_new_thread(run, ())
    began.wait()
    return ended


@cache
def _keep_unlisted() -> None:
    """Keep `threading.current_thread()`, which loggers and locks call, from listing a hidden thread.

    It makes a dummy for a thread that it does not know, and lists that for good. No public name prevents it.
    """
    private: Any = threading
    plain_init = private._DummyThread.__init__

    def new(cls: type) -> Any:
        return getattr(_own, "dummy", None) or object.__new__(cls)

    def init(self: Any) -> None:
        if not getattr(_own, "is_hidden", False):
            plain_init(self)
        elif not hasattr(_own, "dummy"):
            with private._active_limbo_lock:
                plain_init(self)
                _own.dummy = private._active.pop(self.ident)

    private._DummyThread.__new__, private._DummyThread.__init__ = staticmethod(new), init
