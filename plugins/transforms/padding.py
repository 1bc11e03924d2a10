"""Skips padding: runs the nodes that work token by token on the needed tokens alone, as one long row.

Attention still gets its values in their places, with another token's where one was skipped. In a run
where that would not be exact, or not pay, nothing is moved, and every node does what it did before.
"""

import functools
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler, constant_of, infer_shapes

from . import guards
from .axes import ELEMENTWISE
from .editing import Builder
from .padding_analysis import QUERIES, Analysis, Mask
from .reading import contents_of, inputs_of, is_float, nodes_of, sizes_of

_MOST_NEEDED = 0.9  # of the tokens; with more, moving them costs what skipping saves
# A score that a mask lowers by the first has no weight beside one that it lowers by less than the second.
_HIDDEN, _SEEN = -5000.0, -1000.0


class _Unknown(Exception):
    """A mask depends on a size that the inputs' own do not give."""


def skip_padding(model: ir.Model, profiler: Profiler) -> int:
    alike = [
        value for value in model.graph.inputs if len(sizes_of(value)) in (2, 3) and not value.is_initializer()
    ]
    if not (alike and any(nodes_of(model, "Softmax", since=guards.OPSET))):
        return 0
    if not profiler.choose("skip-padding", lambda: any(_has_padding(feed, alike) for feed in profiler.feeds)):
        return 0
    fixed = [[size if isinstance(size, int) else None for size in sizes_of(value)[:2]] for value in alike]
    alike = [value for value, sizes in zip(alike, fixed, strict=True) if sizes == fixed[0]]
    infer_shapes(model, alike)
    try:
        return _pack(model, Analysis(model, *sizes_of(alike[0])[:2]), alike)
    except _Unknown:
        return 0
    finally:
        infer_shapes(model)


def _has_padding(feed: dict[str, np.ndarray], inputs: Sequence[ir.Value]) -> bool:
    """Return whether a feed has an input that looks like a mask which hides something."""
    arrays = [np.asarray(feed.get(str(value.name), 0)) for value in inputs if "type" not in str(value.name)]
    return any(array.ndim == 2 and len(np.unique(array)) == 2 for array in arrays)


def _pack(model: ir.Model, analysis: Analysis, alike: Sequence[ir.Value]) -> int:
    nodes = [node for node in model.graph if analysis.is_on_rows(node)]
    products = sum(node.op_type == "MatMul" for node in nodes)
    if not (products and analysis.masks):
        return 0
    packed = dict.fromkeys(value for node in nodes for value in node.outputs)
    entries = list(
        dict.fromkeys(
            value
            for node in nodes
            for value in inputs_of(node)
            if value not in packed and analysis.has_rows(value)
        )
    )
    op = Builder(model, "skip-padding")
    first = [value for value in entries if value not in analysis.hidden and is_float(value)]
    needed = op.guard(
        _are_regular(op, alike, first), partial(_needed, analysis, alike[0]), lambda op: op.constant([[True]])
    )
    is_needed = op.Reshape(needed, [-1])
    rows = op.NonZero(is_needed)
    places = op.Reshape(op.Sub(op.CumSum(op.Cast(is_needed, to=ir.DataType.INT64), 0), 1), op.Shape(needed))
    count, total = (op.Cast(op.Size(value), to=ir.DataType.FLOAT) for value in (rows, needed))
    pays = op.And(op.Greater(count, 0.0), op.Less(count, op.Mul(total, _MOST_NEEDED)))

    def move(value: ir.Value, indices: ir.Value, readers: Sequence[tuple[ir.Node, int]]) -> None:
        moved = op.guard([pays], lambda op: op.Gather(op.Flatten(value, axis=2), indices), lambda _: value)
        for reader, index in readers:
            reader.replace_input_with(index, moved)

    inside = set(nodes)
    for value in entries:
        move(value, rows, [use for use in value.uses() if use.node in inside])
    for value in packed:
        value.name = f"{value.name}/packed"
        if readers := [use for use in value.uses() if use.node not in inside]:
            move(value, places, readers)
    op.finish()
    model.graph.extend(op.nodes)
    model.graph.sort()
    return products


def _are_regular(op: Builder, alike: Sequence[ir.Value], embeddings: Sequence[ir.Value]) -> list[ir.Value]:
    """The analysis assumed equal sizes. A NaN at a padded position would reach every output."""
    first, *others = alike
    conditions = [op.Greater(op.Mul(op.size(first, 0), op.size(first, 1)), 0)]
    conditions += (
        op.Equal(op.size(first, axis), op.size(other, axis)) for other in others for axis in (0, 1)
    )
    return conditions + [guards.is_finite(op, value) for value in embeddings]


def _needed(analysis: Analysis, first: ir.Value, op: Builder) -> ir.Value:
    """Return whether each token is needed, by item and position."""
    batch, length = op.size(first, 0), op.size(first, 1)
    copier = _Copier(op, analysis, {analysis.batch: batch, analysis.length: length})
    masks = {mask: copier.bias_of(mask) for mask in analysis.masks.values()}
    reasons = [op.Greater(op.ReduceMax(bias, axes=[1, 2], keepdims=0), _HIDDEN) for bias in masks.values()]
    for weight in analysis.weights:
        sizes = op.Abs(
            op.Cast(
                op.Add(copier.copy(weight), op.Cast(np.zeros((1, 1, 1)), to=weight.dtype)),
                to=ir.DataType.FLOAT,
            )
        )
        reasons.append(op.Not(op.Equal(op.ReduceSum(sizes, axes=[2], keepdims=0), 0.0)))
    positions = op.Range(0, op.Squeeze(length, axes=[0]), 1)
    for selection in analysis.selections:
        is_taken = op.Equal(op.Unsqueeze(selection.take(op, positions, 0), axes=[1]), positions)
        reasons.append(_any(op, is_taken, [0]))
    needed = op.Expand(functools.reduce(op.Or, reasons), op.Concat(batch, length, axis=0))
    # A query that sees no token attends to them all, or gives NaN. Its item is computed whole.
    whole = []
    for mask, bias in masks.items():
        least: object = _SEEN
        if QUERIES in analysis.spared[mask.softmax.outputs[0]]:
            least = op.Where(op.Unsqueeze(needed, axes=[1]), _SEEN, -np.inf)
        is_blind = op.Not(op.Greater(op.ReduceMax(bias, axes=[3], keepdims=0), least))
        whole.append(op.Reshape(_any(op, is_blind, [1, 2]), [-1, 1]))
    return functools.reduce(op.Or, whole, needed)


def _any(op: Builder, flags: ir.Value, axes: list[int]) -> ir.Value:
    return op.Greater(op.ReduceSum(op.Cast(flags, to=ir.DataType.FLOAT), axes=axes), 0.0)


class _Copier:
    """Computes masks before the first layer, with the inputs' sizes in the place of any other value's."""

    def __init__(self, op: Builder, analysis: Analysis, sizes: dict[object, ir.Value]) -> None:
        self._op = op
        self._analysis = analysis
        self._sizes = sizes
        self._copies: dict[tuple[ir.Value, bool], ir.Value] = {}

    def bias_of(self, mask: Mask) -> ir.Value:
        """Return what a score of 0 has become when it reaches the softmax."""
        self._copies[mask.scores, True] = self._op.constant(np.zeros((1, 1, 1, 1)))
        return self.copy(inputs_of(mask.softmax)[0])

    def copy(self, value: ir.Value, may_broadcast: bool = True) -> ir.Value:
        """Return the value, or with `may_broadcast`, one that broadcasts to it."""
        if (value, may_broadcast) not in self._copies:
            self._copies[value, may_broadcast] = self._computed(value, may_broadcast)
        return self._copies[value, may_broadcast]

    def _computed(self, value: ir.Value, may_broadcast: bool) -> ir.Value:
        op, node, contents = self._op, value.producer(), contents_of(value)
        if node is None or constant_of(value) is not None:
            return value
        if contents and all(isinstance(size, int) or size in self._sizes for size in contents):
            sizes = op.Concat(
                *([size] if isinstance(size, int) else self._sizes[size] for size in contents), axis=0
            )
            return op.Cast(sizes if sizes_of(value) else op.Squeeze(sizes, axes=[0]), to=value.dtype)
        if node.op_type in ("Shape", "Size") and inputs_of(node)[0] in self._analysis.hidden:
            raise _Unknown
        if node.op_type == "Expand" and may_broadcast:
            return self.copy(inputs_of(node)[0])
        inputs = [
            given and self.copy(given, may_broadcast and node.op_type in ELEMENTWISE) for given in node.inputs
        ]
        return op.like(node, inputs).outputs[node.outputs.index(value)]
