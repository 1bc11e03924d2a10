"""Whether a difference between two groups of hosts is more than chance. Each gives a one-sided p. Pure."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, median

_LEAST_SPREAD = 0.05  # a few hosts can agree by luck, and timings are never better than this
_OUTLIER = 3 * 1.4826  # three standard deviations, in median absolute deviations


def slowdown(canary: Sequence[float], stable: Sequence[float]) -> tuple[float, float]:
    """The ratio of the geometric means, and Student's test of it."""
    ours, theirs = _tamed_logs(canary), _tamed_logs(stable)
    means, freedom = (fmean(ours), fmean(theirs)), len(ours) + len(theirs) - 2
    difference = means[0] - means[1]
    if freedom < 1:
        return math.exp(min(difference, 50)), 1.0
    squares = sum(
        (each - mean) ** 2 for group, mean in zip((ours, theirs), means, strict=True) for each in group
    )
    error = max(math.sqrt(squares / freedom), _LEAST_SPREAD) * math.sqrt(1 / len(ours) + 1 / len(theirs))
    # Wallace's transformation of t to a normal deviate.
    normal = (
        (8 * freedom + 1)
        / (8 * freedom + 3)
        * math.sqrt(freedom * math.log1p((difference / error) ** 2 / freedom))
    )
    return math.exp(min(difference, 50)), NormalDist().cdf(-math.copysign(normal, difference))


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


def _tamed_logs(values: Sequence[float]) -> list[float]:
    """Outliers are pulled in, so that one false report can neither cause a regression nor hide one."""
    logs = list(map(math.log, values))
    middle = median(logs)
    reach = max(_OUTLIER * median(abs(each - middle) for each in logs), 0.5)
    return [min(max(each, middle - reach), middle + reach) for each in logs]


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
