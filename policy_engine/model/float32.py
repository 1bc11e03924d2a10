"""Converts a float16 model to float32, behind the same inputs and outputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import Message
from onnx import AttributeProto, TensorProto, TypeProto, numpy_helper

from policy_engine.model import graphs, ir_files

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision")


def to_float32(data: bytes) -> bytes:
    """Return the model in float32. A float16 input or output stays so, with a Cast beside it."""
    proto = onnx.load_from_string(data)
    weights = {tensor.name for tensor in proto.graph.initializer}
    kept = {
        value.name
        for value in (*proto.graph.input, *proto.graph.output)
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16 and value.name not in weights
    }
    for part in _parts(proto):
        _widen(part)
    model = ir_files.from_proto(proto, "")
    _cast_ends(model.graph, kept)
    graphs.tidy(model)
    return ir_files.serialize(model)


def _parts(message: Any) -> Iterator[Any]:
    """Yield a message and all within it, so that no subgraph, function or attribute is missed."""
    yield message
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if isinstance(value, Message) else value:
                    yield from _parts(inner)


def _widen(part: Any) -> None:
    if isinstance(part, TensorProto) and part.data_type == TensorProto.FLOAT16:
        part.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(part).astype(np.float32), part.name))
    elif isinstance(part, TypeProto.Tensor) and part.elem_type == TensorProto.FLOAT16:
        part.elem_type = TensorProto.FLOAT
    elif isinstance(part, AttributeProto) and part.name in _TYPE_ATTRIBUTES and part.i == TensorProto.FLOAT16:
        part.i = TensorProto.FLOAT


def _cast_ends(graph: ir.Graph, names: set[str]) -> None:
    half = ir.TensorType(ir.DataType.FLOAT16)
    for value in graph.inputs:
        if value.name in names:
            readers, cast = list(value.uses()), ir.node("Cast", [value], {"to": ir.DataType.FLOAT})
            for node, index in readers:
                node.replace_input_with(index, cast.outputs[0])
            value.type = half
            graph.append(cast)
    for index, value in enumerate(list(graph.outputs)):
        if value.name in names and not value.is_graph_input():
            result = ir.Value(name=value.name, type=half, shape=value.shape)
            value.name = f"{value.name}_float32"
            graph.append(ir.node("Cast", [value], {"to": ir.DataType.FLOAT16}, outputs=[result]))
            graph.outputs[index] = result
    graph.sort()
