"""Calls off what the background does inside ORT, so that a fork or an exit need not wait for it."""

import contextlib
import threading
from collections.abc import Callable, Iterator


class Interrupted(BaseException):
    """The work was called off. It is no Exception, since it says nothing about a candidate."""


class Interruption:
    """A request that one thread leave ORT, and stay out until the request is cleared."""

    def __init__(self) -> None:
        self.is_set = False
        self.cancel: Callable[[], None] | None = None  # ends the thread's call into ORT

    def set(self) -> None:
        self.is_set = True
        if cancel := self.cancel:
            cancel()

    def clear(self) -> None:
        self.is_set = False

    def obey(self) -> None:
        """Make this thread the one."""
        _own.interruption = self


_own = threading.local()


@contextlib.contextmanager
def interruptible(cancel: Callable[[], None]) -> Iterator[None]:
    """Mark a call into ORT that `cancel` ends early. On most threads this does nothing."""
    interruption: Interruption = getattr(_own, "interruption", None) or Interruption()
    was_cancelled = False

    def call_off() -> None:
        nonlocal was_cancelled
        was_cancelled = True
        cancel()

    interruption.cancel = call_off
    try:
        if interruption.is_set:
            raise Interrupted
        yield
    except Exception:
        if was_cancelled:
            raise Interrupted from None
        raise
    finally:
        interruption.cancel = None
