"""Reads and writes a model in onnx-ir, with the two things that it lacks: maps and sparse weights."""

import math
import os

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper

from policy_engine.model.onnx_files import MODEL_FILE, WEIGHTS_FILE

_LEAST_EXTERNAL = 1024  # bytes; ORT needs sizes and axes in the model's own file
_MAPS = "maps"  # in a model's `meta`: the types of its inputs and outputs that hold one, by name


def load(path: str) -> ir.Model:
    """Return a model whose external weights are read only when they are needed."""
    return from_proto(onnx.load(path, load_external_data=False), os.path.dirname(path))


def from_proto(proto: onnx.ModelProto, folder: str) -> ir.Model:
    """Return the model, which takes the proto over. Its external weights are in the folder."""
    graph, maps = proto.graph, {}
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.HasField("map_type") or value.type.sequence_type.elem_type.HasField("map_type"):
            maps[value.name] = value.type.SerializeToString()
            value.ClearField("type")
    graph.initializer.extend(_dense(sparse, folder) for sparse in graph.sparse_initializer)
    model = ir.from_proto(proto)
    ir.external_data.set_base_dir(model.graph, folder)
    model.meta[_MAPS] = maps
    return model


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """Return the model's proto. Weights that are in a file stay there."""
    return _with_maps(ir.serde.serialize_model(model), model)


def serialize(model: ir.Model) -> bytes:
    return bytes(to_proto(model).SerializeToString())


def save(model: ir.Model, folder: str) -> None:
    """Write the weights one at a time, into a file beside the model's."""
    path = os.path.join(folder, MODEL_FILE)
    ir.save(model, path, external_data=WEIGHTS_FILE, size_threshold_bytes=_LEAST_EXTERNAL)
    if model.meta.get(_MAPS):
        onnx.save(_with_maps(onnx.load(path, load_external_data=False), model), path)


def _with_maps(proto: onnx.ModelProto, model: ir.Model) -> onnx.ModelProto:
    for value in (*proto.graph.input, *proto.graph.output):
        if value.name in model.meta.get(_MAPS, ()):
            value.type.ParseFromString(model.meta[_MAPS][value.name])
    return proto


def _dense(sparse: onnx.SparseTensorProto, folder: str) -> onnx.TensorProto:
    values, at = (numpy_helper.to_array(tensor, folder) for tensor in (sparse.values, sparse.indices))
    dense = np.zeros(math.prod(sparse.dims), values.dtype)
    dense[at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), tuple(sparse.dims))] = values
    return numpy_helper.from_array(dense.reshape(sparse.dims), sparse.values.name)
