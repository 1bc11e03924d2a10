"""The precisions that a layer can have, and their weights. ORT's quantizers do the rounding."""

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto
from onnxruntime.quantization import quant_utils

from ..reading import Floats
from .layers import Layer
from .ranges import Range, Ranges

BLOCKS = {8: 128, 4: 32}  # weights that share a scale in MatMulNBits, by their bits
_MOST_BIAS = 2**29  # steps; a convolution's bias has to fit in 32 bits, however small its weights are


class Precision(NamedTuple):
    """A way to compute a layer in fewer bits."""

    name: str
    is_static: bool = False  # its inputs have a fixed range, and not each run's own
    is_smoothed: bool = False  # its input channels are scaled to like sizes first, as in SmoothQuant
    block_bits: int = 0  # for MatMulNBits, which has a scale for each block of weights and of inputs

    def fits(self, layer: Layer, ranges: Ranges | None) -> bool:
        if ranges is None:
            return not layer.is_conv and (self == _DYNAMIC or bool(self.block_bits))  # unsmoothed
        return self == _STATIC or not layer.is_conv


_DYNAMIC, _STATIC = Precision("dynamic int8"), Precision("static int8", is_static=True)
PRECISIONS = (
    Precision("smoothed int8", is_smoothed=True),
    _DYNAMIC,
    _STATIC,
    Precision("8-bit blocks", is_smoothed=True, block_bits=8),
    Precision("4-bit blocks", is_smoothed=True, block_bits=4),
)


def quantize_weights(
    layer: Layer, precision: Precision, ranges: Ranges | None, saturates: bool
) -> dict[str, Any]:
    """Return the constants of a layer in a precision. `offset` is to be added to its bias."""
    weights = layer.weights()
    if layer.is_conv:
        assert ranges and ranges.output
        grids = _uint8_range("input", ranges.input) | _uint8_range("output", ranges.output)
        biases = [np.abs(use.bias) for use in layer.uses if use.bias is not None] or [np.zeros(1)]
        least = np.max(biases, axis=0) / (grids["input_scale"] * _MOST_BIAS)
        columns = _per_column(weights.reshape(len(weights), -1).T, saturates, least)
        return grids | columns | {"weights": columns["weights"].T.reshape(weights.shape)}
    smoothing = {}
    if ranges and precision.is_smoothed:
        smoothing["factor"] = factor = _smoothing(ranges.input)
        weights = weights / factor[:, None]
    if precision.block_bits:
        return smoothing | _in_blocks(weights, precision.block_bits)
    constants = smoothing | _per_column(weights, saturates)
    if ranges is None:
        return constants
    # On the mean input, the layer still gives what it did.
    mean = ranges.input.mean * smoothing.get("factor", 1)
    offset = _product(mean, weights) - _product(mean, constants["weights"]) * constants["scale"]
    return constants | {"offset": offset} | _uint8_range("input", ranges.input)


def _per_column(weights: Floats, saturates: bool, least_scale: Any = 0) -> dict[str, Any]:
    """A CPU that adds pairs of products in 16 bits has room only for weights of 7 bits."""
    peaks, zero = np.maximum(weights.max(axis=0), -weights.min(axis=0)), np.array(0, np.int8)
    scale = np.maximum(peaks / (63 if saturates else 127), least_scale).clip(1e-20).astype(np.float32)
    rounded = quant_utils.quantize_nparray(TensorProto.INT8, weights, scale, zero)
    return {"weights": rounded, "scale": scale, "zero": zero}


def _in_blocks(weights: Floats, bits: int) -> dict[str, Any]:
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    config = nbits.DefaultWeightOnlyQuantConfig(block_size=BLOCKS[bits], is_symmetric=True, bits=bits)
    packed, scale, _ = nbits.DefaultWeightOnlyQuantizer(config).qbits_block_quant(
        np.ascontiguousarray(weights)
    )
    return {"weights": packed, "scale": scale}


def _smoothing(seen: Range) -> Floats:
    """Return a factor for each input channel, which moves half of its excess in size into the weights."""
    reach = np.maximum(seen.high, -seen.low)
    # No channel is turned up, since a quiet one may be louder on other samples.
    usual = float(np.median(reach)) or float(reach.max()) or 1.0
    return np.sqrt(usual / np.maximum(reach, usual)).astype(np.float32)


def _uint8_range(side: str, seen: Range) -> dict[str, Any]:
    low, high = np.array(seen.low.min()), np.array(seen.high.max())
    zero, scale = quant_utils.compute_scale_zp(low, high, np.array(0, np.uint8), np.array(255, np.uint8))
    return {f"{side}_scale": scale, f"{side}_zero": zero}


def _product(row: Floats, matrix: Any) -> Any:
    """Not with BLAS, whose threads would go on spinning while a model is timed."""
    return np.einsum("k,kn->n", row, matrix, dtype=np.float32, casting="unsafe")
