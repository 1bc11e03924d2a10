"""Makes a quantized model give the same answers on every CPU.

x86 without VNNI adds pairs of unsigned-by-signed products in 16 bits, which weights of 8 bits overflow. It
has no such fault with unsigned weights, but those are slower elsewhere. So each layer gets both forms behind
an If, whose condition is a constant that ORT computes once, on the CPU that opens the model.
"""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from policy_engine.model.inspection import all_nodes, subgraphs

# The places of those inputs, in the nodes that `quantize` makes.
_WEIGHTS_AND_ZERO = {"MatMulIntegerToFloat": (1, 5), "QLinearConv": (3, 5)}
_SAFE = 64  # no pair of products with weights up to this size overflows
_SATURATES, _UNSIGNED = "portable/saturates", "/unsigned"
_DEPTH = 64  # of the product that shows the fault


def guard_against_saturation(model: Any) -> None:
    """Guard the layers whose weights may overflow, in an `onnx.ModelProto` that holds its weights."""
    graphs = [model.graph, *(graph for node in all_nodes(model) for graph in subgraphs(node))]
    signed = {
        tensor.name: (graph, numpy_helper.to_array(tensor))
        for graph in graphs
        for tensor in graph.initializer
        if tensor.data_type == TensorProto.INT8
    }
    needed = set[str]()
    for node in list(all_nodes(model)):
        names = [node.input[at] for at in _WEIGHTS_AND_ZERO.get(node.op_type, ()) if at < len(node.input)]
        is_signed = len(names) == 2 and all(name in signed for name in names)
        if is_signed and np.abs(signed[names[0]][1], dtype=np.int16).max(initial=0) > _SAFE:
            needed.update(names)
            forms: dict[str, Any] = {"then_branch": _branch(node, True), "else_branch": _branch(node, False)}
            node.CopyFrom(helper.make_node("If", [_SATURATES], node.output[:], f"{node.name}/guard", **forms))
    # They are stored, since ORT 1.24 fails on weights that a branch computes.
    for name in sorted(needed):
        graph, values = signed[name]
        moved = np.asarray(values.astype(np.int16) + 128, np.uint8)
        graph.initializer.append(numpy_helper.from_array(moved, name + _UNSIGNED))
    if needed:
        _add_condition(model.graph)


def _branch(original: NodeProto, is_unsigned: bool) -> Any:
    """Return a graph of the node. Adding 128 to both its weights and their zero point changes no result."""
    node = NodeProto()
    node.CopyFrom(original)
    node.name = node.output[0] = name = original.output[0] + (_UNSIGNED if is_unsigned else "/signed")
    for place in _WEIGHTS_AND_ZERO[node.op_type] if is_unsigned else ():
        node.input[place] += _UNSIGNED
    return helper.make_graph([node], name, [], [helper.make_empty_tensor_value_info(name)])


def _add_condition(graph: Any) -> None:
    """Compute the largest product that there can be, and see whether it comes out too small."""
    constants: dict[str, Any] = {
        "portable/x": np.full((4, _DEPTH), 255, np.uint8),
        "portable/w": np.full((_DEPTH, 16), 127, np.int8),
        "portable/right": np.array(_DEPTH * 255 * 127, np.int32),
    }
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    nodes = [
        helper.make_node("MatMulInteger", ["portable/x", "portable/w"], ["portable/sums"]),
        helper.make_node("ReduceMin", ["portable/sums"], ["portable/least"], keepdims=0),
        helper.make_node("Less", ["portable/least", "portable/right"], [_SATURATES]),
    ]
    for node in reversed(nodes):
        graph.node.insert(0, node)
