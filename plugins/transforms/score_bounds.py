"""Bounds the scores of an attention from its weights, to tell whether a mask such as -10,000 outweighs them.

A normalized vector of n numbers is no longer than the root of n, whatever the model's input. Queries and
keys are linear in such a vector, and a score is no larger than the product of their lengths.
"""

import math

import numpy as np
import onnx_ir as ir

from .padding_analysis import Mask
from .reading import Floats, floats, inputs_of, integers, optional_input, producer, sizes_of
from .selection import selection_of


def largest_score(mask: Mask) -> float:
    """Return how far a score can be from what the mask makes of 0. It is infinite where that is unknown."""
    product = producer(mask.scores, "MatMul")
    if not product or min(len(sizes_of(value)) for value in product.inputs) < 2:
        return math.inf
    queries, keys = inputs_of(product)
    factors = [_longest(queries, -1), _longest(keys, -2), *(_scaled(node)[1] for node in mask.scalings)]
    return math.inf if math.inf in factors else math.prod(factors)


def _longest(value: ir.Value, axis: int) -> float:
    """Return a bound on the length of a value's vectors along an axis, which is counted from the end."""
    if (node := producer(value, "Transpose")) and (order := node.attributes.get_ints("perm")):
        return _longest(inputs_of(node)[0], order[axis] - len(order))
    if node := producer(value, "Mul", "Div"):
        source, factor = _scaled(node)
        return factor * _longest(source, axis) if factor < math.inf else math.inf
    if (node := producer(value, "Reshape")) and axis == -1 and sizes_of(value):
        size = sizes_of(value)[-1]
        return _longest_head(inputs_of(node)[0], size) if isinstance(size, int) else math.inf
    return math.inf


def _longest_head(projection: ir.Value, size: int) -> float:
    """Return a bound on the length of each `size` neighbouring outputs of a linear layer."""
    value, bias = _split_off(projection, "Add", 0)
    product = producer(value, "MatMul")
    weights = floats(product.inputs[1]) if product else None
    if product is None or weights is None or weights.ndim != 2 or weights.shape[1] % size:
        return math.inf
    normalization = _scale_and_shift(inputs_of(product)[0])
    if normalization is None or bias.size not in (1, weights.shape[1]):
        return math.inf
    (scale, shift), width = normalization, len(weights)
    heads = (weights.T * scale.astype(np.float64)).reshape(-1, size, width)
    stretches = np.sqrt(np.linalg.eigvalsh(heads @ heads.swapaxes(1, 2))[:, -1])
    centres = ((weights.T * shift).sum(axis=1) + bias).reshape(-1, size)
    return float(np.max(math.sqrt(width) * stretches + np.linalg.norm(centres, axis=1)))


def _scale_and_shift(value: ir.Value) -> tuple[Floats, Floats] | None:
    """Return those of a layer normalization over the last axis, as one node or spelt out."""
    if node := producer(value, "Gather", "Slice"):  # as `hoist-selection` leaves the last layer's queries
        selection, source = selection_of(node), inputs_of(node)[0]
        return _scale_and_shift(source) if selection and selection.axis < len(sizes_of(source)) - 1 else None
    if (node := producer(value, "LayerNormalization")) and value is node.outputs[0]:
        given = optional_input(node, 2)
        scale, shift = floats(node.inputs[1]), floats(given) if given else np.zeros(1, np.float32)
        is_by_token = node.attributes.get_int("axis", -1) in (-1, len(sizes_of(value)) - 1)
        if scale is None or shift is None or not is_by_token or max(scale.ndim, shift.ndim) > 1:
            return None
        return (scale, shift) if node.attributes.get_float("epsilon", 0) >= 0 else None
    unshifted, shift = _split_off(value, "Add", 0)
    normalized, scale = _split_off(unshifted, "Mul", 1)
    return (scale, shift) if _is_normalized(normalized) else None


def _is_normalized(value: ir.Value) -> bool:
    """Return whether a value is `x / sqrt(mean(x ** 2) + epsilon)`, over its last axis."""
    quotient = producer(value, "Div")
    root = quotient and producer(quotient.inputs[1], "Sqrt")
    if not (quotient and root):
        return False
    variance, epsilon = _split_off(inputs_of(root)[0], "Add", 0)
    mean = producer(variance, "ReduceMean")
    square = mean and producer(mean.inputs[0], "Pow")
    if not (mean and square and square.inputs[0] is quotient.inputs[0] and epsilon.min() >= 0):
        return False
    exponent, axes = floats(square.inputs[1]), integers(mean, 1, "axes")
    is_by_token = axes in ([-1], [len(sizes_of(value)) - 1]) and mean.attributes.get_int("keepdims") != 0
    return is_by_token and exponent is not None and bool((exponent == 2).all())


def _split_off(value: ir.Value, op: str, neutral: float) -> tuple[ir.Value, Floats]:
    """Return what a constant vector was added to or multiplied by, and that vector, which may be neutral."""
    if node := producer(value, op):
        for source, other in (inputs_of(node), inputs_of(node)[::-1]):
            if (vector := floats(other)) is not None and vector.ndim <= 1:
                return source, vector
    return value, np.full(1, neutral, np.float32)


def _scaled(node: ir.Node) -> tuple[ir.Value, float]:
    """Return what a `Mul` or `Div` scales by one number, and by how much: without limit for any other."""
    source, number = _split_off(node.outputs[0], node.op_type, math.inf)
    if number.size != 1 or not 0 < (size := abs(number.item())) < math.inf:
        return source, math.inf
    if node.op_type == "Mul":
        return source, size
    return source, 1 / size if source is node.inputs[0] else math.inf
