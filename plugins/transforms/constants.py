"""Rules for work on constants that ORT does again in every run."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler, constant_of

from . import guards
from .editing import Branch, Builder, replace_nodes
from .reading import floats, inputs_of, is_constant, is_float, private_producer, producer, sizes_of

_SHORT, _LONG = range(1, 5), range(16, 2**13)  # the sizes of a last axis, and of the one before it
_FEW = 2**9  # elements along the fixed axes; fewer take no time to speak of
_MOST_SPREAD = 2**15  # elements of a constant, which should stay in the cache


def half_as_float(model: ir.Model, _: Profiler) -> int:
    """ORT computes float16 in float32, but adds the casts only after it has fused what it can."""
    weights = replace_nodes(model, _widened_weights, "Cast", since=7)
    return weights and weights + replace_nodes(model, _relu, "Max", since=8)


def _widened_weights(cast: ir.Node) -> Branch | None:
    (x,) = inputs_of(cast)
    numbers = constant_of(x) if x.dtype == ir.DataType.FLOAT16 and is_float(cast.outputs[0]) else None
    return None if numbers is None else lambda op: op.constant(numbers.astype(np.float32))


def _relu(node: ir.Node) -> Branch | None:
    """ORT has spelt it out, for want of a float16 kernel."""
    zero = floats(node.inputs[-1])
    is_relu = len(node.inputs) == 2 and zero is not None and zero.shape == () and zero == 0
    return (lambda op: op.Relu(node.inputs[0])) if is_relu else None


def spread_constant(model: ir.Model, _: Profiler) -> int:
    return replace_nodes(model, _with_spread_constant, "Add", "Sub", "Mul", "Div", since=7)


def _with_spread_constant(node: ir.Node) -> Branch | None:
    """ORT makes one call for each run of elements over which both operands keep their stride."""
    x, other = sorted(inputs_of(node), key=is_constant)
    sizes, own = sizes_of(x), sizes_of(other)
    shape: tuple[Any, ...]
    if len(sizes) < max(2, len(own)) or sizes[-1] not in _SHORT or not is_constant(other):
        return None
    if math.prod(size for size in sizes if isinstance(size, int)) < _FEW:
        return None
    if sizes[-1] == 1 and {*own} <= {1}:
        shape = (1,) * len(sizes)  # ORT then passes over the last axis
    elif sizes[-1] != 1 and isinstance(sizes[-2], int) and sizes[-2] in _LONG and {*own[-2:]} - {1}:
        shape = (*own[:-2], *sizes[-2:])
    else:
        return None
    if shape == own or math.prod(shape) > _MOST_SPREAD or (numbers := floats(other)) is None:
        return None
    operands = [x if value is x else np.broadcast_to(numbers, shape) for value in node.inputs]
    return lambda op: op.add(node.op_type, *operands).outputs[0]


def one_hot_as_gather(model: ir.Model, _: Profiler) -> int:
    return replace_nodes(model, _lookup, "MatMul", since=guards.OPSET)


def _lookup(product: ir.Node) -> Branch | None:
    """Match `cast(ids == [0, 1, 2, ...]) @ table`."""
    cast = private_producer(product.inputs[0], "Cast")
    equal = cast and producer(cast.inputs[0], "Equal")
    if equal is None or (table := floats(product.inputs[1])) is None or table.ndim != 2:
        return None
    ids, rows = inputs_of(equal)[0], constant_of(equal.inputs[1])
    if rows is None or rows.dtype not in (np.int32, np.int64) or sizes_of(ids)[-1:] != (1,):
        return None
    is_a_row = rows.ndim <= len(sizes_of(ids)) and rows.shape[-1:] == (len(table),)
    if not (is_a_row and np.array_equal(rows.ravel(), range(len(table)))):
        return None

    def build(op: Builder) -> ir.Value:
        row = op.Cast(op.Squeeze(ids, axes=[-1]), to=ir.DataType.INT64)
        is_listed = op.And(op.Greater(row, -1), op.Less(row, len(table)))
        return op.Gather(np.pad(table, [(0, 1), (0, 0)]), op.Where(is_listed, row, len(table)))

    return build
