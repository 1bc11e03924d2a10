"""Tuning in another process, so that a service shares neither its interpreter nor its memory with it."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.digests import digest
from policy_engine.cache.keys import without_workload
from policy_engine.cache.records import Record, Records
from policy_engine.cache.store import Store
from policy_engine.live.traffic import is_enough
from policy_engine.resolver.cached import are_threads_due, is_due
from policy_engine.resolver.request import Request
from policy_engine.resolver.resolver import Resolver

_SLACK = 60.0  # seconds, beyond the budget, for an idle process to start and to end


class Tuned(NamedTuple):
    """What a tuning process hands back, since the cache may not be writable."""

    record: Record
    entries: dict[str, Any]

    def deliver(self, resolver: Resolver) -> None:
        for key, content in self.entries.items():
            resolver.store.put(key, content)
        if self.record.source == "measured":
            Records(resolver.store).hold(self.record)


class Job:
    """One call in another process, which the application does not see, and which dies with it."""

    def __init__(
        self, store: Store, seconds: float, background: bool, function: Callable[..., Any], *arguments: Any
    ) -> None:
        from policy_engine.tuning.worker import Deadline, Worker

        self._deadline = Deadline(time.monotonic() + (2 * seconds + _SLACK if background else seconds))
        self._store = store
        self._worker = Worker(detached=True)
        if background:
            _lower_priority(self._worker.pid)
        self._worker.send(function, *arguments)

    @property
    def is_over(self) -> bool:
        return self._worker.has_replied or time.monotonic() > self._deadline.time

    def result(self) -> Any:
        """Wait for the end. Raises WorkerError."""
        try:
            return self._worker.receive(self._deadline, memory_poll=math.inf)  # it watches its own workers
        finally:
            self.cancel()

    def disown(self) -> None:
        """In a forked child: leave it to the parent."""
        self._worker.disown()

    def cancel(self) -> None:
        """End the process, and remove the models that it had begun to write."""
        from policy_engine.cache.staging import sweep

        self._worker.close()
        for root in self._store.roots:
            sweep(root)


def tune_here(
    resolver: Resolver, request: Request, sizes: Sequence[int], budget: float, stale: Record | None
) -> Tuned:
    """Resolve a request, in the tuning process, unless another worker's measurement does as well."""
    from policy_engine.cache.locks import locked

    if not request.background:
        return Tuned(resolver.record_for(request, log.info, stale, 0.8 * budget)[1], resolver.store.entries())
    context = resolver.context(request)
    # Each worker has samples of its own, so the lock is on all but those.
    with locked(context.store, time.monotonic() + budget, digest(without_workload(context.key))):
        record = resolver.known(context, any_workload=True)
        is_stale = record and stale and record.edition == stale.edition
        if not record or is_stale or not is_enough(record, is_due(context, record), sizes):
            record = resolver.record_for(request, log.info, stale)[1]
        elif record.to_make or are_threads_due(record):  # another host's, maybe for other shapes than these
            theirs = context._replace(key=record.key)
            record = resolver.refresh(request, theirs, record, time.monotonic() + budget, log.info)
    return Tuned(record, resolver.store.entries())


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
