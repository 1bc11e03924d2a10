"""What ORT 1.32's Core ML provider asks of a node, in each of its two formats."""

from collections.abc import Sequence

from policy_engine.plugin import Candidate, Estimate, Facts

from .obstacles import ATTRIBUTE, DYNAMIC, OPERATOR, RANK, Obstacle, in_subgraph, to_estimate, wrong_type
from .values import Node

_BOTH = (
    "Add ArgMax AveragePool BatchNormalization Cast Clip Concat Conv DepthToSpace Div Gather Gemm "
    "GlobalAveragePool GlobalMaxPool LeakyRelu MatMul MaxPool Mul Pow PRelu Reciprocal ReduceSum Relu "
    "Reshape Resize Shape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Transpose"
)
_NETWORK = frozenset(f"{_BOTH} Flatten LRN Pad".split())
_PROGRAM = frozenset(
    f"{_BOTH} And Ceil ConvTranspose Cos Elu Erf Exp FusedConv GatherND Gelu GridSample GroupNormalization "
    "HardSigmoid Identity InstanceNormalization LayerNormalization Max QuickGelu ReduceMax ReduceMean "
    "ReduceMin ReduceProd Round Sin Softplus Tile Unsqueeze Where".split()
)
# The inputs that must be constant.
_CONSTANT = {"Conv": (2,), "ConvTranspose": (1, 2), "Gemm": (1,), "Slice": (1, 2, 3, 4), "Split": (1,)}
_CONSTANT_IN_NETWORK = _CONSTANT | {
    "Conv": (1, 2),
    "MatMul": (1,),
    "PRelu": (1,),
    "Pad": (1, 2, 3),
    "Resize": (2, 3),
}
_ONLY_IN_PROGRAM = Obstacle(
    "operator", "an operator that only MLProgram has", "set the option ModelFormat: MLProgram"
)
_INSIDE = in_subgraph("set the option EnableOnSubgraphs: true")


def estimate(nodes: Sequence[Node], candidate: Candidate, _facts: Facts) -> Estimate:
    # The provider's own default.
    is_half = any(value.dtype == "float16" for node in nodes for value in node.given)
    program = candidate.options.get("ModelFormat", "MLProgram" if is_half else "") == "MLProgram"
    static = bool(candidate.options.get("RequireStaticInputShapes"))
    enters = candidate.options.get("EnableOnSubgraphs")
    return to_estimate(
        {node: _INSIDE if node.body and not enters else _obstacle(node, program, static) for node in nodes}
    )


def _obstacle(node: Node, program: bool, static: bool) -> Obstacle | None:
    if node.op not in (_PROGRAM if program else _NETWORK):
        return _ONLY_IN_PROGRAM if node.op in _PROGRAM else OPERATOR
    dtype = node.given[-1].dtype if node.op == "Where" else node.first.dtype
    types = ("float32", "float16", "int64") if program else ("float32",)
    if dtype not in types and (node.op, dtype) != ("And", "bool"):
        return wrong_type(dtype, "set the option ModelFormat: MLProgram")
    if any(value.shape is None or (static and not value.is_static) for value in node.given):
        return DYNAMIC
    ranks = (3, 4) if node.op == "Conv" else (4,) if "Pool" in node.op else range(6)
    if node.first.rank not in ranks or any((value.rank or 0) > 5 for value in node.given):
        return RANK
    if not node.has_constant(*(_CONSTANT if program else _CONSTANT_IN_NETWORK).get(node.op, ())):
        return ATTRIBUTE
    return None if program or _fits_network(node) else ATTRIBUTE


def _fits_network(node: Node) -> bool:
    if node.op == "Resize":
        return node.attributes.get("coordinate_transformation_mode") == "asymmetric"
    if node.op == "Gather":
        return node.given[1].shape != ()
    return node.op not in ("Pad", "DepthToSpace") or node.attributes.get("mode") in (None, "constant", "DCR")
