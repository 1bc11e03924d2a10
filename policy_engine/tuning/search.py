"""Measures one task: the reference, the baseline, then every candidate."""

import time
from typing import NamedTuple

from policy_engine.policy.limits import pick_winner, without_drift
from policy_engine.runtime.settings import BASELINE
from policy_engine.tuning.benchmark import Arena
from policy_engine.tuning.builder import Workshop
from policy_engine.tuning.near_misses import offers
from policy_engine.tuning.pool import Children
from policy_engine.tuning.reference import Truth, find_truth
from policy_engine.tuning.task import Form, Task
from policy_engine.tuning.tuner import Tuner
from policy_engine.tuning.worker import TrialFault
from policy_engine.types.plan import Candidate
from policy_engine.types.trial import Status, Trial, winner_of


class Findings(NamedTuple):
    """What a search found."""

    trials: tuple[Trial, ...]
    truth: Truth
    notes: tuple[str, ...]
    settled: bool = False  # nothing crashed, timed out, was disturbed or was left untried
    form: Form | None = None  # the winner's model


def search(task: Task, workshop: Workshop) -> Findings:
    """Measure every candidate of the plan. Raises ModelError where the model does not run at all."""
    twin = next((each for each in task.plan.candidates if _is_baseline(each)), None)
    task.progress("measuring the CPU baseline")
    with Children(task) as children:
        try:
            workshop.start_early()
            truth, loaded = find_truth(task, children)
            workshop.pause(task.corrected(truth.correction))
            arena = Arena(task.corrected(truth.correction), children, truth)
            baseline = arena.run_baseline(loaded, twin)
        except TrialFault as fault:
            return _without_baseline(task, twin, fault)
        tuner = Tuner(arena, workshop, {twin.name: baseline} if twin else {})
        trials = pick_winner(without_drift(tuner.run(), task.plan.require), task.plan.measure)
    workshop.close_child()
    notes = {
        "Memory was short, so candidates were timed one at a time, not side by side.": children.one_at_a_time,
        "The machine was busy, so speeds are uncertain, and threads were not tuned.": arena.busy,
        "The budget ran out, so the best proven candidate won.": time.monotonic() >= task.deadline,
    }
    winner = winner_of(trials)
    offered = offers(arena.near_misses, winner, task.plan.measure)
    said = (*tuner.notes, *offered, *workshop.notes, *(note for note, holds in notes.items() if holds))
    settled = truth.settled and tuner.settled and workshop.settled and not arena.busy
    form = tuner.forms[winner.candidate] if winner else None
    return Findings(trials, truth, tuple(dict.fromkeys(said)), settled, form)


def _is_baseline(candidate: Candidate) -> bool:
    return candidate._replace(name=BASELINE.name, accuracy=None) == BASELINE


def _without_baseline(task: Task, twin: Candidate | None, fault: TrialFault) -> Findings:
    reason = task.explain(fault)
    trials = tuple(
        Trial.untried(each, fault.status, reason)
        if each is twin
        else Trial.untried(each, Status.SKIPPED, "the baseline gave no reference to compare with")
        for each in task.plan.candidates
    )
    return Findings(trials, Truth([]), (f"The CPU baseline did not finish: {reason}.",))
