"""Picks the feeds that are timed, out of all that are checked. Pure."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_ALL_UP_TO = 8
_STRETCHES = 3  # of the traffic by size, each timed by its middle


class Timed(NamedTuple):
    """Which feeds are timed, and how much each one's time counts."""

    indices: tuple[int, ...]
    weights: tuple[float, ...]


def pick_timed(shapes: Sequence[Mapping[str, Sequence[int]]], weights: Sequence[float] | None) -> Timed:
    """Return a few feeds that span the sizes. Their times, by weight, add up to the mean of one run."""
    count = len(shapes)
    shares = weights or [1 / count] * count
    if count <= _ALL_UP_TO:
        return Timed(tuple(range(count)), tuple(shares))
    sizes = [sum(math.prod(shape) for shape in feed.values()) for feed in shapes]
    by_size = sorted(range(count), key=sizes.__getitem__)
    marks, reached = [(step + 0.5) / _STRETCHES for step in range(_STRETCHES)], 0.0
    picked = {sizes[by_size[-1]]: by_size[-1]}  # the largest, which limits on latency are about
    for index in by_size:
        if any(reached < mark <= reached + shares[index] for mark in marks):
            picked.setdefault(sizes[index], index)
        reached += shares[index]
    totals = dict.fromkeys(sorted(picked), 0.0)
    for size, share in zip(sizes, shares, strict=True):
        totals[min(totals, key=lambda timed: abs(timed - size))] += share
    return Timed(tuple(picked[size] for size in totals), tuple(totals.values()))
