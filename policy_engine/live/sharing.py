"""How a session shares its cores with other workers of its model, and with its own program. Pure.

Threads that do not spin cost little at any load. A share of the threads serves more requests when all workers
are busy, and answers more slowly when they are not.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from policy_engine.live.session_list import Listed
from policy_engine.resolver.select import Selection
from policy_engine.runtime.options import accelerated
from policy_engine.runtime.settings import NO_SPINNING, STOP_SPINNING, THREADS
from policy_engine.types.declarations import Settings

# Runs in progress on average, as parts of the most that the workers and the cores allow.
_BUSY, _CALM = 0.75, 0.5
_RUNNING = 0.1  # the least part of the time that a worker spends in runs, to need a share
_TO_SHARE, _TO_STOP_SHARING = 0.6, 2.0  # seconds over which that is averaged, at least
_FEWEST_RUNS = 4  # in that time, since a run counts only when it ends
_LONGEST_WINDOW = 10.0  # seconds after which fewer will do
USAGE_READINGS = 3  # a program is crowded if it is so in each interval between these
# The least parts of the time in which it then uses its cores, is outside runs, and has a thread waiting.
_CROWDED_USE, _CROWDED_OUTSIDE, _CROWDED_WAIT = 0.75, 0.2, 0.1


class Pool(NamedTuple):
    """How a session's threads make room for others."""

    workers: int = 1  # processes that have the model open on these cores
    share: int | None = None  # the threads that it may have, if not all
    is_fixed: bool = False  # the operator has named the number of workers
    has_had_workers: bool = False  # lately. Some come and go, and each change opens the session again.
    stops_spinning: bool = False  # after each run, for the sake of the program's own threads

    @property
    def never_spins(self) -> bool:
        return self.workers > 1 or self.has_had_workers

    @property
    def reason(self) -> str | None:
        if self.share:
            return f"it takes {self.share} of the cores that it shares with other workers"
        if self.never_spins:
            return "other workers share its cores, so its threads do not spin"
        return "its threads stop spinning after each run" if self.stops_spinning else None


class Reading(NamedTuple):
    """What the workers had done at one time."""

    time: float
    own_runs: float
    seconds: Mapping[str, float]  # spent in runs, by process


class Usage(NamedTuple):
    """What this process had done at one time, in seconds."""

    time: float
    on_cpu: float
    waited: float  # for a CPU, over all its threads
    in_runs: float  # of the one session


def is_crowded(cores: int, readings: Sequence[Usage]) -> bool:
    """Return whether a program loses time between its runs, because its own threads fill its cores.

    Timing it with and without spinning tells less: the kernel takes seconds to spread the threads out again.
    """

    def holds(before: Usage, after: Usage) -> bool:
        window, on_cpu, waited, in_runs = (now - then for now, then in zip(after, before, strict=True))
        is_full = on_cpu > _CROWDED_USE * cores * window
        return is_full and window - in_runs > _CROWDED_OUTSIDE * window and waited > _CROWDED_WAIT * window

    return len(readings) >= USAGE_READINGS and all(itertools.starmap(holds, itertools.pairwise(readings)))


def seconds_by_worker(own: Listed, others: Iterable[Listed]) -> dict[str, float]:
    """Return the seconds in runs of this process, and of each other one with its model on its cores."""
    seconds = {"": own.seconds}
    for other in others:
        # A worker that has just begun to open the model knows only its path.
        is_same = other.graph == own.graph if other.graph else own.path and other.path == own.path
        if is_same and other.cores == own.cores and other.state != "left_alone":
            seconds[other.file] = seconds.get(other.file, 0) + other.seconds
    return seconds


def is_conclusive(pool: Pool, before: Reading, now: Reading) -> bool:
    """Return whether two readings are far enough apart to change the share."""
    window = now.time - before.time
    has_runs = now.own_runs - before.own_runs >= _FEWEST_RUNS or window > _LONGEST_WINDOW
    return has_runs and window >= (_TO_STOP_SHARING if pool.share else _TO_SHARE)


def share_of(cores: int, pool: Pool, before: Reading, now: Reading) -> int | None:
    """Return the threads that each worker should have under this load, or None for all."""
    spent = [total - before.seconds.get(worker, total) for worker, total in now.seconds.items()]
    running = sum(seconds > _RUNNING * (now.time - before.time) for seconds in spent)
    if min(running, cores) < 2:
        return None
    load = sum(spent) / (now.time - before.time) / min(running, cores)
    return max(1, cores // running) if load >= (_CALM if pool.share else _BUSY) else None


def changes_as_asked(pool: Pool, own: Settings) -> Settings:
    """Return what a pool changes in a session that runs as asked. The caller's own settings stay."""
    session = {THREADS: pool.share} if pool.share and THREADS not in own.session else {}
    return _with_spinning(pool, Settings(session=session), own, is_set=_sets_spinning(own.config))


def changes_in(pool: Pool, selection: Selection) -> Settings:
    """Return what a pool changes in the engine's choice. The policy's and the caller's settings stay."""
    context, chosen = selection.context, selection.spec.candidate
    if selection.is_binding:
        return Settings()
    written = next((own for own in context.plan.candidates if own.name == chosen.name), context.baseline)
    offered = context.with_threads(written, pool.share) if pool.share else Settings()
    fewer = Settings(
        **{
            section: {key: count for key, count in counts.items() if _exceeds(chosen, section, key, count)}
            for section, counts in asdict(offered).items()
        }
    )
    if accelerated(chosen):  # only one that computes on the CPU has a thread count of its own
        return fewer if fewer.options else Settings()
    is_set = _sets_spinning({**written.config, **context.overrides.config})
    return _with_spinning(pool, fewer, Settings(session=chosen.session, config=chosen.config), is_set)


def _with_spinning(pool: Pool, changes: Settings, present: Settings, is_set: bool) -> Settings:
    has_no_pool = {**present.session, **changes.session}.get(THREADS) == 1
    if is_set or has_no_pool or NO_SPINNING.items() <= present.config.items():
        return changes
    if pool.never_spins:
        return Settings(session=changes.session, config=NO_SPINNING)
    is_new = pool.stops_spinning and not _sets_spinning(present.config)
    return Settings(session=changes.session, config=STOP_SPINNING) if is_new else changes


def _exceeds(chosen: object, section: str, key: str, count: object) -> bool:
    present = getattr(chosen, section).get(key)
    return type(present) is int and type(count) is int and present > count


def _sets_spinning(config: Iterable[str]) -> bool:
    return any("spin" in key for key in config)
