"""Decides what to measure next, and which gains to believe. Pure: the benchmark and the clock are passed in.

Every candidate is tried untuned. Those within reach of the best get their settings tuned, and then their
rewrites. At last the winner has to show its gain again.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

from policy_engine import log
from policy_engine.policy.limits import pick_winner, without_drift
from policy_engine.runtime.context import Context
from policy_engine.runtime.options import obstacle
from policy_engine.runtime.settings import describe, is_about_resources, is_about_threads, layer, without
from policy_engine.tuning import confirmation
from policy_engine.tuning.standing import Standing, Step, cost_of, label_of
from policy_engine.tuning.stats import TIE
from policy_engine.types.config import Config
from policy_engine.types.declarations import Settings
from policy_engine.types.plan import Candidate
from policy_engine.types.trial import INCONCLUSIVE, MENDABLE, Status, Trial, winner_of

LARGE_INPUT_LOSS = 1.1  # the most that a tuned config may cost on a large input
# How far behind the best a candidate may be and still be worth tuning.
_REACH = {"rapid": 1.1, "normal": 1.25, "exhaustive": 4.0}
_REACH_OF_REWRITES = 2.0  # times that, since they can halve a time
_CLEAR_LOSS = 1.15
_SHARE_FOR_TUNING = 0.75  # of the time; the rest is for confirming
_TUNABLE = (Status.PASSED, Status.OVER_LIMIT)
_NO_CHANGE = Settings()
_Item = TypeVar("_Item")


class Outcome(NamedTuple):
    """What came of measuring one config."""

    trial: Trial
    may_pass: bool = False  # it failed in a way that another try may not
    is_shortage: bool = False  # memory ran out
    is_disturbed: bool = False  # other processes spoiled the timing
    lost: tuple[tuple[Config, "Outcome"], ...] = ()  # configs that had passed, and failed meanwhile


class Benchmark(Protocol):
    """Measures configs. A cost is the objective, with the baseline as 1."""

    def measure(self, config: Config, to_beat: float | None = None) -> Outcome:
        """Check and time a config. `to_beat` is the cost under which it would replace another."""

    def rewrite(self, config: Config, names: Sequence[str] | None = None) -> list[str]:
        """Return those of these rewrites, or of all, that change a config's model."""

    def confirm(self, config: Config) -> Outcome:
        """Time a config against the baseline, in a new pair of processes."""

    def compare_on_large_input(self, config: Config) -> Outcome | None:
        """Do the same on a larger input than the samples, if there is one."""


class Search:
    """One search over a context's candidates."""

    def __init__(
        self,
        context: Context,
        benchmark: Benchmark,
        time_left: Callable[[], float],
        progress: Callable[[str], None],
    ) -> None:
        self.notes: list[str] = []
        self.is_settled = True  # nothing crashed, timed out or was left untried
        self.baseline: Trial  # after a run: plain ORT's, with times that agree with the others'
        self._context = context
        self._benchmark = benchmark
        self._time_left = time_left
        self._progress = progress
        self._reserve = (1 - _SHARE_FOR_TUNING) * time_left()
        self._standings: dict[str, Standing] = {}
        self._tried: dict[Config, Trial] = {}  # the variants
        self._first_rewrites: dict[str, list[str]] = {}  # by candidate: those that all its configs have
        self._may_pass: set[str] = set()
        self._confirmed: set[Config] = set()

    def run(self, baseline: Trial, may_rewrite: bool = True, is_random: bool = False) -> tuple[Trial, ...]:
        """Return a trial for each candidate, with its final status.

        A random model's values cannot be checked, so it gets nothing that changes its arithmetic.
        """
        plan = self._context.plan
        for candidate in plan.candidates:
            if candidate.name == baseline.candidate:
                self._standings[candidate.name] = Standing(Step(self._config(candidate), baseline))
                self._confirmed.add(self._config(candidate))
        for candidate in plan.candidates:
            if candidate.name not in self._standings:
                self._try_untuned(candidate, may_rewrite and not is_random)
                self._try_remedies(candidate)
        # Settings come first, so that the best way to run the original file is known too.
        for candidate in self._within_reach(1):
            self._tune_settings(candidate, is_about_resources if is_random else None)
        for candidate in self._within_reach(_REACH_OF_REWRITES) if may_rewrite and not is_random else ():
            if not self._context.has_quantizer(candidate):
                self._tune_rewrites(candidate)
        while step := self._unconfirmed_winner():
            self._confirm(step)
        self.is_settled &= all(self._best(name).trial.status in _TUNABLE for name in self._may_pass)
        trials = [self._standings[candidate.name].trial() for candidate in plan.candidates]
        (self.baseline,) = without_drift([baseline], plan.require, beside=trials)
        return pick_winner(without_drift(trials, plan.require), plan.measure)

    def run_for_threads(self, baseline: Trial, proven: Config) -> Trial:
        """Return the trial of the plan's one candidate, in a config whose answers are proven already."""
        candidate = self._context.candidate_of(proven)
        self._first_rewrites[candidate.name] = self._context.rewrites_in(proven)
        changes = without(proven.settings, self._context.untuned(candidate))
        is_baseline = candidate.name == baseline.candidate and not proven.transforms and changes == _NO_CHANGE
        if is_baseline:
            self._confirmed.add(proven)
        first = Step(proven, baseline if is_baseline else self._measure(proven), changes)
        self._standings[candidate.name] = standing = Standing(first)
        self._tune_settings(candidate, is_about_threads)
        while step := self._unconfirmed_winner():
            self._confirm(step)
        trial, self.baseline = without_drift([standing.trial(), baseline], self._context.plan.require)
        return trial

    def _try_untuned(self, candidate: Candidate, may_rewrite: bool) -> None:
        config = Config(candidate.name, _NO_CHANGE)
        try:
            config, refusal = self._config(candidate), self._refusal(candidate)
        except Exception as error:
            refusal = Status.FAILED, f"its plugin raised {error!r}"
        if refusal:
            step = Step(config, Trial.untried(candidate, *refusal))
        elif may_rewrite and self._context.has_quantizer(candidate):
            step = self._try_quantizer(candidate)
        else:
            step = Step(config, self._measure(config))
        self._standings[candidate.name] = Standing(step)

    def _try_quantizer(self, candidate: Candidate) -> Step:
        """Its search is long and depends on the rewrites, so it has them from the start, if that works."""
        self._first_rewrites[candidate.name] = self._benchmark.rewrite(self._config(candidate))
        trial = self._measure(self._config(candidate))
        if self._first_rewrites[candidate.name] and trial.status in (Status.FAILED, Status.CRASHED):
            self.notes.append(f"The rewrites were left out on {candidate.name}: {trial.reason}.")
            self._first_rewrites[candidate.name] = []
            trial = self._measure(self._config(candidate))
        return Step(self._config(candidate), trial)

    def _refusal(self, candidate: Candidate) -> tuple[Status, str] | None:
        """Return why a candidate gets no trial."""
        context = self._context
        sibling = context.siblings.get(candidate.name)
        if reason := obstacle(candidate, context.providers) or (isinstance(sibling, str) and sibling):
            return Status.UNAVAILABLE, reason
        if candidate.is_lossy and not context.workload.feeds:
            return Status.SKIPPED, "another model is judged on real inputs only"
        return (Status.SKIPPED, "the budget ran out before its turn") if self._is_late(0) else None

    def _try_remedies(self, candidate: Candidate) -> None:
        """Try the provider's other forms until one passes. If none does, the first form's fault stands."""
        name, standing = candidate.name, self._standings[candidate.name]
        first = standing.steps[0]
        has_no_device = first.trial.status == Status.FAILED and name not in self._may_pass
        if first.trial.status not in MENDABLE or has_no_device or not first.trial.settings:
            return
        reasons = [first.trial.reason]
        for remedy in _listed(candidate, "remedies", self._context.remedies, first.trial.status):
            if self._is_late(0):
                break
            config, label = self._config(candidate, remedy), describe(remedy)
            trial = self._measure(config, label)
            if trial.status in _TUNABLE:
                standing.steps = [Step(config, trial, remedy)]
                self.notes.append(f"{name} needs {label}. Without that, {first.trial.reason}.")
                return
            reasons.append(f"with {label}, {trial.reason}")
        standing.restate(first, replace(first.trial, reason="; ".join(reasons)))
        if first.trial.status == Status.WRONG_OUTPUT and (hint := self._context.precision_hint(candidate)):
            self.notes.append(f"{name} may pass in full precision: {hint}.")

    def _tune_settings(self, candidate: Candidate, is_wanted: Callable[[Settings], bool] | None) -> None:
        for group in _listed(candidate, "variants", self._context.variants):
            before = self._best(candidate.name).changes
            for variant in filter(is_wanted, group):
                relative = self._try(candidate, layer(before, variant))
                if _CLEAR_LOSS < relative < math.inf and _is_ladder(group):
                    break

    def _tune_rewrites(self, candidate: Candidate) -> None:
        """Try all rewrites at once, since they gain most together. Then look for a group that does harm."""
        name, unrewritten = candidate.name, self._best(candidate.name)
        rewrites = [] if self._is_late() else self._benchmark.rewrite(unrewritten.config)
        if not rewrites:
            return
        # What suited the original, such as a lower optimization level, may not suit the rewritten model.
        both = dict.fromkeys([self._standings[name].steps[0].changes, unrewritten.changes])
        costs = [self._try(candidate, changes, rewrites) for changes in both]
        won_together = self._best(name) is not unrewritten
        for group in self._groups_to_try(rewrites, min(costs), won_together):
            best = self._best(name)
            kept = set(best.config.transform_names)
            wanted = kept - {*group} if won_together else kept | {*group}
            names = [other for other in rewrites if other in wanted]
            if names and not self._is_late() and (names := self._benchmark.rewrite(best.config, names)):
                self._try(candidate, best.changes, names)

    def _groups_to_try(self, rewrites: Sequence[str], together: float, has_won: bool) -> list[list[str]]:
        """Return the groups to leave out in turn after a win, or else to add in turn."""
        effort, groups = self._context.plan.measure.effort, defaultdict(list)
        for rewrite in rewrites:
            # After a failure each goes alone, so that a faulty one does not take its group with it.
            groups[rewrite if together == math.inf else self._context.group_of(rewrite)].append(rewrite)
        if len(groups) == 1 or (effort == "rapid" and together < math.inf):
            return []
        if effort == "exhaustive" or (not has_won and together > 1 + TIE):
            return list(groups.values())
        # A declared group is trusted not to cancel another's gain. Nothing is known of the other rewrites.
        return [group for label, group in groups.items() if group == [label]]

    def _try(self, candidate: Candidate, changes: Settings, rewrites: Sequence[str] = ()) -> float:
        """Return a variant's cost over the best so far: 0 for the first to pass, infinite if it fails."""
        name, label = candidate.name, label_of(changes, rewrites)
        held = self._best(name).trial
        if held.status not in _TUNABLE or self._is_late():
            return math.inf
        config, best_cost = self._config(candidate, changes, rewrites), cost_of(held)
        is_new = config not in self._tried
        if is_new:
            self._tried[config] = self._measure(config, label, best_cost and best_cost * (1 - TIE))
        trial = self._tried[config]
        added = [rewrite for rewrite in rewrites if rewrite not in held.transforms]
        is_at_fault = trial.status == Status.WRONG_OUTPUT or trial.status == Status.OVER_LIMIT != held.status
        if len(added) == 1 and is_at_fault:
            self.notes.append(f"The rewrite {added[0]} was left out on {name}: {trial.reason}.")
        if not is_new or (cost := cost_of(trial)) is None:
            return math.inf
        relative = cost / best_cost if best_cost else 0
        if relative < 1 - TIE and self._best(name).trial.status in _TUNABLE:
            self._standings[name].steps.append(Step(config, trial, changes, rewrites))
        return relative

    def _measure(self, config: Config, label: str = "", to_beat: float | None = None) -> Trial:
        self._progress(f"trying {config.candidate} with {label}" if label else f"trying {config.candidate}")
        outcome = self._benchmark.measure(config, to_beat)
        trial = self._noted(outcome)
        if label:
            self._standings[config.candidate].variants[label] = cost_of(trial)
            log.debug(f"{config.candidate} with {label}: {cost_of(trial) or trial.reason}")
        for lost, failure in outcome.lost:
            self._lose(lost, self._noted(failure))
        return trial

    def _noted(self, outcome: Outcome) -> Trial:
        """Return an outcome's trial, after noting whether another search may end otherwise."""
        trial = outcome.trial
        was_tried = bool(trial.settings) or outcome.may_pass
        may_differ = was_tried and trial.status in INCONCLUSIVE and not trial.samples_needed
        self.is_settled &= not (outcome.is_shortage or may_differ)
        if outcome.may_pass:
            self._may_pass.add(trial.candidate)
        return trial

    def _lose(self, config: Config, failure: Trial) -> None:
        self._standings[config.candidate].lose(
            config, failure, config.candidate == self._context.baseline.name
        )

    def _unconfirmed_winner(self) -> Step | None:
        """Return the winner, or else the winner on the original file, if that has yet to be confirmed."""
        plan = self._context.plan
        if plan.measure.objective == "memory":  # which no noise in timing touches
            return None
        everything = [self._best(candidate.name) for candidate in plan.candidates]
        originals = [
            self._standings[own.name].best(unrewritten=True) for own in plan.candidates if not own.is_lossy
        ]
        for steps in (everything, originals):
            if winner := winner_of(pick_winner([step.trial for step in steps], plan.measure)):
                step = next(step for step in steps if step.config.candidate == winner.candidate)
                # It claims a gain, or stands in the way of the baseline.
                matters = (winner.cost or 1) < 1 or self._baseline_passes()
                if matters and step.config not in self._confirmed:
                    return step
        return None

    def _confirm(self, step: Step) -> None:
        """Give a step the figures of new processes, or withdraw it."""
        name, standing = step.config.candidate, self._standings[step.config.candidate]
        self._confirmed.add(step.config)
        self._progress(f"confirming {name} with {step.label}" if step.label else f"confirming {name}")
        pairs, is_disturbed = self._time_pairs(step.config)
        if pairs[-1].status not in (Status.PASSED, Status.SKIPPED):
            self._lose(step.config, pairs[-1])
            return
        is_proof = pairs[-1].status == Status.PASSED and not is_disturbed
        self.is_settled &= is_proof
        require = self._context.plan.require
        step = standing.restate(
            step, confirmation.restated(step.trial, pairs, is_proof, self._baseline_passes(), require)
        )
        if standing.passes_without(step) and (
            not is_proof or (standing.may_lead(step) and self._loses_on_large_input(step))
        ):
            standing.drop(step)

    def _time_pairs(self, config: Config) -> tuple[list[Trial], bool]:
        """Return a trial for each new pair of processes, and whether any was disturbed."""
        pairs: list[Trial] = []
        is_disturbed = False
        while confirmation.needs_another([cost_of(pair) or 1 for pair in pairs]):
            if self._is_late(0):
                return [
                    Trial.untried(self._context.candidate_of(config), Status.SKIPPED, "the budget ran out")
                ], False
            outcome = self._benchmark.confirm(config)
            pairs.append(self._noted(outcome))
            is_disturbed |= outcome.is_disturbed
        return pairs, is_disturbed

    def _loses_on_large_input(self, step: Step) -> bool:
        """Return whether a tuned config falls behind on a larger input, or may do so."""
        name, outcome = step.config.candidate, self._benchmark.compare_on_large_input(step.config)
        if not outcome:
            return False
        cost = cost_of(self._noted(outcome))
        if outcome.is_disturbed:
            self.is_settled = False
            return True
        if cost is not None and cost <= LARGE_INPUT_LOSS * max(1, step.trial.cost or 1):
            return False
        found = f"it costs {cost:.2f} times as much as plain ORT" if cost else outcome.trial.reason
        self.notes.append(f"{name} does without {step.label}: it gains here, but on a larger input {found}.")
        return True

    def _baseline_passes(self) -> bool:
        """Return whether the baseline is a candidate, and one that may win."""
        name = self._context.baseline.name
        return name in self._standings and cost_of(self._best(name).trial) is not None

    def _best(self, name: str) -> Step:
        return self._standings[name].best()

    def _within_reach(self, reach: float) -> list[Candidate]:
        """Return the candidates that are worth tuning, the best first."""
        plan = self._context.plan
        trials = [self._best(candidate.name).trial for candidate in plan.candidates]
        best = min(filter(None, map(cost_of, trials)), default=math.inf)
        limit = best * (1 + plan.measure.tolerance) * _REACH[plan.measure.effort] * reach
        near = [trial for trial in trials if trial.status in _TUNABLE and trial.cost and trial.cost <= limit]
        return [plan.candidate(trial.candidate) for trial in sorted(near, key=lambda trial: trial.cost or 0)]

    def _config(
        self, candidate: Candidate, changes: Settings = _NO_CHANGE, rewrites: Sequence[str] = ()
    ) -> Config:
        rewrites = rewrites or self._first_rewrites.get(candidate.name, ())
        transforms = [*rewrites, candidate.transform] if candidate.transform else rewrites
        return self._context.config(
            candidate.name, layer(self._context.untuned(candidate), changes), transforms
        )

    def _is_late(self, reserve: float | None = None) -> bool:
        is_late = self._time_left() <= (self._reserve if reserve is None else reserve)
        if is_late:
            self.is_settled = False
            self.notes.append("The budget ran out, so the best proven candidate won.")
        return is_late


def _listed(candidate: Candidate, what: str, declared: Callable[..., list[_Item]], *more: str) -> list[_Item]:
    try:
        return declared(candidate, *more)
    except Exception as error:
        log.warn(f"provider {candidate.provider} could not list its {what}: {error!r}")
        return []


def _is_ladder(group: Sequence[Settings]) -> bool:
    """Steps of one number, such as a thread count: after a clear loss, further steps only lose more."""
    changes = [{**variant.options, **variant.session, **variant.config} for variant in group]
    values = [value for change in changes for value in change.values()]
    one_setting = len({name for change in changes for name in change}) == 1
    return (
        one_setting and all(type(value) is int for value in values) and values == sorted(values, reverse=True)
    )
