"""What ORT 1.24's XNNPACK provider asks of a node."""

from collections.abc import Sequence

from policy_engine.plugin import Estimate
from policy_engine.policy.declarations import Facts
from policy_engine.policy.plan import Candidate

from .quantized import as_units
from .tally import ATTRIBUTE, DYNAMIC, OPERATOR, RANK, Obstacle, tally, wrong_type
from .values import Node

_CONVOLUTIONS, _POOLS = ("Conv", "ConvTranspose", "QLinearConv"), ("AveragePool", "MaxPool")
_RANKS = dict.fromkeys(_CONVOLUTIONS, (3, 4)) | dict.fromkeys((*_POOLS, "Resize"), (4,)) | {"Gemm": (1, 2)}
_OLDEST_VERSIONS = {"Conv": 11, "ConvTranspose": 11, "AveragePool": 7, "MaxPool": 8, "Resize": 10}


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
    return tally(as_units(obstacles, (*_CONVOLUTIONS, *_POOLS, "Resize", "Softmax"), ("uint8", "int8")))


def _obstacle(node: Node) -> Obstacle | None:
    if node.op not in (*_RANKS, "MatMul", "Softmax"):
        return OPERATOR
    if node.first.dtype not in ("float32", "uint8", "int8"):
        return wrong_type(node.first.dtype, "ship a float32 model: only some builds of XNNPACK take float16")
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
        return Obstacle("opset", "an old operator version", "export the model with opset 13 or later")
    if node.op == "Softmax":
        return None if node.version < 13 or axis in (-1, len(shape) - 1) else ATTRIBUTE
    return None if _has_plain_form(node) and node.attributes.get("auto_pad") != "SAME_LOWER" else ATTRIBUTE


def _has_plain_form(node: Node) -> bool:
    if node.op in _POOLS:
        is_plain = node.is_default(ceil_mode=0, count_include_pad=0) and len(node.outputs) == 1
        return is_plain and node.attributes.get("kernel_shape") != [1, 1]
    if node.op == "Resize":
        is_linear = node.attributes.get("mode") == "linear"
        return is_linear and node.has_constant(2, 3) and node.is_default(antialias=0, exclude_outside=0)
    # A weight that is dequantized on the way belongs to the node's quantized form.
    weights = [
        each.producer.first if each.producer and each.producer.op == "DequantizeLinear" else each
        for each in node.given[1:]
    ]
    if not all(each.is_constant for each in weights):
        return False
    if node.op == "Gemm":
        return node.is_default(alpha=1, beta=1) and len(weights) == 2
    return node.op != "MatMul" or (weights[0].rank or 0) <= 2
