"""Simplifies the nodes in which a graph computes its shapes, and those that only restate them."""

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler, constant_of

from . import guards
from .editing import Branch, replace_nodes
from .reading import (
    attributes,
    contents_of,
    inputs_of,
    optional_input,
    private_producer,
    producer,
    sizes_of,
)


def simplify_shapes(model: ir.Model, _: Profiler) -> int:
    """Compute each size once, or never where it is fixed, and drop the nodes that change nothing."""
    count = replace_nodes(model, _without_flattening, "Reshape", since=guards.OPSET)
    count += replace_nodes(model, _unchanged, "Expand", "Reshape", "Slice", since=guards.OPSET)
    count += replace_nodes(model, _with_constant_shape, "Reshape", since=guards.OPSET)
    earliest: dict[object, ir.Value] = {}

    def known(node: ir.Node) -> Branch | None:
        value = node.outputs[0]
        if (contents := contents_of(value)) is None or value.dtype is None or value.shape is None:
            return None
        if all(isinstance(size, int) for size in contents):
            numbers = np.array(contents, value.dtype.numpy()).reshape([-1] * len(value.shape))
            return lambda op: op.constant(numbers)
        key = node.graph, value.dtype, len(value.shape), contents
        if key in earliest and earliest[key].producer().graph is not None:  # type: ignore[union-attr]
            return lambda _: earliest[key]
        earliest[key] = value
        return None

    return count + replace_nodes(model, known, since=guards.OPSET)


def _unchanged(node: ir.Node) -> Branch | None:
    x, steps = inputs_of(node)[0], optional_input(node, 4)
    is_forward = steps is None or np.all((constant_of(steps) if constant_of(steps) is not None else 0) == 1)
    is_same = sizes_of(x) and sizes_of(x) == sizes_of(node.outputs[0])
    return (lambda _: x) if is_same and is_forward else None


def _with_constant_shape(reshape: ir.Node) -> Branch | None:
    x, shape = inputs_of(reshape)
    sizes, target = sizes_of(x), contents_of(shape)
    if target is None or 0 in target or all(isinstance(size, int) for size in target):
        return None
    if -1 in target and reshape.attributes.get_int("allowzero"):  # only so does it take an empty batch
        return None
    copying = [
        0 if sizes[axis : axis + 1] == (size,) and not isinstance(size, int) else size
        for axis, size in enumerate(target)
    ]
    return (lambda op: op.Reshape(x, copying)) if all(isinstance(size, int) for size in copying) else None


def _without_flattening(reshape: ir.Node) -> Branch | None:
    """Match `reshape(gemm(reshape(x)))` that only multiplies the rows of x, which the rules on rows cannot follow."""
    gemm = private_producer(reshape.inputs[0], "Gemm")
    flatten = gemm and producer(gemm.inputs[0], "Reshape")
    if not (gemm and flatten):
        return None
    x, settings = inputs_of(flatten)[0], {"alpha": 1, "beta": 1, "transA": 0} | attributes(gemm)
    weights, bias = gemm.inputs[1], optional_input(gemm, 2)
    if (settings["alpha"], settings["beta"], settings["transA"], settings.get("transB", 0)) != (1, 1, 0, 0):
        return None
    if len(sizes_of(x)) < 3 or len(sizes_of(weights)) != 2 or not bias or len(sizes_of(bias)) != 1:
        return None
    if (*sizes_of(x), sizes_of(weights)[1]) != (*sizes_of(reshape.outputs[0])[:-1], *sizes_of(weights)):
        return None
    return lambda op: op.Add(op.MatMul(x, weights), bias)
