"""What ORT's basic optimization does to a graph: folding, fusing, and dropping what repeats."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from .values import Node, Value

_SMALL = 1024  # elements; larger constants are never shapes or attributes
_NEVER_FOLDED = ("DequantizeLinear", "If", "Loop", "Scan", "Random", "Multinomial", "Bernoulli")
_INTO_CONV = ("Add", "Mul", "BatchNormalization")


class Optimizer:
    """Reads a graph's nodes in order, and keeps in `nodes` those that ORT would, its subgraphs' too."""

    def __init__(
        self, model: Any, graph: Any, types: Mapping[str, Any] = {}, outer: Mapping[str, Value] = {}
    ) -> None:
        """A subgraph is given the types around it, and the outer values that it reads."""
        self._model = model
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._types = dict(types)
        self._values = dict(outer)
        self._readers = Counter[str]()
        self._computed: dict[object, list[Value]] = {}
        self.nodes: list[Node] = []
        self._read(graph)

    def _read(self, graph: Any) -> None:
        self._types |= {info.name: info.type for info in (*graph.value_info, *graph.output, *graph.input)}
        self._values |= {info.name: _value(info.type) for info in graph.input}
        self._readers.update(info.name for info in graph.output)
        self._readers.update(name for node in graph.node for name in reads(node))
        for tensor in graph.initializer:
            self._constant(tensor.name, tensor)
        for proto in graph.node:
            self._add(proto)

    def _constant(self, name: str, tensor: Any) -> None:
        self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        self._values[name] = value = _value(self._types[name])
        value.is_constant = True
        if math.prod(tensor.dims) <= _SMALL and not tensor.external_data:
            with contextlib.suppress(ValueError, TypeError):
                value.data = numpy_helper.to_array(tensor)

    def _add(self, proto: Any) -> None:
        attributes = {field.name: _attribute(field) for field in proto.attribute}
        if proto.op_type == "Constant" and "value" in attributes:
            self._constant(proto.output[0], attributes["value"])
            return
        inputs = [self._values.setdefault(name, Value()) if name else None for name in reads(proto)]
        node = Node(proto.op_type, self._infer(proto), attributes, inputs)
        outputs = [_value(self._types.get(name)) for name in proto.output if name]
        twin = (proto.op_type, *map(id, inputs), *(field.SerializeToString() for field in proto.attribute))
        if node.op == "If" and (condition := node.numbers(0)):
            outputs = self._inline(proto, attributes["then_branch" if condition[0] else "else_branch"])
        elif self._is_foldable(node):
            self._fold(proto, node, outputs)
        elif self._vanishes(proto, node, outputs):
            outputs = [node.first, *outputs[1:]]
        elif fusable := self._product_and_bias(proto, node):
            outputs = [self._fuse_into_gemm(*fusable, node.version, outputs[0])]
        elif len(self._computed.get(twin, ())) == len(outputs) and not node.op.startswith(_NEVER_FOLDED):
            outputs = self._computed[twin]
        else:
            node.outputs = self._computed[twin] = outputs
            self.nodes.append(node)
            for value in outputs:
                value.producer = node
            for graph in bodies(proto):
                self._add_body(graph)
        self._values.update(zip(filter(None, proto.output), outputs, strict=True))

    def _add_body(self, graph: Any) -> None:
        body = object()
        # Nothing is fused across the border of a subgraph.
        outer = {name: replace(self._values[name], producer=None) for name in _outer_names(graph)}
        for node in Optimizer(self._model, graph, self._types, outer).nodes:
            node.body = node.body or body
            self.nodes.append(node)

    def _inline(self, proto: Any, branch: Any) -> list[Value]:
        """An If on a constant gives way to the branch that it takes."""
        self._readers.subtract(reads(proto))
        self._read(branch)
        pairs = [(name, info.name) for name, info in zip(proto.output, branch.output, strict=True) if name]
        self._types |= {name: self._types[inner] for name, inner in pairs}
        return [self._values.setdefault(inner, Value()) for _, inner in pairs]

    def _infer(self, proto: Any) -> int:
        """With the constants that folding has found since the whole model was inferred."""
        version = 1
        with contextlib.suppress(Exception):
            schema = onnx.defs.get_schema(proto.op_type, self._opsets[proto.domain], proto.domain)
            version, names = schema.since_version, list(filter(None, proto.input))
            data = {name: numpy_helper.from_array(array) for name, array in self._arrays(names).items()}
            types = {name: self._types[name] for name in names}
            inferred = shape_inference.infer_node_outputs(
                schema, proto, types, data, None, list(self._model.opset_import), self._model.ir_version
            )
            for name, found in inferred.items():
                if _knowledge(_value(found)) >= _knowledge(_value(self._types.get(name))):
                    self._types[name] = found
        return version

    def _arrays(self, names: list[str]) -> dict[str, Any]:
        return {name: self._values[name].data for name in names if self._values[name].data is not None}

    def _is_foldable(self, node: Node) -> bool:
        if node.op in ("Shape", "Size"):
            return node.first.is_static
        return all(value.is_constant for value in node.given) and not node.op.startswith(_NEVER_FOLDED)

    def _fold(self, proto: Any, node: Node, outputs: list[Value]) -> None:
        for value in outputs:
            value.is_constant = True
        if any(value.shape and math.prod(size or 1 for size in value.shape) > _SMALL for value in outputs):
            return
        with contextlib.suppress(Exception):
            feeds = self._arrays(list(filter(None, proto.input)))
            if node.op in ("Shape", "Size"):
                feeds = {proto.input[0]: np.broadcast_to(0, [size or 0 for size in node.first.shape or ()])}
            declare = helper.make_empty_tensor_value_info
            graph = helper.make_graph(
                [proto], "", list(map(declare, feeds)), list(map(declare, proto.output))
            )
            results: Any = ReferenceEvaluator(graph, opsets=self._opsets).run(None, feeds)
            for index, (name, array) in enumerate(zip(proto.output, results, strict=True)):
                self._constant(name, numpy_helper.from_array(array))
                outputs[index] = self._values[name]

    def _vanishes(self, proto: Any, node: Node, outputs: list[Value]) -> bool:
        if node.op in ("Identity", "Dropout") or (node.op == "Cast" and outputs[0].dtype == node.first.dtype):
            return True
        conv, others = node.first.producer, node.given[1:]
        return (
            node.op in _INTO_CONV
            and bool(conv and conv.op == "Conv" and conv.has_constant(1, 2))
            and self._readers[proto.input[0]] == 1
            and all(value.is_constant for value in others)
            and all(_fits_channels(node, value) for value in others)
        )

    def _product_and_bias(self, proto: Any, node: Node) -> tuple[Node, Value] | None:
        if node.op != "Add":
            return None
        for name, value, bias in zip(proto.input, node.given, reversed(node.given), strict=False):
            product = value.producer
            if product and product.op == "MatMul" and self._readers[name] == 1:
                left, right = product.first, product.given[-1]
                is_float = str(left.dtype).startswith("float")
                fits = right.rank == 2 and bias.shape == (right.shape or ())[1:]
                if is_float and fits and (left.rank == 2 or left.is_static):
                    return product, bias
        return None

    def _fuse_into_gemm(self, product: Node, bias: Value, version: int, result: Value) -> Value:
        """A product of a higher rank is flattened on the way in, and restored on the way out."""
        self.nodes.remove(product)
        left, shape = product.first, Value("int64", (2,), is_constant=True)
        if left.rank == 2:
            return self._append("Gemm", version, [*product.given, bias], result)
        *leading, depth = left.shape or (1,)
        rows = math.prod(size or 0 for size in leading)
        if (key := ("flattened", id(left))) not in self._computed:
            flat = Value(left.dtype, (rows, depth))
            self._computed[key] = [self._append("Reshape", version, [left, shape], flat)]
        inputs = [*self._computed[key], *product.given[1:], bias]
        flat = Value(left.dtype, (rows, *(bias.shape or ())))
        self._append("Gemm", version, inputs, flat)
        return self._append("Reshape", version, [flat, shape], result)

    def _append(self, op: str, version: int, inputs: list[Value], output: Value) -> Value:
        output.producer = Node(op, version, {}, list(inputs), [output])
        self.nodes.append(output.producer)
        return output


def _fits_channels(node: Node, constant: Value) -> bool:
    """Whether it holds one number for each channel, or for a product, one for all."""
    if node.op == "BatchNormalization" or (node.op == "Mul" and constant.shape == ()):
        return True
    shape, spatial = constant.shape or (), (node.first.rank or 4) - 2
    channels = node.first.shape[1] if node.first.shape else None
    return len(shape) > spatial and math.prod(size or 0 for size in shape) == shape[-spatial - 1] == channels


def bodies(node: Any) -> list[Any]:
    return [field.g for field in node.attribute if field.HasField("g")]


def reads(node: Any) -> Iterator[str]:
    yield from node.input
    for graph in bodies(node):
        yield from _outer_names(graph)


def _outer_names(graph: Any) -> list[str]:
    own = {"", *(name for node in graph.node for name in node.output)}
    own |= {value.name for value in (*graph.input, *graph.initializer)}
    return list(dict.fromkeys(name for node in graph.node for name in reads(node) if name not in own))


def _attribute(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute) if attribute.type else None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _value(described: Any) -> Value:
    if described is None or not described.HasField("tensor_type"):
        return Value()
    tensor = described.tensor_type
    sizes = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
        for dim in tensor.shape.dim
    )
    return Value(
        _dtype_name(tensor.elem_type) if tensor.elem_type else None,
        sizes if tensor.HasField("shape") else None,
    )


def _knowledge(value: Value) -> tuple[bool, bool, int]:
    return (
        value.dtype is not None,
        value.shape is not None,
        sum(size is not None for size in value.shape or ()),
    )


def _dtype_name(code: int) -> str:
    kinds = onnx.TensorProto.DataType
    name = kinds.Name(code).lower() if code in kinds.values() else f"type{code}"
    return {"float": "float32", "double": "float64"}.get(name, name)
