"""What a live session does when its process forks.

A session on the CPU goes on in the child, as ORT's own does, and so its weights stay shared. An accelerator
may not work there. So where the engine chose one, the children get the session that the caller asked for.
"""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from policy_engine import log
from policy_engine.live.backend import Backend
from policy_engine.live.decider import Decider
from policy_engine.live.dispatcher import Dispatcher
from policy_engine.runtime.fork import never_free

_SPARE_LIFE = 60.0  # seconds after a fork for which a parent that serves keeps that session, for the next


def prepare(dispatcher: Dispatcher) -> None:
    """In the parent: open the session for the children, once for all of them."""
    if _needs_spare(dispatcher):
        with contextlib.suppress(Exception), dispatcher.logging():
            if spare := dispatcher.as_asked_if_it_fits():
                spare.keep(_SPARE_LIFE)


def carry_on(dispatcher: Dispatcher, decider: Decider | None) -> None:
    """In the child, where no session has its threads, and no lock its holder."""
    dispatcher.lock, dispatcher.asking_plain_ort = threading.RLock(), threading.Lock()
    for backend in (dispatcher.backend, *dispatcher.retired):
        never_free(backend.session)
    backend = (_needs_spare(dispatcher) and dispatcher.spare_as_asked()) or dispatcher.backend
    session = backend.session
    if backend.is_accelerated and backend.resolution and decider and not dispatcher.is_tied:
        session = _OpenedOnFirstUse(session, partial(decider.open, backend.resolution, dispatcher.pool))
    dispatcher.backend = Backend(session, backend.resolution, backend.threads)
    dispatcher.retired, dispatcher.failed = [], []
    dispatcher.entry.leave()


def _needs_spare(dispatcher: Dispatcher) -> bool:
    backend = dispatcher.backend
    if not backend.is_accelerated or backend.is_binding or dispatcher.is_tied:
        return False
    return not dispatcher.original.asked.available_accelerators


class _OpenedOnFirstUse:
    """Stands for an accelerator's session in a child that may have no other, until the child uses it."""

    def __init__(self, inherited: Any, reopen: Callable[[], Backend | None]) -> None:
        self._session = inherited
        self._reopen: Callable[[], Backend | None] | None = reopen
        self._lock = threading.Lock()

    def __getattr__(self, name: str) -> Any:
        with self._lock:
            reopen, self._reopen = self._reopen, None
            try:
                if reopen and (backend := reopen()):
                    self._session = backend.session
            except Exception as error:
                log.info(f"a forked process keeps its parent's session: {error}")
        return getattr(self._session, name)
