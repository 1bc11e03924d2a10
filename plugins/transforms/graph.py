"""What rewrites share: a model's main graph, in which a node can be replaced by others."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper, shape_inference

_STANDARD = ("", "ai.onnx")
_OLDEST_OPSET = 7  # before it, arithmetic broadcasts by other rules
_OVERRIDABLE_IR = 4  # before it, every weight is listed as an input, and none can be fed
_SMALL = 64  # numbers in a constant that may hold sizes or axes

Floats = NDArray[np.float32]
Shape = list[int | None]


def rewrite(
    model: ModelProto, ops: Sequence[str], replacement: Callable[["Graph", NodeProto], str | None]
) -> ModelProto | None:
    """Offer each node of those types, in order, to `replacement`. Return None if it takes none.

    It returns the last value that it added to the graph, which then stands for the node's output, or None.
    """
    graph, changed = Graph(model), False
    if graph.opset < _OLDEST_OPSET:
        return None
    for node in model.graph.node:
        graph.keep(node)
        if node.op_type in ops and node.domain in _STANDARD and (value := replacement(graph, node)):
            graph.replace(node, value)
            changed = True
    return graph.finish() if changed else None


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def is_padded(conv: NodeProto) -> bool:
    settings = attributes(conv)
    return any(settings.get("pads", ())) or settings.get("auto_pad", b"").startswith(b"SAME")


class Graph:
    """The nodes up to the one in hand. A pattern is matched backwards, from its last node."""

    def __init__(self, model: ModelProto) -> None:
        graph = model.graph
        self.opset = max(
            (opset.version for opset in model.opset_import if opset.domain in _STANDARD), default=0
        )
        self._model = model
        fed = {value.name for value in graph.input} if model.ir_version >= _OVERRIDABLE_IR else set()
        self._constants = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in fed}
        self._reads = Counter(_reads(graph))
        self._nodes: dict[int, NodeProto] = {}  # by identity, in running order
        self._producers: dict[str, NodeProto] = {}
        taken = set(_names(graph))
        self._fresh = (name for n in itertools.count() if (name := f"rewritten_{n}") not in taken)

    def floats(self, name: str) -> Floats | None:
        """Return a value's numbers, if it is a finite float32 constant."""
        tensor = self._constants.get(name)
        if tensor is None or tensor.data_type != TensorProto.FLOAT:
            return None
        array = numpy_helper.to_array(tensor)
        return array if array.size and np.isfinite(array).all() else None

    def weights(self, conv: NodeProto) -> tuple[Floats, Floats] | None:
        """Return a convolution's kernel and bias, if both are float32 constants."""
        kernel = self.floats(conv.input[1])
        if kernel is None:
            return None
        if len(conv.input) > 2 and conv.input[2]:
            bias = self.floats(conv.input[2])
            return None if bias is None else (kernel, bias)
        is_transposed = conv.op_type == "ConvTranspose"
        channels = kernel.shape[1] * attributes(conv).get("group", 1) if is_transposed else len(kernel)
        return kernel, np.zeros(channels, np.float32)

    def shape(self, name: str) -> Shape:
        """Return the sizes of one of the original's values. It is empty if even the rank is unknown."""
        return self._shapes.get(name, [])

    def producer(self, name: str, *ops: str) -> NodeProto | None:
        """Return the node that makes a value, if it is of those types."""
        node = self._producers.get(name)
        return node if node and node.op_type in ops and node.domain in _STANDARD else None

    def private_producer(self, name: str, *ops: str) -> NodeProto | None:
        """As `producer`, if the value has one reader only."""
        return self.producer(name, *ops) if self._reads[name] == 1 else None

    def add(self, op: str, *inputs: str | ArrayLike, **settings: Any) -> str:
        """Add a node and return its output. An input is a value's name, or the numbers of a new constant."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = next(self._fresh)
        self.keep(helper.make_node(op, names, [output], name=output, **settings))
        self._reads.update(names)
        return output

    def keep(self, node: NodeProto) -> None:
        self._nodes[id(node)] = node
        self._producers.update(dict.fromkeys(node.output, node))

    def replace(self, node: NodeProto, value: str) -> None:
        last = self._producers.pop(value)
        last.output[0] = node.output[0]
        self._producers[node.output[0]] = last
        self._remove(node)

    def finish(self) -> ModelProto:
        graph = self._model.graph
        nodes = list(self._nodes.values())
        graph.ClearField("node")
        graph.node.extend(nodes)
        unread = {name for name in self._constants if not self._reads[name]}
        fields: list[Any] = [graph.initializer, graph.input, graph.value_info]
        for field in fields:
            for index in reversed(range(len(field))):
                if field[index].name in unread:
                    del field[index]
        return self._model

    @functools.cached_property
    def _shapes(self) -> dict[str, Shape]:
        """Inferred from the inputs, whose sizes ORT enforces. Other stated sizes may be stale."""
        model = self._model
        outline = ModelProto(
            ir_version=max(model.ir_version, _OVERRIDABLE_IR), opset_import=model.opset_import
        )
        graph = outline.graph
        graph.node.extend(model.graph.node)
        graph.input.extend(value for value in model.graph.input if value.name not in self._constants)
        for dim in (dim for value in graph.input for dim in value.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                dim.Clear()
        for name, tensor in self._constants.items():
            if math.prod(tensor.dims) <= _SMALL:
                graph.initializer.append(tensor)
            else:
                graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
        # A kernel gives the rank, even after an operator that inference cannot follow.
        for node in graph.node:
            if node.op_type == "Conv" and node.domain in _STANDARD and node.input[1] in self._constants:
                kernel = self._constants[node.input[1]]
                sizes = [None, kernel.dims[0], *[None] * (len(kernel.dims) - 2)]
                graph.value_info.append(
                    helper.make_tensor_value_info(node.output[0], kernel.data_type, sizes)
                )
        graph = shape_inference.infer_shapes(outline).graph
        return {
            value.name: [dim.dim_value or None for dim in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info)
        }

    def _add_constant(self, numbers: ArrayLike) -> str:
        array, graph, name = np.asarray(numbers), self._model.graph, next(self._fresh)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        graph.initializer.append(numpy_helper.from_array(array, name))
        tensor = self._constants[name] = graph.initializer[-1]
        if self._model.ir_version < _OVERRIDABLE_IR:
            graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, array.shape))
        return name

    def _remove(self, node: NodeProto) -> None:
        del self._nodes[id(node)]
        for name in filter(None, node.input):
            self._reads[name] -= 1
            source = self._producers.get(name)
            if source and not any(self._reads[output] for output in source.output):
                self._remove(source)


def _nested(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _nested(inner)


def _reads(graph: GraphProto) -> Iterator[str]:
    for scope in _nested(graph):
        yield from (value.name for value in scope.output)
        for node in scope.node:
            yield from node.input


def _names(graph: GraphProto) -> Iterator[str]:
    for scope in _nested(graph):
        yield from (value.name for value in (*scope.input, *scope.value_info))
        yield from (tensor.name for tensor in scope.initializer)
        for node in scope.node:
            yield from (node.name, *node.output)
