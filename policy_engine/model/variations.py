"""Inputs that the caller did not give, made from one that it did. Pure.

Samples can refute a config, and cannot establish it: a warm-up of zeros hides most faults.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from policy_engine.model.workload import Feed, is_float
from policy_engine.types.model_info import ModelInfo

_MOST_DIMENSIONS = 4
_MOST_GROWTH = 128
_MOST_BYTES = 32 * 2**20  # of what grows, which the application's own process holds
_MASK = 1e4  # so large a value stands for infinity, and says nothing of the others' size
_FEW = 16  # so few values may be settings, such as a speed, where a tiny one asks for a vast output

Dimension = dict[str, tuple[int, ...]]  # the axes, by input, that share one open size


class Variation(NamedTuple):
    """A feed, and how a message names it."""

    label: str
    feed: Feed


def with_seeded_values(feed: Feed) -> Iterator[Variation]:
    """Yield the feed with other values. The model may not take them."""
    random = np.random.default_rng(1)
    signed = {name: _seeded(value, random) for name, value in feed.items()}
    yield Variation("seeded values", signed)
    if any(map(is_float, feed.values())):
        positive = {name: np.asarray(abs(value)) for name, value in signed.items() if is_float(value)}
        yield Variation("positive seeded values", signed | positive)


def with_other_sizes(info: ModelInfo, feed: Feed) -> Iterator[Variation]:
    """Yield the feed with other sizes of each open dimension. The model may not take them."""
    for dimension in open_dimensions(info, feed):
        size = size_of(dimension, feed)
        for other in sorted({0, 1, size // 2, size + 1} - {size}):
            changed = resized(feed, dimension, other)
            shapes = ", ".join(f"{name}={list(changed[name].shape)}" for name in dimension)
            yield Variation(f"the shape {shapes}", changed)


def enlarged(info: ModelInfo, feed: Feed, factor: float) -> Iterator[Feed]:
    """Yield the feed grown along each open dimension in turn, unless it is nearly large enough."""
    for dimension in open_dimensions(info, feed):
        room = _MOST_BYTES / max(1, sum(feed[name].nbytes for name in dimension))
        times = round(min(_MOST_GROWTH, factor, int(room ** (1 / max(map(len, dimension.values()))))))
        if times > 1:
            yield resized(feed, dimension, times * max(1, size_of(dimension, feed)))


def open_dimensions(info: ModelInfo, feed: Feed) -> list[Dimension]:
    """Return the open sizes. Axes are one dimension if they have one name, or have none and are alike."""
    axes: dict[object, dict[str, tuple[int, ...]]] = {}
    for tensor in info.inputs:
        value = feed.get(tensor.name)
        if not isinstance(value, np.ndarray):
            continue
        declared = [None] * value.ndim if tensor.shape is None else tensor.shape
        open_axes = [(axis, dim) for axis, dim in enumerate(declared) if not isinstance(dim, int)]
        for nth, (axis, dim) in enumerate(open_axes):
            name = nth if dim in (None, "?") else dim
            shared = axes.setdefault((name, value.shape[axis]), {})
            shared[tensor.name] = (*shared.get(tensor.name, ()), axis)
    return list(axes.values())[:_MOST_DIMENSIONS]


def size_of(dimension: Dimension, feed: Feed) -> int:
    name, axes = next(iter(dimension.items()))
    return int(feed[name].shape[axes[0]])


def resized(feed: Feed, dimension: Dimension, size: int) -> Feed:
    """Return the feed with that dimension cut or repeated to a size."""
    result = dict(feed)
    for name, axes in dimension.items():
        for axis in axes:
            value = result[name]
            if value.shape[axis]:
                result[name] = np.take(value, np.arange(size), axis, mode="wrap")
            else:
                result[name] = np.ones((*value.shape[:axis], size, *value.shape[axis + 1 :]), value.dtype)
    return result


def _seeded(value: Any, random: np.random.Generator) -> Any:
    """Return other values of the same kind. Integers keep to their range, since they may be indices."""
    if not isinstance(value, np.ndarray) or not value.size:
        return value
    if is_float(value) and value.size <= _FEW:
        drawn = random.uniform(0.5, 1.5, value.shape) * np.resize([-1, 1], value.shape)
    elif is_float(value):
        sizes = np.abs(value[np.abs(value) < _MASK], dtype=np.float64)
        drawn = random.standard_normal(value.shape) * (sizes.mean() if sizes.any() else 1)
    elif value.dtype.kind in "iu" and value.size > _FEW:
        highest = 255 if value.dtype == np.uint8 else max(1, value.max())
        drawn = random.integers(min(0, value.min()), highest, value.shape, value.dtype, endpoint=True)
    else:
        return value
    return np.asarray(drawn, value.dtype)
