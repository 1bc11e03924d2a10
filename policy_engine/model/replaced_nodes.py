"""Cuts out the nodes that a rewrite changed, so that they can be checked on the values that reach them."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx

from policy_engine.model.inspection import subgraphs

NEW = "/rewritten"  # after a value's name: the same value, as the new nodes compute it


class Replacement(NamedTuple):
    """The new nodes of a rewritten model, and the original's values at their borders."""

    nodes: list[Any]
    reads: list[str]
    writes: list[str]


def find_replacement(original: Any, rewritten: Any) -> Replacement:
    """Return what a rewrite changed. Raises ValueError where that cannot be run alone."""
    before, after = _weight_digests(original), _weight_digests(rewritten)
    unchanged = {_identity(node, before) for node in original.graph.node}
    nodes = [node for node in rewritten.graph.node if _identity(node, after) not in unchanged]
    if any(any(subgraphs(node)) for node in nodes) or original.functions != rewritten.functions:
        raise ValueError("it changes a subgraph or a function")
    computed = {name for node in original.graph.node for name in node.output}
    if any(
        value.name in after and after[value.name] != before.get(value.name) for value in original.graph.output
    ):
        raise ValueError("it makes an output constant")
    known = (computed | {value.name for value in original.graph.input}) - {"", *after}
    reads = {name for node in nodes for name in node.input} & known
    writes = {name for node in nodes for name in node.output} & known
    return Replacement(nodes, sorted(reads), sorted(writes))


def exposing(original: Any, replacement: Replacement) -> bytes:
    """Return the original, with the values at the replacement's borders as its outputs."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    del model.graph.output[:]
    for name in sorted({*replacement.reads, *replacement.writes}):
        model.graph.output.add(name=name)
    return bytes(model.SerializeToString())


def alone(rewritten: Any, replacement: Replacement, values: Mapping[str, Any]) -> bytes:
    """Return a model of the new nodes. Each reads the original's values, so that no error is carried on."""
    model = onnx.ModelProto(ir_version=rewritten.ir_version, opset_import=rewritten.opset_import)
    model.functions.extend(rewritten.functions)
    graph = model.graph
    graph.node.extend(replacement.nodes)
    for node in graph.node:
        node.output[:] = [name + NEW if name in replacement.writes else name for name in node.output]
    needed = {name for node in graph.node for name in node.input}
    graph.initializer.extend(tensor for tensor in rewritten.graph.initializer if tensor.name in needed)
    for name in replacement.reads:
        kind = onnx.helper.np_dtype_to_tensor_dtype(values[name].dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, None))
    for name in replacement.writes:
        graph.output.add(name=name + NEW)
    return bytes(model.SerializeToString())


def _weight_digests(model: Any) -> dict[str, bytes]:
    return {
        tensor.name: hashlib.sha256(tensor.SerializeToString()).digest() for tensor in model.graph.initializer
    }


def _identity(node: Any, weights: Mapping[str, bytes]) -> tuple[bytes | None, ...]:
    return node.SerializeToString(), *(weights.get(name) for name in node.input)
