"""Rules for arithmetic with constants beside a convolution."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from policy_engine.plugin import Profiler

from .editing import Branch, replace_nodes
from .reading import attributes, floats, inputs_of, private_producer, producer, sizes_of, weights_of

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_OPSET = 7  # before it, arithmetic broadcasts by other rules
# Data lies near a mean that is subtracted. Subtracting a large one after a product would cancel its digits.
_LARGEST_SHIFT, _LARGEST_BIAS = 16, 256


class Affine(NamedTuple):
    """The value `source * scale + shift`, with one scale and one shift for each channel."""

    source: ir.Value
    scale: NDArray[np.float64]
    shift: NDArray[np.float64]


def fold_affine(model: ir.Model, _: Profiler) -> int:
    after = replace_nodes(model, _fold_after, "BatchNormalization", *_ARITHMETIC, since=_OPSET)
    return after + replace_nodes(model, _fold_before, "Conv", since=_OPSET)


def affine_as_conv(model: ir.Model, _: Profiler) -> int:
    """This takes the last step only. `fold_affine` then folds earlier ones into the new convolution."""
    return replace_nodes(model, _as_conv, "Conv", since=_OPSET)


def _fold_after(node: ir.Node) -> Branch | None:
    conv = next(
        filter(None, (private_producer(value, "Conv", "ConvTranspose") for value in node.inputs)), None
    )
    if conv is None or (weights := weights_of(conv)) is None:
        return None
    kernel, bias = weights
    if node.op_type == "BatchNormalization":
        step = _read_normalization(node, len(bias))
    else:
        step = _read_step(node, kernel.ndim, len(bias))
    if step is None:
        return None
    if conv.op_type == "Conv":
        scaled = (kernel.T * step.scale).T
    else:  # its kernel lists the input channels first
        groups, width = conv.attributes.get_int("group", 1), kernel.shape[1]
        grouped = kernel.reshape(groups, len(kernel) // groups, width, -1)
        scaled = (grouped * step.scale.reshape(groups, 1, width, 1)).reshape(kernel.shape)
    return _with_weights(conv, inputs_of(conv)[0], scaled, bias * step.scale + step.shift)


def _fold_before(conv: ir.Node) -> Branch | None:
    if not (step := _step_before(conv)) or (weights := weights_of(conv)) is None:
        return None
    # Only a product's digits are rounded at the size of the shift already. A padding must not be shifted.
    may_shift = producer(step.source, "Mul", "Div") and not _is_padded(conv)
    if np.abs(step.shift).max() > (_LARGEST_SHIFT if may_shift else 0):
        return None
    kernel, bias = weights
    groups, width = conv.attributes.get_int("group", 1), kernel.shape[1]
    grouped = kernel.reshape(groups, len(kernel) // groups, width, -1)
    scale, shift = (numbers.reshape(groups, 1, width, 1) for numbers in (step.scale, step.shift))
    moved = (grouped * shift).sum(axis=(2, 3)).ravel()
    return _with_weights(conv, step.source, (grouped * scale).reshape(kernel.shape), bias + moved)


def _as_conv(conv: ir.Node) -> Branch | None:
    if len(sizes_of(conv.inputs[1])) != 4 or not _is_padded(conv) or not (step := _step_before(conv)):
        return None
    if np.abs(step.scale).max() > np.finfo(np.float32).max or _takes_empty_image(conv):
        return None
    kernel, channels = step.scale.reshape(-1, 1, 1, 1), len(step.scale)
    return lambda op: op.like(
        conv, [op.Conv(step.source, kernel, step.shift, group=channels), *conv.inputs[1:]]
    ).outputs[0]


def _with_weights(
    conv: ir.Node, x: ir.Value, kernel: NDArray[np.float64], bias: NDArray[np.float64]
) -> Branch | None:
    if np.abs(kernel).max() > np.finfo(np.float32).max or np.abs(bias).max() > _LARGEST_BIAS:
        return None
    return lambda op: op.like(conv, [x, op.constant(kernel), op.constant(bias)]).outputs[0]


def _is_padded(conv: ir.Node) -> bool:
    settings = attributes(conv)
    return any(settings.get("pads", ())) or settings.get("auto_pad", "").startswith("SAME")


def _takes_empty_image(conv: ir.Node) -> bool:
    """Return whether its padding alone may hold its kernel. An unpadded convolution takes no such image."""
    pads, kernel = attributes(conv).get("pads", [0] * 4), sizes_of(conv.inputs[1])
    return any(taps in range(sum(pads[axis::2]) + 1) for axis, taps in enumerate(kernel[2:]))


def _step_before(conv: ir.Node) -> Affine | None:
    """Read the arithmetic that only a convolution reads, unless it may change its operand's shape."""
    node = private_producer(conv.inputs[0], *_ARITHMETIC)
    if node is None or (kernel := floats(conv.inputs[1])) is None:
        return None
    rank, channels = kernel.ndim, kernel.shape[1] * conv.attributes.get_int("group", 1)
    if not (step := _read_step(node, rank, channels)):
        return None
    shape, constant = sizes_of(step.source), sizes_of(node.inputs[node.inputs[0] is step.source])
    keeps_rank = len(constant) < rank or len(shape) == rank
    keeps_channels = {*constant} <= {1} or (len(shape) == rank and shape[1] == channels)
    return step if keeps_rank and keeps_channels else None


def _read_step(node: ir.Node, rank: int, channels: int) -> Affine | None:
    """Read one node whose constant has one number, or one for each channel of a value of that rank."""
    for side in (1, 0):
        constant = floats(node.inputs[side])
        if constant is None or constant.ndim > rank:
            continue
        shape = (1,) * (rank - constant.ndim) + constant.shape
        if constant.size != 1 and shape != (1, channels) + (1,) * (rank - 2):
            continue
        one = np.ones(channels)
        source, numbers = inputs_of(node)[1 - side], one * constant.ravel()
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


def _read_normalization(node: ir.Node, channels: int) -> Affine | None:
    """Read a BatchNormalization whose statistics are constants."""
    settings, constants = attributes(node), map(floats, node.inputs[1:])
    numbers = [
        array.astype(np.float64) for array in constants if array is not None and array.shape == (channels,)
    ]
    if len(numbers) != 4 or len(node.outputs) > 1 or settings.get("training_mode"):
        return None
    scale, shift, mean, variance = numbers
    variance += settings.get("epsilon", 1e-5)
    if variance.min() <= 0:
        return None
    scale /= np.sqrt(variance)
    return Affine(inputs_of(node)[0], scale, shift - mean * scale)
