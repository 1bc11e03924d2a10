"""Tells along which axes a node works position by position, as a transformer's do along its tokens."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from .reading import Size, inputs_of, integers, sizes_of

ELEMENTWISE = {
    *("Abs", "Add", "Cos", "Div", "Erf", "Exp", "Log", "Max", "Min", "Mul", "Neg", "Pow", "Reciprocal"),
    *("Sin", "Sqrt", "Sub", "Sum", "Cast", "Identity", "Where", "And", "Not", "Or", "IsNaN"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Clip", "Elu", "Gelu", "HardSigmoid"),
    *("HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Sigmoid", "Softplus", "Tanh"),
}
RESHAPING = frozenset(("Reshape", "Squeeze", "Unsqueeze"))
_NORMALIZING = ("LayerNormalization", "RMSNormalization")  # over an axis and all after it
_REDUCING = ("ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum")
Sources = list[int | None]


def source_axes(node: ir.Node, axis: int, opset: int) -> Sources | None:
    """Return, for each given input, the axis that an axis of the outputs follows. None means no axis.

    The result is None if a position along it depends on others. After a reshape, the source axis starts
    where this one does, but may be of another size.
    """
    inputs, result = inputs_of(node), sizes_of(node.outputs[0])
    if node.domain or axis >= len(result) or any(value.shape is None for value in inputs):
        return None
    rank, others = len(result), [None] * (len(inputs) - 1)
    aligned = [_aligned(sizes_of(value), axis - rank) for value in inputs]
    own_axis = node.attributes.get_int("axis")
    match node.op_type:
        case op if op in ELEMENTWISE:
            return aligned
        case op if op in _NORMALIZING:
            return aligned if axis < (-1 if own_axis is None else own_axis) % rank else None
        case "Softmax" if opset < 13:
            return aligned if axis < (1 if own_axis is None else own_axis) % rank else None
        case "Softmax":
            return aligned if axis != (-1 if own_axis is None else own_axis) % rank else None
        case "MatMul" if min(len(sizes_of(value)) for value in inputs) > 1:
            return [aligned[0] if axis != rank - 1 else None, aligned[1] if axis != rank - 2 else None]
        case "Transpose" if "perm" in node.attributes:
            return [node.attributes["perm"].as_ints()[axis]]
        case "Expand":
            return [aligned[0], None]
        case "Squeeze" if not integers(node, 1, "axes"):  # which axes go depends on their sizes
            return None
        case op if op in RESHAPING:
            source = _starting_at(sizes_of(inputs[0]), result[:axis])
            return None if source is None else [source, *others]
        case "Concat" | "GatherElements":
            return aligned if axis != (own_axis or 0) % rank else None
        case "Split":
            return [axis, *others] if axis != (own_axis or 0) % rank else None
        case "Slice":
            return [axis, *others] if _spares(integers(node, 3, "axes"), axis, rank) else None
        case op if op in _REDUCING and node.attributes.get_int("keepdims") != 0:
            return [axis, *others] if _spares(integers(node, 1, "axes"), axis, rank) else None
    return None


def _aligned(sizes: Sequence[Size], from_end: int) -> int | None:
    return len(sizes) + from_end if len(sizes) >= -from_end and sizes[from_end] != 1 else None


def _spares(axes: Sequence[int] | None, axis: int, rank: int) -> bool:
    return bool(axes) and all(other % rank != axis for other in axes or ())


def _starting_at(sizes: Sequence[Any], before: Sequence[Any]) -> int | None:
    """Return the last axis that has as many positions before it as the sizes `before` have."""
    positions = math.prod(before)
    return next((axis for axis in reversed(range(len(sizes))) if math.prod(sizes[:axis]) == positions), None)
