"""What rules ask about the values and nodes of a graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from policy_engine.plugin import constant_of

Size = int | ir.SymbolicDim
Floats = NDArray[np.float32]
FINAL = "final"  # in the `meta` of a node that was chosen by measuring, which no rule looks at again


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", 0)


def nodes_of(model: ir.Model, *ops: str, since: int) -> Iterator[ir.Node]:
    """Yield the standard nodes of these types, or of any, in subgraphs too, but for those that are final.

    A model before the opset `since` has none.
    """
    for node in list(model.graph.all_nodes()) if opset_of(model) >= since else ():
        is_open = node.graph is not None and FINAL not in node.meta  # a rule may have removed it meanwhile
        if is_open and is_one_of(node, *ops or [node.op_type]):
            yield node


def is_one_of(node: ir.Node, *ops: str) -> bool:
    return node.domain == "" and node.op_type in ops


def has_body(node: ir.Node) -> bool:
    return any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())


def inputs_of(node: ir.Node) -> list[ir.Value]:
    """Return the inputs that are given."""
    return [value for value in node.inputs if value is not None]


def optional_input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def producer(value: ir.Value | None, *ops: str) -> ir.Node | None:
    """Return the node that makes a value, if it is of these types."""
    node = value and value.producer()
    return node if node and is_one_of(node, *ops) else None


def private_producer(value: ir.Value | None, *ops: str) -> ir.Node | None:
    """As `producer`, if the value has one reader, in its own graph."""
    if value is None or value.is_graph_output() or len(value.uses()) != 1:
        return None
    return producer(value, *ops) if value.consumers()[0].graph is value.graph else None


def attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def sizes_of(value: ir.Value | None) -> tuple[Size, ...]:
    """Return a value's shape. It is empty for a scalar, and where even the rank is unknown."""
    return tuple(value.shape or ()) if value else ()


def contents_of(value: ir.Value) -> tuple[Size, ...] | None:
    """Return the elements of a small integer value that a node computes, if all are known."""
    contents = value.meta.get("contents")
    return None if not contents or any(size is None for size in contents) else tuple(contents)


def is_constant(value: ir.Value) -> bool:
    return (value.is_initializer() and not value.is_graph_input()) or bool(producer(value, "Constant"))


def is_float(value: ir.Value | None) -> bool:
    return value is not None and value.dtype == ir.DataType.FLOAT


def floats(value: ir.Value | None) -> Floats | None:
    """Return a value's numbers, if it is a finite float32 constant."""
    array = constant_of(value) if is_float(value) else None
    return array if array is not None and array.size and np.isfinite(array).all() else None


def integers(node: ir.Node, index: int, attribute: str = "") -> list[int] | None:
    """Return a constant input, or the attribute that held it in older opsets."""
    if attribute in node.attributes:
        return list(node.attributes[attribute].as_ints())
    array = constant_of(optional_input(node, index))
    return None if array is None else [int(number) for number in array.ravel()]


def weights_of(conv: ir.Node) -> tuple[Floats, Floats] | None:
    """Return a convolution's kernel and bias, if both are float32 constants."""
    kernel = floats(conv.inputs[1])
    if kernel is None:
        return None
    if given := optional_input(conv, 2):
        bias = floats(given)
        return None if bias is None else (kernel, bias)
    is_transposed = conv.op_type == "ConvTranspose"
    channels = kernel.shape[1] * conv.attributes.get_int("group", 1) if is_transposed else len(kernel)
    return kernel, np.zeros(channels, np.float32)
