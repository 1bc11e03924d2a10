"""Replaces nodes by another form of them, where timing them alone shows that it pays."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler

from . import guards
from .editing import Branch, Builder, replace
from .reading import attributes, inputs_of, is_float, is_one_of, nodes_of, sizes_of

Shapes = Mapping[str | None, Sequence[int]]
_LEAST_SHARE = 0.015  # of a run, in the nodes of one operator and shape
_MOST_TIME = 0.93  # of the original's
_SMALLEST = 4  # a form serves down to this many times fewer elements than it was timed on
_BLOCKED = ("Conv", "MaxPool", "AveragePool")


class Site(NamedTuple):
    """Nodes that could be replaced. The last one's output is all that others read of them."""

    nodes: Sequence[ir.Node]
    # Given the shape that the first node's first input had in the traffic: the other forms, by name.
    forms: Callable[[Sequence[int]], Mapping[str, Branch]]
    # Given the shapes of a run: numbers for the inputs that cannot be drawn at random.
    settings: Callable[[Shapes], Mapping[ir.Value, Any]] = lambda _: {}


Finder = Callable[[ir.Node], Site | None]


def replace_where_faster(model: ir.Model, profiler: Profiler, find: Finder, *ops: str) -> int:
    """Offer each node of these types to `find`, and give its site the fastest form. Return how many changed."""
    chosen = []
    for node in nodes_of(model, *ops, since=guards.OPSET):
        key = f"{find.__module__}.{find.__name__} {node.outputs[0].name}"
        if (site := find(node)) and (
            choice := profiler.choose(key, partial(_choose, model, profiler, find, site))
        ):
            chosen.append((node, *choice))
    for node, name, shape in chosen:
        if site := find(node):  # its inputs may be new by now
            replace(model, node.outputs[0], site.forms(shape)[name])
    return len(chosen)


def is_large(op: Builder, value: ir.Value, timed_shape: Sequence[int]) -> list[ir.Value]:
    """Return the conditions under which a value is not far smaller than the one that was timed."""
    return guards.has_at_least(op, value, int(np.prod(timed_shape)) // _SMALLEST)


def _choose(model: ir.Model, profiler: Profiler, find: Finder, site: Site) -> tuple[str, list[int]] | None:
    """Return the fastest form's name and the shape that it was timed on, or None if that is the original."""
    inner = {value for node in site.nodes for value in node.outputs}
    outer = [value for node in site.nodes for value in inputs_of(node) if value not in inner]
    fed = list(dict.fromkeys(value for value in outer if value.const_value is None or value.is_graph_input()))
    runs = [
        run
        for run in profiler.runs(model, site.nodes[-1])
        if sum(run.shares.get(node.name, 0) for node in site.nodes) >= _LEAST_SHARE
        and all(value.name in run.shapes and value.dtype for value in (*fed, outer[0]))
    ]
    if not runs:
        return None
    # The smallest, since a form that pays there pays on the others too.
    shapes = min(runs, key=lambda run: np.prod(run.shapes[outer[0].name])).shapes
    shape = list(shapes[outer[0].name])
    kind = str(
        [find, *((node.op_type, sorted(attributes(node).items())) for node in site.nodes)]
        + [
            (value.dtype, shapes.get(value.name) or sizes_of(value))
            for value in (*outer, *site.nodes[-1].outputs)
        ]
    )
    if kind not in profiler.timings:
        names, random, settings = list(site.forms(shape)), np.random.default_rng(0), site.settings(shapes)
        feed = {
            f"input{index}": np.asarray(
                settings.get(value, random.random(shapes[value.name], np.float32)), value.dtype.numpy()
            )  # type: ignore[union-attr]
            for index, value in enumerate(fed)
        }
        pieces = [_alone(model, site, fed) for _ in range(len(names) + 1)] if names else []
        for name, (piece, last) in zip(names, pieces[1:], strict=True):
            if same := find(last):
                replace(piece, last.outputs[0], same.forms(shape)[name])
        original, *times = profiler.seconds([piece for piece, _ in pieces], feed) or [0.0]
        seconds, fastest = min(zip(times, names, strict=True), default=(0.0, None))
        profiler.timings[kind] = fastest if seconds < _MOST_TIME * original else None
    return (profiler.timings[kind], shape) if profiler.timings[kind] else None


def _alone(model: ir.Model, site: Site, fed: Sequence[ir.Value]) -> tuple[ir.Model, ir.Node]:
    """Return a model of a site's nodes, and the last of them there."""
    piece = empty_like(model)
    op, first = Builder(piece, "alone"), site.nodes[0]
    inputs = {value: new_input(piece, value) for value in fed}
    # Its neighbours keep ORT's blocked layout, so another form has to pay for leaving that.
    is_blocked = (
        is_one_of(first, *_BLOCKED) and len(sizes_of(first.inputs[0])) == 4 and is_float(first.inputs[0])
    )
    if is_blocked and (source := inputs_of(first)[0]) in inputs:
        inputs[source] = op.MaxPool(inputs[source], kernel_shape=[1, 1])
        inputs[source].type, inputs[source].shape = source.type, source.shape
    result = op.copy(site.nodes, inputs)
    last = op.nodes[-1]
    piece.graph.outputs.append(op.MaxPool(result, kernel_shape=[1, 1]) if is_blocked else result)
    piece.graph.extend(op.nodes)
    return piece, last


def empty_like(model: ir.Model) -> ir.Model:
    graph = ir.Graph([], [], nodes=[], opset_imports=dict(model.opset_imports), name="piece")
    return ir.Model(graph, ir_version=model.ir_version)


def new_input(piece: ir.Model, like: ir.Value) -> ir.Value:
    """Give a model its next input, `input0` and so on, with a value's type and shape."""
    piece.graph.inputs.append(
        ir.Value(name=f"input{len(piece.graph.inputs)}", type=like.type, shape=like.shape)
    )
    return piece.graph.inputs[-1]
