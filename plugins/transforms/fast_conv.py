"""Computes a convolution in tiles, with fewer products: Toom-Cook, Winograd, or a Fourier transform."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler

from . import guards
from .bilinear import Algorithm, fourier, nested, toom_cook
from .editing import Branch, Builder
from .reading import attributes, inputs_of, is_float, sizes_of, weights_of
from .timed import Site, is_large, replace_where_faster

_LEAST_PRODUCTS = 200  # for each number that is read or written, or moving the tiles costs more than it saves
_LEAST_TILES = 12  # fewer do not repay reading the larger weights
_FEW_TILES = 64  # so few do not repay packing them at every run, as a batched MatMul does
_LONGEST_BY_POINTS, _LONGEST = 5, 40  # taps


class _Axis(NamedTuple):
    """One axis of a convolution. With a dilation, as many tiles interleave."""

    taps: int
    dilation: int
    before: int  # the padding
    after: int
    tile: int  # inputs

    @property
    def step(self) -> int:
        """The outputs of one tile."""
        return self.tile - self.taps + 1

    @property
    def algorithm(self) -> Algorithm:
        return (toom_cook if self.tile <= 8 else fourier)(self.tile, self.taps)


def fast_conv(model: ir.Model, profiler: Profiler) -> int:
    return replace_where_faster(model, profiler, _wide, "Conv")


def _wide(conv: ir.Node) -> Site | None:
    kernel, settings = conv.inputs[1] and conv.inputs[1].shape, attributes(conv)
    if not (kernel and kernel.is_static() and is_float(conv.inputs[1])) or len(kernel) not in (3, 4):
        return None
    outputs, inputs, *taps = kernel.numpy()
    if settings.get("group", 1) != 1 or {*settings.get("strides", [1])} != {1}:
        return None
    if math.prod(kernel.numpy()) < _LEAST_PRODUCTS * (outputs + inputs) or not (tiles := _tile_sizes(taps)):
        return None
    if settings.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or weights_of(conv) is None:
        return None
    pads, dilations = settings.get("pads", [0] * 4), settings.get("dilations", [1, 1])
    axes = [_Axis(*sizes) for sizes in zip(taps, dilations, pads, pads[len(taps) :], tiles, strict=False)]

    def forms(shape: Sequence[int]) -> dict[str, Branch]:
        count = shape[0] * math.prod(
            -(-size // axis.step) for size, axis in zip(shape[2:], axes, strict=True)
        )
        names = ["MatMul", "Conv"] if count <= _FEW_TILES else ["MatMul"]
        return {name: partial(_guarded, conv, axes, name, shape) for name in names if count >= _LEAST_TILES}

    return Site([conv], forms)


def _tile_sizes(taps: Sequence[int]) -> list[int] | None:
    """Larger tiles save more products, but round worse and take longer to transform."""
    long = [size for size in taps if size > 1]
    if max(taps) < 3 or max(taps) > (_LONGEST if len(long) == 1 else _LONGEST_BY_POINTS):
        return None
    if len(long) > 1:
        return [6, 6]
    tile = 8 if long[0] <= _LONGEST_BY_POINTS else 16 if long[0] <= 7 else 32 if long[0] <= 16 else 64
    return [tile if size > 1 else 1 for size in taps]


def _guarded(
    conv: ir.Node, axes: Sequence[_Axis], product: str, shape: Sequence[int], op: Builder
) -> ir.Value:
    """The transposes stay outside the guard, where ORT merges them with its own changes of layout."""
    x, rank = inputs_of(conv)[0], len(axes) + 2
    to_last, to_second = [0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]
    pixels = op.Transpose(x, perm=to_last)
    if sizes := sizes_of(x):
        pixels.type, pixels.shape = x.type, ir.Shape([sizes[axis] for axis in to_last])

    def original(op: Builder) -> ir.Value:
        return op.Transpose(op.copy([conv], {x: op.Transpose(pixels, perm=to_second)}), perm=to_last)

    conditions = [*is_large(op, pixels, shape), guards.has_no_outlier(op, pixels)]
    return op.Transpose(
        op.guard(conditions, partial(_tiled, conv, axes, product, pixels), original), perm=to_second
    )


def _tiled(conv: ir.Node, axes: Sequence[_Axis], product: str, pixels: ir.Value, op: Builder) -> ir.Value:
    """Transform each tile, multiply by the transformed kernel, and transform back. The channels are last."""
    weights = weights_of(conv)
    assert weights
    (kernel, bias), algorithm = weights, nested([axis.algorithm for axis in axes])
    (outputs, inputs, *_), (points, tile) = kernel.shape, algorithm.of_tile.shape
    flat = kernel.reshape(outputs * inputs, -1)
    transformed = (algorithm.of_kernel @ flat.T).astype(np.float32).reshape(points, outputs, inputs)
    grid = _grid(op, pixels, axes)
    rows = op.Reshape(op.Pad(pixels, grid.pads), [-1, inputs])
    if product == "MatMul":  # by point, tile and channel
        tiles = op.Gather(rows, op.Add(op.Unsqueeze(grid.offsets, axes=[1]), grid.origins))
        tiles = op.Reshape(op.MatMul(algorithm.of_tile, op.Reshape(tiles, [tile, -1])), [points, -1, inputs])
        tiles = op.Reshape(op.MatMul(tiles, transformed.transpose(0, 2, 1)), [points, -1])
        row_of_pixel = op.Add(op.Mul(grid.place_in_tile, op.Size(grid.origins)), grid.tile_of_pixel)
    else:  # by tile, point and channel: ORT packs a convolution's weights once
        tiles = op.Gather(rows, op.Add(op.Unsqueeze(grid.origins, axes=[1]), grid.offsets))
        tiles = op.Reshape(op.MatMul(algorithm.of_tile, tiles), [1, 1, -1, points * inputs])
        tiles = op.Conv(
            op.Transpose(tiles, perm=[0, 3, 1, 2]), transformed.reshape(-1, inputs, 1, 1), group=points
        )
        tiles = op.Reshape(op.Transpose(tiles, perm=[0, 2, 3, 1]), [-1, points, outputs])
        row_of_pixel = op.Add(op.Mul(grid.tile_of_pixel, len(algorithm.to_outputs)), grid.place_in_tile)
    rows = op.Reshape(op.MatMul(algorithm.to_outputs, tiles), [-1, outputs])
    result = op.Gather(rows, row_of_pixel)
    return op.Add(result, bias) if bias.any() else result


class _Grid(NamedTuple):
    """Where the tiles lie. Pixels and tiles are numbered through the whole batch."""

    pads: ir.Value  # that make the input a whole number of tiles
    origins: ir.Value  # the first pixel of each tile, in the padded input
    offsets: ir.Value  # of a tile's pixels, from its first
    tile_of_pixel: ir.Value  # these two have the output's shape, without its channels
    place_in_tile: ir.Value


def _grid(op: Builder, pixels: ir.Value, axes: Sequence[_Axis]) -> _Grid:
    def count_to(end: ir.Value) -> ir.Value:
        return op.Range(0, op.Squeeze(end, axes=[0]), 1)

    def with_axis(numbers: ir.Value, size: object, along: object) -> ir.Value:
        return op.Add(op.Unsqueeze(op.Mul(numbers, size), axes=[-1]), along)

    origins = tile_of_pixel = count_to(op.size(pixels, 0))
    offsets = place_in_tile = op.constant([0])
    afters = []
    for index, axis in enumerate(axes, 1):
        span, dilation = axis.step * axis.dilation, axis.dilation  # of the outputs of interleaved tiles
        reach, size = (axis.taps - 1) * dilation, op.size(pixels, index)
        length = op.Add(size, axis.before + axis.after - reach)
        spans = op.Div(op.Add(length, span - 1), span)
        padded, tiles = op.Add(op.Mul(spans, span), reach), op.Mul(spans, dilation)
        afters.append(op.Sub(padded, op.Add(size, axis.before)))
        starts = op.Reshape(with_axis(count_to(spans), span, np.arange(dilation)), [-1])
        origins = with_axis(origins, padded, starts)
        offsets = with_axis(offsets, padded, np.arange(axis.tile) * dilation)
        at = count_to(length)
        tile = op.Add(op.Mul(op.Div(at, span), dilation), op.Mod(at, dilation))
        tile_of_pixel = with_axis(tile_of_pixel, tiles, tile)
        place_in_tile = with_axis(place_in_tile, axis.step, op.Div(op.Mod(at, span), dilation))
    pads = op.Concat([0, *(axis.before for axis in axes), 0, 0], *afters, [0], axis=0)
    return _Grid(pads, op.Reshape(origins, [-1]), op.Reshape(offsets, [-1]), tile_of_pixel, place_in_tile)
