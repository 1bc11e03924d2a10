"""Computes only what is read: moves a Gather or Slice up through the nodes that work row by row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler

from . import guards
from .axes import RESHAPING, Sources, source_axes
from .editing import Branch, Builder, replace_nodes
from .reading import contents_of, inputs_of, integers, opset_of, optional_input, sizes_of

_TO_THE_END = 10**9  # as exporters write it


class Selection(NamedTuple):
    """Constant positions along one axis of a node's first input."""

    axis: int
    take: Callable[[Builder, ir.Value, int], ir.Value]  # from any value, along any axis, which stays
    fits_one: bool = False  # it takes one position, which an axis of size 1 has too
    may_be_empty: bool = False


def hoist_selection(model: ir.Model, _: Profiler) -> int:
    return replace_nodes(
        model, lambda node: _hoisted(node, opset_of(model)), "Gather", "Slice", since=guards.OPSET
    )


def selection_of(node: ir.Node) -> Selection | None:
    rank = len(sizes_of(node.inputs[0]))
    if node.domain or rank < 2:
        return None
    if node.op_type == "Gather" and (positions := integers(node, 1)) and len(sizes_of(node.inputs[1])) < 2:
        axis = node.attributes.get_int("axis", 0) % rank
        return Selection(axis, lambda op, x, at: op.Gather(x, positions, axis=at), positions in ([0], [-1]))
    if node.op_type != "Slice":
        return None
    starts, ends, axes = (integers(node, index) for index in (1, 2, 3))
    steps = integers(node, 4) if optional_input(node, 4) else [1] * len(starts or ())
    if not (starts and ends and axes and steps) or len(starts) > 1:
        return None
    if (starts, steps) == ([0], [1]) and ends[0] >= _TO_THE_END:
        return None
    return Selection(
        axes[0] % rank, lambda op, x, at: op.Slice(x, starts, ends, [at], steps), may_be_empty=True
    )


def _hoisted(node: ir.Node, opset: int) -> Branch | None:
    if not (selection := selection_of(node)):
        return None
    region = _region(node, selection, opset)
    if not any(member.op_type == "MatMul" for member in region):
        return None

    def build(op: Builder) -> ir.Value:
        narrow: dict[tuple[ir.Value, int], ir.Value] = {}

        def narrowed(value: ir.Value, axis: int | None) -> ir.Value:
            if axis is not None and (value, axis) not in narrow:
                narrow[value, axis] = selection.take(op, value, axis)
            return value if axis is None else narrow[value, axis]

        for member, (axis, sources) in reversed(region.items()):
            given = dict(zip(inputs_of(member), sources, strict=True))
            inputs = [value and narrowed(value, given[value]) for value in member.inputs]
            if member.op_type == "Reshape":
                is_axis = np.arange(len(sizes_of(member.outputs[0]))) == axis
                inputs[1] = op.Where(is_axis, op.size(narrowed(inputs_of(member)[0], axis), axis), inputs[1])
            for old, new in zip(member.outputs, op.like(member, inputs).outputs, strict=True):
                narrow[old, axis] = new
        result = narrowed(inputs_of(node)[0], selection.axis)
        drops_axis = node.op_type == "Gather" and not sizes_of(node.inputs[1])
        return op.Squeeze(result, axes=[selection.axis]) if drops_axis else result

    return build


def _region(last: ir.Node, selection: Selection, opset: int) -> dict[ir.Node, tuple[int, Sources]]:
    """Return the nodes of whose outputs only the selection is read, the last first, each with its axes."""
    region: dict[ir.Node, tuple[int, Sources]] = {}
    read_along: dict[tuple[ir.Node, ir.Value], int | None] = {(last, inputs_of(last)[0]): selection.axis}
    pending = {inputs_of(last)[0].producer()}
    for node in reversed(last.graph or ()):
        if node not in pending:
            continue
        axes = {read_along.get((reader, value)) for value in node.outputs for reader in value.consumers()}
        axis = axes.pop() if len(axes) == 1 else None
        if axis is None or any(value.is_graph_output() for value in node.outputs):
            continue
        if (sources := source_axes(node, axis, opset)) and _keeps_positions(node, axis, sources, selection):
            region[node] = axis, sources
            read_along |= {
                (node, value): source for value, source in zip(inputs_of(node), sources, strict=True)
            }
            pending |= {value.producer() for value in inputs_of(node)}
    return region


def _keeps_positions(node: ir.Node, axis: int, sources: Sources, selection: Selection) -> bool:
    """Return whether selecting from a node's inputs selects the same from its output."""
    pairs, size = list(zip(inputs_of(node), sources, strict=True)), sizes_of(node.outputs[0])[axis]
    if size == 1 or len({*pairs}) > len({*inputs_of(node)}):  # as where a value is multiplied by itself
        return False
    if node.op_type == "Expand":  # which would spread the selection out again
        return False
    if node.op_type == "Reshape" and sources[0] != axis:  # a 0 in its shape would copy another axis
        return False
    if node.op_type == "Reshape" and selection.may_be_empty:  # a -1 in its shape would then fail
        target = contents_of(inputs_of(node)[1]) or integers(node, 1) or [-1] * (axis + 2)
        if any(size == -1 for index, size in enumerate(target) if index != axis):
            return False
    may_broadcast = selection.fits_one and node.op_type not in (*RESHAPING, "GatherElements")
    return may_broadcast or all(source is None or sizes_of(value)[source] == size for value, source in pairs)
