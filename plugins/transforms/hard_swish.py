"""Computes `x * clip(x + 3, 0, 6) / 6` with HardSigmoid."""

from onnx import ModelProto, NodeProto

from .graph import Graph, attributes, rewrite


def apply(model: ModelProto) -> ModelProto | None:
    return rewrite(model, ("Mul", "Div"), _replacement)


def _replacement(graph: Graph, node: NodeProto) -> str | None:
    if scaled := _sixth_of(graph, node):
        if source := _gate_source(graph, scaled):  # clip / 6
            return _hard_sigmoid(graph, source)
        product, sixth_inside = graph.private_producer(scaled, "Mul"), False  # (x * clip) / 6
    else:
        product, sixth_inside = node if node.op_type == "Mul" else None, True  # (x / 6) * clip
    for gate, other in (product.input, product.input[::-1]) if product else ():
        factor: str | None = other
        if sixth_inside:
            inner = graph.private_producer(other, "Mul", "Div")
            factor = _sixth_of(graph, inner) if inner else None
        if factor and (source := _gate_source(graph, gate)):
            return graph.add("Mul", factor, _hard_sigmoid(graph, source))
    return None


def _hard_sigmoid(graph: Graph, source: str) -> str:
    return graph.add("HardSigmoid", source, alpha=1 / 6, beta=0.5)


def _sixth_of(graph: Graph, node: NodeProto) -> str | None:
    return _operand(graph, node, 6 if node.op_type == "Div" else 1 / 6)


def _gate_source(graph: Graph, value: str) -> str | None:
    """Return the x of a value that is `clip(x + 3, 0, 6)`."""
    clip = graph.private_producer(value, "Clip")
    if clip is None:
        return None
    limits = [graph.floats(name) for name in clip.input[1:]]
    bounds = [limit.item() for limit in limits if limit is not None and limit.size == 1]
    if bounds != [0, 6] and attributes(clip) != {"min": 0, "max": 6}:
        return None
    add = graph.private_producer(clip.input[0], "Add")
    return _operand(graph, add, 3) if add else None


def _operand(graph: Graph, node: NodeProto, number: float) -> str | None:
    """Return what a node combines with that number, if broadcasting it adds no axis."""
    for side in (1,) if node.op_type == "Div" else (1, 0):
        constant, other = graph.floats(node.input[side]), node.input[1 - side]
        if constant is None or constant.size != 1 or constant.ndim > len(graph.shape(other)):
            continue
        if abs(constant.item() / number - 1) < 2e-7:  # exporters round a sixth either way
            return other
    return None
