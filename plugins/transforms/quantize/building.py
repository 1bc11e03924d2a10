"""Puts the nodes of other precisions in the place of a model's layers."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler

from ..editing import Builder, empty_like, remove_unread, replace
from ..reading import attributes, floats, nodes_of, optional_input, producer
from .layers import OPSET, Layer, Use, find_layers
from .precisions import BLOCKS, Precision, quantize_weights
from .ranges import Calibration

CHOICES = "quantize/choices"  # the input of a model with switches
_CONTRIB = "com.microsoft"
_ACCURACY_LEVEL = 4  # MatMulNBits computes in int8


class Quantization:
    """A model's layers, with the constants of each precision that has been asked for."""

    def __init__(self, model: ir.Model, profiler: Profiler, calibration: Calibration) -> None:
        self._saturates = _saturates(model, profiler)
        self._profiler = profiler
        self._ranges, self._idle = calibration
        self._constants: dict[tuple[int, Precision], dict[str, Any]] = {}

    def fits(self, index: int, layer: Layer, precision: Precision) -> bool:
        return bool(self._uses(layer)) and precision.fits(layer, self._ranges[index])

    def apply(self, model: ir.Model, mix: Mapping[int, Precision]) -> ir.Model:
        """Give these layers of the model, or of a copy, their precisions. Return the model."""
        layers, rounded = find_layers(model), set[ir.Value]()
        for index, precision in mix.items():
            constants = self._shared(model, index, layers[index], precision)
            for use in self._uses(layers[index]):
                if layers[index].is_conv and use.input not in rounded:
                    rounded.add(_round_for_all(model, use.input, constants))
                replace(model, use.output, partial(_compute, use, precision, constants))
        _share_smoothing(model)
        return model

    def with_switches(self, model: ir.Model, options: Mapping[int, Sequence[Precision]]) -> ir.Model:
        """Return a copy whose input CHOICES says for each layer which option runs, from 1, or 0 for float."""
        model = model.clone()
        layers = find_layers(model)
        choices = ir.val(CHOICES, ir.DataType.INT64, [len(layers)])
        model.graph.inputs.append(choices)
        for index, precisions in options.items():
            forms = [(one, self._shared(model, index, layers[index], one)) for one in precisions]
            for use in self._uses(layers[index]):
                replace(model, use.output, partial(_switch, use, choices, index, forms))
        return model

    def _uses(self, layer: Layer) -> list[Use]:
        return [use for use in layer.uses if use.nodes[0].name not in self._idle]

    def _shared(self, model: ir.Model, index: int, layer: Layer, precision: Precision) -> dict[str, Any]:
        """Return a layer's constants, with the weights as one initializer for all its uses."""
        if (index, precision) not in self._constants:
            constants = quantize_weights(layer, precision, self._ranges[index], self._saturates)
            self._constants[index, precision] = constants | {
                "weights": self._profiler.store(constants["weights"])
            }
        constants = self._constants[index, precision]
        weights = ir.val(f"quantize/{index}/{precision.name}", const_value=constants["weights"])
        graphs = {use.nodes[0].graph for use in layer.uses}
        home = graphs.pop() if len(graphs) == 1 else model.graph
        assert home is not None
        home.register_initializer(weights)
        return constants | {"weights": weights, "shape": layer.shape}


def _compute(use: Use, precision: Precision, constants: Mapping[str, Any], op: Builder) -> ir.Value:
    if use.nodes[0].op_type == "Conv":
        return _conv(use, constants, op)
    product = _product(use, precision, constants, op)
    addend = optional_input(use.nodes[0], 2) if use.bias is None else None  # of a Gemm, and no bias
    return op.Add(product, addend) if addend else product


def _product(use: Use, precision: Precision, constants: Mapping[str, Any], op: Builder) -> ir.Value:
    x, weights, scale = use.input, constants["weights"], constants["scale"]
    if "factor" in constants:
        x = op.Mul(x, constants["factor"])
    if bits := precision.block_bits:
        rows, columns = constants["shape"]
        sizes = {"K": rows, "N": columns, "bits": bits, "block_size": BLOCKS[bits]}
        product = op.MatMulNBits(x, weights, scale, domain=_CONTRIB, accuracy_level=_ACCURACY_LEVEL, **sizes)
        return product if use.bias is None else op.Add(product, use.bias)
    if precision.is_static:
        x_scale, x_zero = constants["input_scale"], constants["input_zero"]
        x = op.QuantizeLinear(x, x_scale, x_zero)
    else:
        x, x_scale, x_zero = op.add("DynamicQuantizeLinear", x, outputs=3).outputs
    bias = np.zeros_like(scale) + constants.get("offset", 0) + (0 if use.bias is None else use.bias)
    return op.MatMulIntegerToFloat(
        x, weights, x_scale, scale, x_zero, constants["zero"], bias, domain=_CONTRIB
    )


def _conv(use: Use, constants: Mapping[str, Any], op: Builder) -> ir.Value:
    given, made = ([constants[f"{side}_scale"], constants[f"{side}_zero"]] for side in ("input", "output"))
    kernel = [constants[name] for name in ("weights", "scale", "zero")]
    bias = [] if use.bias is None else [np.round(use.bias / (given[0] * constants["scale"])).astype(np.int32)]
    x = op.QuantizeLinear(use.input, *given)
    result = op.DequantizeLinear(
        op.QLinearConv(x, *given, *kernel, *made, *bias, **attributes(use.nodes[0])), *made
    )
    # Rounding to a range that starts at 0 is a Relu.
    return op.Relu(result) if len(use.nodes) > 1 and constants["output_zero"] else result


def _round_for_all(model: ir.Model, value: ir.Value, constants: Mapping[str, Any]) -> ir.Value:
    """Give a convolution's rounded input to all its readers, so that ORT keeps sums and pools in int8."""
    source, readers = value.producer(), list(value.uses())
    if not source or source.graph is None or len(readers) < 2 or source.op_type == "DequantizeLinear":
        return value
    op, grid = Builder(model, f"{value.name}/rounded"), (constants["input_scale"], constants["input_zero"])
    rounded = op.DequantizeLinear(op.QuantizeLinear(value, *grid), *grid)
    source.graph.insert_after(source, op.nodes)
    for reader, index in readers:
        if reader.graph is source.graph:
            reader.replace_input_with(index, rounded)
    return rounded


def _share_smoothing(model: ir.Model) -> None:
    """Smooth once what several layers read, such as an attention's three. ORT then quantizes it once too."""
    first: dict[object, ir.Value] = {}
    for node in nodes_of(model, "DynamicQuantizeLinear", since=OPSET):
        scaling = producer(node.inputs[0], "Mul")
        if scaling and (factor := floats(scaling.inputs[1])) is not None:
            key = node.graph, scaling.inputs[0], factor.shape, factor.tobytes()
            node.replace_input_with(0, first.setdefault(key, scaling.outputs[0]))
            remove_unread(scaling)


def _switch(
    use: Use, choices: ir.Value, index: int, forms: Sequence[tuple[Precision, Mapping[str, Any]]], op: Builder
) -> ir.Value:
    if not forms:
        copies: dict[ir.Value | None, ir.Value] = {}
        for node in use.nodes:
            copies[node.outputs[0]] = op.like(node, [copies.get(one, one) for one in node.inputs]).outputs[0]
        return copies[use.output]
    is_chosen = op.Equal(op.Gather(choices, index), len(forms))
    return op.guard(
        [is_chosen], partial(_compute, use, *forms[-1]), partial(_switch, use, choices, index, forms[:-1])
    )


def _saturates(like: ir.Model, profiler: Profiler) -> bool:
    """Return whether this CPU adds pairs of int8 products in 16 bits, as x86 does without VNNI."""
    piece = empty_like(like)
    op = Builder(piece, "saturation")
    piece.graph.inputs.append(x := ir.val("x", ir.DataType.UINT8, [4, 64]))
    piece.graph.outputs.append(op.MatMulInteger(x, np.full((64, 16), 127, np.int8)))
    piece.graph.extend(op.nodes)
    ((sums,),) = profiler.answers(piece, [{"x": np.full((4, 64), 255, np.uint8)}])
    return bool((sums != 64 * 255 * 127).any())
