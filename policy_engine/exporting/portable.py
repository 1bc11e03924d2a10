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
_SATURATES, _OFFSET = "portable/saturates", "portable/offset"
_DEPTH = 64  # of the product that shows the fault


def guard_against_saturation(model: Any) -> None:
    """Guard the layers whose weights may overflow, in an `onnx.ModelProto` that holds its weights."""
    graphs = [model.graph, *(graph for node in all_nodes(model) for graph in subgraphs(node))]
    signed = (
        tensor for graph in graphs for tensor in graph.initializer if tensor.data_type == TensorProto.INT8
    )
    large = {
        tensor.name
        for tensor in signed
        if np.abs(numpy_helper.to_array(tensor), dtype="i2").max(initial=0) > _SAFE
    }
    exposed = [
        node
        for node in all_nodes(model)
        if (places := _WEIGHTS_AND_ZERO.get(node.op_type))
        and len(node.input) > places[1]
        and node.input[places[0]] in large
    ]
    for node in exposed:
        branches: dict[str, Any] = {"then_branch": _branch(node, True), "else_branch": _branch(node, False)}
        node.CopyFrom(
            helper.make_node("If", [_SATURATES], list(node.output), f"{node.name}/guard", **branches)
        )
    if exposed:
        _add_condition(model.graph)


def _branch(original: NodeProto, is_unsigned: bool) -> Any:
    """Return a graph of the node. Adding 128 to both its weights and their zero point changes no result."""
    node, nodes = NodeProto(), list[NodeProto]()
    node.CopyFrom(original)
    node.name = node.output[0] = name = f"{original.output[0]}/{'unsigned' if is_unsigned else 'signed'}"
    for place in _WEIGHTS_AND_ZERO[node.op_type] if is_unsigned else ():
        wide, moved, narrow = (f"{name}/{place}/{step}" for step in range(3))
        nodes += (
            helper.make_node("Cast", [node.input[place]], [wide], to=TensorProto.INT32),
            helper.make_node("Add", [wide, _OFFSET], [moved]),
            helper.make_node("Cast", [moved], [narrow], to=TensorProto.UINT8),
        )
        node.input[place] = narrow
    return helper.make_graph([*nodes, node], name, [], [helper.make_empty_tensor_value_info(name)])


def _add_condition(graph: Any) -> None:
    """Compute the largest product that there can be, and see whether it comes out too small."""
    constants: dict[str, Any] = {
        "portable/x": np.full((4, _DEPTH), 255, np.uint8),
        "portable/w": np.full((_DEPTH, 16), 127, np.int8),
        "portable/right": np.array(_DEPTH * 255 * 127, np.int32),
        _OFFSET: np.array(128, np.int32),
    }
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    nodes = [
        helper.make_node("MatMulInteger", ["portable/x", "portable/w"], ["portable/sums"]),
        helper.make_node("ReduceMin", ["portable/sums"], ["portable/least"], keepdims=0),
        helper.make_node("Less", ["portable/least", "portable/right"], [_SATURATES]),
    ]
    for node in reversed(nodes):
        graph.node.insert(0, node)
