"""Infers shapes with symbols for the open sizes. Two sizes are equal only if they are so in every run."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from policy_engine.model.graphs import constant_of, inner_graphs
from policy_engine.model.shape_values import CONTENTS, FEW, Size, combine, contents_of, evaluate

_COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_BROADCASTING = (*_COMPARING, "Add", "And", "Div", "Max", "Min", "Mul", "Or", "Pow", "Sub", "Sum", "Where")
_ORT_ACTIVATIONS = ("BiasGelu", "FastGelu", "Gelu", "QuickGelu")
_TO_THE_END = 2**31 - 1  # ORT takes such an end of a Slice for the end of any axis
Sizes = Sequence[Size | None]  # None for a size that nothing is known of


def infer_shapes(model: ir.Model, alike: Sequence[ir.Value] = ()) -> None:
    """Give each value its type and shape, and a small integer one its `meta["contents"]`, where known.

    Of the stated sizes only the inputs' fixed ones count, since ORT enforces no others, and no names.
    The inputs in `alike` are assumed to share their first two sizes.
    """
    inference = _Inference(model)
    leading = [inference.new_size(), inference.new_size()]
    for value in model.graph.inputs:
        if not isinstance(value.type, ir.TensorType):  # the elements of a sequence need not be alike
            value.shape = None
        if value.shape is not None:
            sizes: list[Size | None] = [
                size if isinstance(size, int) and size > 0 else None for size in value.shape
            ]
            if value in alike:
                sizes[:2] = [size or shared for size, shared in zip(sizes, leading, strict=False)]
            inference.assign(value, sizes)
    inference.visit(model.graph)


class _Inference:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._names = (f"size{n}" for n in itertools.count())
        self._broadcasts: dict[frozenset[Size], Size] = {}  # by the sizes that meet in each
        self._parts: dict[Size, frozenset[Size]] = {}  # the reverse
        self._uncapped: dict[Size, Size] = {}  # for min(n, size) with a fixed n, that size

    def new_size(self) -> Size:
        return ir.SymbolicDim(next(self._names))

    def assign(self, value: ir.Value, sizes: Sizes | None) -> None:
        known = sizes and [self.new_size() if size is None else size for size in sizes]
        value.shape = None if known is None or value.type is None else ir.Shape(known)

    def visit(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if value.const_value is not None and not value.is_graph_input():
                value.dtype, value.shape = value.const_value.dtype, ir.Shape(value.const_value.shape.numpy())
        for node in graph:
            for inner in inner_graphs(node):
                for value in inner.inputs[2 * (node.op_type == "Loop") :]:  # its first two never change
                    value.shape = None
                self.visit(inner)
            shapes = self._by_onnx(node)
            if node.domain == "" and (sizes := self._refined(node, shapes[0])) is not None:
                shapes[0] = sizes
            elif node.domain == "com.microsoft" and node.op_type in _ORT_ACTIVATIONS and node.inputs[0]:
                shapes[0] = None if node.inputs[0].shape is None else list(node.inputs[0].shape)
            for value, shape in zip(node.outputs, shapes, strict=True):
                self.assign(value, shape)
                value.meta[CONTENTS] = evaluate(node) if shape is not None and len(shape) < 2 else None

    def _by_onnx(self, node: ir.Node) -> list[Sizes | None]:
        """Return the shapes that ONNX's own inference finds for one node, and set the types."""
        inputs = {str(value.name): value for value in node.inputs if value}
        found: dict[str, onnx.TypeProto] = {}
        version = self._model.opset_imports.get(node.domain, 0)
        if onnx.defs.has(node.op_type, version, node.domain) and not any(inner_graphs(node)):
            schema = onnx.defs.get_schema(node.op_type, version, node.domain)
            types = {name: ir.serde.serialize_value(value).type for name, value in inputs.items()}
            data = {name: small for name, value in inputs.items() if (small := _small_constant(value))}
            try:
                proto = ir.serde.serialize_node(node)
                found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
            except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
                pass  # an input's type is unknown, or ORT takes more than the standard does
        symbols = {str(size): size for value in inputs.values() for size in value.shape or ()}
        shapes: list[Sizes | None] = []
        for value in node.outputs:
            tensor = found.get(str(value.name), onnx.TypeProto()).tensor_type
            if tensor.elem_type:
                value.dtype = ir.DataType(tensor.elem_type)
            sizes = [
                dim.dim_value if dim.dim_value > 0 else symbols.get(dim.dim_param) for dim in tensor.shape.dim
            ]
            shapes.append(_as_in_ort(node, sizes) if tensor.HasField("shape") else None)
        return shapes

    def _refined(self, node: ir.Node, found: Sizes | None) -> Sizes | None:
        """Return the first output's shape, for the operators where ONNX loses the symbols."""
        shapes: list[Any] = [value and value.shape for value in node.inputs]
        contents: list[Any] = [contents_of(value) for value in node.inputs]
        if node.op_type == "If":
            one, another = (graph.outputs[0] for graph in inner_graphs(node))
            node.outputs[0].type, then, other = one.type or node.outputs[0].type, one.shape, another.shape
            if then is None or other is None or len(then) != len(other):
                return None
            return [size if size == same else None for size, same in zip(then, other, strict=True)]
        if node.op_type == "Conv" and found is None and shapes[1] is not None:
            return [None, shapes[1][0], *[None] * (len(shapes[1]) - 2)]
        if node.op_type == "Reshape" and len(contents) > 1 and contents[1] is not None:
            return self._reshaped(shapes[0], contents[1], bool(node.attributes.get_int("allowzero")))
        if not shapes or any(value and value.shape is None for value in node.inputs):
            return None
        match node.op_type:
            case op if op in _BROADCASTING and self._model.opset_imports[""] >= 7:
                return self._broadcast(shapes)
            case "MatMul" if min(map(len, shapes)) > 1:
                return [*self._broadcast([shape[:-2] for shape in shapes]), shapes[0][-2], shapes[1][-1]]
            case "Expand" if contents[1] is not None:
                return self._broadcast([shapes[0], [size or self.new_size() for size in contents[1]]])
            case "Tile" if contents[1] is not None and len(contents[1]) == len(shapes[0]):
                return [_product(pair) for pair in zip(shapes[0], contents[1], strict=True)]
            case "ConstantOfShape":
                return contents[0]  # type: ignore[no-any-return]
            case "Range" if contents[::2] == [(0,), (1,)] and contents[1] and found == [None]:
                return [size if isinstance(size, ir.SymbolicDim) else None for size in contents[1]]
            case "Slice" if len(contents) > 3 and None not in contents[1:]:
                return self._sliced(shapes[0], found, *contents[1:])
        return None

    def _reshaped(self, shape: Sizes | None, target: Sizes, allows_zero: bool) -> Sizes:
        sizes = [
            (shape[axis] if shape and axis < len(shape) else None) if size == 0 and not allows_zero else size
            for axis, size in enumerate(target)
        ]
        if -1 in sizes:
            others = [size for size in sizes if size != -1]
            is_known = shape is not None and all(others)
            sizes[sizes.index(-1)] = (
                combine(operator.truediv, _product(shape or ()), _product(others)) if is_known else None
            )
        return sizes

    def _sliced(
        self, shape: Sizes, found: Sizes | None, starts: Sizes, ends: Sizes, axes: Any, steps: Sizes = ()
    ) -> Sizes | None:
        if not all(isinstance(axis, int) and -len(shape) <= axis < len(shape) for axis in axes):
            return None
        sizes = list(shape)
        for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=False):
            size, sizes[axis] = shape[axis], found[axis] if found else None
            if (start, step) != (0, 1):
                continue
            if end == size or (isinstance(end, int) and end >= _TO_THE_END):
                sizes[axis] = size
            elif isinstance(size, int) and isinstance(end, ir.SymbolicDim):  # as from a table of positions
                sizes[axis] = capped = self.new_size()
                self._uncapped[capped] = end
        return sizes

    def _broadcast(self, shapes: Sequence[Sequence[Size]]) -> list[Size]:
        columns = itertools.zip_longest(*(list(shape)[::-1] for shape in shapes), fillvalue=1)
        return [self._meet({*column} - {1}) for column in columns][::-1]

    def _meet(self, sizes: set[Size]) -> Size:
        fixed = [size for size in sizes if isinstance(size, int)]
        if fixed or not sizes:
            return max(fixed, default=1)
        parts = frozenset[Size]().union(*(self._parts.get(size, {size}) for size in sizes))
        parts = frozenset(part for part in parts if self._uncapped.get(part) not in parts)
        if len(parts) == 1:
            return next(iter(parts))
        if parts not in self._broadcasts:
            self._broadcasts[parts] = size = self.new_size()
            self._parts[size] = parts
        return self._broadcasts[parts]


def _as_in_ort(node: ir.Node, sizes: Sizes) -> Sizes:
    """Forget the sizes that ORT may round in another way than ONNX does."""
    given = node.attributes
    if node.op_type.endswith("Pool"):
        is_dilated = max(given.get_ints("dilations", [1])) > 1 and given.get_string("auto_pad", "") != ""
        return [*sizes[:2], *[None] * len(sizes[2:])] if given.get_int("ceil_mode") or is_dilated else sizes
    if node.op_type not in ("Resize", "Upsample"):
        return sizes
    if len(node.inputs) > 3 and node.inputs[3]:
        is_exact = [given.get_string("keep_aspect_ratio_policy", "stretch") == "stretch"] * len(sizes)
    elif (scales := constant_of([*filter(None, node.inputs)][-1])) is not None and "axes" not in given:
        is_exact = list(scales % 1 == 0)
    else:
        is_exact = [False] * len(sizes)
    return [size if exact else None for size, exact in zip(sizes, is_exact, strict=False)]


def _product(sizes: Iterable[Size | None]) -> Size | None:
    product: Size | None = 1
    for size in sizes:
        product = combine(operator.mul, product, size)
    return product


def _small_constant(value: ir.Value) -> onnx.TensorProto | None:
    """Return a value that may hold sizes, axes or scales, if it is the same in every run."""
    tensor, contents = value.const_value, contents_of(value)
    if tensor is not None and not value.is_graph_input() and tensor.size <= FEW:
        return onnx.numpy_helper.from_array(tensor.numpy())
    if contents and value.shape is not None and value.dtype and all(isinstance(n, int) for n in contents):
        return onnx.numpy_helper.from_array(
            np.array(contents, value.dtype.numpy()).reshape(value.shape.numpy())
        )
    return None
