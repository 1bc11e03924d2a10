"""Finds what a decision rests on: the cache, a measurement, or the rules alone."""

import os
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from policy_engine import log
from policy_engine.cache import artifacts
from policy_engine.cache.decisions import Decisions, Record, file_name
from policy_engine.case import Case
from policy_engine.measure.feeds import UnusableSeeds
from policy_engine.runtime.pinning import pin_for
from policy_engine.verdict import Evidence, untried

_LOOK_AGAIN = 0.25  # seconds between looks at the cache while another process measures


class Manner(NamedTuple):
    """How the command line asks, beyond the library's keywords."""

    refresh: bool = False
    progress: Callable[[str], None] = log.info
    strict_inputs: bool = False  # seeded inputs that do not run are an error, whatever on_failure says


def gather_evidence(
    case: Case, manner: Manner, started: float, stale: Record | None = None
) -> tuple[Evidence, Record | None]:
    """`stale` is a cached decision that proved wrong, and so is a miss."""
    plan = case.plan
    if case.site.config.force:
        return Evidence("forced", (), pin=case.pin()), None
    if plan.rule is None or not plan.measure.enabled or not plan.candidates:
        return Evidence("rules", (), pin=case.pin()), None
    decisions, any_workload = Decisions(case.site.store), not case.workload.given
    held = decisions.find(case.key, any_workload)
    if manner.refresh or (held and held.guessed and case.workload.feeds):  # real inputs beat a lucky guess
        stale = held
    wanted = held is None or held == stale or held.is_due or _lost_its_compiled_model(case, held)
    # Made-up inputs never replace a decision that real ones proved.
    if held and (
        not wanted or not can_measure(case) or (any_workload and not held.seeded and not manner.refresh)
    ):
        return _from_record(case, held, "cache"), held
    if held is None:
        miss = decisions.explain_miss(case.key, case.model.name, any_workload)
        log.info(f"{case.model.name} has no cached decision: {miss}")
        if case.site.config.cached_only:
            note = f"No decision is cached ({miss}), and cached_only forbids trials."
            return Evidence("cache", untried(plan, "cached_only"), (note,)), None
        if not can_measure(case):
            return _by_rules(case, "There is no Python interpreter to start trials with"), None
    return _measure_in_turn(case, manner, started + plan.measure.budget, held, serves=held != stale)


def can_measure(case: Case) -> bool:
    # In a frozen application, or one embedded in a server, sys.executable would start the application again.
    program = os.path.basename(sys.executable or "").lower()
    has_python = not getattr(sys, "frozen", False) and program.startswith(
        ("python", "pypy", "platform-python")
    )
    return has_python and os.access(sys.executable, os.X_OK) and not case.site.config.cached_only


def _measure_in_turn(
    case: Case, manner: Manner, deadline: float, held: Record | None, serves: bool
) -> tuple[Evidence, Record | None]:
    from policy_engine.cache.locking import measuring_turn
    from policy_engine.cache.upkeep import prune
    from policy_engine.measure.child import CannotStart
    from policy_engine.measuring import measure

    decisions = Decisions(case.site.store)
    next_look = 0.0

    def newer() -> Record | None:
        record = decisions.find(case.key, not case.workload.given)
        return record if record != held and not manner.refresh else None

    def keep_waiting() -> bool:
        nonlocal next_look
        now = time.monotonic()
        if (held and serves) or now >= deadline:
            return False
        if now < next_look:
            return True
        if not next_look:
            manner.progress("waiting for another process that is measuring")
        next_look = now + _LOOK_AGAIN
        return newer() is None

    with measuring_turn(case.site.store, keep_waiting) as our_turn:
        if record := newer() or (None if our_turn else held):
            return _from_record(case, record, "cache"), record
        if not our_turn:
            return Evidence(
                "measured", untried(case.plan, "the budget ran out while another process measured")
            ), None
        try:
            record = measure(case, deadline, manner.progress, held)
        except UnusableSeeds as error:
            if manner.strict_inputs or case.plan.on_failure == "error":
                raise
            note = f"{error.message[:1].upper()}{error.message[1:]}. To measure, {error.help}."
            return Evidence("measured", untried(case.plan, "there are no inputs to run"), (note,)), None
        except CannotStart as error:
            return (_from_record(case, held, "cache"), held) if held else (_by_rules(case, str(error)), None)
        # Figures for a file that was replaced meanwhile would be filed under the wrong content.
        if not case.model.has_changed():
            decisions.save(record)
            if held and held.compiled and held.key == record.key:
                artifacts.discard(case.site.store, held.compiled)
            prune(case.site.store, case.site.config.cache_size, spared={file_name(record.key)})
    return _from_record(case, record, "measured"), record


def _by_rules(case: Case, cause: str) -> Evidence:
    note = f"{cause}, so the rules alone decided."
    log.warn(f"{case.model.name}: {note}")
    return Evidence("rules", (), (note,), pin=case.pin())


def _from_record(case: Case, record: Record, source: str) -> Evidence:
    pin = pin_for(case.model.info, record.key["input shapes"][0]) if record.pinned else None
    return Evidence(source, record.trials, record.notes, provisional=record.setbacks > 0, pin=pin)


def _lost_its_compiled_model(case: Case, record: Record) -> bool:
    """Where it cannot be made again, the decision stands and the original model serves."""
    store = case.site.store
    return bool(record.compiled and not artifacts.locate(store, record.compiled) and store.writable_root())
