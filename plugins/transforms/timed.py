"""Replaces nodes by another form of them, where timing them alone shows that it pays."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler

from . import guards
from .editing import Branch, Builder, empty_like, new_input, replace
from .reading import attributes, inputs_of, is_constant, is_float, is_one_of, nodes_of, sizes_of

Shapes = Mapping[str | None, Sequence[int]]
_LEAST_SHARE = 0.015  # of a run, in the nodes of one operator and shape
_HOPEFUL = 1.25  # of the original's time: a form that takes less is timed again
_BANDWIDTH = 30e9  # bytes a second, from memory
_SMALLEST = 4  # a form serves down to this many times fewer elements than it was timed on
_BLOCKED = ("Conv", "MaxPool", "AveragePool")


class Site(NamedTuple):
    """Nodes that could be replaced. The last one's output is all that others read of them."""

    nodes: Sequence[ir.Node]
    # Given the shape that the first node's first input had in the traffic: the other forms, by name.
    forms: Callable[[Sequence[int]], Mapping[str, Branch]]
    # Given the shapes of a run: numbers for the inputs that cannot be drawn at random.
    settings: Callable[[Shapes], Mapping[ir.Value, Any]] = lambda _: {}
    most_time: float = 0.95  # of the original's, that a form may take

    @property
    def inputs(self) -> list[ir.Value]:
        """The values that it reads from other nodes or from a caller."""
        inner = {value for node in self.nodes for value in node.outputs}
        read = dict.fromkeys(value for node in self.nodes for value in inputs_of(node))
        return [value for value in read if value not in inner and not is_constant(value)]


Finder = Callable[[ir.Node], Site | None]


def replace_where_faster(model: ir.Model, profiler: Profiler, find: Finder, *ops: str) -> int:
    """Offer each node of these types to `find`, and give its site the fastest form. Count the changes."""
    chosen = {}
    for node in nodes_of(model, *ops, since=guards.OPSET):
        if site := find(node):
            key = f"{find.__name__} {node.outputs[0].name}"
            chosen[node] = profiler.choose(key, partial(_choose, model, profiler, find, site))
    for node, choice in chosen.items():
        if choice and (site := find(node)):  # its inputs may be new by now
            name, shape = choice
            replace(model, node.outputs[0], site.forms(shape)[name], is_final=True)
    return sum(map(bool, chosen.values()))


def is_large(op: Builder, value: ir.Value, timed_shape: Sequence[int]) -> list[ir.Value]:
    """Return the conditions under which a value is not far smaller than the one that was timed."""
    return guards.has_at_least(op, value, math.prod(timed_shape) // _SMALLEST)


def _choose(model: ir.Model, profiler: Profiler, find: Finder, site: Site) -> tuple[str, list[int]] | None:
    """Return the fastest form's name and the shape that it was timed on, or None if that is the original."""
    first, given = inputs_of(site.nodes[0])[0], site.inputs
    runs = [
        run
        for run in profiler.runs(model, site.nodes[-1])
        if sum(run.shares.get(node.name, 0) for node in site.nodes) >= _LEAST_SHARE
        and all(value.name in run.shapes and value.dtype for value in (first, *given))
    ]
    if not runs:
        return None
    # The smallest, since a form that pays there pays on the others too.
    shapes = min((run.shapes for run in runs), key=lambda shapes: math.prod(shapes[first.name]))
    kind = str([find, *(_outline(node, shapes) for node in site.nodes)])
    if kind not in profiler.timings:
        profiler.timings[kind] = _fastest(model, profiler, find, site, shapes)
    return (profiler.timings[kind], list(shapes[first.name])) if profiler.timings[kind] else None


def _outline(node: ir.Node, shapes: Shapes) -> object:
    """Return what a node's time depends on."""
    settings = {name: value for name, value in attributes(node).items() if name not in ("dilations", "pads")}
    return node.op_type, settings, [shapes.get(value.name) for value in (*inputs_of(node), *node.outputs)]


def _fastest(model: ir.Model, profiler: Profiler, find: Finder, site: Site, shapes: Shapes) -> str | None:
    shape, pieces = shapes[inputs_of(site.nodes[0])[0].name], {}
    for name in site.forms(shape):
        pieces[name], last = _alone(model, site)
        if same := find(last):
            replace(pieces[name], last.outputs[0], same.forms(shape)[name])
    random, settings, feed = np.random.default_rng(0), site.settings(shapes), {}
    for index, value in enumerate(site.inputs):
        numbers = settings[value] if value in settings else random.random(shapes[value.name], np.float32)
        feed[f"input{index}"] = np.asarray(numbers, (value.dtype or ir.DataType.FLOAT).numpy())
    original, to_beat, seconds = _alone(model, site)[0], math.inf, dict.fromkeys(pieces, math.inf)
    # Alone, a form finds its weights in the cache. In a model it does not.
    reading = {name: (_weight_bytes(pieces[name]) - _weight_bytes(original)) / _BANDWIDTH for name in pieces}
    for most in (_HOPEFUL, site.most_time):  # twice, since a machine's speed drifts
        to_beat = min(to_beat, profiler.seconds(original, feed)) if seconds else to_beat
        for name in seconds:
            seconds[name] = min(seconds[name], profiler.seconds(pieces[name], feed) + reading[name])
        seconds = {name: least for name, least in seconds.items() if least < most * to_beat < math.inf}
    return min(seconds, key=seconds.__getitem__, default=None)


def _weight_bytes(piece: ir.Model) -> int:
    return sum(
        node.attributes["value"].as_tensor().nbytes
        for node in piece.graph.all_nodes()
        if node.op_type == "Constant"
    )


def _alone(model: ir.Model, site: Site) -> tuple[ir.Model, ir.Node]:
    """Return a model of a site's nodes, and the last of them there."""
    piece = empty_like(model)
    op, first = Builder(piece, "alone"), site.nodes[0]
    inputs = {value: new_input(piece, value) for value in site.inputs}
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
