"""Reads ONNX Runtime's profile: where the time goes, and how much arithmetic it buys. Pure."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

Event = Mapping[str, Any]
Shape = Sequence[int]
_KERNEL = "_kernel_time"
_HOLDS_NODES = ("If", "Loop", "Scan", "SequenceMap")  # whose time is that of the nodes inside
_PRODUCT = re.compile(r"(Fused|QLinear|Q|DynamicQuantize)?(MatMul|Gemm)(Integer|IntegerToFloat|NBits)?")
_CONVOLUTION = re.compile(r"(Fused|QLinear|NhwcFused)?Conv(Integer|Transpose)?")
_IN_INTEGERS = re.compile("^Q|Quantize|Integer|NBits")
_SLOWEST = 10


class Node(NamedTuple):
    """A node of the graph that runs, which is the optimized one."""

    name: str
    op: str
    ms: float  # in one run
    inputs: Sequence[Shape]
    outputs: Sequence[Shape]
    operations: float  # multiplications and additions in one run, for a product or a convolution

    @property
    def precision(self) -> str:
        return "int8" if _IN_INTEGERS.search(self.op) else "float32"


def split_runs(events: Iterable[Event]) -> list[list[Event]]:
    """Return the events of the nodes in each run."""
    runs: list[list[Event]] = [[]]
    for event in events:
        if event["name"] == "model_run":
            runs.append([])
        elif event["name"].endswith(_KERNEL) and event["args"]["op_name"] not in _HOLDS_NODES:
            runs[-1].append(event)
    return runs[:-1]


def nodes_of(
    timed: Sequence[Sequence[Event]], shaped: Sequence[Sequence[Event]], weights: Sequence[float]
) -> list[Node]:
    """Return each node's mean over the traffic, with its shapes on the sample that weighs most.

    `timed` has passes over the samples. `shaped` has one run of each, where packing hides no weight.
    """
    nodes: dict[tuple[str, int], Node] = {}
    for sample in sorted(range(len(weights)), key=weights.__getitem__):
        passes = [_by_node(run) for run in timed[sample :: len(weights)]]
        shown = _by_node(shaped[sample])
        for key, first in passes[0].items():
            micros = median(sum(event["dur"] for event in run.get(key, ())) for run in passes)
            calls = [_node(event) for event in shown.get(key, first)]  # several, in a loop
            before = nodes.get(key, calls[0]._replace(operations=0))
            nodes[key] = calls[0]._replace(
                ms=before.ms + weights[sample] * micros / 1e3,
                operations=before.operations + weights[sample] * sum(call.operations for call in calls),
            )
    return sorted(nodes.values(), key=lambda node: -node.ms)


def summarize(nodes: Sequence[Node], peaks: Mapping[str, float]) -> dict[str, Any]:
    """Return the time by operator, and the slowest nodes. `peaks` are operations a second, by precision."""
    total, by_op = sum(node.ms for node in nodes) or math.inf, defaultdict(list)
    for node in nodes:
        by_op[node.op].append(node)

    def figures(group: Sequence[Node]) -> dict[str, Any]:
        ms, operations = sum(node.ms for node in group), sum(node.operations for node in group)
        rate, peak = operations / ms * 1e3 if operations and ms else None, peaks.get(group[0].precision)
        return {
            "op": group[0].op,
            "share": ms / total,
            "ms": ms,
            "gflops": rate and rate / 1e9,
            "share_of_peak": rate / peak if rate and peak else None,
        }

    operators = [{**figures(group), "nodes": len(group)} for group in by_op.values()]
    return {
        "operators": sorted(operators, key=lambda operator: -operator["share"]),
        "slowest_nodes": [
            {"name": node.name, **figures([node]), "inputs": node.inputs, "outputs": node.outputs}
            for node in nodes[:_SLOWEST]
        ],
    }


def _by_node(run: Sequence[Event]) -> dict[tuple[str, int], list[Event]]:
    events = defaultdict(list)
    for event in run:
        events[event["name"], event["args"]["node_index"]].append(event)
    return events


def _node(event: Event) -> Node:
    op, inputs, outputs = event["args"]["op_name"], _shapes(event, "input"), _shapes(event, "output")
    return Node(event["name"].removesuffix(_KERNEL), op, 0, inputs, outputs, _operations(op, inputs, outputs))


def _shapes(event: Event, side: str) -> list[Shape]:
    return [shape for typed in event["args"][f"{side}_type_shape"] for shape in typed.values()]


def _operations(op: str, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
    if not (inputs and outputs and inputs[0]):
        return 0
    given, made = inputs[0], outputs[0]
    if _PRODUCT.fullmatch(op):
        is_transposed = op != "MatMul" and min(len(given), len(made)) > 1 and given[-2] != made[-2]
        return 2 * math.prod(made) * given[-2 if is_transposed else -1]
    kernel = next((shape for shape in inputs[1:] if len(shape) > 2), None)
    if _CONVOLUTION.fullmatch(op) and kernel:
        return 2 * math.prod(given if op == "ConvTranspose" else made) * math.prod(kernel[1:])
    return 0
