"""The one thread that looks after the live sessions of a process. It exists only while a look is due.

A fork or an exit calls off what the thread does inside ORT, and waits for it to end its turn. So a child
inherits no lock and no half-done import, and the interpreter never ends the thread inside ORT.
"""

import atexit
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

from policy_engine import log
from policy_engine.live import forks
from policy_engine.live.background import Job
from policy_engine.live.checks import CHANGED
from policy_engine.live.controller import Controller
from policy_engine.live.pacing import LONGEST_WAIT, TICK
from policy_engine.live.reporting import orphans, tell_orphans
from policy_engine.model.watched_files import ModelChanged
from policy_engine.runtime.interruption import Interrupted, Interruption
from policy_engine.threads import start_hidden

_LONGEST_TURN = 30.0  # seconds that a fork or an exit waits for a provider that cannot be called off
_PATIENCE_OF_A_HOOK = 1.0  # seconds, for a fork that does not come through `os.fork`
controllers: "weakref.WeakSet[Controller]" = weakref.WeakSet()


class _Scheduler:
    """The looks that are due, and the one tuning that may run at a time."""

    def __init__(self) -> None:
        self.turn = threading.RLock()  # held while the thread works
        self.interruption = Interruption()
        self.tuning: Job | None = None
        self._due: weakref.WeakKeyDictionary[Controller, float] = weakref.WeakKeyDictionary()
        self._changed = threading.Condition()
        self._has_thread = False

    def look_in(self, controller: Controller, seconds: float | None) -> None:
        if seconds is None:
            return
        with self._changed:
            when = time.monotonic() + seconds
            self._due[controller] = min(when, self._due.get(controller, when))
            self._changed.notify()
            if not self._has_thread:
                with contextlib.suppress(RuntimeError):  # the system has none to spare, so nothing changes
                    start_hidden(self._work)
                    self._has_thread = True

    def add(self, controller: Controller) -> None:
        with self._changed:
            controllers.add(controller)

    def living(self) -> list[Controller]:
        with self._changed:
            return list(controllers)

    def _work(self) -> None:
        self.interruption.obey()
        while self._wait():
            with self.turn:
                self._take_turn()

    def _wait(self) -> bool:
        """Sleep until a look is due. Return False, and give up the thread, if none ever will be."""
        with self._changed:
            job_ends = [time.monotonic() + TICK] if self.tuning else []
            while not orphans and (times := [*self._due.values(), *job_ends]):
                if (seconds := min(times) - time.monotonic()) <= 0:
                    return True
                self._changed.wait(seconds)
            self._has_thread = bool(orphans)  # which need one more turn
            return self._has_thread

    def _take_turn(self) -> None:
        tell_orphans()
        living = self.living()
        if self.tuning and not any(controller.tuning is self.tuning for controller in living):
            self.tuning.cancel()  # it is over, or its session is gone
            self.tuning = None
        with self._changed:
            due = [controller for controller, when in self._due.items() if when <= time.monotonic()]
            for controller in due:
                del self._due[controller]
        for controller in due:
            if self.interruption.is_set or not controller.lock.acquire(blocking=False):  # as in `tune`
                self.look_in(controller, TICK)
                continue
            try:
                self._attend(controller, living)
            finally:
                controller.lock.release()

    def _attend(self, controller: Controller, living: list[Controller]) -> None:
        try:
            with attending(controller):
                controller.tick()
                if controller.wants_tuning and not any(other.tuning for other in living):
                    controller.start_tuning()
                    self.tuning = controller.tuning
        except Interrupted:
            controller.interrupted()
            self.look_in(controller, LONGEST_WAIT)


_scheduler = _Scheduler()


def schedule(controller: Controller) -> None:
    """Look after a new session."""
    _scheduler.add(controller)
    controller.dispatcher.ask_for_look = partial(_ask_for_look, weakref.ref(controller))
    with attending(controller):
        pass  # a turn ends by planning the next


@contextlib.contextmanager
def attending(controller: Controller) -> Iterator[None]:
    """Take a session's turn, with its traffic counted. A fault meanwhile costs only the tuning."""
    with controller.lock, controller.dispatcher.logging():
        try:
            controller.report()
            yield
        except ModelChanged:
            controller.dispatcher.leave_alone(CHANGED)
        except Exception as error:
            log.caution(f"it keeps its session, since tuning failed: {error}")
        with contextlib.suppress(Exception):
            _scheduler.look_in(controller, controller.plan_ahead())


def _ask_for_look(reference: "weakref.ref[Controller]") -> None:
    if controller := reference():
        _scheduler.look_in(controller, controller.when_to_look())


def _pause(patience: float = _LONGEST_TURN) -> bool:
    _scheduler.interruption.set()
    return _scheduler.turn.acquire(timeout=patience)


def _resume() -> None:
    _scheduler.interruption.clear()
    with contextlib.suppress(RuntimeError):  # it did not get the turn
        _scheduler.turn.release()


def _pausing(fork: Callable[[], Any]) -> Callable[[], Any]:
    """Wrap `os.fork`. A hook would come too late: others may have taken locks by then that a turn needs."""

    @wraps(fork)
    def paused_fork() -> Any:
        parent = os.getpid()
        try:
            _pause()
            for controller in _scheduler.living():
                forks.prepare(controller.dispatcher)
            return fork()
        finally:
            if os.getpid() == parent:
                _resume()

    return paused_fork


def _after_fork_in_child() -> None:
    global _scheduler
    _scheduler = _Scheduler()
    for controller in controllers:
        controller.forked()
    orphans.clear()  # the parent tells of those, also of any that were freed just now


@atexit.register
def _stop() -> None:
    if not _pause():
        return
    if _scheduler.tuning:
        _scheduler.tuning.cancel()
    for controller in _scheduler.living():
        if controller.resolver and controller.resolver.release:
            with contextlib.suppress(Exception):  # the last traffic of a short-lived service
                controller.report(now=True)
    tell_orphans()


if sys.platform != "win32":
    os.fork = _pausing(os.fork)
    os.register_at_fork(
        before=partial(_pause, _PATIENCE_OF_A_HOOK),
        after_in_parent=_resume,
        after_in_child=_after_fork_in_child,
    )
