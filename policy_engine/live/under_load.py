"""Measures what a decision gains a service: busy workers on it, against as many on plain ORT.

A decision's own figures cannot tell, since they are of one process, and their baseline has its share too.
"""

import contextlib
import time
from dataclasses import asdict
from functools import partial
from statistics import median
from typing import Any

from policy_engine import log
from policy_engine.cache.records import Records
from policy_engine.live.checks import has_memory_to_compare
from policy_engine.live.sharing import Pool, changes_in
from policy_engine.model.workload import Feed
from policy_engine.resolver.open import open_unwatched
from policy_engine.resolver.resolver import Progress, Resolution
from policy_engine.resolver.select import Selection
from policy_engine.runtime.session import open_session
from policy_engine.tuning.spawning import CannotStart
from policy_engine.tuning.worker import Deadline, Worker, WorkerError
from policy_engine.types.declarations import Settings

_BUDGET = 60.0  # seconds
_ROUNDS, _BLOCK = 3, 0.4  # and the seconds of each side in a round
_SPIN_DOWN = 0.1  # seconds
_MOST_FOR_A_CORE = 4  # workers; more would take too long to start
_runs: list[Any] = []  # in a worker: plain ORT's run, and the decision's


def with_speedup_under_load(
    resolution: Resolution, feed: Feed, workers: int, progress: Progress
) -> Resolution:
    """Return the resolution with that figure in its record, where it is new and can be measured."""
    selection, resolver = resolution.selection, resolution.resolver
    context, record = selection.context, selection.record
    cores = int(str(context.facts.get("cpu.usable", 1)))
    is_known = record.under_load is not None and record.under_load[0] == workers
    if is_known or not (record.trials and selection.winner and resolver.may_measure):
        return resolution
    if not 1 < workers <= _MOST_FOR_A_CORE * cores or not has_memory_to_compare([selection] * workers):
        return resolution
    threads = changes_in(Pool(workers, max(1, cores // workers)), selection)
    if selection.winner.device_memory_bytes:  # so many sessions may not fit the device
        return resolution
    progress(f"measuring {workers} busy workers against plain ORT")
    try:
        speedup = _measure(selection._replace(spec=selection.spec.adding(**asdict(threads))), feed, workers)
    except (WorkerError, CannotStart) as error:
        log.caution(f"{context.model.name} could not be measured with {workers} workers: {error}")
        return resolution
    record = Records(context.store).amend(record, under_load=(workers, speedup))
    return resolver.select(selection.request, context, record)


def _measure(selection: Selection, feed: Feed, count: int) -> float:
    deadline = Deadline(time.monotonic() + _BUDGET)
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker()) for _ in range(count)]

        def on_all(*call: Any) -> list[Any]:
            for worker in workers:
                worker.send(*call)
            return [worker.receive(deadline) for worker in workers]

        on_all(_open_both, selection, feed)
        rounds = [[sum(on_all(_rate, side)) for side in (0, 1)] for _ in range(_ROUNDS)]
    return median(ours / plain for plain, ours in rounds)


def _open_both(selection: Selection, feed: Feed) -> None:
    context = selection.context
    plain = open_session(context.model.source, context.spec_with(context.baseline, Settings()), {})
    for session in (plain, open_unwatched(selection)):
        session.run(None, feed)
        _runs.append(partial(session.run, None, feed))


def _rate(side: int) -> float:
    """In a worker: return the runs a second of one side."""
    time.sleep(_SPIN_DOWN)
    count, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < _BLOCK:
        _runs[side]()
        count += 1
    return count / seconds
