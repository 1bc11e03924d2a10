"""Rules for the work that depends only on shapes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler, constant_of

from . import guards
from .editing import Branch, Builder, replace, replace_nodes
from .reading import (
    attributes,
    contents_of,
    has_body,
    inputs_of,
    nodes_of,
    optional_input,
    private_producer,
    producer,
    sizes_of,
)
from .timed import empty_like, new_input

_LEAST_SHARE = 0.02  # of a run
_MOST_SHAPES = 4
_MOST_BYTES = 16 * 2**20  # of one folded value
_COPYING = ("Cast", "Concat", "ConstantOfShape", "Expand", "Reshape", "Slice", "Tile", "Unsqueeze")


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


def fold_shapes(model: ir.Model, profiler: Profiler) -> int:
    """Store the costly values that depend only on shapes, for the shapes that the traffic has."""
    by_shape: set[ir.Value] = set()
    for node in nodes_of(model, since=guards.OPSET):
        given = inputs_of(node)
        are_fixed = all(value in by_shape or _is_constant(value) for value in given)
        if node.op_type == "Shape" or (are_fixed and by_shape.intersection(given) and not has_body(node)):
            by_shape.update(node.outputs)
    folds = []
    for node in list(model.graph.all_nodes()):
        value = node.outputs[0]
        is_last = value.is_graph_output() or any(
            reader.outputs[0] not in by_shape for reader in value.consumers()
        )
        if value in by_shape and is_last and not _is_key(value):
            nodes, keys = _sources(value, _is_key)
            if keys and (
                seen := profiler.choose(
                    f"fold-shapes {value.name}", partial(_seen, model, profiler, nodes, keys)
                )
            ):
                folds.append((value, seen))
    for value, seen in folds:
        nodes, keys = _sources(value, _is_key)
        feeds = [
            {f"input{index}": np.array(numbers, np.int64) for index, numbers in enumerate(case)}
            for case in seen
        ]
        results = [answers[0] for answers in profiler.answers(_piece(model, nodes, keys, [value]), feeds)]
        replace(model, value, partial(_looked_up, nodes, keys, list(zip(seen, results, strict=True))))
    return len(folds)


def _is_constant(value: ir.Value) -> bool:
    return value.is_initializer() and not value.is_graph_input()


def _is_key(value: ir.Value) -> bool:
    """Return whether a value is a few sizes, which a guard can compare."""
    sizes = sizes_of(value)
    return (
        value.dtype == ir.DataType.INT64
        and value.shape is not None
        and len(sizes) < 2
        and all(size in range(1, 9) for size in sizes)
    )


def _sources(value: ir.Value, is_start: Any) -> tuple[list[ir.Node], list[ir.Value]]:
    """Return the nodes that compute a value, in order, and the values that they start from."""
    nodes, starts, pending = set(), {}, [value]
    while pending:
        if (current := pending.pop()) is not value and is_start(current):
            starts[current] = None
        elif (node := current.producer()) and node not in nodes:
            nodes.add(node)
            pending += (source for source in inputs_of(node) if not _is_constant(source))
    graph = value.graph or ()
    ordered = [node for node in graph if node in nodes]
    is_whole = len(ordered) == len(nodes) and not any(node.op_type == "Shape" for node in nodes)
    return ordered, list(starts) if is_whole else []


def _seen(
    model: ir.Model, profiler: Profiler, nodes: Sequence[ir.Node], keys: Sequence[ir.Value]
) -> list[Any]:
    """Return the keys' numbers in each run where computing the value took longer than copying it would."""
    costly = [node for node in nodes if node.op_type not in _COPYING]
    runs = [
        run
        for run in (profiler.runs(model, nodes[-1]) if costly else ())
        if max(run.shares.get(node.name, 0) for node in costly) >= _LEAST_SHARE
        and 4 * np.prod(run.shapes.get(nodes[-1].outputs[0].name, _MOST_BYTES)) <= _MOST_BYTES
    ]
    cases: list[list[Any]] = [[] for _ in runs]
    for key in keys if runs else ():
        steps, shapes = (
            ([], [key]) if producer(key, "Shape") else _sources(key, lambda value: producer(value, "Shape"))
        )
        readers = [node for value in shapes if (node := value.producer())]
        if not readers or any(inputs_of(node)[0].name not in run.shapes for node in readers for run in runs):
            return []
        feeds = [
            {f"input{index}": _shape_in(run.shapes, node) for index, node in enumerate(readers)}
            for run in runs
        ]
        for case, answers in zip(
            cases, profiler.answers(_piece(model, steps, shapes, [key]), feeds), strict=True
        ):
            case.append(answers[0].tolist())
    return [case for index, case in enumerate(cases) if case not in cases[:index]][:_MOST_SHAPES]


def _shape_in(shapes: Any, node: ir.Node) -> Any:
    sizes = np.array(shapes[inputs_of(node)[0].name], np.int64)
    return sizes[node.attributes.get_int("start") : node.attributes.get_int("end")]


def _piece(
    model: ir.Model, nodes: Sequence[ir.Node], starts: Sequence[ir.Value], outputs: Sequence[ir.Value]
) -> ir.Model:
    piece = empty_like(model)
    op, inputs = Builder(piece, "alone"), {value: new_input(piece, value) for value in starts}
    piece.graph.outputs.append(op.copy(nodes, inputs) if nodes else op.Identity(inputs[outputs[0]]))
    piece.graph.extend(op.nodes)
    return piece


def _looked_up(
    nodes: Sequence[ir.Node], keys: Sequence[ir.Value], cases: Sequence[tuple[Any, Any]], op: Builder
) -> ir.Value:
    if not cases:
        return op.copy(nodes)
    (numbers, result), *others = cases
    key = op.Concat(*(op.Reshape(value, [-1]) for value in keys), axis=0)
    differences = op.Cast(op.Not(op.Equal(key, np.hstack(numbers))), to=ir.DataType.INT64)
    is_same = op.Equal(op.ReduceSum(differences), 0)
    return op.guard(
        [is_same], lambda op: op.Constant(value=ir.tensor(result)), partial(_looked_up, nodes, keys, others)
    )
