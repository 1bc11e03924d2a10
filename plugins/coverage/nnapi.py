"""What ORT 1.24's NNAPI provider asks of a node."""

from collections.abc import Callable, Sequence

from policy_engine.plugin import Blocker, Estimate
from policy_engine.policy.declarations import Facts
from policy_engine.policy.plan import Candidate
from policy_engine.policy.values import version_tuple

from .quantized import as_units
from .tally import ATTRIBUTE, DYNAMIC, OPERATOR, RANK, Obstacle, tally, wrong_type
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
_FLOAT16 = "ship a float32 model: USE_FP16 only relaxes float32, and admits no float16 model"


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
    obstacles = as_units(obstacles, _IN_UNITS, ("uint8",))
    result = tally(obstacles, not_alone=("Reshape", "Flatten", "Identity"))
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
    if node.op not in _LEVELS:
        return OPERATOR
    quantized = node.op.startswith("QLinear") or node.op == "DequantizeLinear"
    types = ("uint8",) if quantized else ("float32", *["uint8"] * (node.op in _ALSO_BYTES))
    if node.first.dtype not in types:
        return wrong_type(node.first.dtype, _FLOAT16)
    if node.op == "QuantizeLinear" and node.outputs[0].dtype not in ("uint8", None):
        return wrong_type(node.outputs[0].dtype, _FLOAT16)
    if not all(value.is_static for value in node.given):
        return DYNAMIC
    ranks = [value.rank or 0 for value in node.given]
    if ranks[0] != 4 if node.op in _IMAGES else max(ranks) > 4 and node.op not in _ANY_RANK.split():
        return RANK
    if node.version < _OLDEST_VERSIONS.get(node.op, 0):
        return Obstacle("opset", "an old operator version", "export the model with opset 13 or later")
    if not _FORMS.get(node.op.removeprefix("QLinear"), bool)(node):
        return ATTRIBUTE
    if (needed := max(_LEVELS[node.op], _level_of_form(node), 29 * (planar and node.op in _IMAGES))) > level:
        return Obstacle(
            "api-level", f"a need for level {needed}", f"keep NNAPI for devices of level {needed} and up"
        )
    return None


def _level_of_form(node: Node) -> int:
    rank = node.first.rank or 0
    if node.op == "Softmax":
        last_axis = node.attributes.get("axis", -1 if node.version >= 13 else 1) in (-1, rank - 1)
        return 0 if rank in (2, 4) and last_axis else 29
    if node.op == "Resize" and node.attributes.get("mode") == "linear":
        return 0 if node.attributes.get("coordinate_transformation_mode") == "asymmetric" else 30
    return 29 if node.is_dilated or (node.op == "MatMul" and rank > 2) else 0


def _is_weight(node: Node, index: int) -> bool:
    """Constant, or dequantized from a constant."""
    source = value.producer if (value := node.input(index)) else None
    return node.has_constant(index) or bool(
        source and source.op == "DequantizeLinear" and source.has_constant(0)
    )


def _conv(node: Node) -> bool:
    weights = (3, 8) if node.op == "QLinearConv" else (1, 2)
    return all(_is_weight(node, each) for each in weights) and (
        node.is_default(group=1) or not node.is_dilated
    )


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
    plain = node.has_constant(2, 3) and node.is_default(exclude_outside=0) and before[:2] == after[:2]
    return plain and all(
        old and new and (new >= old or old % new == 0) for old, new in zip(before, after, strict=False)
    )


_FORMS: dict[str, Callable[[Node], object]] = {
    "Conv": _conv,
    "MatMul": _matmul,
    "AveragePool": _pool,
    "MaxPool": _pool,
    "Clip": _clip,
    "Resize": _resize,
    "BatchNormalization": lambda node: node.has_constant(1, 2, 3, 4),
    "Cast": lambda node: node.outputs[0].dtype in ("int32", "float32"),
    "DepthToSpace": lambda node: node.is_default(mode="DCR"),
    "Gather": lambda node: node.has_constant(1) or node.given[1].dtype == "int32",
    "Gemm": lambda node: (
        node.is_default(transA=0, alpha=1, beta=1) and (_is_weight(node, 1) or node.attributes.get("transB"))
    ),
    "Pad": lambda node: (
        node.is_default(mode="constant") and node.has_constant(1, 2) and min(node.numbers(1) or [0]) >= 0
    ),
    "Split": lambda node: node.has_constant(1) and len(set(node.numbers(1) or [0])) == 1,
    **dict.fromkeys(("Max", "Min"), lambda node: len(node.given) == 2),
    **dict.fromkeys(
        ("DequantizeLinear", "QuantizeLinear", "ReduceMean", "Reshape", "Slice", "Squeeze", "Unsqueeze"),
        lambda node: node.has_constant(1, 2, 3, 4),
    ),
}
