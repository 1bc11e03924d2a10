"""The rewrites of arithmetic with constants beside a convolution."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto

from .graph import Graph, attributes, is_padded, rewrite

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
# Data lies near a mean that is subtracted. Subtracting a large one after a product would cancel its digits.
_LARGEST_SHIFT = 256


class Affine(NamedTuple):
    """The value `source * scale + shift`, with one scale and one shift for each channel."""

    source: str
    scale: NDArray[np.float64]
    shift: NDArray[np.float64]


def fold_affine(model: ModelProto) -> ModelProto | None:
    """Fold arithmetic with constants into the weights of a convolution beside it."""
    return rewrite(model, ("Conv", "BatchNormalization", *_ARITHMETIC), _fold)


def _fold(graph: Graph, node: NodeProto) -> str | None:
    return _fold_before(graph, node) if node.op_type == "Conv" else _fold_after(graph, node)


def _fold_after(graph: Graph, node: NodeProto) -> str | None:
    for value in node.input:
        conv = graph.private_producer(value, "Conv", "ConvTranspose")
        if conv is None or (weights := graph.weights(conv)) is None:
            continue
        kernel, bias = weights
        if node.op_type == "BatchNormalization":
            step = _read_normalization(graph, node, len(bias))
        else:
            step = _read_step(graph, node, kernel.ndim, len(bias))
        if step:
            if conv.op_type == "Conv":
                scaled = (kernel.T * step.scale).T
            else:  # its kernel lists the input channels first
                groups, width = attributes(conv).get("group", 1), kernel.shape[1]
                grouped = kernel.reshape(groups, len(kernel) // groups, width, -1)
                scaled = (grouped * step.scale.reshape(groups, 1, width, 1)).reshape(kernel.shape)
            folded = scaled, bias * step.scale + step.shift
            if _fit_float32(*folded):
                return graph.add(conv.op_type, conv.input[0], *folded, **attributes(conv))
    return None


def _fold_before(graph: Graph, conv: NodeProto) -> str | None:
    if (weights := graph.weights(conv)) is None:
        return None
    kernel, bias = weights
    groups, width = attributes(conv).get("group", 1), kernel.shape[1]
    chain = _read_chain(graph, conv.input[0], kernel.ndim, groups * width)
    if chain is None or (is_padded(conv) and chain.shift.any()):  # the padding would be shifted too
        return None
    grouped = kernel.reshape(groups, len(kernel) // groups, width, -1)
    scale, shift = (numbers.reshape(groups, 1, width, 1) for numbers in (chain.scale, chain.shift))
    folded = (grouped * scale).reshape(kernel.shape), bias + (grouped * shift).sum(axis=(2, 3)).ravel()
    return graph.add("Conv", chain.source, *folded, **attributes(conv)) if _fit_float32(*folded) else None


def affine_as_conv(model: ModelProto) -> ModelProto | None:
    """Compute arithmetic with constants before a padded convolution as a depthwise 1x1 convolution."""
    return rewrite(model, ("Conv",), _as_conv)


def _as_conv(graph: Graph, node: NodeProto) -> str | None:
    kernel = graph.floats(node.input[1])
    if kernel is None or kernel.ndim != 4 or not is_padded(node):
        return None
    channels = kernel.shape[1] * attributes(node).get("group", 1)
    chain = _read_chain(graph, node.input[0], 4, channels)
    if chain is None or not _fit_float32(chain.scale, chain.shift):
        return None
    value = graph.add("Conv", chain.source, chain.scale.reshape(-1, 1, 1, 1), chain.shift, group=channels)
    return graph.add("Conv", value, *node.input[1:], **attributes(node))


def _read_step(graph: Graph, node: NodeProto, rank: int, channels: int) -> Affine | None:
    """Read one node whose constant has one number, or one for each channel of a value of that rank."""
    for side in (1, 0):
        constant = graph.floats(node.input[side])
        if constant is None or constant.ndim > rank:
            continue
        shape = (1,) * (rank - constant.ndim) + constant.shape
        if constant.size != 1 and shape != (1, channels) + (1,) * (rank - 2):
            continue
        one = np.ones(channels)
        source, numbers = node.input[1 - side], one * constant.ravel()
        match node.op_type:
            case "Add":
                return Affine(source, one, numbers)
            case "Sub":
                return Affine(source, one, -numbers) if side else Affine(source, -one, numbers)
            case "Mul":
                return Affine(source, numbers, 0 * one)
            case "Div" if side and numbers.all():
                return Affine(source, 1 / numbers, 0 * one)
    return None


def _read_normalization(graph: Graph, node: NodeProto, channels: int) -> Affine | None:
    """Read a BatchNormalization whose statistics are constants."""
    settings, constants = attributes(node), [graph.floats(name) for name in node.input[1:]]
    numbers = [
        array.astype(np.float64) for array in constants if array is not None and array.shape == (channels,)
    ]
    if len(numbers) != 4 or len(node.output) > 1 or settings.get("training_mode"):
        return None
    scale, shift, mean, variance = numbers
    variance += settings.get("epsilon", 1e-5)
    if variance.min() <= 0:
        return None
    scale /= np.sqrt(variance)
    return Affine(node.input[0], scale, shift - mean * scale)


def _read_chain(graph: Graph, value: str, rank: int, channels: int) -> Affine | None:
    """Read the steps that end in a value, back to where one has other readers or changes the shape."""
    whole = Affine(value, np.ones(channels), np.zeros(channels))
    while (node := graph.private_producer(whole.source, *_ARITHMETIC)) and (
        last := _read_step(graph, node, rank, channels)
    ):
        if np.abs(last.shift).max() > _LARGEST_SHIFT:
            break
        constant = graph.floats(node.input[node.input[0] == last.source])
        assert constant is not None
        shape = graph.shape(last.source)
        keeps_rank = constant.ndim < rank or len(shape) == rank
        if not keeps_rank or (constant.size > 1 and (len(shape) != rank or shape[1] != channels)):
            break
        whole = Affine(last.source, whole.scale * last.scale, whole.scale * last.shift + whole.shift)
    return None if whole.source == value else whole


def _fit_float32(*arrays: NDArray[np.floating]) -> bool:
    return all(np.abs(array).max() <= np.finfo(np.float32).max for array in arrays)
