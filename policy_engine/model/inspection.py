"""Reads a model's graph."""

import io
import os
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from policy_engine.errors import ModelError
from policy_engine.model.ort_format import is_ort_format, read_outline
from policy_engine.model.weightless import without_weights
from policy_engine.types.model_info import ModelInfo, Tensor

PROTOBUF_LIMIT = 2**31
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_DAMAGE_HELP = "check that the file was downloaded or copied whole, and is an ONNX model"


def inspect_model(model: str | os.PathLike[str] | bytes, folder: str | None = None) -> ModelInfo:
    """What a model's graph says about it. `folder` holds the external data of a model given as bytes."""
    if not isinstance(model, bytes):
        model = os.fspath(model)
        folder = folder or os.path.dirname(os.path.abspath(model))
    proto = parse(model)
    graph = proto.graph
    tensors = list(_tensors(proto))
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {sparse.values.name for sparse in graph.sparse_initializer}
    inputs = [_describe(value) for value in graph.input]
    outputs = tuple(_describe(value) for value in graph.output)
    external = _external_files(tensors, folder)
    dtypes = {_dtype_name(tensor.data_type) for tensor in tensors}
    dtypes |= {value.dtype for value in (*inputs, *outputs)}
    return ModelInfo(
        size=(len(model) if isinstance(model, bytes) else os.path.getsize(model)) + sum(external.values()),
        ops=tuple(sorted({node.op_type for node in all_nodes(proto)})),
        dtypes=tuple(sorted(dtypes)),
        inputs=tuple(value for value in inputs if value.name not in weights),
        optional_inputs=tuple(value for value in inputs if value.name in weights),
        outputs=outputs,
        external_files=tuple(sorted(external)),
        ort_format=not proto.opset_import,
        drops_out=_may_drop_out(proto),
    )


def _may_drop_out(proto: Any) -> bool:
    """Return whether a Dropout's `training_mode` is anything but a constant false."""
    constants = {tensor.name: tensor for tensor in proto.graph.initializer}
    constants |= {
        node.output[0]: node.attribute[0].t
        for node in all_nodes(proto)
        if node.op_type == "Constant" and node.attribute
    }
    modes = {
        name for node in all_nodes(proto) if node.op_type == "Dropout" for name in node.input[2:] if name
    }
    return any(
        name not in constants or any(constants[name].raw_data) or any(constants[name].int32_data)
        for name in modes
    )


def count_segments(model: str | bytes, by_name: Mapping[str, bool], by_op: Mapping[str, bool]) -> int:
    """How often the worst dependency path enters a provider that takes nodes one by one.

    The maps say whether a node went to the provider. ORT reports nodes after it has fused and renamed
    some, so a node that neither map knows continues the segment before it.
    """
    reached: dict[str, tuple[int, bool]] = {}
    worst = 1
    for node in parse(model).graph.node:
        before = [reached[name] for name in node.input if name in reached]
        taken = by_name.get(node.name, by_op.get(node.op_type))
        if taken is None:
            if not before:
                continue
            state = max(before)
        elif taken:
            state = (max((count + (not inside) for count, inside in before), default=1), True)
        else:
            state = (max((count for count, _ in before), default=0), False)
        reached.update(dict.fromkeys(node.output, state))
        worst = max(worst, state[0])
    return worst


def parse(model: str | bytes, weights: bool = False) -> Any:
    """A model's `onnx.ModelProto`, from its path or bytes. Raises ModelError where it cannot be read.

    Large weights are empty unless asked for. An .ort model gives only its outline, which has no opset.
    """
    import onnx  # slow, so only what reads a graph pays for it
    from google.protobuf.message import DecodeError

    label, proto = "the model" if isinstance(model, bytes) else model, onnx.ModelProto()
    try:
        with _open(model) as file:
            start = file.read(32)
            file.seek(0)
            if is_ort_format(start):
                read_outline(file.read(), proto.graph)
            else:
                proto.ParseFromString(file.read() if weights else without_weights(file))
    except (DecodeError, ValueError):
        proto.Clear()
    except OSError as error:
        raise ModelError(f"cannot read the model {label}: {error.strerror}") from error
    if not start:
        raise ModelError(f"{label} is empty", _DAMAGE_HELP)
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(
            f"{label} is a Git LFS pointer, not a model", "fetch the real file with `git lfs pull`"
        )
    if not (proto.graph.output and (proto.opset_import or is_ort_format(start))):
        raise ModelError(f"{label} is not an ONNX model, or is truncated", _DAMAGE_HELP)
    return proto


def all_nodes(proto: Any) -> Iterator[Any]:
    """Every node of a model, in subgraphs and functions too."""
    pending = deque([proto.graph, *proto.functions])
    while pending:
        for node in pending.popleft().node:
            yield node
            pending.extend(subgraphs(node))


def _open(model: str | bytes) -> BinaryIO:
    if isinstance(model, bytes):
        return io.BytesIO(model)
    if os.path.getsize(model) >= PROTOBUF_LIMIT:
        raise ModelError(f"{model} is over ONNX's limit of 2 GiB", "save its weights as external data")
    return open(model, "rb")


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def _tensors(proto: Any) -> Iterator[Any]:
    graphs = [proto.graph]
    for node in all_nodes(proto):
        graphs.extend(subgraphs(node))
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
    for graph in graphs:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)


def _external_files(tensors: list[Any], folder: str | None) -> dict[str, int]:
    needed: dict[str, int] = {}
    for tensor in tensors:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if tensor.data_location == tensor.EXTERNAL and "location" in entries:
            end = sum(int(text) for key in ("offset", "length") if (text := entries.get(key, "")).isdecimal())
            needed[entries["location"]] = max(end, needed.get(entries["location"], 0))
    if needed and folder is None:
        raise ModelError(
            "the model has external data, which cannot be found from bytes", "pass the model's path"
        )
    sizes = {}
    for name, end in needed.items():
        path = os.path.join(folder or "", name)
        if not os.path.isfile(path):
            raise ModelError(f"the model's external data {path} is missing", "keep it beside the model")
        sizes[name] = os.path.getsize(path)
        if sizes[name] < end:
            raise ModelError(f"the model's external data {path} is truncated: {sizes[name]} of {end} bytes")
    return sizes


def _dtype_name(code: int) -> str:
    from onnx import TensorProto

    known = TensorProto.DataType.DESCRIPTOR.values_by_number.get(code)
    name = known.name.lower() if known else f"type{code}"
    return _NUMPY_NAMES.get(name, name)


def _describe(value: Any) -> Tensor:
    kind = value.type.WhichOneof("value") or "unknown"
    if kind != "tensor_type":
        return Tensor(value.name, kind.removesuffix("_type"), None)
    tensor = value.type.tensor_type
    sizes = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return Tensor(value.name, _dtype_name(tensor.elem_type), sizes if tensor.HasField("shape") else None)
