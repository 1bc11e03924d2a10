"""The figures that say how near an output is to its reference. Pure.

None uses BLAS, whose threads would go on spinning while the next session is timed.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policy_engine.tuning.accuracy import is_rounding, leaves
from policy_engine.types.plan import Accuracy

_MASKED = -5e3  # a logit below this stands for "never"


class Item(NamedTuple):
    """One item of a batch, in one output: the reference, and the answer."""

    wanted: Any
    got: Any

    @property
    def is_float(self) -> bool:
        return bool(self.wanted.dtype.kind == "f")


class Labels(NamedTuple):
    """How many of an item's labels match."""

    matching: int
    total: int


class Figures(NamedTuple):
    """One output's figures over all samples. A list is empty where its figure does not apply."""

    cosines: list[float]  # of each item
    labels: list[Labels]  # of each item
    correlations: list[float]  # of each batch
    scores: int  # how many items have a score to rank


def items_of(wanted: Any, got: Any, feed: Mapping[str, Any], shown: Any = None) -> list[Item]:
    """Return an output's items, without the positions that `shown` hides."""
    if not isinstance(wanted, np.ndarray):
        pairs = list(map(Item, leaves(wanted), leaves(got)))
        items = [pair for pair in pairs if pair.is_float] or pairs  # the floats of a map, not its keys
    elif shown is not None:
        items = [Item(one[real], other[real]) for one, other, real in zip(wanted, got, shown, strict=True)]
    elif wanted.ndim and len(wanted) in _batch_sizes(feed):
        items = [Item(wanted[index, ...], got[index, ...]) for index in range(len(wanted))]
    else:
        items = [Item(wanted, got)]
    return [item for item in items if item.wanted.size]


def figures_of(batches: Sequence[Sequence[Item]], bound: Accuracy) -> Figures:
    items = [item for batch in batches for item in batch]
    cosines = [cosine(item, bound) for item in items if item.is_float and item.wanted.size > 1]
    labels = list(filter(None, map(_labels, items)))
    if not all(item.is_float and item.wanted.size <= 2 for item in items):
        return Figures(cosines, labels, [], 0)
    singles = [batch[0] for batch in batches if len(batch) == 1]  # which are ranked among themselves
    rankings = [*(batch for batch in batches if len(batch) > 1), singles]
    correlations = [found for ranking in rankings if (found := _rank_correlation(ranking)) is not None]
    return Figures(cosines, labels, correlations, len(items))


def cosine(item: Item, bound: Accuracy) -> float:
    """Return the lesser of an item's cosines: as it is, and without the offset that its values share."""
    wanted, got, counts = _telling_values(item)
    error = float(np.abs(wanted - got).max())
    if not wanted.any():  # which has no direction
        return float(error <= bound.atol)
    plain = _cosine(wanted, got)
    if not error or is_rounding(wanted, error, bound, is_roughly_alike=plain > 0.9):
        return 1.0
    if error <= bound.rtol * np.abs(wanted).min(where=counts, initial=math.inf) / 100:
        return plain  # without its offset, a flat item would be nothing but rounding
    wanted, got = _without_offset(wanted, got, counts)
    return min(plain, _cosine(wanted, got)) if wanted.any() else plain


def noise(items: Sequence[Item]) -> float:
    """Return the error's energy over the reference's. Unlike the figures, it adds up over its causes."""
    if not (items and items[0].is_float):
        return sum(float(np.mean(item.wanted != item.got)) for item in items) / max(1, len(items))
    error = energy = 0.0
    for item in items:
        wanted, got, counts = _telling_values(item)
        wanted, got = _without_offset(wanted, got, counts) if wanted.size > 2 else (wanted, got)
        error, energy = error + _dot(wanted - got, wanted - got), energy + _dot(wanted, wanted)
    return error / (energy or 1)


def _batch_sizes(feed: Mapping[str, Any]) -> Iterator[int]:
    """Yield the first size of each input, but for a single vector of floats."""
    for value in feed.values():
        if isinstance(value, np.ndarray) and value.ndim > (value.dtype.kind == "f"):
            yield len(value)


def _telling_values(item: Item) -> tuple[Any, Any, Any]:
    """Return both sides with zeros for infinities and masked logits, and which places are left."""
    is_masked = (item.wanted < _MASKED) & (item.got < _MASKED)
    counts = np.isfinite(item.wanted) & (is_masked.all() | ~is_masked)
    wanted, got = (np.where(counts, side, 0).astype(np.float64) for side in item)
    return wanted, got, counts


def _without_offset(wanted: Any, got: Any, counts: Any) -> tuple[Any, Any]:
    """Take the mean off each row, as a softmax does."""
    axis = -1 if wanted.shape[-1] > 2 else None
    means = [
        side.sum(axis, keepdims=True) / counts.sum(axis, keepdims=True).clip(1) for side in (wanted, got)
    ]
    if wanted.size == 2:  # around their own means, two values keep only their sign
        means[1] = means[0]
    return (wanted - means[0]) * counts, (got - means[1]) * counts


def _labels(item: Item) -> Labels | None:
    """A label is a value of an integer output, or the argmax over the last axis of a float one."""
    wanted, got = item
    if item.is_float:
        if not wanted.ndim or wanted.shape[-1] == 1:
            return None
        wanted, got = wanted.argmax(-1), got.argmax(-1)
    return Labels(int(np.count_nonzero(wanted == got)), wanted.size)


def _rank_correlation(batch: Sequence[Item]) -> float | None:
    """Return Spearman's, or None where the reference has no order."""
    wanted, got = (_ranks([_score(item[side]) for item in batch]) for side in (0, 1))
    return _cosine(wanted, got) if wanted.any() else None


def _score(values: Any) -> float:
    """Of two classes, the score is how far the second leads."""
    first, *second = map(float, values.ravel())
    return second[0] - first if second else first


def _ranks(scores: Sequence[float]) -> Any:
    """Return the ranks around their mean. Equal scores share one."""
    _, place, counts = np.unique(scores, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts + len(scores)) / 2)[place]


def _cosine(one: Any, other: Any) -> float:
    lengths = math.sqrt(_dot(one, one)) * math.sqrt(_dot(other, other))
    return min(1.0, _dot(one, other) / lengths) if lengths else 0.0


def _dot(one: Any, other: Any) -> float:
    return float(np.einsum("i,i", one.ravel(), other.ravel()))
