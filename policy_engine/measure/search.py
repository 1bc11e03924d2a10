"""Decides what to try, and in which order: every candidate untuned, then variants of those within reach."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

from policy_engine import log
from policy_engine.measure.arena import TIE, Arena, Entry, Task
from policy_engine.measure.child import TrialFault
from policy_engine.measure.choice import choose, without_drift
from policy_engine.measure.trial import Trial
from policy_engine.policy.declarations import Settings
from policy_engine.policy.plan import Candidate
from policy_engine.runtime.options import obstacle
from policy_engine.runtime.settings import BASELINE, describe, layer

# How far behind the best a candidate may be and still be worth tuning.
_REACH = {"rapid": 1.1, "normal": 1.25, "exhaustive": 4.0}
_CLEAR_LOSS = 1.15
_UNSETTLED = ("crashed", "timed_out", "skipped")


class Outcome(NamedTuple):
    trials: tuple[Trial, ...]
    notes: tuple[str, ...]
    settled: bool = False  # nothing crashed, timed out or was left untried


def search(task: Task) -> Outcome:
    with Arena(task) as arena:
        return _Search(arena).run()


class _Search:
    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.task = arena.task
        self.standing: dict[str, Trial] = {}
        self.notes: list[str] = []
        self.cut_short = False

    def run(self) -> Outcome:
        candidates = self.task.plan.candidates
        twin = next((each for each in candidates if self._is_baseline(each)), None)
        self.task.progress("measuring the CPU baseline")
        try:
            baseline = self.arena.run_baseline(twin)
        except TrialFault as fault:
            return self._without_baseline(twin, fault)
        if twin:
            self.standing[twin.name] = baseline
        for candidate in candidates:
            if candidate is not twin:
                self._record(self._try_untuned(candidate))
        for candidate in sorted(candidates, key=lambda each: self.standing[each.name].cost or 0):
            self._tune(candidate)
        self._add_notes()
        plan = self.task.plan
        trials = without_drift([self.standing[each.name] for each in candidates], plan.require)
        settled = not self.cut_short and not any(trial.status in _UNSETTLED for trial in trials)
        return Outcome(choose(trials, plan.measure), tuple(self.notes), settled)

    def _is_baseline(self, candidate: Candidate) -> bool:
        return candidate._replace(name=BASELINE.name, accuracy=None) == BASELINE

    def _without_baseline(self, twin: Candidate | None, fault: TrialFault) -> Outcome:
        reason = self.arena.explain(fault)
        trials = tuple(
            Trial.untried(each, fault.status, reason)
            if each is twin
            else Trial.untried(each, "skipped", "the baseline gave no reference to compare with")
            for each in self.task.plan.candidates
        )
        return Outcome(trials, (f"The CPU baseline did not finish: {reason}.",))

    def _try_untuned(self, candidate: Candidate) -> Trial:
        environment = self.task.environment
        if reason := obstacle(candidate, environment.providers):
            return Trial.untried(candidate, "unavailable", reason)
        if self._out_of_time():
            return Trial.untried(candidate, "skipped", "the budget ran out before its turn")
        try:
            settings = environment.untuned(candidate)
        except Exception as error:
            return Trial.untried(candidate, "failed", f"its plugin raised {error!r}")
        self.task.progress(f"trying {candidate.name}")
        return self.arena.attempt(Entry(candidate, settings))

    def _tune(self, candidate: Candidate) -> None:
        if not self._is_worth_tuning(self.standing[candidate.name]):
            return
        try:
            groups = self.task.environment.variants(candidate)
        except Exception as error:
            log.warn(f"provider {candidate.provider} could not list its variants: {error!r}")
            return
        changes = Settings()
        for group in groups:
            before = changes
            for variant in group:
                if self._out_of_time():
                    self.cut_short = True
                    return
                relative = self._try_variant(candidate, layer(before, variant))
                if relative < 1 - TIE:
                    changes = layer(before, variant)
                elif _CLEAR_LOSS < relative < math.inf and _is_ladder(group):
                    break

    def _try_variant(self, candidate: Candidate, changes: Settings) -> float:
        """Its cost over that of the best so far: 0 where it is the first to pass, infinite where it fails."""
        held, label = self.standing[candidate.name], describe(changes)
        if held.status not in ("chosen", "over_limit"):
            return math.inf
        self.task.progress(f"trying {candidate.name} with {label}")
        to_beat = held.cost * (1 - TIE) if held.status == "chosen" and held.cost else None
        entry = Entry(candidate, layer(self.task.environment.untuned(candidate), changes))
        trial = self.arena.attempt(entry, to_beat)
        self.cut_short |= trial.status in _UNSETTLED
        cost = trial.cost if trial.status == "chosen" else None
        log.debug(f"{candidate.name} with {label}: {cost or trial.reason}")
        relative = math.inf if cost is None else cost * (1 - TIE) / to_beat if to_beat else 0
        kept = replace(trial, variant=label) if relative < 1 - TIE else held
        self._record(replace(kept, variants={**held.variants, label: cost}))
        return relative

    def _record(self, trial: Trial) -> None:
        self.standing[trial.candidate] = trial
        while self.arena.lost:
            entry, fault = self.arena.lost.pop()
            if entry.candidate.name in self.standing:
                self.standing[entry.candidate.name] = Trial.untried(
                    entry.candidate, fault.status, fault.reason
                )

    def _is_worth_tuning(self, trial: Trial) -> bool:
        if trial.status not in ("chosen", "over_limit") or trial.cost is None:
            return False
        measure = self.task.plan.measure
        passing = [each.cost for each in self.standing.values() if each.status == "chosen" and each.cost]
        return not passing or trial.cost <= min(passing) * (1 + measure.tolerance) * _REACH[measure.effort]

    def _out_of_time(self) -> bool:
        return time.monotonic() >= self.task.deadline

    def _add_notes(self) -> None:
        random = sorted({name for reference in self.arena.references for name in reference.random})
        if random:
            self.notes.append(
                f"The model's output is random ({', '.join(random)}), "
                "so only its shape, type and finiteness were checked."
            )
        if self.arena.one_at_a_time:
            self.notes.append("Memory was short, so candidates were timed one at a time, not side by side.")
        if self._out_of_time():
            self.notes.append("The budget ran out, so the best proven candidate won.")


def _is_ladder(group: list[Settings]) -> bool:
    """Steps of one number, such as a thread count: after a clear loss, further steps only lose more."""
    changes = [{**each.options, **each.session, **each.config} for each in group]
    values = [value for change in changes for value in change.values()]
    one_setting = len({name for change in changes for name in change}) == 1
    return (
        one_setting and all(type(value) is int for value in values) and values == sorted(values, reverse=True)
    )
