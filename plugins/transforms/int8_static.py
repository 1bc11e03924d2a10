"""`transform: int8-static`: weights and activations in 8 bits, with ranges taken from real inputs."""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from policy_engine.plugin import Transform, hookimpl

from .conversion import QUANTIZING, convert, count, defaults_of

if TYPE_CHECKING:
    from onnx import ModelProto

_WEIGHTED = ("Conv", "MatMul", "Gemm")
# What lies between them in a convolutional network, and would otherwise go back to floats each time.
_BETWEEN = ("Relu", "Clip", "MaxPool")
_PER_CHANNEL_OPSET = 13


def quantize(model: "ModelProto", samples: Sequence[Mapping[str, Any]]) -> "ModelProto | None":
    from onnx import numpy_helper

    if count(model, "QuantizeLinear", "DequantizeLinear") or not count(model, *_WEIGHTED):
        return None
    defaults = {each.name: numpy_helper.to_array(each) for each in defaults_of(model)}
    _separate_biases(model, defaults)
    result = convert(model, partial(_quantize_file, [{**defaults, **sample} for sample in samples]))
    return result if count(result, "DequantizeLinear") else None


def _separate_biases(model: "ModelProto", defaults: Container[str]) -> None:
    """Give each node its own. ORT would copy a shared one to NAME1, which may be another tensor's name."""
    constants = {each.name: each for each in model.graph.initializer if each.name not in defaults}
    for node in model.graph.node:
        if node.op_type in _WEIGHTED and len(node.input) > 2 and node.input[2] in constants:
            bias = model.graph.initializer.add()
            bias.CopyFrom(constants[node.input[2]])
            bias.name = node.input[2] = f"{node.output[0]}/own_bias"


def _quantize_file(samples: Sequence[Mapping[str, Any]], source: str, target: str) -> None:
    import onnx
    from onnxruntime.quantization import QuantType, quantize_static

    outline = onnx.load(source, load_external_data=False)
    if any(each.domain == "" and each.version < _PER_CHANNEL_OPSET for each in outline.opset_import):
        onnx.save(onnx.version_converter.convert_version(outline, _PER_CHANNEL_OPSET), source)
    quantize_static(
        source,
        target,
        SimpleNamespace(get_next=partial(next, iter(samples), None)),
        op_types_to_quantize=[*_WEIGHTED, *_BETWEEN],
        activation_type=QuantType.QUInt8,
        **QUANTIZING,
    )


@hookimpl
def ort_policy_transforms() -> list[Transform]:
    return [
        Transform(
            name="int8-static",
            exact=False,
            applies=lambda info: not set(_WEIGHTED).isdisjoint(info.ops),
            apply=quantize,
            calibrates=True,
            doc="Quantizes convolutions and matrix products, with ranges from half of the samples. "
            "It suits convolutional models.",
        )
    ]
