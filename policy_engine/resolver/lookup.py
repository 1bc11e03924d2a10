"""What the cache's records are worth to a call. Pure.

Weaker evidence never replaces stronger, and never stands in for it.
"""

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from policy_engine.cache.digests import digest
from policy_engine.cache.keys import WORKLOAD, Key, differences
from policy_engine.cache.records import Rank, Record, wait_after
from policy_engine.types.trial import INCONCLUSIVE, PASSING, Status

_REJECTION_LASTS = 86400.0  # seconds, since a burst of load looks like a slow session


class Step(Enum):
    """What a call does about a record."""

    USE = auto()
    VERIFY = auto()  # check its outputs on the call's inputs, and make the models that it lacks
    TUNE_THREADS = auto()  # it was measured on other cores
    TUNE = auto()


def best_record(records: Iterable[Record], key: Key, any_workload: bool) -> Record | None:
    """Return the strongest record that fits the key, and of those the newest.

    `any_workload` is for a call that names neither inputs nor shapes: a proof on any shape serves it.
    """
    by_workload = {}
    for record in sorted(records, key=lambda record: (_is_proof(record), record.edition)):
        if not differences(record.key, key, any_workload=True):
            # In another folder, a later record cannot overwrite the one that it replaces.
            by_workload[digest([record.key.get(part) for part in WORKLOAD])] = record
    fitting = [
        record
        for record in by_workload.values()
        if not differences(record.key, key, any_workload and is_evidence(record))
    ]
    return max(
        fitting,
        key=lambda record: (is_evidence(record), record.rank, bool(record.winner), record.edition),
        default=None,
    )


def with_published(own: Sequence[Record], published: Iterable[Record]) -> list[Record]:
    """Return the host's records and a release's. Where both have one for a key, only one of them counts."""

    def prevails(mine: Record, theirs: Record) -> bool:
        if (mine.rejected or 0) >= theirs.created:
            return True
        is_as_strong = mine.rank == Rank.REAL or theirs.rank < Rank.REAL
        is_settled = is_evidence(mine) and not mine.setbacks
        return is_as_strong and (is_settled or _is_proof(mine) or mine.created >= theirs.created)

    records = list(own)
    for theirs in published:
        rivals = [record for record in own if not differences(record.key, theirs.key, any_workload=False)]
        if not any(prevails(record, theirs) for record in rivals):
            records = [*(record for record in records if record not in rivals), theirs]
    return records


def is_due(record: Record, now: float, has_more_to_try: bool) -> bool:
    """Return whether measuring again may end otherwise."""
    if record.rejected is not None:
        return now >= record.rejected + _REJECTION_LASTS
    if record.setbacks:
        return now >= record.created + wait_after(record.setbacks)
    return has_more_to_try or (not record.confirmed and now >= record.created + wait_after(1))


def next_step(record: Record, rank: Rank, *, due: bool, stale: bool, damaged: bool) -> Step:
    """Return what a call with inputs of this rank should do.

    The record is `stale` where its winner no longer opens, and `damaged` where its files are lost.
    """
    if _is_proof(record) and rank < Rank.REAL:
        return Step.VERIFY if damaged and not stale else Step.USE
    if stale or damaged or due:
        return Step.TUNE
    # Seeded values are the same whether their sizes were guessed or given, so only real ones are news.
    if rank == Rank.REAL > record.rank:
        awaited_them = any(trial.status == Status.SKIPPED for trial in record.trials)
        return Step.VERIFY if record.winner and not awaited_them else Step.TUNE
    return Step.USE


def may_replace(new: Record, held: Record | None) -> bool:
    """Return whether a measurement may take the place of the record that the cache holds for its key."""
    if held is None or not is_evidence(held):
        return True
    if held.rank == Rank.REAL > new.rank:
        return False
    winner = held.winner
    if new.winner or not winner:
        return True
    now = next(trial.status for trial in new.trials if trial.candidate == winner.candidate)
    if now == Status.OVER_LIMIT and held.threads_due is not None:  # it met the limit on other cores
        return True
    if now == Status.CRASHED:
        return new.rank == Rank.REAL > held.rank  # on inputs that it had not met
    return now not in (*INCONCLUSIVE, *PASSING, Status.OVER_LIMIT)


def known_workaround(records: Iterable[Record], key: Key) -> Record | None:
    """Return the newest record that needed a workaround: other inputs may not show the fault."""
    fitting = (record for record in records if not differences(record.key, key, any_workload=True))
    needing = (record for record in fitting if record.has_workaround)
    return max(needing, key=lambda record: record.edition, default=None)


def is_evidence(record: Record) -> bool:
    """Return whether a record proves anything: a winner, or wrong answers to real inputs.

    Missing one caller's expected outputs proves nothing to another.
    """
    wrong = any(trial.status == Status.WRONG_OUTPUT for trial in record.trials)
    refutes = wrong and record.rank == Rank.REAL and not record.key["expected outputs"]
    return refutes or record.winner is not None


def _is_proof(record: Record) -> bool:
    return record.rank == Rank.REAL and is_evidence(record)
