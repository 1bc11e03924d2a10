"""Decides what to try, and in which order: every candidate untuned, then variants of those within reach."""

import math
import time
from dataclasses import replace

from policy_engine import log
from policy_engine.runtime.options import obstacle
from policy_engine.runtime.settings import describe, is_about_threads, layer
from policy_engine.tuning.benchmark import Arena, Entry
from policy_engine.tuning.builder import Unfit, Workshop
from policy_engine.tuning.faults import is_out_of_memory
from policy_engine.tuning.stats import TIE
from policy_engine.tuning.task import Form
from policy_engine.types.declarations import Settings
from policy_engine.types.plan import Candidate
from policy_engine.types.trial import INCONCLUSIVE, MENDABLE, Status, Trial

# How far behind the best a candidate may be and still be worth tuning.
_REACH = {"rapid": 1.1, "normal": 1.25, "exhaustive": 4.0}
_REACH_OF_REWRITES = 2.0  # times that, since they can halve a time
_CLEAR_LOSS = 1.15
_TUNABLE = (Status.PASSED, Status.OVER_LIMIT)
_ERRORS = (Status.FAILED, Status.UNAVAILABLE)


class Tuner:
    """Tries each candidate, and keeps its best variant."""

    def __init__(self, arena: Arena, workshop: Workshop, standing: dict[str, Trial]) -> None:
        self.standing = standing
        self.forms: dict[str, Form] = dict.fromkeys(standing, arena.task.original)  # of each best variant
        self.settled = True
        self.notes: list[str] = []
        self._arena = arena
        self._workshop = workshop
        self._task = arena.task
        self._changes: dict[str, Settings] = {}
        self._remedies: dict[str, Settings] = {}  # the changes without which a candidate fails
        self._bases: dict[str, Form] = {}  # what each candidate's rewrites start from

    def run(self) -> list[Trial]:
        candidates = self._task.plan.candidates
        for candidate in candidates:
            if candidate.name not in self.standing:
                self._record(self._try_untuned(candidate))
                self._try_remedies(candidate)
        # Settings come first, so that the best way to run the original file is known too.
        for tune, reach in ((self._tune_settings, 1.0), (self._tune_rewrites, _REACH_OF_REWRITES)):
            for candidate in sorted(candidates, key=lambda each: self.standing[each.name].cost or 0):
                if self._is_within(reach, self.standing[candidate.name]):
                    tune(candidate)
        self.settled &= all(
            self.standing[name].status in _TUNABLE for name in self._arena.erred & {*self.standing}
        )
        return [self.standing[each.name] for each in candidates]

    def _try_untuned(self, candidate: Candidate) -> Trial:
        environment = self._task.environment
        if reason := obstacle(candidate, environment.providers):
            return Trial.untried(candidate, Status.UNAVAILABLE, reason)
        if self._out_of_time():
            return Trial.untried(candidate, Status.SKIPPED, "the budget ran out before its turn")
        try:
            settings = environment.untuned(candidate)
        except Exception as error:
            return Trial.untried(candidate, Status.FAILED, f"its plugin raised {error!r}")
        try:
            self.forms[candidate.name] = self._workshop.form_of(candidate)
        except Unfit as unfit:
            self.settled &= unfit.status not in (Status.CRASHED, Status.TIMED_OUT)
            return Trial.untried(candidate, unfit.status, str(unfit))
        self._task.progress(f"trying {candidate.name}")
        return self._attempt(Entry(candidate, settings, self.forms[candidate.name]))

    def _try_remedies(self, candidate: Candidate) -> None:
        """Try the provider's other forms until one passes. If none does, the first form's fault stands."""
        name, environment = candidate.name, self._task.environment
        first = self.standing[name]
        # Its plugin raised, or it has no device.
        is_hopeless = first.status == Status.FAILED and name not in self._arena.erred
        if first.status not in MENDABLE or is_hopeless or not first.settings:  # then it reached no trial
            return
        try:
            remedies = environment.remedies(candidate, first.status)
        except Exception as error:
            log.warn(f"provider {candidate.provider} could not list its remedies: {error!r}")
            return
        for remedy in remedies:
            if self.standing[name].status in _TUNABLE or self._out_of_time():
                return
            held, label = self.standing[name], describe(remedy)
            self._task.progress(f"trying {name} with {label}")
            trial = self._attempt(
                Entry(candidate, layer(environment.untuned(candidate), remedy), self.forms[name])
            )
            if trial.status in _TUNABLE:
                self._changes[name] = self._remedies[name] = remedy
                self.notes.append(f"{name} needs {label}. Without that, {first.reason}.")
                held = replace(trial, variant=label, variants=held.variants)
            else:
                held = replace(held, reason=f"{held.reason}; with {label}, {trial.reason}")
            cost = trial.cost if trial.status == Status.PASSED else None
            self._record(replace(held, variants={**held.variants, label: cost}))
        hint = environment.providers[candidate.provider].precision_hint
        if hint and self.standing[name].status == Status.WRONG_OUTPUT:
            self.notes.append(f"{name} may pass in full precision: {hint}.")

    def _tune_settings(self, candidate: Candidate) -> None:
        try:
            groups = self._task.environment.variants(candidate)
        except Exception as error:
            log.warn(f"provider {candidate.provider} could not list its variants: {error!r}")
            return
        for group in groups:
            before = self._changes.get(candidate.name, Settings())
            for variant in group:
                needs_calm = is_about_threads(variant)
                if needs_calm and self._arena.busy:
                    break
                relative = self._try(
                    candidate, layer(before, variant), self.forms[candidate.name], needs_calm
                )
                if _CLEAR_LOSS < relative < math.inf and _is_ladder(group):
                    break

    def _tune_rewrites(self, candidate: Candidate) -> None:
        """Try all rewrites at once, since they gain most together. Then look for any that does harm."""
        name, workshop = candidate.name, self._workshop
        base, tuned = self.forms[name], self._changes.get(name, Settings())
        together = None if self._out_of_time() else workshop.rewrite(base, workshop.rewrites_for(base))
        if together is None:
            return
        self._bases[name] = base
        rewrites = together.transforms[len(base.transforms) :]
        # What suited the original, such as a lower optimization level, may not suit the rewritten model.
        plain = self._remedies.get(name, Settings())
        costs = [self._try(candidate, each, together) for each in [plain, *[tuned] * (tuned != plain)]]
        is_thorough = self._task.plan.measure.effort != "rapid" or min(costs) == math.inf
        adding = self.forms[name] is base
        for rewrite in rewrites if len(rewrites) > 1 and is_thorough else ():
            kept = {*self.forms[name].transforms}
            names = [each for each in rewrites if (adding if each == rewrite else each in kept)]
            if not self._out_of_time() and (form := workshop.rewrite(base, names)):
                self._try(candidate, self._changes.get(name, Settings()), form)

    def _try(self, candidate: Candidate, changes: Settings, form: Form, needs_calm: bool = False) -> float:
        """Return a variant's cost over the best so far: 0 for the first to pass, infinite if it fails."""
        held = self.standing[candidate.name]
        rewrites = [name for name in form.transforms if name != candidate.transform]
        label = ", ".join(filter(None, [" + ".join(rewrites), describe(changes)]))
        if held.status not in _TUNABLE or label in held.variants or self._out_of_time():
            return math.inf
        self._task.progress(f"trying {candidate.name} with {label}")
        to_beat = held.cost * (1 - TIE) if held.status == Status.PASSED and held.cost else None
        entry = Entry(candidate, layer(self._task.environment.untuned(candidate), changes), form)
        trial = self._attempt(entry, to_beat, needs_calm)
        cost = trial.cost if trial.status == Status.PASSED else None
        log.debug(f"{candidate.name} with {label}: {f'cost {cost:.3f}' if cost else trial.reason}")
        added = [name for name in rewrites if name not in held.transforms]
        if len(added) == 1 and trial.status == Status.WRONG_OUTPUT:
            self.notes.append(f"The rewrite {added[0]} was left out on {candidate.name}: {trial.reason}.")
        relative = math.inf if cost is None else cost * (1 - TIE) / to_beat if to_beat else 0
        variants = {**held.variants, label: cost}
        if relative < 1 - TIE:
            self._changes[candidate.name], self.forms[candidate.name] = changes, form
            unrewritten = held.unrewritten or held.summary() if rewrites else None
            held = replace(trial, variant=describe(changes), unrewritten=unrewritten)
        self._record(replace(held, variants=variants))
        return relative

    def _attempt(self, entry: Entry, to_beat: float | None = None, needs_calm: bool = False) -> Trial:
        trial = self._arena.attempt(entry, to_beat, needs_calm)
        ran_out = trial.status in _ERRORS and is_out_of_memory(trial.reason)
        self.settled &= trial.status not in INCONCLUSIVE and not ran_out
        return trial

    def _record(self, trial: Trial) -> None:
        self.standing[trial.candidate] = trial
        while self._arena.lost:
            entry, fault = self._arena.lost.pop()
            self.settled &= fault.status not in INCONCLUSIVE
            if held := self.standing.get(entry.candidate.name):
                lost = Trial.untried(entry.candidate, fault.status, fault.reason)
                # A rewritten model that fails says nothing against the original.
                spared = held.unrewritten and entry.form.transforms == tuple(held.transforms)
                self.standing[held.candidate] = held.without_rewrites() if spared else lost
                if spared:
                    self.forms[held.candidate] = self._bases[held.candidate]

    def _is_within(self, reach: float, trial: Trial) -> bool:
        if trial.status not in _TUNABLE or trial.cost is None:
            return False
        measure = self._task.plan.measure
        passing = [each.cost for each in self.standing.values() if each.status == Status.PASSED and each.cost]
        return (
            not passing
            or trial.cost <= min(passing) * (1 + measure.tolerance) * _REACH[measure.effort] * reach
        )

    def _out_of_time(self) -> bool:
        is_late = time.monotonic() >= self._task.deadline
        self.settled &= not is_late
        return is_late


def _is_ladder(group: list[Settings]) -> bool:
    """Steps of one number, such as a thread count: after a clear loss, further steps only lose more."""
    changes = [{**each.options, **each.session, **each.config} for each in group]
    values = [value for change in changes for value in change.values()]
    one_setting = len({name for change in changes for name in change}) == 1
    return (
        one_setting and all(type(value) is int for value in values) and values == sorted(values, reverse=True)
    )
