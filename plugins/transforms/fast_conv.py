"""Computes a convolution in tiles, with fewer products: Toom-Cook, Winograd, or a Fourier transform."""

import math
from collections.abc import Iterator, Sequence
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
_LEAST_TILES = 24  # fewer do not repay reading the larger weights
# Tiles pass between the cores. That adds a quarter of a short kernel's time if a host moves those apart.
_MOST_TIME_OF_THREE_TAPS = 0.75
_TAPS_BY_TILE = {8: range(3, 6), 16: range(5, 10), 32: range(7, 21), 64: range(17, 49)}  # along one axis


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
    if math.prod(kernel.numpy()) < _LEAST_PRODUCTS * (outputs + inputs) or not _tile_sizes(taps):
        return None
    if settings.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or weights_of(conv) is None:
        return None
    pads, dilations = settings.get("pads", [0] * 4), settings.get("dilations", [1, 1])

    def forms(shape: Sequence[int]) -> Iterator[tuple[str, Branch]]:
        for tile in _tile_sizes(taps):
            sizes = zip(taps, dilations, pads, pads[len(taps) :], strict=False)
            axes = [_Axis(*own, tile=tile if own[0] > 1 else 1) for own in sizes]
            along = (-(-size // axis.step) for size, axis in zip(shape[2:], axes, strict=True))
            if shape[0] * math.prod(along) >= _LEAST_TILES:
                yield f"tiles of {tile}", partial(_guarded, conv, axes, shape)

    site = Site([conv], lambda shape: dict(forms(shape)))
    return site._replace(most_time=_MOST_TIME_OF_THREE_TAPS) if max(taps) == 3 else site


def _tile_sizes(taps: Sequence[int]) -> list[int]:
    """Larger tiles save more products, but take longer to transform."""
    longest = max(taps)
    if sum(size > 1 for size in taps) == 2:
        return [6] if longest in (3, 4, 5) else []
    return [tile for tile, kernels in _TAPS_BY_TILE.items() if longest in kernels]


def _guarded(conv: ir.Node, axes: Sequence[_Axis], shape: Sequence[int], op: Builder) -> ir.Value:
    x, rank = inputs_of(conv)[0], len(axes) + 2
    to_last, to_second = [0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]

    def with_channels_last(op: Builder) -> ir.Value:
        pixels = op.Transpose(x, perm=to_last)
        if sizes := sizes_of(x):
            pixels.type, pixels.shape = x.type, ir.Shape([sizes[axis] for axis in to_last])
        return pixels

    def guard(value: ir.Value, fast: Branch, original: Branch) -> ir.Value:
        return op.guard([*is_large(op, value, shape), guards.has_no_outlier(op, value)], fast, original)

    if rank == 3:  # here ORT would move the transposes through the neighbours, and slow those down
        return guard(
            x,
            lambda op: op.Transpose(_tiled(conv, axes, with_channels_last(op), op), perm=to_second),
            lambda op: op.copy([conv]),
        )
    # Outside the guard, ORT merges the transposes with its own changes of layout.
    pixels = with_channels_last(op)

    def original(op: Builder) -> ir.Value:
        return op.Transpose(op.copy([conv], {x: op.Transpose(pixels, perm=to_second)}), perm=to_last)

    return op.Transpose(guard(pixels, partial(_tiled, conv, axes, pixels), original), perm=to_second)


def _tiled(conv: ir.Node, axes: Sequence[_Axis], pixels: ir.Value, op: Builder) -> ir.Value:
    """Transform each tile, multiply by the transformed kernel, and transform back. The channels are last."""
    weights = weights_of(conv)
    assert weights
    (kernel, bias), algorithm = weights, nested([axis.algorithm for axis in axes])
    (outputs, inputs, *_), (points, tile) = kernel.shape, algorithm.of_tile.shape
    by_tap = kernel.reshape(outputs, inputs, -1).T.astype(np.float64, order="C")
    # Not with `@`, whose threads would go on spinning while the result is timed.
    transformed = np.einsum("pt,tio->pio", algorithm.of_kernel, by_tap)
    grid = _grid(op, pixels, axes)
    tiles = op.Gather(op.Reshape(op.Pad(pixels, grid.pads), [-1, inputs]), grid.tiled)
    tiles = op.MatMul(algorithm.of_tile, op.Reshape(tiles, [tile, -1]))
    tiles = op.MatMul(op.Reshape(tiles, [points, -1, inputs]), transformed)
    tiles = op.MatMul(algorithm.to_outputs, op.Reshape(tiles, [points, -1]))
    result = op.Gather(op.Reshape(tiles, [-1, outputs]), grid.untiled)
    return op.Add(result, bias) if bias.any() else result


class _Grid(NamedTuple):
    """Where the tiles lie. Pixels and tiles are numbered through the whole batch."""

    pads: ir.Value  # that make the input a whole number of tiles
    tiled: ir.Value  # for each place in a tile, and each tile: the pixel of the padded input
    untiled: ir.Value  # for each pixel of the output: its place in a tile, times the tiles, plus its tile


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
        starts = op.Reshape(with_axis(count_to(spans), span, range(dilation)), [-1])
        origins = with_axis(origins, padded, starts)
        offsets = with_axis(offsets, padded, range(0, axis.tile * dilation, dilation))
        at = count_to(length)
        tile = op.Add(op.Mul(op.Div(at, span), dilation), op.Mod(at, dilation))
        tile_of_pixel = with_axis(tile_of_pixel, tiles, tile)
        place_in_tile = with_axis(place_in_tile, axis.step, op.Div(op.Mod(at, span), dilation))
    pads = op.Concat([0, *(axis.before for axis in axes), 0, 0], *afters, [0], axis=0)
    tiled = op.Add(op.Reshape(offsets, [-1, 1]), op.Reshape(origins, [-1]))
    return _Grid(pads, tiled, op.Add(op.Mul(place_in_tile, op.Size(origins)), tile_of_pixel))
