"""The built-in transforms. Their code imports onnx, so it is loaded only when one is applied."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from policy_engine.plugin import ModelInfo, Transform, hookimpl

# ORT's dynamically quantized convolution is slower than its float one, so that is left to int8-static.
_INT8_OPERATORS = ("MatMul", "Gemm", "LSTM", "Attention")
_WEIGHTED_OPERATORS = ("Conv", "MatMul", "Gemm")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


def _lazy(module: str, function: str = "apply", **keywords: Any) -> Callable[..., Any]:
    def apply(*arguments: Any) -> Any:
        return getattr(importlib.import_module(f"{__name__}.{module}"), function)(*arguments, **keywords)

    return apply


def _has_any(info: ModelInfo, operators: Sequence[str]) -> bool:
    return any(operator in info.ops for operator in operators)


def _has_float_conv(info: ModelInfo) -> bool:
    return "float32" in info.dtypes and "Conv" in info.ops


def _may_fold_affine(info: ModelInfo) -> bool:
    has_affine = _has_any(info, (*_ARITHMETIC, "BatchNormalization"))
    return "float32" in info.dtypes and has_affine and _has_any(info, ("Conv", "ConvTranspose"))


# The exact ones are applied in this order.
TRANSFORMS = (
    Transform(
        name="fp16",
        doc="Computes in float16. It suits GPUs, and is slower on most CPUs.",
        exact=False,
        applies=lambda info: "float32" in info.dtypes,
        apply=_lazy("lossy", "fp16"),
    ),
    Transform(
        name="int8",
        doc="Quantizes the weights of matrix products and LSTMs, and their inputs at each run. "
        "It suits transformers and recurrent models.",
        exact=False,
        applies=lambda info: _has_any(info, _INT8_OPERATORS),
        apply=_lazy("lossy", "int8", operators=_INT8_OPERATORS),
    ),
    Transform(
        name="int8-static",
        doc="Quantizes convolutions and matrix products, with ranges from half of the samples. "
        "It suits convolutional models.",
        exact=False,
        calibrates=True,
        applies=lambda info: _has_any(info, _WEIGHTED_OPERATORS),
        apply=_lazy("lossy", "int8_static", operators=_WEIGHTED_OPERATORS),
    ),
    Transform(
        name="hard-swish",
        doc="Computes `x * clip(x + 3, 0, 6) / 6` with HardSigmoid.",
        exact=True,
        applies=lambda info: _has_float_conv(info) and "Clip" in info.ops and "Add" in info.ops,
        apply=_lazy("hard_swish"),
    ),
    Transform(
        name="fold-affine",
        doc="Folds arithmetic with constants into the weights of a convolution beside it.",
        exact=True,
        applies=_may_fold_affine,
        apply=_lazy("affine", "fold_affine"),
    ),
    Transform(
        name="affine-as-conv",
        doc="Computes arithmetic with constants before a padded convolution as a depthwise 1x1 convolution.",
        exact=True,
        applies=lambda info: _has_float_conv(info) and _has_any(info, _ARITHMETIC),
        apply=_lazy("affine", "affine_as_conv"),
    ),
    Transform(
        name="conv-2d",
        doc="Computes one-dimensional convolutions as two-dimensional ones.",
        exact=True,
        applies=_has_float_conv,
        apply=_lazy("conv_2d"),
    ),
    Transform(
        name="widen-conv",
        doc="Has a convolution with few output channels compute several neighbouring columns "
        "at once, as channels.",
        exact=True,
        applies=_has_float_conv,
        apply=_lazy("widen_conv"),
    ),
)


@hookimpl
def ort_policy_transforms() -> Sequence[Transform]:
    return TRANSFORMS
