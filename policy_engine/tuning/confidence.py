"""What some samples say about all traffic. Pure."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from policy_engine.tuning.figures import Labels

SURE = 1.645  # standard errors, for a one-sided confidence of 95%
_MOST_PER_ITEM = 32  # the labels of one text or image go wrong together


def share_of(labels: Sequence[Labels]) -> float:
    return sum(item.matching for item in labels) / sum(item.total for item in labels)


def independent_labels(labels: Sequence[Labels]) -> float:
    """Return how many labels these are worth: fewer where the misses gather in some items."""
    share, count = share_of(labels), sum(min(item.total, _MOST_PER_ITEM) for item in labels)
    spread = sum((item.matching - share * item.total) ** 2 for item in labels)
    variance = spread / sum(item.total for item in labels) ** 2
    return min(count, share * (1 - share) / variance) if variance else count


def wilson_bound(share: float, count: float, errors: float) -> float:
    """Return the share that lies so many standard errors above the one seen. A negative number is below."""
    reach = errors * math.sqrt(share * (1 - share) / count + errors**2 / (4 * count**2))
    return (share + errors**2 / (2 * count) + reach) / (1 + errors**2 / count)


def labels_to_show(least: float, share: float) -> float:
    """Return how many labels, matching at this share, put the lower confidence bound at `least`."""
    return SURE**2 * least * (1 - least) / (share - least) ** 2 if share > least else math.inf


def standard_error(values: Sequence[float]) -> float:
    """Return that of the mean, widened for a few values as Student's t is."""
    widening = 1 + (SURE**2 + 1) / (4 * (len(values) - 1))
    return widening * stdev(values) / math.sqrt(len(values))


def likely_least(figures: Sequence[float]) -> float:
    """Return how low a figure, which is 1 at best, may fall on as many other samples."""
    losses = [1 - figure for figure in figures]
    spread = stdev(losses) if len(losses) > 1 else losses[0] / 3
    return 1 - max(4 / 3 * max(losses), fmean(losses) + 3.5 * spread)
