"""Skips padding: runs the nodes that work token by token on the needed tokens alone, as one long row.

Attention still gets its values in their places, with another token's where one was skipped. In a run
where that would not be exact, or not pay, nothing is moved, and every node does what it did before.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler, infer_shapes

from . import guards
from .editing import Builder
from .needed_tokens import UnknownSize, needed_tokens
from .padding_analysis import Analysis
from .reading import inputs_of, is_float, nodes_of, sizes_of

_MOST_NEEDED = 0.9  # of the tokens; with more, moving them costs what skipping saves


def skip_output_padding(model: ir.Model, profiler: Profiler) -> int:
    return skip_padding(model, profiler, in_outputs=True)


def skip_padding(model: ir.Model, profiler: Profiler, in_outputs: bool = False) -> int:
    """With `in_outputs`, an output may hold anything for a token that is not needed."""
    inputs = _inputs_by_token(model)
    if not (inputs and any(nodes_of(model, "Softmax", since=guards.OPSET))):
        return 0
    infer_shapes(model, alike=inputs)
    try:
        batch, length = sizes_of(inputs[0])[:2]
        by_token = [
            value for value in model.graph.outputs if in_outputs and sizes_of(value)[:2] == (batch, length)
        ]
        if in_outputs and not by_token:
            return 0
        analysis = Analysis(model, batch, length, by_token)
        nodes = [node for node in model.graph if analysis.is_on_rows(node)]
        products = sum(node.op_type == "MatMul" for node in nodes)
        if not (products and profiler.choose("skip-padding", partial(_has_padding, analysis, profiler))):
            return 0
        _pack(model, analysis, nodes, inputs)
        return products
    except UnknownSize:
        return 0
    finally:
        infer_shapes(model)


def _inputs_by_token(model: ir.Model) -> list[ir.Value]:
    """Return the inputs that may share their first two sizes with the first such."""

    def fixed(value: ir.Value) -> list[int | None]:
        return [size if isinstance(size, int) else None for size in sizes_of(value)[:2]]

    inputs = [value for value in model.graph.inputs if len(sizes_of(value)) in (2, 3)]
    return [value for value in inputs if fixed(value) == fixed(inputs[0])]


def _has_padding(analysis: Analysis, profiler: Profiler) -> bool:
    """Return whether the traffic has a mask that tells some tokens from others."""
    masks = (feed.get(str(value.name), 0) for feed in profiler.feeds for value in analysis.mask_inputs)
    return any(len(np.unique(mask)) > 1 for mask in masks)


def _pack(model: ir.Model, analysis: Analysis, nodes: Sequence[ir.Node], inputs: Sequence[ir.Value]) -> None:
    packed = dict.fromkeys(value for node in nodes for value in node.outputs)
    read = dict.fromkeys(value for node in nodes for value in inputs_of(node))
    entries = [value for value in read if value not in packed and analysis.has_rows(value)]
    op, inside = Builder(model, "skip-padding"), set(nodes)
    for index, output in enumerate(model.graph.outputs):
        if output in packed:  # it gets a reader, for which it is put back in its places
            model.graph.outputs[index] = whole = op.Identity(output)
            whole.name, whole.type, whole.shape = output.name, output.type, output.shape
    embeddings = [value for value in dict.fromkeys([*inputs, *entries]) if analysis.is_embedding(value)]
    conditions = [*_have_one_shape(op, inputs), *(guards.is_finite(op, x) for x in embeddings if is_float(x))]
    needed = op.guard(conditions, partial(needed_tokens, analysis, inputs), lambda op: op.constant([[True]]))
    flat = op.Reshape(needed, [-1])
    rows = op.NonZero(flat)
    places = op.Reshape(op.Sub(op.CumSum(op.Cast(flat, to=ir.DataType.INT64), 0), 1), op.Shape(needed))
    count, total = (op.Cast(op.Size(value), to=ir.DataType.FLOAT) for value in (rows, needed))
    pays = op.And(op.Greater(count, 0.0), op.Less(count, op.Mul(total, _MOST_NEEDED)))

    def move(value: ir.Value, indices: ir.Value, readers: Sequence[tuple[ir.Node, int]]) -> None:
        moved = op.guard([pays], lambda op: op.Gather(op.Flatten(value, axis=2), indices), lambda _: value)
        for reader, index in readers:
            reader.replace_input_with(index, moved)

    for value in entries:
        move(value, rows, [use for use in value.uses() if use.node in inside])
    for value in packed:
        value.name = f"{value.name}/packed"
        if readers := [use for use in value.uses() if use.node not in inside]:
            move(value, places, readers)
    op.finish()
    model.graph.extend(op.nodes)
    model.graph.sort()


def _have_one_shape(op: Builder, inputs: Sequence[ir.Value]) -> list[ir.Value]:
    """Return the conditions under which the inputs are as the analysis assumed, and not empty."""
    first, *others = inputs
    same = [op.Equal(op.size(first, axis), op.size(other, axis)) for other in others for axis in (0, 1)]
    return [*same, op.Greater(op.Size(first), 0)]
