"""Tuning in another process, so that a service shares neither its interpreter nor its memory with it."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.api import Engine
from policy_engine.cache.digests import digest
from policy_engine.cache.keys import WORKLOAD
from policy_engine.cache.records import Record, Records
from policy_engine.live.traffic import is_enough
from policy_engine.resolver.finding import strongest_record
from policy_engine.resolver.request import Request

_SLACK = 60.0  # seconds, beyond the budget, for an idle process to start and to end


class Tuned(NamedTuple):
    """What a tuning process hands back, since the cache may not be writable."""

    record: Record
    memos: dict[str, Any]

    def deliver(self, engine: Engine) -> None:
        for key, content in self.memos.items():
            engine._store.remember(key, content)
        if self.record.source == "measured":
            Records(engine._store).hold(self.record)


class Job:
    """One call in another process, which dies with the thread that made it."""

    def __init__(
        self, seconds: float, background: bool, function: Callable[..., Any], *arguments: Any
    ) -> None:
        from policy_engine.tuning.worker import Child

        self._deadline = time.monotonic() + seconds + background * (seconds + _SLACK)
        self._child = Child()
        if background:
            _lower_priority(self._child.pid)
        self._child.send(function, *arguments)

    @property
    def is_over(self) -> bool:
        return self._child.has_replied or time.monotonic() > self._deadline

    def result(self) -> Any:
        """Wait for the end. Raises TrialFault."""
        with self._child:
            return self._child.receive(self._deadline)

    def cancel(self) -> None:
        self._child.close()


def tune_here(
    engine: Engine, request: Request, sizes: Sequence[int], budget: float, stale: Record | None
) -> Tuned:
    """Measure a request, in the tuning process, unless another worker's measurement does as well."""
    from policy_engine.cache.locks import locked
    from policy_engine.resolver.refresh import make_published

    problem = engine._pose(request)
    if not request.background:
        record = engine._record_for(request, log.info, stale, 0.8 * budget)[1]
        return Tuned(record, engine._store.memos())
    # Each worker has samples of its own, so the lock is on all but those.
    subject = digest({part: value for part, value in problem.key.items() if part not in WORKLOAD})
    with locked(problem.store, time.monotonic() + budget, lambda: None, subject):
        found = strongest_record(problem)
        is_stale = found and stale and found.edition == stale.edition
        if not found or is_stale or not is_enough(found, problem.plan, sizes, time.time()):
            found = engine._record_for(request, log.info, stale)[1]
        elif found.to_make:
            found = make_published(problem, found, time.monotonic() + budget, log.info)
    return Tuned(found, engine._store.memos())


def _lower_priority(pid: int) -> None:
    """Let the process, and those that it starts, use only a CPU that nothing else wants."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            import psutil

            with contextlib.suppress(psutil.Error):
                psutil.Process(pid).nice(psutil.IDLE_PRIORITY_CLASS)
        else:
            os.setpriority(os.PRIO_PROCESS, pid, 19)
        if sys.platform == "linux":
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
