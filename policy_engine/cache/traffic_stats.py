"""Counts of a model's real traffic, in a form that can be added up and subtracted. Pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_BINS_PER_DOUBLING = 4
_FIRST_BIN = 1e-6  # seconds
LAST_BIN = 160  # of runs that take 12 days

# Runs by bin. Bin n starts at 2 ** (n / 4) microseconds, on every host, so histograms can be added up.
Histogram = Mapping[str, int]


class TrafficStats(NamedTuple):
    """The runs of one model."""

    model: str
    model_id: str
    runs: int  # those that failed too
    errors: int
    timed: Mapping[str, Sequence[float]]  # by size class: how many runs, and the sum of their log seconds
    histograms: Mapping[str, Histogram] = {}  # by size class

    def plus(self, other: "TrafficStats", sign: int = 1) -> "TrafficStats":
        timed, histograms = dict(self.timed), dict(self.histograms)
        for size, (count, logs) in other.timed.items():
            held = timed.get(size, (0, 0.0))
            timed[size] = [held[0] + sign * count, held[1] + sign * logs]
        for size, histogram in other.histograms.items():
            ours, theirs = Counter(histograms.get(size)), Counter(histogram)
            histograms[size] = dict(ours + theirs if sign > 0 else ours - theirs)
        runs, errors = self.runs + sign * other.runs, self.errors + sign * other.errors
        return self._replace(runs=runs, errors=errors, timed=timed, histograms=histograms)

    def since(self, earlier: "TrafficStats") -> "TrafficStats":
        """Return what was added to an earlier total. Where the cache was cleared meanwhile, all of it was."""
        added = self.plus(earlier, -1)
        counts = added.runs - added.errors, added.errors, *(count for count, _ in added.timed.values())
        return added if min(counts) >= 0 else self


def sum_times(
    runs: Iterable[tuple[int, float, int]],
) -> tuple[dict[str, list[float]], dict[str, Histogram]]:
    """Return `timed` and `histograms`. Each run is a size class, seconds, and the runs that it stands for."""
    timed = defaultdict[str, list[float]](lambda: [0, 0.0])
    histograms = defaultdict[str, Counter[str]](Counter)
    for size, seconds, weight in runs:
        sums = timed[str(size)]
        sums[0] += weight
        sums[1] += weight * math.log(max(seconds, 1e-9))
        histograms[str(size)][bin_of(seconds)] += weight
    return dict(timed), {size: dict(histogram) for size, histogram in histograms.items()}


def bin_of(seconds: float) -> str:
    return str(min(LAST_BIN, int(_BINS_PER_DOUBLING * math.log2(max(1, seconds / _FIRST_BIN)))))


def percentile(histogram: Histogram, percent: float) -> float:
    """Return the seconds within which that many percent of the runs ended."""
    left, place = sum(histogram.values()) * percent / 100, 0.0
    for start, runs in sorted((int(name), runs) for name, runs in histogram.items()):
        place = start + min(1, left / runs)
        if (left := left - runs) <= 0:
            break
    return _FIRST_BIN * math.pow(2, place / _BINS_PER_DOUBLING)
