"""Finds the range of the values that each layer reads and writes, on real samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Budget, Profiler

from ..editing import Builder
from ..reading import Floats
from .layers import Layer, find_layers


class Range(NamedTuple):
    """The least, greatest and mean value, by channel. A convolution has one for all its channels."""

    low: Floats
    high: Floats
    mean: Floats


class Ranges(NamedTuple):
    input: Range
    output: Range | None = None  # of a convolution


class Calibration(NamedTuple):
    """What the samples showed."""

    ranges: list[Ranges | None]  # of each layer; None inside a loop, where they cannot be seen
    idle: set[str | None]  # the names of the nodes that never ran on finite values, and so are left alone


def calibrate(model: ir.Model, profiler: Profiler, budget: Budget) -> Calibration:
    watched = model.clone()
    layers, seen = find_layers(watched), dict[str, list[Any]]()
    names = [_watch(watched, layer, f"range{index}") for index, layer in enumerate(layers)]
    run = profiler.runner(watched)

    def recording(feed: dict[str, Any]) -> dict[str, Any]:
        outputs = run(feed)
        for name in (name for sides in names for side in sides for name in side):
            if (summary := outputs.pop(name)).size and np.isfinite(summary).all():
                seen.setdefault(name, []).append(summary)
        return outputs

    budget.calibrate(recording)
    found = [[[one for name in side for one in seen.get(name, ())] for side in sides] for sides in names]
    idle = {node for sides in names for side in sides for name, node in side.items() if name not in seen}
    return Calibration([Ranges(*map(_merged, sides)) if all(sides) else None for sides in found], idle)


def _watch(model: ir.Model, layer: Layer, prefix: str) -> list[dict[str, str | None]]:
    """Add outputs that sum up a layer's inputs, and a convolution's results. Return each one's node."""
    names: list[dict[str, str | None]] = [{}, {}] if layer.is_conv else [{}]
    channels = 1 if layer.is_conv else layer.shape[0]
    for number, use in enumerate(layer.uses):
        for side, value in enumerate((use.input, use.output)[: len(names)]):
            op, graph = Builder(model, f"{prefix}/{number}/{side}"), use.nodes[0].graph
            assert graph is not None
            rows = op.Reshape(value, [-1] if layer.is_conv else [-1, channels])
            parts = (
                op.add(kind, rows, axes=[0]).outputs[0] for kind in ("ReduceMin", "ReduceMax", "ReduceMean")
            )
            summary = op.Reshape(op.Concat(*parts, axis=0), [3, channels])
            graph.extend(op.nodes)
            if not (output := _made_an_output(model, summary)):
                return [{}]  # the ranges of its other uses would not hold for this one
            names[side][str(output.name)] = use.nodes[0].name
    return names


def _made_an_output(model: ir.Model, value: ir.Value) -> ir.Value | None:
    """Pass a value out through each `If` around it. It is empty in a run that takes another branch."""
    owners = {body.value: node for node in model.graph.all_nodes() for body in _bodies(node)}
    path, graph = [], value.graph
    while graph is not model.graph:
        path.append(owners[graph])
        graph = path[-1].graph
    if any(owner.op_type != "If" for owner in path):
        return None
    value.dtype = ir.DataType.FLOAT
    for owner in path:
        for body in _bodies(owner):
            op, branch = Builder(model, f"{value.name}/{body.name}"), body.as_graph()
            branch.outputs.append(value if branch is value.graph else op.Identity(np.zeros((3, 0))))
            branch.extend(op.nodes)
        owner.resize_outputs(len(owner.outputs) + 1)
        name, value = f"{value.name}/out", owner.outputs[-1]
        value.name, value.dtype = name, ir.DataType.FLOAT
    model.graph.outputs.append(value)
    return value


def _bodies(node: ir.Node) -> list[ir.Attr]:
    return [attribute for attribute in node.attributes.values() if attribute.type == ir.AttributeType.GRAPH]


def _merged(summaries: Sequence[Any]) -> Range:
    low, high, mean = np.stack(summaries, axis=1)
    return Range(low.min(axis=0), high.max(axis=0), mean.mean(axis=0))
