"""Conditions, computed in the graph, under which a fast form gives the original's answers."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from .editing import Branch, Builder
from .reading import inputs_of

OPSET = 11  # from which the operators of guards take computed arguments
_VAST = 1e30  # a sum below it leaves room for the products that follow
_MOST_SPREAD = 16  # of the root mean square over the mean size


def has_at_least(op: Builder, value: ir.Value, elements: int) -> list[ir.Value]:
    """A form that was timed on one size may lose on a far smaller one, and fail on an empty one."""
    if (
        value.shape is not None
        and value.shape.is_static()
        and math.prod(value.shape.numpy()) >= max(1, elements)
    ):
        return []
    return [op.Greater(op.Size(value), max(1, elements) - 1)]


def is_finite(op: Builder, value: ir.Value) -> ir.Value:
    """A form that multiplies by zeros would spread a NaN, and make one of an infinity."""
    return op.Less(_total(op, "ReduceL1", value), _VAST)


def if_finite(node: ir.Node, fast: Branch, op: Builder, conditions: Sequence[ir.Value] = ()) -> ir.Value:
    """Return `fast` where a node's first input is finite and the conditions hold, and else the node."""
    return op.guard([*conditions, is_finite(op, inputs_of(node)[0])], fast, lambda op: op.copy([node]))


def has_no_outlier(op: Builder, value: ir.Value) -> ir.Value:
    """A form that mixes neighbours gives them the rounding of the largest. This implies `is_finite`."""
    total, count = _total(op, "ReduceL1", value), op.Cast(op.Size(value), to=ir.DataType.FLOAT)
    most = op.Mul(op.Mul(total, total), op.Div(float(_MOST_SPREAD**2), count))
    return op.Less(_total(op, "ReduceSumSquare", value), op.Add(most, 1e-30))


def _total(op: Builder, reduction: str, value: ir.Value) -> ir.Value:
    return op.add(reduction, op.Reshape(value, [-1]), keepdims=1).outputs[0]
