"""How one candidate stands in a search: the configs that have led for it, and each variant's cost. Pure."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from policy_engine.runtime.settings import describe
from policy_engine.tuning.stats import TIE
from policy_engine.types.config import Config
from policy_engine.types.declarations import Settings
from policy_engine.types.trial import Status, Trial


class Step(NamedTuple):
    """A config that led for its candidate when it was measured."""

    config: Config
    trial: Trial
    changes: Settings = Settings()  # from the untuned settings
    rewrites: Sequence[str] = ()

    @property
    def label(self) -> str:
        return label_of(self.changes, self.rewrites)


class Standing:
    """A candidate's steps, from the first form in which it ran."""

    def __init__(self, first: Step) -> None:
        self.steps = [first]
        self.variants: dict[str, float | None] = {}  # the cost of each, by label; None if it was rejected

    def best(self, unrewritten: bool = False) -> Step:
        """Return the step that stands for the candidate. Each replaces an earlier one only by a real gain."""
        best, *later = self.steps
        for step in later:
            cost, is_allowed = cost_of(step.trial), not (unrewritten and step.rewrites)
            if cost and is_allowed and cost < (cost_of(best.trial) or math.inf) * (1 - TIE):
                best = step
        return best

    def passes_without(self, step: Step) -> bool:
        return step is not self.steps[0] and self.steps[0].trial.status == Status.PASSED

    def may_lead(self, step: Step) -> bool:
        return (cost_of(step.trial) or math.inf) < (cost_of(self.steps[0].trial) or math.inf) * (1 - TIE)

    def restate(self, step: Step, trial: Trial) -> Step:
        self.steps[self.steps.index(step)] = step = step._replace(trial=trial)
        if step.label:
            self.variants[step.label] = cost_of(trial)
        return step

    def drop(self, step: Step) -> None:
        self.steps.remove(step)
        self.variants[step.label] = None

    def lose(self, config: Config, failure: Trial, is_baseline: bool) -> None:
        """Withdraw a config that failed after it had passed, and with it all that may share its fault."""
        first, *tuned = self.steps
        lost = next((step for step in tuned if step.config == config), None)
        if lost:
            self.drop(lost)
        if lost and lost.rewrites:
            self.steps = [step for step in self.steps if not step.rewrites]
        else:
            self.steps = [first if lost and is_baseline else first._replace(trial=failure)]

    def trial(self) -> Trial:
        """Return the candidate's trial: that of its best step, with what else was tried."""
        best, plain = self.best(), self.best(unrewritten=True)
        least = cost_of(best.trial) or 0  # a variant that did not win has no gain to show
        return replace(
            best.trial,
            variant=describe(best.changes),
            variants={label: cost and max(cost, least) for label, cost in self.variants.items()},
            unrewritten=replace(plain.trial, variant=describe(plain.changes)).summary()
            if best.rewrites
            else None,
        )


def cost_of(trial: Trial) -> float | None:
    """Return the cost of a trial that passed."""
    return trial.cost if trial.status == Status.PASSED else None


def label_of(changes: Settings, rewrites: Sequence[str]) -> str:
    return ", ".join(filter(None, [" + ".join(rewrites), describe(changes)]))
