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
from policy_engine.live.controller import Governor
from policy_engine.live.multi_model import BUDGET, company_of, measure_together
from policy_engine.live.traffic import Run
from policy_engine.registry.traffic import Traffic

TICK = 0.5  # seconds
_LONGEST_EXIT = 10.0  # seconds, for a session that is being opened
_Item = TypeVar("_Item")
governors: "weakref.WeakSet[Governor]" = weakref.WeakSet()
_lock = threading.Lock()
_at_work = threading.Lock()
_thread: threading.Thread | None = None


def supervise(governor: Governor) -> None:
    global _thread
    with _lock:
        governors.add(governor)
        if _thread is None:
            try:
                (thread := threading.Thread(target=_watch, name="ort-policy", daemon=True)).start()
                _thread = thread
            except RuntimeError as error:
                log.caution(f"live sessions are not tuned: {error}")


@contextlib.contextmanager
def attending(governor: Governor) -> Iterator[None]:
    """Take a session's turn, with its traffic counted. A fault meanwhile costs only the tuning."""
    with governor.lock:
        try:
            _report(governor)
            yield
        except Exception as error:
            log.caution(f"{governor.server.name} keeps its session, since tuning failed: {error}")


def _watch() -> None:
    rounds = _Rounds()
    while True:
        time.sleep(TICK)
        with _at_work:
            rounds.make()


class _Rounds:
    """The thread's memory between two ticks. One job runs at a time."""

    def __init__(self) -> None:
        self._tuning: Job | None = None
        self._together: Job | None = None
        self._measured_together: weakref.WeakSet[Governor] = weakref.WeakSet()

    def make(self) -> None:
        with _lock:
            living = [each for each in governors if not each.server.after_fork]
        if self._tuning and not any(each.tuning is self._tuning for each in living):
            self._tuning.cancel()  # it is over, or its session is gone
            self._tuning = None
        for governor in living:
            if governor.lock.acquire(blocking=False):  # or it is in `tune`
                try:
                    self._attend(
                        governor, is_free=not (self._together or any(each.tuning for each in living))
                    )
                finally:
                    governor.lock.release()
        try:
            self._measure_together(living)
        except Exception as error:
            log.info(f"the models could not be measured together: {error}")

    def _attend(self, governor: Governor, is_free: bool) -> None:
        with attending(governor):
            governor.tick()
            if governor.server.is_fixed:
                governor.cancel_tuning()
            if is_free and governor.wants_tuning:
                governor.start_tuning()
                self._tuning = governor.tuning

    def _measure_together(self, living: list[Governor]) -> None:
        """Once every model in use is tuned, find out whether their pools should stop spinning."""
        if self._together:
            if self._together.is_over:
                job, self._together = self._together, None
                records = job.result()
                for governor in self._measured_together:
                    with attending(governor):
                        own = governor.server.backend.decision
                        for record in (each for each in records if own and each.key == own._record.key):
                            governor.look(record)
            return
        in_use = [
            each
            for each in living
            if each.server.samples and not (each.server.is_fixed or each.server.observer)
        ]
        if all(each in self._measured_together for each in in_use) or any(each.tuning for each in living):
            return
        if not all(each.is_content() and each.engine and each.engine._may_measure for each in in_use):
            return
        self._measured_together.update(in_use)
        members = [(each.server.backend.decision, each.server.samples.pick()[0][0]) for each in in_use]
        if company := company_of(members):
            self._together = Job(BUDGET, True, measure_together, *company, True)


def _report(governor: Governor) -> None:
    server = governor.server
    for backend in (*server.retired, server.backend):
        governor.note_runs(backend, runs := [Run(*each) for each in _drain(backend.runs)])
        seconds, errors = _drain(backend.seconds), len(_drain(backend.errors))
        if (seconds or errors) and governor.engine:
            engine = backend.decision._engine if backend.decision else governor.engine
            traffic = Traffic(
                model=server.name,
                model_id=governor.model_id,
                candidate=backend.decision.candidate if backend.decision else None,
                release=engine._release,
                seconds=seconds,
                errors=errors,
            )
            # Until it is tuned, a session that runs as asked says nothing about the release.
            if traffic.release and (
                backend.decision or (backend is server.backend and governor.is_settled())
            ):
                governor.counter.add(engine, traffic, runs)
            governor.engine._registry.call("ort_policy_on_traffic", traffic=traffic)
    governor.counter.write()


def _drain(queue: deque[_Item]) -> list[_Item]:
    return [queue.popleft() for _ in range(len(queue))]


def _after_fork() -> None:
    global _lock, _at_work, _thread
    _lock, _at_work, _thread = threading.Lock(), threading.Lock(), None
    for governor in governors:
        governor.forked()
        governor.server.forked(partial(_resume, weakref.ref(governor)))


def _note_fork() -> None:
    for governor in list(governors):
        governor.has_forked = True


def _resume(reference: "weakref.ref[Governor]") -> None:
    if governor := reference():
        supervise(governor)
        governor.reopen()


@atexit.register
def _stop() -> None:
    """Keep the thread out of ORT: the interpreter would end it there, which aborts the process."""
    if _at_work.acquire(timeout=_LONGEST_EXIT):
        for governor in list(governors):
            if governor.engine and governor.engine._release and not governor.server.after_fork:
                with contextlib.suppress(Exception):  # the last traffic of a short-lived service
                    _report(governor)
                    governor.counter.write(now=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_note_fork, after_in_child=_after_fork)
