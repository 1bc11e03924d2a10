"""Stores the costly values that depend only on shapes, for the shapes that the traffic has."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler

from . import guards
from .axes import RESHAPING
from .editing import Builder, empty_like, new_input, replace
from .reading import has_body, inputs_of, is_constant, nodes_of, producer, sizes_of

_LEAST_SHARE, _LEAST_SECONDS = 0.015, 2e-4  # of a run, in computing one value
_MOST_SHAPES = 4
_MOST_ELEMENTS = 2**22  # of one stored value
_COPYING = {"Cast", "Concat", "ConstantOfShape", "Expand", "Gather", "Range", "Slice", "Tile", *RESHAPING}


class _Formula(NamedTuple):
    """The nodes that compute a value from constants and from a few others, in order."""

    value: ir.Value
    nodes: list[ir.Node]
    arguments: list[ir.Value]

    def results(self, model: ir.Model, profiler: Profiler, cases: Sequence[Sequence[Any]]) -> list[Any]:
        """Return the value for each of these lists of arguments."""
        piece = empty_like(model)
        op, inputs = Builder(piece, "alone"), {value: new_input(piece, value) for value in self.arguments}
        piece.graph.outputs.append(
            op.Identity(op.copy(self.nodes, inputs) if self.nodes else inputs[self.value])
        )
        piece.graph.extend(op.nodes)
        feeds = [
            {f"input{index}": np.array(sizes, np.int64) for index, sizes in enumerate(case)} for case in cases
        ]
        return [answers[0] for answers in profiler.answers(piece, feeds)]


def fold_shapes(model: ir.Model, profiler: Profiler) -> int:
    by_shape: dict[ir.Value, None] = {}
    for node in nodes_of(model, since=guards.OPSET):
        varying = [value for value in inputs_of(node) if not is_constant(value)]
        if node.op_type == "Shape" or (
            varying and all(value in by_shape for value in varying) and not has_body(node)
        ):
            by_shape |= dict.fromkeys(node.outputs[:1])
    folds = []
    for value in by_shape:
        is_last = value.is_graph_output() or any(
            reader.outputs[0] not in by_shape for reader in value.consumers()
        )
        formula = _formula(value, _is_sizes) if is_last else None
        if formula and (
            cases := profiler.choose(f"fold {value.name}", partial(_costly_cases, model, profiler, formula))
        ):
            folds.append((value, cases))
    for value, cases in reversed(folds):  # a later formula may hold an earlier value
        if formula := _formula(value, _is_sizes):
            stored = list(zip(cases, formula.results(model, profiler, cases), strict=True))
            replace(model, value, partial(_looked_up, formula, stored), is_final=True)
    return len(folds)


def _is_sizes(value: ir.Value) -> bool:
    """Return whether a value is a few integers, which a guard can compare."""
    is_short = (
        value.shape is not None and len(value.shape) < 2 and all(n in range(1, 9) for n in sizes_of(value))
    )
    return is_short and value.dtype == ir.DataType.INT64


def _formula(value: ir.Value, is_argument: Callable[[ir.Value], object]) -> _Formula | None:
    """Return None where the value depends on more than such arguments, or on nodes of another graph."""
    nodes, arguments, pending = set(), dict[ir.Value, None](), [value]
    while pending:
        if is_argument(current := pending.pop()):
            arguments[current] = None
        elif not (node := current.producer()) or node.op_type == "Shape" or node.graph is not value.graph:
            return None
        elif node not in nodes:
            nodes.add(node)
            pending += (source for source in inputs_of(node) if not is_constant(source))
    return (
        _Formula(value, [node for node in value.graph or () if node in nodes], list(arguments))
        if arguments
        else None
    )


def _costly_cases(model: ir.Model, profiler: Profiler, formula: _Formula) -> list[Any]:
    """Return a formula's arguments in each run where it did more than copying, and took long."""
    costly = [node for node in formula.nodes if node.op_type not in _COPYING]
    runs = [
        run
        for run in (profiler.runs(model, costly[-1]) if costly else ())
        if sum(run.seconds.get(node.name, 0) for node in costly)
        >= max(_LEAST_SECONDS, _LEAST_SHARE * run.total)
        and math.prod(run.shapes.get(formula.value.name, [math.inf])) <= _MOST_ELEMENTS
    ]
    columns = []
    for argument in formula.arguments if runs else ():
        sizes = _formula(argument, lambda value: producer(value, "Shape"))
        readers = [node for value in (sizes.arguments if sizes else ()) if (node := value.producer())]
        if not sizes or any(inputs_of(node)[0].name not in run.shapes for node in readers for run in runs):
            return []
        shapes = [[_read(node, run.shapes[inputs_of(node)[0].name]) for node in readers] for run in runs]
        columns.append([result.tolist() for result in sizes.results(model, profiler, shapes)])
    cases = [list(case) for case in zip(*columns, strict=True)]
    return [case for index, case in enumerate(cases) if case not in cases[:index]][:_MOST_SHAPES]


def _read(node: ir.Node, shape: Sequence[int]) -> Sequence[int]:
    """Return what a Shape node gives for a value of that shape."""
    return shape[node.attributes.get_int("start") : node.attributes.get_int("end")]


def _looked_up(formula: _Formula, stored: Sequence[tuple[Any, Any]], op: Builder) -> ir.Value:
    if not stored:
        return op.copy(formula.nodes)
    (arguments, result), *others = stored
    given = op.Concat(*(op.Reshape(value, [-1]) for value in formula.arguments), axis=0)
    differences = op.Cast(op.Not(op.Equal(given, np.hstack(arguments).tolist())), to=ir.DataType.INT64)
    is_same = op.Equal(op.ReduceSum(differences), 0)
    return op.guard(
        [is_same], lambda op: op.Constant(value=ir.tensor(result)), partial(_looked_up, formula, others)
    )
