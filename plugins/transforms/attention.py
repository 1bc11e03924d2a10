"""Computes a long attention head by head, so that its scores stay in the cache."""

from collections.abc import Sequence
from functools import partial

import onnx_ir as ir

from policy_engine.plugin import Profiler

from .editing import Builder
from .reading import inputs_of, is_float, private_producer, sizes_of
from .timed import Site, is_large, replace_where_faster

_ON_SCORES = ("Add", "Sub", "Mul", "Div", "Where")
_LEAST_SCORES = 2**20  # of all heads; fewer fit in the cache anyway


def split_heads(model: ir.Model, profiler: Profiler) -> int:
    return replace_where_faster(model, profiler, _attention, "MatMul")


def _attention(last: ir.Node) -> Site | None:
    """Match `softmax(f(queries @ keys)) @ values`, with the heads along the second of four axes."""
    softmax, sizes = private_producer(last.inputs[0], "Softmax"), sizes_of(last.outputs[0])
    if softmax is None or softmax.attributes.get_int("axis") not in (-1, 3) or not is_float(last.outputs[0]):
        return None
    if len(sizes) != 4 or not isinstance(heads := sizes[1], int) or heads == 1:
        return None
    nodes = [softmax, last]
    while nodes[0].op_type != "MatMul":
        sources = [private_producer(value, "MatMul", *_ON_SCORES) for value in inputs_of(nodes[0])]
        scores = [node for node in sources if node and sizes_of(node.outputs[0])[1:2] == (heads,)]
        if not scores:
            return None
        nodes.insert(0, scores[0])
    inner = {node.outputs[0] for node in nodes}
    outer = list(dict.fromkeys(value for node in nodes for value in inputs_of(node) if value not in inner))
    if any(value.shape is None or sizes_of(value)[-3:-2] not in ((), (1,), (heads,)) for value in outer):
        return None

    def by_head(op: Builder) -> ir.Value:
        parts = {
            value: [op.Slice(value, [head], [head + 1], [-3]) for head in range(heads)]
            for value in outer
            if sizes_of(value)[-3:-2] == (heads,)
        }
        results = []
        for head in range(heads):
            own = {value: slices[head] for value, slices in parts.items()}
            for node in nodes:
                inputs = [own.get(value, value) for value in inputs_of(node)]
                own[node.outputs[0]] = op.like(node, inputs).outputs[0]
            results.append(own[last.outputs[0]])
        return op.Concat(*results, axis=1)

    def guarded(shape: Sequence[int], op: Builder) -> ir.Value:
        return op.guard(is_large(op, outer[0], shape), by_head, lambda op: op.copy(nodes))

    def forms(shape: Sequence[int]) -> dict[str, partial[ir.Value]]:
        is_long = len(shape) == 4 and shape[0] * heads * shape[2] ** 2 >= _LEAST_SCORES
        return {"by head": partial(guarded, shape)} if is_long else {}

    return Site(nodes, forms)
