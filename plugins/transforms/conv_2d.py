"""Computes one-dimensional convolutions as two-dimensional ones."""

from onnx import ModelProto, NodeProto

from .graph import Graph, attributes, rewrite


def apply(model: ModelProto) -> ModelProto | None:
    return rewrite(model, ("Conv",), _replacement)


def _replacement(graph: Graph, node: NodeProto) -> str | None:
    weights = graph.weights(node)
    if weights is None or weights[0].ndim != 3:
        return None
    settings = attributes(node)
    for key in settings.keys() & {"kernel_shape", "strides", "dilations"}:
        settings[key] = [1, *settings[key]]
    if "pads" in settings:
        settings["pads"] = [0, settings["pads"][0], 0, settings["pads"][1]]
    kernel, bias = weights
    value = _with_axis(graph, "Unsqueeze", node.input[0])
    return _with_axis(graph, "Squeeze", graph.add("Conv", value, kernel[:, :, None], bias, **settings))


def _with_axis(graph: Graph, op: str, value: str) -> str:
    return graph.add(op, value, [2]) if graph.opset >= 13 else graph.add(op, value, axes=[2])
