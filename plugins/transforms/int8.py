"""`transform: int8`: weights in 8 bits, and activations quantized as each run meets them."""

from typing import TYPE_CHECKING

from policy_engine.plugin import Transform, hookimpl

from .conversion import QUANTIZING, convert, count

if TYPE_CHECKING:
    from onnx import ModelProto

# ORT's dynamically quantized convolution is slower than its float one, so that is left to int8-static.
_OPERATORS = ("MatMul", "Gemm", "LSTM", "Attention")
_RESULTS = ("MatMulInteger", "DynamicQuantizeLSTM", "QAttention")


def quantize(model: "ModelProto") -> "ModelProto | None":
    before = count(model, *_RESULTS)
    result = convert(model, _quantize_file)
    return result if count(result, *_RESULTS) > before else None


def _quantize_file(source: str, target: str) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, op_types_to_quantize=list(_OPERATORS), **QUANTIZING)


@hookimpl
def ort_policy_transforms() -> list[Transform]:
    return [
        Transform(
            name="int8",
            exact=False,
            applies=lambda info: not set(_OPERATORS).isdisjoint(info.ops),
            apply=quantize,
            doc="Quantizes the weights of matrix products and LSTMs, and their inputs at each run. "
            "It suits transformers and recurrent models.",
        )
    ]
