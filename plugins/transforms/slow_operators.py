"""Rules for operators whose CPU kernel is slower than the same arithmetic in other operators."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler, constant_of

from . import guards
from .editing import Builder
from .reading import (
    attributes,
    inputs_of,
    is_float,
    optional_input,
    private_producer,
    sizes_of,
)
from .timed import Shapes, Site, is_large, replace_where_faster

_MOST_GROWTH = 16  # of a resized value over the one that was timed; the matrices grow with it
_EXACT_INTEGERS = 2**24  # in float32
_WIDE_POOL = 5  # elements along each of two axes


def resize_as_matmul(model: ir.Model, profiler: Profiler) -> int:
    return replace_where_faster(model, profiler, _cubic_resize, "Resize")


def _cubic_resize(node: ir.Node) -> Site | None:
    x, settings = inputs_of(node)[0], attributes(node)
    if settings.get("mode") != "cubic" or not is_float(x) or len(sizes_of(x)) != 4 or "axes" in settings:
        return None
    if settings.get("coordinate_transformation_mode", "").startswith("tf_"):
        return None
    if settings.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    sizes = optional_input(node, 3)
    target = sizes or inputs_of(node)[-1]

    def matrix(op: Builder, axis: int) -> ir.Value:
        """The operator itself gives its weights, when it resizes an identity matrix along one axis."""
        size = op.size(x, axis)
        at = op.Range(0, op.Squeeze(size, axes=[0]), 1)
        identity = op.Cast(op.Equal(op.Unsqueeze(at, axes=[0, 1, 3]), at), to=ir.DataType.FLOAT)
        unchanged = op.Concat([1, 1], size, size, axis=0) if sizes else op.constant(np.ones(4))
        own = op.Where(np.arange(4) == axis, target, unchanged)
        inputs = [identity, *(own if value is target else value for value in node.inputs[1:])]
        return op.Squeeze(op.like(node, inputs).outputs[0], axes=[0, 1])

    def is_resized(op: Builder, axis: int) -> ir.Value:
        """ORT only copies an identity matrix that a scale over 1 leaves at its size."""
        size, scale = op.Cast(op.size(x, axis), to=ir.DataType.FLOAT), op.Gather(target, axis)
        return op.Not(op.And(op.Greater(scale, 1.0), op.Less(op.Mul(size, scale), op.Add(size, 1.0))))

    def guarded(shape: Sequence[int], op: Builder) -> ir.Value:
        leading = op.Slice(op.Shape(x), [0], [2]) if sizes else op.constant(np.ones(2))
        is_kept = op.Equal(op.Slice(target, [0], [2]), leading)
        conditions = [*is_large(op, x, shape), op.Gather(is_kept, 0), op.Gather(is_kept, 1)]
        conditions += (op.Less(op.size(x, axis), _MOST_GROWTH * shape[axis]) for axis in (2, 3))
        conditions += (is_resized(op, axis) for axis in (2, 3) if not sizes)
        return guards.if_finite(
            node, lambda op: op.MatMul(matrix(op, 2), op.MatMul(x, matrix(op, 3))), op, conditions
        )

    def arguments(shapes: Shapes) -> dict[ir.Value, Any]:
        result = np.array(shapes[node.outputs[0].name])
        return {target: result if sizes else result / shapes[x.name]}

    return Site([node], lambda shape: {"MatMul": partial(guarded, shape)}, arguments)


def separate_pool(model: ir.Model, profiler: Profiler) -> int:
    return replace_where_faster(model, profiler, _wide_pool, "MaxPool", "AveragePool")


def _wide_pool(node: ir.Node) -> Site | None:
    x, settings = inputs_of(node)[0], attributes(node)
    window = settings["kernel_shape"]
    if len(window) != 2 or min(window) < _WIDE_POOL or len(node.outputs) > 1 or not is_float(x):
        return None
    pads, is_same = settings.get("pads", [0] * 4), settings.get("auto_pad", "").startswith("SAME")
    if settings.get("count_include_pad") and (is_same or settings.get("ceil_mode") or any(pads)):
        return None  # ORT 1.24 may count one axis's padding for the other

    def along(axis: int) -> dict[str, Any]:
        neutral = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 0}
        return settings | {
            name: [
                number if index % 2 == axis else neutral[name] for index, number in enumerate(settings[name])
            ]
            for name in neutral.keys() & settings.keys()
        }

    def fast(op: Builder) -> ir.Value:
        return op.add(node.op_type, op.add(node.op_type, x, **along(0)).outputs[0], **along(1)).outputs[0]

    def guarded(op: Builder) -> ir.Value:
        reach = (window[0] - 1) * settings.get("dilations", [1])[0] - sum(pads[::2])
        # Which of a NaN and a number is larger depends on their order.
        return guards.if_finite(node, fast, op, [op.Greater(op.size(x, 2), max(0, reach))])

    return Site([node], lambda _: {"by axis": guarded})


def integer_conv_as_float(model: ir.Model, profiler: Profiler) -> int:
    return replace_where_faster(model, profiler, _integer_conv, "Cast")


def _integer_conv(cast: ir.Node) -> Site | None:
    conv = private_producer(cast.inputs[0], "ConvInteger")
    if conv is None or not is_float(cast.outputs[0]) or (kernel := constant_of(conv.inputs[1])) is None:
        return None
    zero = constant_of(optional_input(conv, 3)) if optional_input(conv, 3) else np.zeros(1)
    if zero is None:
        return None
    centred = (kernel.T - zero.astype(np.float32)).T
    if 255 * np.abs(centred).reshape(len(kernel), -1).sum(axis=1).max() >= _EXACT_INTEGERS:
        return None

    def as_float(op: Builder) -> ir.Value:
        x = op.Cast(conv.inputs[0], to=ir.DataType.FLOAT)
        if given := optional_input(conv, 2):
            x = op.Sub(x, op.Cast(given, to=ir.DataType.FLOAT))
        return op.Conv(x, centred, **attributes(conv))

    return Site([conv, cast], lambda _: {"float": as_float})
