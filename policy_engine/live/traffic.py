"""What a session's traffic says about the decision in force. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from policy_engine.cache.records import Rank, Record
from policy_engine.live.sample_demand import samples_to_collect
from policy_engine.live.sampler import size_class
from policy_engine.resolver.lookup import is_evidence
from policy_engine.resolver.select import Selection
from policy_engine.types.trial import Status

LEAST_RUNS = 32  # before traffic says anything
LEAST_ALIKE = 3  # runs of one size, before it has a usual time
CLEARLY_SLOWER = 1.5
_SIZE_REACH = 2  # a measurement stands for feeds this many times larger or smaller


class Run(NamedTuple):
    """One request: the number of values in its feed, and its time."""

    size: int
    seconds: float
    weight: int = 1  # how many runs it stands for, since not every brief one is read


def even_sample(runs: Sequence[Run]) -> list[Run]:
    """Return some of the runs, so that each stands for equally many."""
    step, owed, sample = max((run.weight for run in runs), default=1), 0, []
    for run in runs:
        if (owed := owed + run.weight) >= step:
            owed -= step
            sample.append(run)
    return sample


def slowdown(before: Iterable[Run], after: Sequence[Run]) -> float | None:
    """Return how many times longer runs of like size take now, or None while too few can be compared."""
    paces = defaultdict(list)
    for size, seconds, _ in before:
        paces[size_class(size)].append(seconds / max(1, size))
    usual = {kind: median(found) for kind, found in paces.items() if len(found) >= LEAST_ALIKE}
    ratios = [
        seconds / max(1, size) / usual[size_class(size)]
        for size, seconds, _ in after
        if size_class(size) in usual
    ]
    return median(ratios) if len(ratios) >= LEAST_RUNS else None


def speedup(selection: Selection, has_share: bool) -> float | None:
    """Return a choice's measured speedup over plain ORT. With a share of the cores, that is under load."""
    record, winner = selection.record, selection.winner
    best = record.winner
    if not (winner and best) or (winner.candidate, winner.transforms) != (best.candidate, best.transforms):
        return None
    if has_share:
        return record.under_load[1] if record.under_load else None
    return record.speedup


def covers(record: Record, sizes: Sequence[int]) -> bool:
    """Return whether at least half of the sizes are near those that the record was measured on."""
    measured = [sum(map(math.prod, feed.values())) for feed in record.key["input shapes"]]
    near = sum(min(measured) / _SIZE_REACH <= size <= max(measured) * _SIZE_REACH for size in sizes)
    return 2 * near >= len(sizes)


def is_unfinished(record: Record) -> bool:
    """Return whether it has no winner, but skipped a candidate that may yet pass: as on a busy host."""
    return not is_evidence(record) and any(trial.status == Status.SKIPPED for trial in record.trials)


def is_enough(record: Record, is_due: bool, sizes: Sequence[int]) -> bool:
    """Return whether measuring on this traffic would add nothing to the record."""
    if not record.trials:
        return True
    return not (is_due or samples_to_collect(record)) and (
        record.rejected is not None or (record.rank == Rank.REAL and covers(record, sizes))
    )
