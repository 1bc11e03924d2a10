"""Makes a record under the cache's locks, and saves it. A start from the cache never imports this."""

import time
from functools import cache, partial

from policy_engine.cache import artifacts
from policy_engine.cache.cleanup import prune
from policy_engine.cache.digests import digest
from policy_engine.cache.locks import locked
from policy_engine.cache.records import Rank, Record, Records, file_name
from policy_engine.model.watched_files import ModelChanged, has_changed
from policy_engine.resolver.context import Problem
from policy_engine.resolver.finding import as_it_stands, find, without_trials
from policy_engine.resolver.lookup import Step, best_record, is_evidence, may_replace
from policy_engine.resolver.measure import Progress, check, measure, rebuild
from policy_engine.resolver.sources import records_near
from policy_engine.tuning.spawning import CannotStart
from policy_engine.types.trial import INCONCLUSIVE, winner_of

_BRIEF_WAIT = 1.0  # seconds


def tune(
    problem: Problem,
    held: Record | None,
    stale: Record | None,
    deadline: float,
    progress: Progress,
) -> Record:
    """Check or measure, unless another process does it first. Raises ModelChanged.

    One process works on a problem, and the others wait for its result. Different problems take turns, since
    they would spoil each other's timings, but none gives up more than half of its budget for that.
    """
    store, started = problem.store, time.monotonic()
    serves = held and not (stale or problem.request.refresh or problem.workload.rank == Rank.REAL > held.rank)
    patience = 0.0 if serves and held and is_evidence(held) and not held.to_make else deadline - started
    say_once = cache(partial(progress, "waiting for another process that is measuring"))
    with (
        locked(store, started + patience, say_once, digest(problem.key)) as ours,
        locked(store, started + ours * patience / 2, say_once) as our_turn,
    ):
        step, held = find(problem, stale)
        if held and (step is Step.USE or not ours or not (our_turn or patience)):
            return as_it_stands(problem, held)
        if not ours:
            return problem.untried("the budget ran out while another process measured")
        waited = time.monotonic() - started > _BRIEF_WAIT
        try:
            record, refuted = _work(problem, step, held, deadline, progress)
        except CannotStart as error:
            return as_it_stands(problem, held) if held else without_trials(problem, error.message)
        # Weights are mapped, not copied, so a file that was overwritten after it was opened counts too.
        if any(has_changed(model.files) for model in problem.models):
            _discard(problem, record, keeping=held)
            raise ModelChanged("the model changed on disk while it was measured")
        return _settle(problem, record, refuted or stale is not None, waited)


def make_published(problem: Problem, record: Record, deadline: float, progress: Progress) -> Record:
    """Make the models of a published record, whose inputs had other shapes than the problem's, maybe."""
    return tune(problem._replace(key=record.key), record, None, deadline, progress)


def _work(
    problem: Problem, step: Step, held: Record | None, deadline: float, progress: Progress
) -> tuple[Record, bool]:
    """Return the new record, and whether a check showed the held one to be wrong."""
    checked = None
    if held and step is Step.CHECK:
        if held.rank == Rank.REAL or held.to_make:
            held = rebuild(problem, held, deadline, progress)
            if not problem.workload.rank == Rank.REAL > held.rank:
                return held, False
        checked = None if held.lacks_its_model else check(problem, held, deadline, progress)
        if checked and winner_of(checked.trials):
            return checked, False
    return measure(problem, held, deadline, progress), checked is not None


def _settle(problem: Problem, record: Record, refuted: bool, waited: bool) -> Record:
    """Save what deserves it, and return the record that serves this call."""
    records = Records(problem.store)
    held = best_record(records_near(problem, False, record.key), record.key, any_workload=False)
    unfinished = not winner_of(record.trials) and any(each.status in INCONCLUSIVE for each in record.trials)
    if held and not refuted and not may_replace(record, held):
        _discard(problem, record, keeping=held)
        if problem.request.refresh:
            note = "The cache keeps its earlier decision, which rests on stronger evidence."
            return record._replace(notes=(*record.notes, note))
        record = held._replace(created=record.created, setbacks=held.setbacks + 1)
        if not all(artifacts.locate(problem.store, each) for each in held.artifacts):
            record = record._replace(compiled=None, transformed=None)
    elif unfinished and waited and not (record.unusable or refuted):  # starved of its budget: no finding
        return record
    records.save(record)
    if held:
        _discard(problem, held, keeping=record)
    prune(problem.store, problem.config.cache_size, spared={file_name(record.key)})
    return as_it_stands(problem, record)


def _discard(problem: Problem, record: Record, keeping: Record | None) -> None:
    for artifact in record.artifacts:
        if not keeping or artifact not in keeping.artifacts:
            artifacts.discard(problem.store, artifact)
