"""Whether a difference between two groups of hosts is more than chance. Each gives a one-sided p. Pure."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, median

_EXPECTED_EFFECT = 2.0  # standard deviations: the size of difference that repeated looks find soonest
_OUTLIER = 3 * 1.4826  # three standard deviations, in median absolute deviations


def slowdown(canary: Sequence[float], stable: Sequence[float], least_spread: float) -> tuple[float, float]:
    """Return the ratio of the geometric means, and Student's test of it.

    A few hosts can agree by luck, so their logarithms are taken to vary by `least_spread` at least.
    """
    ours, theirs = _tamed_logs(canary), _tamed_logs(stable)
    means, freedom = (fmean(ours), fmean(theirs)), len(ours) + len(theirs) - 2
    difference = means[0] - means[1]
    if freedom < 1:
        return math.exp(min(difference, 50)), 1.0
    squares = sum((log - means[0]) ** 2 for log in ours) + sum((log - means[1]) ** 2 for log in theirs)
    error = max(math.sqrt(squares / freedom), least_spread) * math.sqrt(1 / len(ours) + 1 / len(theirs))
    # Wallace's transformation of t to a normal deviate.
    scale = (8 * freedom + 1) / (8 * freedom + 3)
    normal = scale * math.sqrt(freedom * math.log1p((difference / error) ** 2 / freedom))
    return math.exp(min(difference, 50)), NormalDist().cdf(-math.copysign(normal, difference))


def typical(values: Sequence[float]) -> float:
    """Return the geometric mean that `slowdown` compares."""
    return math.exp(fmean(_tamed_logs(values)))


def more_often(ours: int, of_ours: int, theirs: int, of_theirs: int) -> float:
    """Fisher's exact test."""
    events = ours + theirs
    return sum(
        math.exp(
            _log_choose(of_ours, count)
            + _log_choose(of_theirs, events - count)
            - _log_choose(of_ours + of_theirs, events)
        )
        for count in range(ours, min(of_ours, events) + 1)
    )


def at_any_look(chance: float, ours: int, theirs: int) -> float:
    """Return a p that holds however often the growing groups are compared, from that of a single look.

    It is the inverse of Robbins's normal mixture martingale, so Ville's inequality bounds its false alarms.
    """
    if chance >= 0.5 or not (ours and theirs):
        return 1.0
    deviate = -NormalDist().inv_cdf(max(chance, 1e-200))
    weight = _EXPECTED_EFFECT**2 / (1 / ours + 1 / theirs)
    shrunk = deviate * math.sqrt(weight / (1 + weight))
    return min(1.0, math.sqrt(1 + weight) * math.exp(-(shrunk**2) / 2) / (2 * NormalDist().cdf(shrunk)))


def _tamed_logs(values: Sequence[float]) -> list[float]:
    """Return logarithms with outliers pulled in, so that one false report cannot decide a verdict."""
    logs = list(map(math.log, values))
    middle = median(logs)
    reach = max(_OUTLIER * median(abs(log - middle) for log in logs), 0.5)
    return [min(max(log, middle - reach), middle + reach) for log in logs]


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
