"""What new pairs of processes say about a gain. Only a gain in every pair is a gain. Pure."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import geometric_mean

from policy_engine.policy.limits import limit_fault
from policy_engine.tuning.standing import cost_of
from policy_engine.tuning.stats import TIE
from policy_engine.types.plan import Require
from policy_engine.types.trial import Status, Trial

_MOST_PAIRS = 3
_BEYOND_LUCK = 0.7  # a product of the pairs' costs that no luck of the processes reaches


def needs_another(costs: Sequence[float]) -> bool:
    """Return whether the costs of the pairs so far show a gain that may yet be luck."""
    may_be_luck = math.prod(costs) >= _BEYOND_LUCK
    return all(cost < 1 - TIE for cost in costs) and may_be_luck and len(costs) < _MOST_PAIRS


def restated(
    trial: Trial, pairs: Sequence[Trial], is_proof: bool, has_default: bool, require: Require
) -> Trial:
    """Return a trial with the figures that its pairs bear out.

    They are a proof if all ran undisturbed. `has_default` says that the baseline can serve in its place.
    """
    last = pairs[-1] if cost_of(pairs[-1]) else trial
    if is_proof and _is_gain(last):
        cost = geometric_mean(pair.cost or 1 for pair in pairs)
        speedup = geometric_mean(pair.speedup or 1 for pair in pairs)
    elif is_proof or _is_gain(last) or not has_default:
        cost, speedup = max(1.0, last.cost or 1), min(1.0, last.speedup or 1)
    else:
        reason = pairs[-1].reason or "the machine was busy"
        return replace(trial, status=Status.SKIPPED, reason=reason, cost=None, speedup=None)
    if fault := limit_fault(replace(trial, speedup=speedup), Require(min_speedup=require.min_speedup)):
        trial = replace(trial, status=Status.OVER_LIMIT, reason=fault)
    return replace(trial, cost=cost, speedup=speedup if is_proof else None)


def _is_gain(trial: Trial) -> bool:
    return (cost_of(trial) or 1) < 1 - TIE
