"""What ORT 1.24's NNAPI provider asks of a node."""

from collections.abc import Callable, Sequence

from policy_engine.plugin import Blocker, Candidate, Estimate, Facts, version_tuple

from . import resize
from .obstacles import (
    ATTRIBUTE,
    DYNAMIC,
    OPERATOR,
    OPSET,
    RANK,
    TO_FLOAT32,
    Obstacle,
    in_subgraph,
    to_estimate,
    wrong_type,
)
from .quantized import as_units, scale_and_zero
from .values import Node

FIRST_LEVEL, LAST_LEVEL = 27, 30  # no operator needs a later one


def _by_name(groups: dict[int, str]) -> dict[str, int]:
    return {op: number for number, names in groups.items() for op in names.split()}


_LEVELS = _by_name(
    {
        27: "Add BatchNormalization Clip Concat DepthToSpace DequantizeLinear Flatten Floor Gemm Identity "
        "LeakyRelu MatMul Mul QLinearAdd QLinearMatMul QLinearMul QLinearSigmoid Relu Reshape Sigmoid Tanh "
        "Unsqueeze",
        28: "AveragePool Conv Div GlobalAveragePool GlobalMaxPool LRN MaxPool QLinearAveragePool QLinearConv "
        "ReduceMean Slice Softmax Squeeze Sub Transpose",
        29: "Abs Cast Exp Gather Log Max Min Neg Pad Pow PRelu QuantizeLinear Resize Sin Split Sqrt",
        30: "Elu",
    }
)
_OLDEST_VERSIONS = _by_name(
    {
        5: "Reshape",
        6: "Abs Cast Elu Exp Floor LeakyRelu Log Max Min Neg Sigmoid Sin Sqrt Tanh",
        7: "Add BatchNormalization Div Gemm Mul Pow Sub",
        10: "Slice",
        11: "Pad Resize",
        13: "Split",
    }
)
_IMAGES = {"Conv", "QLinearConv", "DepthToSpace", "LRN", "Resize", *(op for op in _LEVELS if "Pool" in op)}
_ANY_RANK = "Abs Cast Clip DequantizeLinear Elu Exp Floor Identity Log MatMul Max Min Neg QuantizeLinear Relu"
_ANY_RANK += " Sin Split Sqrt Tanh"
_NO_SCALARS = ("Concat", "Flatten", "Gather", "LeakyRelu", "Pad", "ReduceMean", "Reshape", "Transpose")
_ALSO_BYTES = ("Concat", "MaxPool", "Resize", "Transpose")
_IN_UNITS = (
    "Add",
    "AveragePool",
    "Concat",
    "Conv",
    "Gemm",
    "MatMul",
    "Mul",
    "Reshape",
    "Resize",
    "Softmax",
    "Transpose",
)
_STOP = Obstacle(
    "stop-operator",
    "a stop operator, or what follows one",
    "name others, or none, in the config key ep.nnapi.partitioning_stop_ops",
)
_INSIDE = in_subgraph("export the branch or the loop's body as a model of its own: NNAPI enters no subgraph")
_FLOAT16 = f"{TO_FLOAT32}: USE_FP16 only relaxes float32, and admits no float16 model"


def estimate(nodes: Sequence[Node], candidate: Candidate, facts: Facts) -> Estimate:
    level = _level(candidate, facts)
    if level < FIRST_LEVEL:
        cause = f"API {level}: before {FIRST_LEVEL}, NNAPI is listed and never runs anything"
        return Estimate(
            len(nodes), 0, 0, (Blocker("api-level", len(nodes), cause, "use xnnpack or cpu there"),)
        )
    stops = candidate.config.get("ep.nnapi.partitioning_stop_ops", "NonMaxSuppression").split(",")
    obstacles: dict[Node, Obstacle | None] = {}
    for node in nodes:
        is_stopped = node.op in stops or any(obstacles[parent] is _STOP for parent in node.parents)
        obstacles[node] = _STOP if is_stopped else _obstacle(node, level, "USE_NCHW" in candidate.flags)
    obstacles = as_units(obstacles, _IN_UNITS, ("uint8",), _fits_as_unit)
    result = to_estimate(obstacles, not_alone=("Reshape", "Flatten", "Identity"))
    if facts.get("nnapi.accelerated") is False or facts.get("nnapi.accelerators") == frozenset():
        cause = "no accelerator: NNAPI's slow reference kernels would run them, even with CPU_DISABLED"
        blocker = Blocker("no-accelerator", result.taken, cause, "use xnnpack or cpu there", is_fatal=True)
        return result._replace(blockers=(blocker, *result.blockers))
    return result


def _level(candidate: Candidate, facts: Facts) -> int:
    level = int(str(facts.get("android.api_level", LAST_LEVEL)))
    if "nnapi.feature_level" in facts:
        level = min(level, FIRST_LEVEL - 1 + int(str(facts["nnapi.feature_level"])))
    # Without the reference device, the level is that of the best driver.
    major, minor, *_ = (*version_tuple(str(facts.get("nnapi.hal_version", 2))), 0)
    return (
        min(level, FIRST_LEVEL + minor)
        if "CPU_DISABLED" in candidate.flags and level >= 29 and major == 1
        else level
    )


def _obstacle(node: Node, level: int, planar: bool) -> Obstacle | None:
    if node.body:
        return _INSIDE
    if node.op not in _LEVELS:
        return OPERATOR
    quantized = node.op.startswith("QLinear") or node.op == "DequantizeLinear"
    types = ("uint8",) if quantized else ("float32", "uint8") if node.op in _ALSO_BYTES else ("float32",)
    if node.first.dtype not in types:
        # A float32 model keeps such a Cast at a float16 input, and converting it again would not help.
        is_entry = node.op == "Cast" and not node.parents and node.first.dtype == "float16"
        return wrong_type(None if is_entry else node.first.dtype, _FLOAT16)
    if node.op == "QuantizeLinear" and node.outputs[0].dtype not in ("uint8", None):
        return wrong_type(node.outputs[0].dtype, _FLOAT16)
    if not all(value.is_static for value in node.given):
        return DYNAMIC
    ranks = [value.rank or 0 for value in node.given]
    takes_any = node.op in _ANY_RANK.split() or (node.op == "Softmax" and node.version < 13)
    if ranks[0] != 4 if node.op in _IMAGES else max(ranks) > 4 and not takes_any:
        return RANK
    if ranks[0] == 0 and node.op in _NO_SCALARS:
        return RANK
    if node.version < _OLDEST_VERSIONS.get(node.op, 0):
        return OPSET
    if not _FORMS.get(node.op.removeprefix("QLinear"), bool)(node):
        return ATTRIBUTE
    for_layout = 29 if planar and node.op in _IMAGES else 0
    if (needed := max(_LEVELS[node.op], _level_of_form(node), for_layout)) > level:
        repair = f"keep NNAPI for devices of level {needed} and up"
        return Obstacle("api-level", f"a need for level {needed}", repair)
    return None


def _level_of_form(node: Node) -> int:
    rank = node.first.rank or 0
    if node.op == "Softmax" and node.version >= 13:  # an older one is flattened to a matrix first
        last_axis = node.attributes.get("axis", -1) in (-1, rank - 1)
        return 0 if rank in (2, 4) and last_axis else 29
    if node.op == "Resize" and node.attributes.get("mode") == "linear":
        return 0 if resize.coordinates(node) == "asymmetric" else 30
    return 29 if node.is_dilated or (node.op == "MatMul" and rank > 2) else 0


def _fits_as_unit(node: Node, quantize: Node) -> bool:
    if node.op == "AveragePool":
        return scale_and_zero(node.parents[0]) == scale_and_zero(quantize)
    return node.op != "Softmax" or scale_and_zero(quantize) == (1 / 256, 0)


def _is_weight(node: Node, index: int) -> bool:
    """Constant, or dequantized from a constant."""
    value = node.input(index)
    return value is None or value.is_constant or value.stored.is_constant


def _conv(node: Node) -> bool:
    weight, bias = (3, 8) if node.op == "QLinearConv" else (1, 2)
    is_depthwise = (getattr(node.input(weight), "shape", None) or ())[1:2] == (1,)
    return (
        _is_weight(node, weight)
        and (_is_weight(node, bias) or not node.is_quantized)
        and (node.is_default(group=1) or is_depthwise or not node.is_dilated)
    )


def _gemm(node: Node) -> bool:
    bias, columns = node.input(2), (node.outputs[0].shape or ())[-1:]
    is_row = bias is None or (bias.shape or ()) in (columns, (1, *columns))
    has_weight = _is_weight(node, 1) or bool(node.attributes.get("transB"))
    return node.is_default(transA=0, alpha=1, beta=1) and has_weight and is_row


def _matmul(node: Node) -> bool:
    index = 3 if node.op == "QLinearMatMul" else 1
    one, other = node.first.shape or (), getattr(node.input(index), "shape", None) or ()
    if len(one) == len(other) == 2:
        return _is_weight(node, index)
    return (
        index == 1
        and len(one) >= 3
        and one[:-2] == other[:-2]
        and node.has_constant(1) == _is_weight(node, 1)
    )


def _pool(node: Node) -> bool:
    plain = node.is_default(ceil_mode=0, count_include_pad=0, storage_order=0)
    return plain and not node.is_dilated and len(node.outputs) == 1


def _clip(node: Node) -> bool:
    bounds = [
        (node.numbers(index) or [node.attributes.get(name)])[0] for index, name in ((1, "min"), (2, "max"))
    ]
    return bounds in ([0, 6], [-1, 1])


def _resize(node: Node) -> bool:
    before, after = node.first.shape or (), node.outputs[0].shape or ()
    kept = {axis for axis, (old, new) in enumerate(zip(before, after, strict=False)) if old == new}
    mode = node.attributes.get("mode", "nearest")
    if mode == "linear":
        is_known = resize.coordinates(node) in resize.COORDINATES
    else:
        rounding = node.attributes.get("nearest_mode")
        is_known = (mode, resize.coordinates(node), rounding) == ("nearest", "asymmetric", "floor")
    return is_known and resize.is_plain(node) and (kept >= {0, 1} or kept >= {0, 3})


_FORMS: dict[str, Callable[[Node], object]] = {
    "Conv": _conv,
    "MatMul": _matmul,
    "AveragePool": _pool,
    "MaxPool": _pool,
    "Clip": _clip,
    "Resize": _resize,
    "BatchNormalization": lambda node: (
        node.has_constant(1, 2, 3, 4) and node.is_default(spatial=1) and len(node.outputs) == 1
    ),
    "Cast": lambda node: node.outputs[0].dtype in ("int32", "float32"),
    "DepthToSpace": lambda node: node.is_default(mode="DCR"),
    "Gather": lambda node: node.has_constant(1) or node.given[1].dtype == "int32",
    "Gemm": _gemm,
    "Pad": lambda node: (
        node.is_default(mode="constant") and node.has_constant(1, 2) and min(node.numbers(1) or [0]) >= 0
    ),
    "Pow": lambda node: node.given[1].dtype == "float32",
    "Split": lambda node: node.has_constant(1) and len({value.shape for value in node.outputs}) == 1,
    **dict.fromkeys(("Max", "Min"), lambda node: len(node.given) == 2),
    **dict.fromkeys(
        ("DequantizeLinear", "QuantizeLinear", "ReduceMean", "Reshape", "Slice", "Squeeze", "Unsqueeze"),
        lambda node: node.has_constant(1, 2, 3, 4),
    ),
}
