"""What the cache's records are worth to a call. Pure.

Weaker evidence never replaces stronger, and never stands in for it.
"""

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from policy_engine.cache.digests import digest
from policy_engine.cache.keys import WORKLOAD, Key, differences
from policy_engine.cache.records import Rank, Record, wait_after
from policy_engine.types.trial import INCONCLUSIVE, PASSING, Status, winner_of


class Step(Enum):
    """What a call does about a record."""

    USE = auto()
    CHECK = auto()  # its outputs on the call's inputs, and its compiled model
    MEASURE = auto()


def best_record(records: Iterable[Record], key: Key, any_workload: bool) -> Record | None:
    """Return the strongest record that fits the key, and of those the newest.

    `any_workload` is for a call that names neither inputs nor shapes: a proof on any shape serves it.
    """
    by_workload = {}
    for each in sorted(records, key=lambda each: (_is_proof(each), each.created)):
        if not differences(each.key, key, any_workload=True):
            # In another folder, a later record cannot overwrite the one that it replaces.
            by_workload[digest([each.key.get(part) for part in WORKLOAD])] = each
    fitting = [
        each
        for each in by_workload.values()
        if not differences(each.key, key, any_workload and is_evidence(each))
    ]
    return max(
        fitting,
        key=lambda each: (is_evidence(each), each.rank, bool(winner_of(each.trials)), each.created),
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
        rivals = [each for each in own if not differences(each.key, theirs.key, any_workload=False)]
        if not any(prevails(each, theirs) for each in rivals):
            records = [*(each for each in records if each not in rivals), theirs]
    return records


def next_step(record: Record | None, rank: Rank, now: float, *, stale: bool, damaged: bool) -> Step:
    """Return what a call with inputs of this rank should do.

    The record is `stale` where its winner no longer opens, and `damaged` where its files are lost.
    """
    if record is None:
        return Step.MEASURE
    if _is_proof(record) and rank < Rank.REAL:
        return Step.CHECK if damaged and not stale else Step.USE
    if stale or damaged or (record.setbacks and now >= record.created + wait_after(record.setbacks)):
        return Step.MEASURE
    # Seeded values are the same whether their sizes were guessed or given, so only real ones are news.
    if rank == Rank.REAL > record.rank:
        awaited_them = any(trial.status == Status.SKIPPED for trial in record.trials)
        return Step.CHECK if winner_of(record.trials) and not awaited_them else Step.MEASURE
    return Step.USE


def may_replace(new: Record, held: Record | None) -> bool:
    """Return whether a measurement may take the place of the record that the cache holds for its key."""
    if held is None or not is_evidence(held):
        return True
    if held.rank == Rank.REAL > new.rank:
        return False
    winner = winner_of(held.trials)
    if winner_of(new.trials) or not winner:
        return True
    now = next(trial.status for trial in new.trials if trial.candidate == winner.candidate)
    if now == Status.CRASHED:
        return new.rank == Rank.REAL > held.rank  # on inputs that it had not met
    return now not in (*INCONCLUSIVE, *PASSING, Status.OVER_LIMIT)


def known_correction(records: Iterable[Record], key: Key) -> Record | None:
    """Return the newest record that had to correct the optimizer: other inputs may not show the fault."""
    corrected = [
        each
        for each in records
        if any((each.correction or {}).values()) and not differences(each.key, key, any_workload=True)
    ]
    return max(corrected, key=lambda each: each.created, default=None)


def is_evidence(record: Record) -> bool:
    """Return whether a record proves anything: a winner, or wrong answers to real inputs.

    Missing one caller's expected outputs proves nothing to another.
    """
    wrong = any(trial.status == Status.WRONG_OUTPUT for trial in record.trials)
    refutes = wrong and record.rank == Rank.REAL and not record.key["expected outputs"]
    return refutes or winner_of(record.trials) is not None


def _is_proof(record: Record) -> bool:
    return record.rank == Rank.REAL and is_evidence(record)
