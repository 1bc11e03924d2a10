"""A model's nodes as a provider meets them: with types and shapes, after ORT's basic optimization."""

import contextlib
import os
import warnings
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
import onnx.inliner
from onnx import shape_inference

from policy_engine import ModelError
from policy_engine.plugin import parse_model

from .optimizer import Optimizer, bodies, reads
from .values import Node


def load_graph(path: str) -> list[Node]:
    status = os.stat(path)
    return _load(path, (status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=1)
def _load(path: str, _stamp: tuple[int, ...]) -> list[Node]:
    model = parse_model(path)
    if not model.opset_import:
        raise ModelError("coverage cannot be estimated for an .ort model", "give the .onnx that it came from")
    _sort(model.graph)
    # What cannot be inferred stays unknown, as it would for ORT.
    with contextlib.suppress(Exception):
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        model = shape_inference.infer_shapes(model)
    with warnings.catch_warnings(action="ignore"):
        return Optimizer(model, model.graph).nodes


def _sort(graph: Any) -> None:
    """ORT takes nodes in any order, and its float16 converter leaves them so. Inference does not."""
    nodes = list(graph.node)
    for node in nodes:
        for body in bodies(node):
            _sort(body)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: {makers[name] for name in reads(node) if name in makers} for index, node in enumerate(nodes)
    }
    if any(max(earlier, default=-1) >= index for index, earlier in needs.items()):
        try:
            ordered = [nodes[index] for index in TopologicalSorter(needs).static_order()]
        except CycleError:
            raise ModelError("the model's graph has a cycle") from None
        graph.ClearField("node")
        graph.node.extend(ordered)
