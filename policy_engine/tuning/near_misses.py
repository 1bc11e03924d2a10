"""Configs that missed only the accuracy bound, and the line of policy that would admit them. Pure."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from policy_engine.types.plan import BUDGET_KEYS, Accuracy, Measure
from policy_engine.types.trial import Trial

_LEAST = 0.98  # of any figure: below it, an answer is wrong and not imprecise


class NearMiss(NamedTuple):
    """A config that was timed although its answers missed the bound."""

    trial: Trial
    variant: str
    bound: Accuracy  # one that it meets
    has_own_bound: bool  # its candidate's `accuracy` is in force, not the rule's


def looser_bound(bound: Accuracy, missed: Trial) -> Accuracy | None:
    """Return a bound with room for twice the error that was seen, or None where that error is too large."""
    figures = {key: getattr(missed, key.removeprefix("min_")) for key in BUDGET_KEYS}
    keys = [key for key in bound.budget_keys if figures.get(key) is not None] or ["min_cosine"]
    if bound.metrics or any((figures[key] or 0) < _LEAST for key in keys):
        return None
    looser: dict[str, Any] = {key: min(_with_room(figures[key]), getattr(bound, key) or 1) for key in keys}
    return bound._replace(**looser)


def offers(misses: Sequence[NearMiss], winner: Trial | None, measure: Measure) -> list[str]:
    """Return a note for each candidate whose best near miss would have beaten the choice."""
    cost, rival = (winner.cost or 1, winner.candidate) if winner else (1, "the CPU")
    best = {miss.trial.candidate: miss for miss in sorted(misses, key=lambda miss: -(miss.trial.cost or 0))}
    return [
        _offer(miss, _gain((miss.trial.cost or cost) / cost, measure.objective, rival))
        for miss in best.values()
        if (miss.trial.cost or math.inf) * (1 + measure.tolerance) < cost
    ]


def _gain(share: float, objective: str, rival: str) -> str:
    if used := {"memory": "memory", "cpu_time": "CPU time"}.get(objective):
        return f"took {share:.0%} of the {used} of {rival}"
    return f"ran {1 / share:.2f} times as fast as {rival}"


def _offer(miss: NearMiss, gain: str) -> str:
    name, bound = miss.trial.candidate, miss.bound
    terms = {
        "min_cosine": bound.min_cosine and f"{bound.min_cosine:g}",
        "min_agreement": bound.min_agreement and f"{bound.min_agreement * 100:g}%",
        "min_rank_correlation": bound.min_rank_correlation and f"{bound.min_rank_correlation:g}",
        "ignore_padding": bound.ignore_padding and "true",
        "outputs": bound.outputs and repr(list(bound.outputs)),
    }
    line = "accuracy: {" + ", ".join(f"{key}: {value}" for key, value in terms.items() if value) + "}"
    where = f"the candidate `{line}`" if miss.has_own_bound else f"the rule `require: {{{line}}}`"
    return (
        f"{name}{miss.variant and f' with {miss.variant}'} {gain}, but "
        f"{miss.trial.reason}. If that is close enough, give {where}."
    )


def _with_room(score: float) -> float:
    """Return a round number at least twice as far from 1."""
    gap = max(2 * (1 - score), 1e-6)
    step = 10.0 ** math.floor(math.log10(gap))
    return round(1 - math.ceil(gap / step) * step, 6)
