"""The one thread that looks after every live session of a process."""

import atexit
import contextlib
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import TypeVar

from policy_engine import log
from policy_engine.live.background import Job
from policy_engine.live.controller import Controller, State
from policy_engine.live.multi_model import BUDGET, measure_together, worth_measuring
from policy_engine.live.traffic import Run
from policy_engine.registry.hooks import Traffic

TICK = 0.5  # seconds
_LONGEST_EXIT = 10.0  # seconds, for a session that is being opened
_Item = TypeVar("_Item")
controllers: "weakref.WeakSet[Controller]" = weakref.WeakSet()
_lock = threading.Lock()
_at_work = threading.Lock()
_thread: threading.Thread | None = None


def schedule(controller: Controller) -> None:
    global _thread
    with _lock:
        controllers.add(controller)
        if _thread is None:
            try:
                (thread := threading.Thread(target=_watch, name="ort-policy", daemon=True)).start()
                _thread = thread
            except RuntimeError as error:
                log.caution(f"live sessions are not tuned: {error}")


@contextlib.contextmanager
def attending(controller: Controller) -> Iterator[None]:
    """Take a session's turn, with its traffic counted. A fault meanwhile costs only the tuning."""
    with controller.lock:
        try:
            _report(controller)
            yield
        except Exception as error:
            log.caution(f"{controller.dispatcher.name} keeps its session, since tuning failed: {error}")


def _watch() -> None:
    while True:
        time.sleep(TICK)
        with _at_work:
            _rounds.make()


class _Rounds:
    """The thread's memory between two ticks. One job runs at a time."""

    def __init__(self) -> None:
        self._tuning: Job | None = None
        self._together: Job | None = None
        self._measured_together: weakref.WeakSet[Controller] = weakref.WeakSet()

    def make(self) -> None:
        with _lock:
            living = [controller for controller in controllers if not controller.dispatcher.after_fork]
        if self._tuning and not any(controller.tuning is self._tuning for controller in living):
            self._tuning.cancel()  # it is over, or its session is gone
            self._tuning = None
        for controller in living:
            if controller.lock.acquire(blocking=False):  # or it is in `tune`
                try:
                    self._attend(controller, is_free=not (self._together or _is_any_tuning(living)))
                finally:
                    controller.lock.release()
        try:
            if not self._together:
                self._start_measuring_together(living)
            elif self._together.is_over:
                self._finish_measuring_together(self._together)
        except Exception as error:
            log.info(f"the models could not be measured together: {error}")

    def cancel(self) -> None:
        for job in filter(None, (self._tuning, self._together)):
            job.cancel()

    def _attend(self, controller: Controller, is_free: bool) -> None:
        with attending(controller):
            controller.tick()
            if is_free and controller.wants_tuning:
                controller.start_tuning()
                self._tuning = controller.tuning

    def _start_measuring_together(self, living: list[Controller]) -> None:
        """Once every model in use is tuned, find out whether their pools should stop spinning."""
        in_use = [
            controller for controller in living if controller.may_tune and controller.dispatcher.samples
        ]
        if all(controller in self._measured_together for controller in in_use) or _is_any_tuning(living):
            return
        if any(controller.state is State.SAMPLING for controller in in_use):
            return
        self._measured_together.update(in_use)
        dispatchers = [controller.dispatcher for controller in in_use]
        members = [
            (resolution.selection, dispatcher.samples.pick()[0][0])
            for dispatcher in dispatchers
            if (resolution := dispatcher.backend.resolution)
        ]
        if members := worth_measuring(members):
            self._together = Job(members[0][0].context.store, BUDGET, True, measure_together, members, True)

    def _finish_measuring_together(self, job: Job) -> None:
        self._together = None
        for record in job.result():
            for controller in self._measured_together:
                with attending(controller):
                    resolution = controller.dispatcher.backend.resolution
                    if resolution and resolution.selection.record.key == record.key:
                        controller.look(record)


_rounds = _Rounds()


def _is_any_tuning(living: list[Controller]) -> bool:
    return any(controller.tuning for controller in living)


def _report(controller: Controller) -> None:
    dispatcher = controller.dispatcher
    for backend in (*dispatcher.retired, dispatcher.backend):
        controller.note_runs(backend, runs := [Run(*run) for run in _drain(backend.runs)])
        seconds, errors = _drain(backend.seconds), len(_drain(backend.errors))
        if (seconds or errors) and controller.resolver:
            resolver = backend.resolution.resolver if backend.resolution else controller.resolver
            traffic = Traffic(
                model=dispatcher.name,
                model_id=controller.model_id,
                candidate=backend.decision.candidate if backend.decision else None,
                release=resolver.release,
                seconds=seconds,
                errors=errors,
            )
            # Until it is tuned, a session that runs as asked says nothing about the release.
            if traffic.release and (
                backend.decision or (backend is dispatcher.backend and controller.is_settled)
            ):
                controller.counter.add(resolver, traffic, runs)
            resolver.registry.call("ort_policy_on_traffic", traffic=traffic)
    controller.counter.write()


def _drain(queue: deque[_Item]) -> list[_Item]:
    return [queue.popleft() for _ in range(len(queue))]


def _after_fork() -> None:
    global _lock, _at_work, _thread, _rounds
    _lock, _at_work, _thread, _rounds = threading.Lock(), threading.Lock(), None, _Rounds()
    for controller in controllers:
        controller.forked()
        controller.dispatcher.forked(partial(_resume, weakref.ref(controller)))


def _note_fork() -> None:
    for controller in list(controllers):
        controller.has_forked = True


def _resume(reference: "weakref.ref[Controller]") -> None:
    if controller := reference():
        schedule(controller)
        controller.reopen()


@atexit.register
def _stop() -> None:
    """Keep the thread out of ORT: the interpreter would end it there, which aborts the process."""
    if _at_work.acquire(timeout=_LONGEST_EXIT):
        _rounds.cancel()
        for controller in list(controllers):
            if controller.resolver and controller.resolver.release and not controller.dispatcher.after_fork:
                with contextlib.suppress(Exception):  # the last traffic of a short-lived service
                    _report(controller)
                    controller.counter.write(now=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_note_fork, after_in_child=_after_fork)
