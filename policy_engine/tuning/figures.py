"""The figures that say how near an output is to its reference. Pure.

None uses BLAS, whose threads would go on spinning while the next session is timed.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policy_engine.model.workload import fingerprint
from policy_engine.tuning.accuracy import is_rounding, leaves
from policy_engine.types.plan import Accuracy

LEAST_SCORES = 8  # for a rank correlation
_MASKED, _MAY_BE_MASKED = -900.0, -50.0  # logits that stand for "never", unless the two sides disagree
_COLOURS = (1, 3, 4)  # so many channels may be an image's, and no classes


class Item(NamedTuple):
    """One item of a batch, in one output: the reference, and the answer."""

    wanted: Any
    got: Any
    source: Hashable = None  # what two items share if their inputs are the same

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
    has_scores: bool  # to rank
    items: int  # how many differ


def items_of(wanted: Any, got: Any, feed: Mapping[str, Any], shown: Any = None) -> list[Item]:
    """Return an output's items, without the positions that `shown` hides."""
    if not isinstance(wanted, np.ndarray):
        pairs = list(map(Item, leaves(wanted), leaves(got)))
        items = [pair for pair in pairs if pair.is_float] or pairs  # the floats of a map, not its keys
    elif sources := _sources(feed, len(wanted) if wanted.ndim else 0):
        places = [...] * len(wanted) if shown is None else shown
        items = [Item(wanted[at, real], got[at, real], sources[at]) for at, real in enumerate(places)]
    else:
        items = [Item(wanted, got)]
    return [item for item in items if item.wanted.size]


def figures_of(batches: Sequence[Sequence[Item]], bound: Accuracy) -> Figures:
    items = [item for batch in batches for item in batch]
    cosines = [cosine(item, bound) for item in items if item.is_float and item.wanted.size > 1]
    distinct = {index if item.source is None else item.source: item for index, item in enumerate(items)}
    labels = list(filter(None, map(_labels, distinct.values())))
    has_scores = bool(items) and all(item.is_float and item.wanted.size <= 2 for item in items)
    return Figures(
        cosines, labels, _rank_correlations(batches) if has_scores else [], has_scores, len(distinct)
    )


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
    wanted, got = _without_offset(wanted, counts), _without_offset(got, counts)
    return min(plain, _cosine(wanted, got)) if wanted.any() else plain


def noise(items: Sequence[Item]) -> float:
    """Return the error's energy over the reference's. Unlike the figures, it adds up over its causes."""
    if not (items and items[0].is_float):
        return sum(float(np.mean(item.wanted != item.got)) for item in items) / max(1, len(items))
    error = energy = 0.0
    for item in items:
        wanted, got, counts = _telling_values(item)
        if wanted.size > 1:
            wanted, got = _without_offset(wanted, counts), _without_offset(got, counts)
        error, energy = error + _dot(wanted - got, wanted - got), energy + _dot(wanted, wanted)
    return error / (energy or 1)


def _sources(feed: Mapping[str, Any], count: int) -> list[Hashable]:
    """Return checksums of each item's inputs, if the feed is a batch of so many. A float vector is none."""
    arrays = (value for value in feed.values() if isinstance(value, np.ndarray))
    batched = [value for value in arrays if value.ndim > (value.dtype.kind == "f") and len(value) == count]
    return [
        fingerprint(dict(enumerate(value[at, ...] for value in batched))) for at in range(count) if batched
    ]


def _telling_values(item: Item) -> tuple[Any, Any, Any]:
    """Return both sides with zeros for infinities and masked logits, and which places are left."""
    wanted, got, _ = item
    is_masked = (wanted < _MAY_BE_MASKED) & (wanted == got)
    if (is_low := wanted < _MASKED).any():
        is_masked |= is_low & np.isclose(got, wanted, rtol=0.01)
    counts = np.isfinite(wanted) & (is_masked.all() | ~is_masked)
    return np.where(counts, wanted, 0).astype(np.float64), np.where(counts, got, 0).astype(np.float64), counts


def _without_offset(values: Any, counts: Any) -> Any:
    """Take off the mean over the classes, as a softmax does."""
    axis = (
        _class_axis(values) if values.ndim != 3 or values.shape[_class_axis(values)] not in _COLOURS else -1
    )
    over = None if values.shape[axis] == 1 else axis
    centred = (values - values.sum(over, keepdims=True) / counts.sum(over, keepdims=True).clip(1)) * counts
    # Two values would keep only their sign. Beside a 1, their distance counts.
    return np.append(centred, 1) if values.size == 2 else centred


def _class_axis(values: Any) -> int:
    """Return the last axis of an item, or the first for a map that has its channels first."""
    if values.ndim != 3:
        return -1
    first, middle, last = values.shape
    return 0 if first != middle and (middle == last or first < last) else -1


def _labels(item: Item) -> Labels | None:
    """A label is a value of an integer output, or the argmax over the classes of a float one."""
    wanted, got, _ = item
    if item.is_float:
        if not wanted.ndim or wanted.shape[axis := _class_axis(wanted)] == 1:
            return None
        wanted, got = wanted.argmax(axis), got.argmax(axis)
    return Labels(int(np.count_nonzero(wanted == got)), wanted.size)


def _rank_correlations(batches: Sequence[Sequence[Item]]) -> list[float]:
    """Return Spearman's for each batch. One swap says little of a small batch, so those share one figure."""
    singles = [batch[0] for batch in batches if len(batch) == 1]  # which are ranked among themselves
    rankings = sorted((ranking for ranking in (*batches, singles) if len(ranking) > 1), key=len)
    shared = sum(len(ranking) < LEAST_SCORES for ranking in rankings)
    if shared and sum(map(len, rankings[:shared])) < LEAST_SCORES:
        shared += 1
    groups = filter(None, [rankings[:shared], *([ranking] for ranking in rankings[shared:])])
    sides = ([_ranks_within(group, side) for side in (0, 1)] for group in groups)
    return [_cosine(wanted, got) for wanted, got in sides if wanted.any()]


def _ranks_within(rankings: Sequence[Sequence[Item]], side: int) -> Any:
    return np.concatenate([_ranks([_score(item[side]) for item in ranking]) for ranking in rankings])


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
