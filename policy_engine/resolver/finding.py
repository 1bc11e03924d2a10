"""Reads the cache for a problem, and says what to do about what it holds."""

import os
import sys
import time

from policy_engine import log
from policy_engine.cache import artifacts
from policy_engine.cache.records import Rank, Record, Records
from policy_engine.resolver.context import Problem
from policy_engine.resolver.lookup import Step, best_record, next_step
from policy_engine.resolver.options import Config
from policy_engine.resolver.sources import records_near

UNCHECKED = "This choice was proven on seeded inputs only: it could not be checked on the given ones."


def find(problem: Problem, stale: Record | None = None) -> tuple[Step, Record | None]:
    """Return the next step, and the record to take it with. `stale` is one whose winner no longer opens."""
    records, any_workload = Records(problem.store), not problem.workload.given
    if _needs_no_trial(problem):
        return Step.USE, problem.by_rules()
    held = best_record(records_near(problem, any_workload), problem.key, any_workload)
    if held:
        records.mark_used(held)
        if not may_measure(problem.config):
            return Step.USE, as_it_stands(problem, held)
        if problem.request.refresh:
            return Step.MEASURE, held
        is_stale = stale is not None and held.created == stale.created
        damaged = _is_damaged(problem, held)
        step = next_step(held, problem.workload.rank, time.time(), stale=is_stale, damaged=damaged)
        must_make = step is Step.USE and held.to_make and problem.store.writable_root()
        return Step.CHECK if must_make else step, held
    miss = records.explain_miss(problem.key, problem.model.name, any_workload)
    log.info(f"{problem.model.name} has no cached decision: {miss}")
    if problem.config.cached_only:
        note = f"No decision is cached ({miss}), and cached_only forbids trials."
        return Step.USE, problem.untried("cached_only", note)
    if not may_measure(problem.config):
        return Step.USE, without_trials(problem, "There is no Python interpreter to start trials with")
    return Step.MEASURE, None


def strongest_record(problem: Problem) -> Record | None:
    """Return the best record on any inputs, or that of the rules where they alone decide."""
    if _needs_no_trial(problem):
        return problem.by_rules()
    return best_record(records_near(problem, True), problem.key, any_workload=True)


def may_measure(config: Config) -> bool:
    return _has_python() and not config.cached_only


def as_it_stands(problem: Problem, held: Record) -> Record:
    """Return a record that has to serve without a trial, with a note if the call's inputs outrank it."""
    outranked = problem.workload.rank == Rank.REAL > held.rank
    if outranked and held.unusable:
        return problem.untried("no trial could be started")
    return held._replace(notes=(*held.notes, UNCHECKED)) if outranked else held


def without_trials(problem: Problem, cause: str) -> Record:
    return problem.by_rules(f"{cause}, so the rules alone decided.")


def _needs_no_trial(problem: Problem) -> bool:
    plan = problem.plan
    return bool(problem.config.force) or plan.rule is None or not plan.measure.enabled or not plan.candidates


def _has_python() -> bool:
    # In a frozen application, or one embedded in a server, sys.executable would start the application again.
    program = os.path.basename(sys.executable or "").lower()
    is_python = program.startswith(("python", "pypy", "platform-python"))
    return is_python and not getattr(sys, "frozen", False) and os.access(sys.executable, os.X_OK)


def _is_damaged(problem: Problem, record: Record) -> bool:
    """Return whether one of its models is lost. Where none can be written, what is left has to serve."""
    store = problem.store
    return not all(artifacts.locate(store, each) for each in record.artifacts) and bool(store.writable_root())
