"""Has a convolution with few output channels compute several neighbouring columns at once, as channels."""

import numpy as np
from onnx import ModelProto, NodeProto

from .graph import Graph, attributes, rewrite

_NARROW = 8  # output channels that fill one AVX2 register at most
_WIDE = 32  # output channels that ORT computes in one pass
_MOST_COLUMNS = 8  # each one lengthens the kernel
_LEAST_TAPS = 128  # products for each output, below which reordering the result costs more than it saves


def apply(model: ModelProto) -> ModelProto | None:
    return rewrite(model, ("Conv",), _replacement)


def _replacement(graph: Graph, node: NodeProto) -> str | None:
    weights, settings = graph.weights(node), attributes(node)
    if weights is None or weights[0].ndim != 4 or graph.opset < 10:  # Slice takes computed ends from 10
        return None
    kernel, bias = weights
    channels, width = len(kernel), kernel.shape[3]
    strides, pads = settings.get("strides", [1, 1]), settings.get("pads", [0] * 4)
    stride = strides[1]
    if channels > _NARROW or kernel[0].size < _LEAST_TAPS or width < 3 * stride:
        return None
    if settings.get("group", 1) != 1 or settings.get("dilations", [1, 1])[1] != 1:
        return None
    if settings.get("auto_pad", b"NOTSET") != b"NOTSET":
        return None

    columns = min(_WIDE // channels, _MOST_COLUMNS)
    reach = (columns - 1) * stride
    shifted = [np.pad(kernel, [(0, 0)] * 3 + [(at, reach - at)]) for at in range(0, reach + 1, stride)]
    settings |= {
        "kernel_shape": [kernel.shape[2], width + reach],
        "strides": [strides[0], stride * columns],
        "pads": [*pads[:3], pads[3] + reach],
    }
    value = graph.add("Conv", node.input[0], np.concatenate(shifted), np.tile(bias, columns), **settings)
    total = graph.add("Mul", _width_of(graph, value), [columns])  # Reshape's -1 fails on an empty batch
    value = graph.add("Transpose", value, perm=[0, 2, 3, 1])
    value = graph.add("Reshape", value, graph.add("Concat", [0, 0], total, [channels], axis=0))
    value = graph.add("Transpose", value, perm=[0, 3, 1, 2])
    # The last group of columns may run past the end.
    size = _width_of(graph, node.input[0])
    end = graph.add("Div", graph.add("Add", size, [pads[1] + pads[3] - width + stride]), [stride])
    return graph.add("Slice", value, [0], end, [3])


def _width_of(graph: Graph, value: str) -> str:
    return graph.add("Gather", graph.add("Shape", value), [3])
