"""Counts of a model's real traffic, in a form that can be added up and subtracted. Pure."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class TrafficStats(NamedTuple):
    """The runs of one model."""

    model: str
    model_id: str
    runs: int  # those that failed too
    errors: int
    timed: Mapping[str, Sequence[float]]  # by size class: how many runs, and the sum of their log seconds

    def plus(self, other: "TrafficStats", sign: int = 1) -> "TrafficStats":
        timed = dict(self.timed)
        for size, (count, logs) in other.timed.items():
            held = timed.get(size, (0, 0.0))
            timed[size] = [held[0] + sign * count, held[1] + sign * logs]
        runs, errors = self.runs + sign * other.runs, self.errors + sign * other.errors
        return self._replace(runs=runs, errors=errors, timed=timed)

    def since(self, earlier: "TrafficStats") -> "TrafficStats":
        """Return what was added to an earlier total. Where the cache was cleared meanwhile, all of it was."""
        added = self.plus(earlier, -1)
        counts = added.runs - added.errors, added.errors, *(count for count, _ in added.timed.values())
        return added if min(counts) >= 0 else self


def sum_times(runs: Iterable[tuple[int, float]]) -> dict[str, list[float]]:
    """Return `TrafficStats.timed` for pairs of a size class and seconds."""
    timed: dict[str, list[float]] = {}
    for size, seconds in runs:
        sums = timed.setdefault(str(size), [0, 0.0])
        sums[0] += 1
        sums[1] += math.log(max(seconds, 1e-9))
    return timed
