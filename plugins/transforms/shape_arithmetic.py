"""Simplifies the nodes in which a graph computes its shapes, and those that only restate them."""

from functools import partial

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler

from . import guards
from .editing import Branch, replace_nodes
from .reading import (
    attributes,
    contents_of,
    inputs_of,
    integers,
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
    return count + replace_nodes(model, partial(_known_sizes, {}), since=guards.OPSET)


def _known_sizes(earliest: dict[object, ir.Node], node: ir.Node) -> Branch | None:
    """`earliest` has the first node that computed each list of sizes."""
    value, contents, rank = node.outputs[0], contents_of(node.outputs[0]), len(sizes_of(node.outputs[0]))
    if contents is None or value.dtype is None or value.is_graph_output():
        return None
    if all(isinstance(size, int) for size in contents):
        numbers = np.array(contents, value.dtype.numpy()).reshape([-1] * rank)
        return lambda op: op.constant(numbers)
    key = node.graph, value.dtype, rank, contents
    if key in earliest and earliest[key].graph is not None:
        return lambda _: earliest[key].outputs[0]
    earliest[key] = node
    return None


def _unchanged(node: ir.Node) -> Branch | None:
    x = inputs_of(node)[0]
    is_forward = not optional_input(node, 4) or set(integers(node, 4) or ()) == {1}
    return (lambda _: x) if is_forward and sizes_of(x) and sizes_of(x) == sizes_of(node.outputs[0]) else None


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
    """Match `reshape(gemm(reshape(x)))` that only multiplies x's rows. Other rules cannot follow it."""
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
