"""Makes a quantized model give the same answers on every CPU.

x86 without VNNI adds pairs of unsigned-by-signed products in 16 bits, which weights of 8 bits overflow.
It has no such fault with unsigned weights, and adding 128 to weights and zero point changes no result.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from policy_engine.model.inspection import all_nodes, subgraphs

_WEIGHTS_AND_ZERO = {
    "MatMulIntegerToFloat": (1, 5),
    "QLinearConv": (3, 5),
}  # the inputs, in what `quantize` makes
_SAFE = 64  # no pair of products with weights up to this size overflows


def unsign_weights(model: Any) -> None:
    """Give the layers whose weights may overflow unsigned ones, in an `onnx.ModelProto` that holds them."""
    graphs = [model.graph, *(graph for node in all_nodes(model) for graph in subgraphs(node))]
    signed = {
        tensor.name: (graph, tensor)
        for graph in graphs
        for tensor in graph.initializer
        if tensor.data_type == TensorProto.INT8
    }
    unsigned = set[str]()
    for node in all_nodes(model):
        places = _WEIGHTS_AND_ZERO.get(node.op_type, ())
        names = [
            node.input[place] for place in places if place < len(node.input) and node.input[place] in signed
        ]
        if len(names) < 2 or np.abs(_values(signed[names[0]][1])).max(initial=0) <= _SAFE:
            continue
        for place, name in zip(places, names, strict=True):
            node.input[place] = f"{name}/unsigned"
            if name not in unsigned:
                unsigned.add(name)
                graph, tensor = signed[name]
                graph.initializer.append(
                    numpy_helper.from_array(np.asarray(_values(tensor) + 128, np.uint8), node.input[place])
                )
    unread = unsigned - {name for node in all_nodes(model) for name in node.input}
    for graph in graphs:
        for entries in (graph.initializer, graph.value_info):
            for index in reversed([index for index, entry in enumerate(entries) if entry.name in unread]):
                del entries[index]


def _values(tensor: TensorProto) -> Any:
    return numpy_helper.to_array(tensor).astype(np.int16)
