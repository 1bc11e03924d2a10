"""Rules that give a convolution the proportions for which ORT's blocked kernel is built."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler

from . import guards
from .editing import Builder
from .reading import Floats, attributes, inputs_of, sizes_of, weights_of
from .timed import Site, is_large, replace_where_faster

_NARROW = 8  # output channels that fill one AVX2 register at most
_WIDE = 32  # output channels that ORT computes in one pass
_MOST_COLUMNS = 8  # each one lengthens the kernel
_LEAST_TAPS = 128  # products for each output, below which reordering the result costs more than it saves


def conv_2d(model: ir.Model, profiler: Profiler) -> int:
    return replace_where_faster(model, profiler, _one_dimensional, "Conv")


def _one_dimensional(conv: ir.Node) -> Site | None:
    if len(sizes_of(conv.inputs[1])) != 3 or (weights := weights_of(conv)) is None:
        return None
    settings, (kernel, bias) = attributes(conv), weights
    for key in settings.keys() & {"kernel_shape", "strides", "dilations"}:
        settings[key] = [1, *settings[key]]
    if "pads" in settings:
        settings["pads"] = [0, settings["pads"][0], 0, settings["pads"][1]]

    def as_one_row(op: Builder) -> ir.Value:
        row = op.Unsqueeze(conv.inputs[0], axes=[2])
        return op.Squeeze(op.Conv(row, kernel[:, :, None], bias, **settings), axes=[2])

    return Site([conv], lambda _: {"row": as_one_row})


def widen_conv(model: ir.Model, profiler: Profiler) -> int:
    return replace_where_faster(model, profiler, _narrow, "Conv")


def _narrow(conv: ir.Node) -> Site | None:
    shape, settings = sizes_of(conv.inputs[1]), attributes(conv)
    if len(shape) != 4 or shape[0] not in range(_NARROW + 1) or (weights := weights_of(conv)) is None:
        return None
    kernel, stride = weights[0], settings.get("strides", [1, 1])[1]
    if kernel[0].size < _LEAST_TAPS or kernel.shape[3] < 3 * stride:
        return None
    if settings.get("group", 1) != 1 or settings.get("dilations", [1, 1])[1] != 1:
        return None
    if settings.get("auto_pad", "NOTSET") != "NOTSET":
        return None

    def guarded(shape: Sequence[int], op: Builder) -> ir.Value:
        return guards.if_finite(
            conv, partial(_widened, conv, *weights), op, is_large(op, inputs_of(conv)[0], shape)
        )

    return Site([conv], lambda shape: {"wide": partial(guarded, shape)})


def _widened(conv: ir.Node, kernel: Floats, bias: Floats, op: Builder) -> ir.Value:
    """Compute several neighbouring columns at once, as channels, and then interleave them."""
    x, settings, (channels, _, height, width) = inputs_of(conv)[0], attributes(conv), kernel.shape
    (row_stride, stride), pads = settings.get("strides", [1, 1]), settings.get("pads", [0] * 4)
    columns = min(_WIDE // channels, _MOST_COLUMNS)
    reach = (columns - 1) * stride
    shifted = [np.pad(kernel, [(0, 0)] * 3 + [(at, reach - at)]) for at in range(0, reach + 1, stride)]
    settings |= {
        "kernel_shape": [height, width + reach],
        "strides": [row_stride, stride * columns],
        "pads": [*pads[:3], pads[3] + reach],
    }
    value = op.Conv(x, np.concatenate(shifted), np.tile(bias, columns), **settings)
    value = op.Reshape(op.Transpose(value, perm=[0, 2, 3, 1]), [0, 0, -1, channels])
    # The last group of columns may run past the end.
    end = op.Div(op.Add(op.size(x, 3), [pads[1] + pads[3] - width + stride]), [stride])
    return op.Slice(op.Transpose(value, perm=[0, 3, 1, 2]), [0], end, [3])
