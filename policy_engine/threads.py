"""Hidden threads, which `threading` does not list. Programs count or join all the threads that it does."""

import _thread
import threading
from collections.abc import Callable

_own = threading.local()


def start_hidden(function: Callable[[], object]) -> threading.Event:
    """Run a function on a hidden daemon thread. Return an event that is set at its end.

    Raises RuntimeError where the system refuses a thread.
    """
    ended = threading.Event()

    def run() -> None:
        _own.is_hidden = True
        try:
            function()
        finally:
            stay_hidden()
            ended.set()

    _thread.start_new_thread(run, ())
    return ended


def stay_hidden() -> None:
    """Undo the entry that `threading.current_thread()` makes for a hidden thread, as loggers call it."""
    if getattr(_own, "is_hidden", False):
        vars(threading)["_active"].pop(threading.get_ident(), None)
