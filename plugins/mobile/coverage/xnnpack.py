"""What ORT 1.24's XNNPACK provider asks of a node. It treats a subgraph like the main graph."""

from collections.abc import Sequence

from policy_engine.plugin import Candidate, Estimate, Facts

from . import resize
from .obstacles import (
    ATTRIBUTE,
    DYNAMIC,
    OPERATOR,
    OPSET,
    RANK,
    TO_FLOAT32,
    Obstacle,
    to_estimate,
    wrong_type,
)
from .quantized import as_units, scale_and_zero
from .values import Node

_CONVOLUTIONS, _POOLS = ("Conv", "ConvTranspose", "QLinearConv"), ("AveragePool", "MaxPool")
_RANKS = dict.fromkeys(_CONVOLUTIONS, (3, 4)) | dict.fromkeys((*_POOLS, "Resize"), (4,)) | {"Gemm": (1, 2)}
_OLDEST_VERSIONS = {"Conv": 11, "ConvTranspose": 11, "AveragePool": 7, "MaxPool": 8, "Resize": 10}
_MIXED = Obstacle("data-type", "weights of another type than the activations", "quantize both to int8")


def estimate(nodes: Sequence[Node], _candidate: Candidate, _facts: Facts) -> Estimate:
    obstacles: dict[Node, Obstacle | None] = {}
    for node in nodes:
        before = node.first.producer
        is_fused = (
            node.op in ("Relu", "Clip")
            and before
            and before.op in ("Conv", *_POOLS)
            and not obstacles[before]
        )
        obstacles[node] = None if is_fused and node.has_constant(1, 2) else _obstacle(node)
    in_units = (*_CONVOLUTIONS, *_POOLS, "Resize", "Softmax")
    return to_estimate(as_units(obstacles, in_units, ("uint8", "int8"), _fits_as_unit))


def _fits_as_unit(node: Node, quantize: Node) -> bool:
    if node.op in ("AveragePool", "Softmax") and node.first.stored.dtype != "uint8":
        return False
    scale, zero = scale_and_zero(quantize)
    return node.op != "Softmax" or (abs(scale - 1 / 256) <= 1e-4 and zero == 0)


def _obstacle(node: Node) -> Obstacle | None:
    if node.op not in (*_RANKS, "MatMul", "Softmax"):
        return OPERATOR
    if node.first.dtype not in ("float32", "uint8", "int8"):
        return wrong_type(node.first.dtype, f"{TO_FLOAT32}: only some builds of XNNPACK take float16")
    if (shape := node.first.shape) is None:
        return DYNAMIC
    if len(shape) not in _RANKS.get(node.op, (len(shape),)):
        return RANK
    axis = node.attributes.get("axis", -1 if node.version >= 13 else 1)
    must_be_static = {"Resize": shape[1:2], "Softmax": shape[axis:], "MatMul": (), "Gemm": ()}.get(
        node.op, shape[1:]
    )
    if None in must_be_static:
        return DYNAMIC
    if node.version < _OLDEST_VERSIONS.get(node.op, 0):
        return OPSET
    weight = node.input(3 if node.op == "QLinearConv" else 1)
    if (
        node.op in _CONVOLUTIONS
        and node.is_quantized
        and weight
        and weight.stored.dtype != node.first.stored.dtype
    ):
        return _MIXED
    if node.op == "Softmax":
        return None if node.version < 13 or axis in (-1, len(shape) - 1) else ATTRIBUTE
    return None if _has_plain_form(node) and node.attributes.get("auto_pad") != "SAME_LOWER" else ATTRIBUTE


def _has_plain_form(node: Node) -> bool:
    if node.op == "AveragePool" and (
        node.is_dilated or bool(node.attributes.get("count_include_pad")) != node.is_quantized
    ):
        return False
    if node.op in _POOLS:
        is_plain = node.is_default(ceil_mode=0) and len(node.outputs) == 1
        return is_plain and node.attributes.get("kernel_shape") != [1, 1]
    if node.op == "Resize":
        return _resize(node)
    # A weight that is dequantized on the way belongs to the node's quantized form, where it has one.
    weights = [value.stored if node.op in _CONVOLUTIONS else value for value in node.given[1:]]
    if not all(value.is_constant for value in weights):
        return False
    if node.op == "Gemm":
        # ORT looks only at the first size of the bias.
        has_bias = len(weights) == 2 and bool({*(weights[1].shape or ())[:1]} & {*(weights[0].shape or ())})
        return node.is_default(alpha=1, beta=1) and has_bias
    return node.op != "MatMul" or (weights[0].rank or 0) <= 2


def _resize(node: Node) -> bool:
    before, after = node.first.shape or (), node.outputs[0].shape or (None,) * 4
    # PyTorch's coordinates are half_pixel's, except on a side of one pixel.
    is_half_pixel = resize.coordinates(node) == "pytorch_half_pixel" and all((n or 0) > 1 for n in after[2:])
    return (
        node.attributes.get("mode") == "linear"
        and (is_half_pixel or resize.coordinates(node) in resize.COORDINATES)
        and resize.is_plain(node)
        and node.is_default(extrapolation_value=0)
        and after[1] in (before[1], None)
    )
