"""The lossy transforms. Each runs one of ORT's converters, which work on files."""

import os
import tempfile
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import onnx
from onnx import ModelProto, numpy_helper

from policy_engine import PolicyEngineError
from policy_engine.plugin import import_ort

# Without VNNI, x86 adds pairs of products in 16 bits, which only weights of 7 bits cannot overflow.
_QUANTIZING = {"per_channel": True, "reduce_range": True, "use_external_data_format": True}
_CONSTANTS_APART = 4  # the IR version from which an initializer that is also an input is a default
_INTEGER_OPERATORS = ("MatMulInteger", "DynamicQuantizeLSTM", "QAttention")
# What lies between convolutions, and would otherwise go back to floats each time.
_BETWEEN = ("Relu", "Clip", "MaxPool")
_PER_CHANNEL_OPSET = 13


def fp16(model: ModelProto) -> ModelProto | None:
    """The model with float16 inside, and the same inputs and outputs."""
    before = _halves(model)
    result = _convert(model, _halve_file)
    return result if _halves(result) > before else None


def _halves(model: ModelProto) -> int:
    return sum(tensor.data_type == tensor.FLOAT16 for tensor in model.graph.initializer)


def _halve_file(source: str, target: str) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.shape_inference.infer_shapes_path(source)
    model = convert_float_to_float16(onnx.load(source), keep_io_types=True, disable_shape_infer=True)
    onnx.save(model, target, save_as_external_data=True)


def int8(model: ModelProto, operators: Sequence[str]) -> ModelProto | None:
    """The model with weights in 8 bits, and activations quantized as each run meets them."""
    before = _count(model, *_INTEGER_OPERATORS)
    result = _convert(model, partial(_quantize_dynamic, operators))
    return result if _count(result, *_INTEGER_OPERATORS) > before else None


def _quantize_dynamic(operators: Sequence[str], source: str, target: str) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, op_types_to_quantize=list(operators), **_QUANTIZING)


def int8_static(
    model: ModelProto, samples: Sequence[Mapping[str, Any]], operators: Sequence[str]
) -> ModelProto | None:
    """The model with weights and activations in 8 bits, with ranges taken from real inputs."""
    if _count(model, "QuantizeLinear", "DequantizeLinear") or not _count(model, *operators):
        return None
    defaults = {tensor.name: numpy_helper.to_array(tensor) for tensor in _defaults_of(model)}
    _separate_biases(model, operators, defaults)
    feeds = [{**defaults, **sample} for sample in samples]
    result = _convert(model, partial(_quantize_static, operators, feeds))
    return result if _count(result, "DequantizeLinear") else None


def _separate_biases(model: ModelProto, operators: Sequence[str], defaults: Container[str]) -> None:
    """Give each node its own. ORT would copy a shared one to NAME1, which may be another tensor's name."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer if tensor.name not in defaults}
    for node in model.graph.node:
        if node.op_type in operators and len(node.input) > 2 and node.input[2] in constants:
            bias = model.graph.initializer.add()
            bias.CopyFrom(constants[node.input[2]])
            bias.name = node.input[2] = f"{node.output[0]}/own_bias"


def _quantize_static(
    operators: Sequence[str], samples: Sequence[Mapping[str, Any]], source: str, target: str
) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    outline = onnx.load(source, load_external_data=False)
    if any(opset.domain == "" and opset.version < _PER_CHANNEL_OPSET for opset in outline.opset_import):
        onnx.save(onnx.version_converter.convert_version(outline, _PER_CHANNEL_OPSET), source)
    quantize_static(
        source,
        target,
        SimpleNamespace(get_next=partial(next, iter(samples), None)),
        op_types_to_quantize=[*operators, *_BETWEEN],
        activation_type=QuantType.QUInt8,
        **_QUANTIZING,
    )


def _convert(model: ModelProto, converter: Callable[[str, str], object]) -> ModelProto:
    """Return the model that `converter(source, target)` writes, with this one's signature and metadata.

    The model that is passed is emptied.
    """
    import_ort()
    graph, defaults = model.graph, _defaults_of(model)
    _remove(graph.initializer, {tensor.name for tensor in defaults})  # or they would be taken for constants
    _remove(graph.input, {tensor.name for tensor in graph.initializer})
    model.ir_version = max(model.ir_version, _CONSTANTS_APART)
    del graph.value_info[:]  # it is inferred again, and an entry for a weight would go stale
    with tempfile.TemporaryDirectory(prefix="ort-policy-") as folder:
        source, target = os.path.join(folder, "source.onnx"), os.path.join(folder, "target.onnx")
        onnx.save(model, source, save_as_external_data=True)  # one protobuf holds 2 GiB at most
        try:
            converter(source, target)
        except ModuleNotFoundError as error:
            raise PolicyEngineError(f"it needs {error.name}: pip install 'ort-policy[quantize]'") from None
        result = onnx.load(target)
    for part in ("input", "output"):  # shape inference has filled them in
        del getattr(result.graph, part)[:]
        getattr(result.graph, part).extend(getattr(graph, part))
    result.graph.initializer.extend(defaults)
    result.producer_name, result.producer_version = model.producer_name, model.producer_version
    onnx.helper.set_model_props(result, {entry.key: entry.value for entry in model.metadata_props})
    model.Clear()
    return result


def _defaults_of(model: ModelProto) -> list[Any]:
    """Return the initializers that a caller may override."""
    inputs = {value.name for value in model.graph.input if model.ir_version >= _CONSTANTS_APART}
    return [tensor for tensor in model.graph.initializer if tensor.name in inputs]


def _count(model: ModelProto, *operators: str) -> int:
    return sum(node.op_type in operators for node in model.graph.node)


def _remove(entries: Any, names: set[str]) -> None:
    for index in reversed(range(len(entries))):
        if entries[index].name in names:
            del entries[index]
