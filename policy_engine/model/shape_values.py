"""Follows the small integer values in which a graph computes its shapes. Pure."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

CONTENTS = "contents"  # the key, in a value's `meta`, of its elements
FEW = 16  # elements of a value that may hold sizes or axes
Size = int | ir.SymbolicDim  # a symbol is never negative
Contents = tuple[Size | None, ...]  # None for an element that nothing is known of

_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)


def contents_of(value: ir.Value | None) -> Contents | None:
    """Return the elements of a scalar or a short vector of integers, or None for any other value."""
    if value is None or value.dtype not in _TYPES or value.shape is None or len(value.shape) > 1:
        return None
    length = value.shape[0] if value.shape else 1
    if not isinstance(length, int) or length > FEW:
        return None
    if value.const_value is not None and not value.is_graph_input():
        return tuple(map(int, value.const_value.numpy().ravel()))
    return value.meta.get(CONTENTS) or (None,) * length


def evaluate(node: ir.Node) -> Contents | None:
    """Return the elements of a node's output, where they follow from its inputs' shapes and contents."""
    if node.domain or not node.inputs or (first := node.inputs[0]) is None:
        return None
    if node.op_type == "Shape" and first.shape is not None:
        return first.shape[node.attributes.get_int("start") : node.attributes.get_int("end")]
    given: list[Any] = [contents_of(value) for value in node.inputs]
    if None in given:
        return None
    elements: Contents = given[0]
    are_fixed = all(isinstance(number, int) for others in given[1:] for number in others)
    match node.op_type:
        case "Identity" | "Reshape" | "Squeeze" | "Unsqueeze":
            return elements
        case "Cast" if node.outputs[0].dtype != ir.DataType.BOOL:
            return tuple(None if isinstance(n, int) and abs(n) >= 2**31 else n for n in elements)
        case "Concat":
            return tuple(element for part in given for element in part)
        case "Gather" if are_fixed and all(-len(elements) <= index < len(elements) for index in given[1]):
            return tuple(elements[index] for index in given[1])
        case "Slice" if are_fixed and len(given) > 2 and given[4:] in ([], [(1,)]):
            return elements[given[1][0] : given[2][0]]
        case op if op in _BY_ELEMENT and len({len(part) for part in given} - {1}) <= 1 and all(given):
            length = max(map(len, given))
            return tuple(map(_BY_ELEMENT[op], *(part * (length // len(part)) for part in given)))
    return None


@functools.cache
def combine(operation: Callable[[Any, Any], Any], one: Size | None, other: Size | None) -> Size | None:
    """Return a sum, a product or a quotient that leaves no rest. None stands for the unknown."""
    if one is None or other is None or any(isinstance(n, int) and n < 0 for n in (one, other)):
        return None
    result = operation(one, other)
    if isinstance(result, ir.SymbolicDim):
        return int(str(result)) if str(result).isdecimal() else result
    return int(result)


def _quotient(one: Size | None, other: Size | None) -> Size | None:
    if not isinstance(other, int) or other <= 0:
        return None
    result = one // other if isinstance(one, int) and one >= 0 else combine(operator.truediv, one, other)
    return None if "/" in str(result) else result  # it would be rounded


def _equal(one: Size | None, other: Size | None) -> int | None:
    if one is None or other is None:
        return None
    fixed = [number for number in (one, other) if isinstance(number, int)]
    return int(one == other) if one == other or len(fixed) == 2 or min(fixed, default=0) < 0 else None


_BY_ELEMENT: dict[str, Callable[..., Size | None]] = {
    "Add": functools.partial(combine, operator.add),
    "Mul": functools.partial(combine, operator.mul),
    "Div": _quotient,
    "Equal": _equal,
    "Where": lambda holds, one, other: {1: one, 0: other}.get(holds),
}
