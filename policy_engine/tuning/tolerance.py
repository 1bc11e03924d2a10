"""How far each element of an output may be from its reference. Pure."""

from typing import Any

import numpy as np

from policy_engine.types.plan import Accuracy

_MASK = 1e3  # a value of this size says nothing of how tiny the others are
_DISCOUNT = 30.0
_GAP = 10.0  # a jump in size by this factor sets masks and coordinates apart from the values below it


def allowed_errors(wanted: Any, bound: Accuracy) -> Any:
    """Return the largest error that each element of a finite array may have.

    An element is judged by its own size. One near zero is what is left of a difference between larger
    numbers, so it is judged by the typical size of the values around it.
    """
    sizes = np.abs(wanted)
    peak = float(sizes.max(where=sizes < _MASK, initial=0))
    # Capped, so that an output of tiny values cannot be answered with zeros.
    atol = min(bound.atol, peak / 10) if peak else bound.atol
    typical = _typical_sizes(sizes)
    # Values far larger than itself, such as the coordinates in a row of one detection, count for less.
    floor = np.minimum(typical, np.maximum(_GAP * sizes, np.maximum(1, typical / _DISCOUNT)))
    return atol + bound.rtol * np.maximum(sizes, floor)


def _typical_sizes(sizes: Any) -> Any:
    """Return, for each element, the least of the medians of the slices that it lies in.

    So a column of scores is not judged by the coordinates beside it.
    """
    typical = _median_below_gap(sizes)
    for axis, length in enumerate(sizes.shape):
        if 1 < length < sizes.size:
            others = tuple(other for other in range(sizes.ndim) if other != axis)
            typical = np.minimum(typical, np.median(sizes, axis=others, keepdims=True))
    return typical


def _median_below_gap(sizes: Any) -> float:
    """Return the median size, leaving out all above the first gap: masks may be most of an output."""
    ordered = np.sort(sizes, axis=None)
    from_one = np.maximum(ordered, 1)  # gaps between small values mean nothing
    gaps = np.flatnonzero(from_one[1:] > _GAP * from_one[:-1])
    return float(np.median(ordered[: gaps[0] + 1] if gaps.size else ordered))
