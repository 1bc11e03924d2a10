"""How workers of one model share their cores. Pure.

Threads that do not spin are safe at any load. A share of the threads serves more requests when all workers
are busy, and answers more slowly when they are not.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import NamedTuple

from policy_engine.live.session_list import Listed
from policy_engine.resolver.select import Selection
from policy_engine.runtime.options import accelerated
from policy_engine.runtime.settings import NO_SPINNING, STOP_SPINNING, THREADS
from policy_engine.types.declarations import Settings

# Runs in progress on average, as parts of the most that the workers and the cores allow.
_BUSY, _CALM = 0.75, 0.5
_TO_SHARE, _TO_STOP_SHARING = 0.6, 2.0  # seconds over which that is averaged, at least
_FEWEST_RUNS = 4  # in that time, since a run counts only when it ends
_LONGEST_WINDOW = 10.0  # seconds after which fewer will do


class Pool(NamedTuple):
    """How a session's threads make room for others."""

    workers: int = 1  # processes that have the model open on these cores
    share: int | None = None  # the threads that it may have, if not all
    stops_spinning: bool = False  # after each run, for the sake of the program's own threads

    @property
    def reason(self) -> str | None:
        if self.share:
            return f"it takes {self.share} of the cores that it shares with other workers"
        if self.workers > 1:
            return f"{self.workers} workers share the cores, so its threads do not spin"
        return "its threads stop spinning after each run" if self.stops_spinning else None


class Reading(NamedTuple):
    """What the workers had done at one time."""

    time: float
    own_runs: float
    seconds: Mapping[str, float]  # spent in runs, by process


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
    running = sum(seconds > 0 for seconds in spent)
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
    if pool.workers > 1:
        return Settings(session=changes.session, config=NO_SPINNING)
    is_new = pool.stops_spinning and not _sets_spinning(present.config)
    return Settings(session=changes.session, config=STOP_SPINNING) if is_new else changes


def _exceeds(chosen: object, section: str, key: str, count: object) -> bool:
    present = getattr(chosen, section).get(key)
    return type(present) is int and type(count) is int and present > count


def _sets_spinning(config: Iterable[str]) -> bool:
    return any("spin" in key for key in config)
