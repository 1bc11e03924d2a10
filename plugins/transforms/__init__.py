"""The built-in transforms. Their code imports onnx and onnx-ir, so it is loaded only when one is applied."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from policy_engine.plugin import PHONE, ModelInfo, Quantizer, Rewrite, Target, Transform, hookimpl

# ORT's dynamically quantized convolution is slower than its float one, so that is left to int8-static.
_INT8_OPERATORS = ("MatMul", "Gemm", "LSTM", "Attention")
_WEIGHTED_OPERATORS = ("Conv", "MatMul", "Gemm")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


def _lazy(function: str, **keywords: Any) -> Callable[..., Any]:
    def apply(*arguments: Any) -> Any:
        module, name = function.rsplit(".", 1)
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)(*arguments, **keywords)

    return apply


def _has_any(info: ModelInfo, operators: Sequence[str]) -> bool:
    return any(operator in info.ops for operator in operators)


def _with(*needs: str | Sequence[str], dtype: str = "float32") -> Callable[[ModelInfo], bool]:
    """Return the test for a model that has this type, and each operator, or one of each sequence."""
    choices = [[need] if isinstance(need, str) else need for need in needs]
    return lambda info: dtype in info.dtypes and all(_has_any(info, choice) for choice in choices)


def _on_cpu(target: Target) -> bool:
    return target.provider == "cpu"


def _in_float_on_cpu(target: Target) -> bool:
    """For forms that are timed in float32, and for ORT's own operators, which its quantizers cannot read."""
    return _on_cpu(target) and target.lossy in (None, "quantize")


def _with_float_weights(target: Target) -> bool:
    """For the forms of a convolution that int8 would beat, or could not compute well."""
    return _on_cpu(target) and not target.lossy


def _may_skip_padding(target: Target) -> bool:
    """ORT aborts on a graph whose quantized values go into an If."""
    return _on_cpu(target) and target.lossy != "int8-static"


def _timed(
    name: str,
    function: str,
    applies: Callable[[ModelInfo], bool],
    doc: str,
    version: int = 1,
    suits: Callable[[Target], bool] = _in_float_on_cpu,
) -> Rewrite:
    """Return a rewrite that times each node alone, and changes those where it wins."""
    return Rewrite(
        name=name,
        doc=doc,
        group="kernels",
        version=version,
        applies=applies,
        suits=suits,
        apply=_lazy(function),
    )


# In the order in which they are applied.
_REWRITES = (
    Rewrite(
        name="hard-sigmoid-as-clip",
        doc="Spells out `HardSigmoid` and `HardSwish` in operators that NNAPI has.",
        applies=_with(("HardSigmoid", "HardSwish")),
        suits=lambda target: target.provider == PHONE,
        apply=_lazy("activations.hard_sigmoid_as_clip"),
    ),
    Rewrite(
        name="half-as-float",
        doc="Stores float16 weights as float32, in which the CPU computes anyway, so that ORT can fuse.",
        group="fusion",
        applies=_with(_WEIGHTED_OPERATORS, dtype="float16"),
        suits=_on_cpu,
        apply=_lazy("constants.half_as_float"),
    ),
    Rewrite(
        name="hard-swish",
        doc="Computes `x * clip(x + 3, 0, 6) / 6` with `HardSigmoid`.",
        group="fusion",
        version=2,
        applies=_with("Conv", "Clip", "Add"),
        apply=_lazy("activations.hard_swish"),
    ),
    Rewrite(
        name="fold-affine",
        doc="Folds arithmetic with constants into the weights of a convolution beside it.",
        group="fusion",
        version=2,
        applies=_with(("Conv", "ConvTranspose"), (*_ARITHMETIC, "BatchNormalization")),
        apply=_lazy("affine.fold_affine"),
    ),
    Rewrite(
        name="affine-as-conv",
        doc="Computes arithmetic with constants before a padded convolution as a depthwise 1x1 convolution.",
        group="fusion",
        version=2,
        applies=_with("Conv", _ARITHMETIC),
        apply=_lazy("affine.affine_as_conv"),
    ),
    Rewrite(
        name="spread-constant",
        doc="Spreads a constant over a short last axis, along which ORT would broadcast it in short steps.",
        group="fusion",
        applies=_with(_WEIGHTED_OPERATORS, _ARITHMETIC),
        suits=_on_cpu,
        apply=_lazy("constants.spread_constant"),
    ),
    Rewrite(
        name="simplify-shapes",
        doc="Computes each size once, or never where it is fixed, and drops reshapes that change nothing.",
        group="less-work",
        applies=_with(("Shape", "Softmax"), "MatMul"),
        suits=lambda target: target.provider != PHONE,
        apply=_lazy("shape_arithmetic.simplify_shapes"),
    ),
    Rewrite(
        name="one-hot-as-gather",
        doc="Looks up the rows of a table that a one-hot matrix is multiplied by.",
        group="less-work",
        applies=_with("Equal", "Cast", "MatMul"),
        apply=_lazy("constants.one_hot_as_gather"),
    ),
    Rewrite(
        name="hoist-selection",
        doc="Computes only what is read, by moving a `Gather` or `Slice` up through row-wise nodes.",
        group="less-work",
        applies=_with(("Gather", "Slice"), "MatMul"),
        apply=_lazy("selection.hoist_selection"),
    ),
    Rewrite(
        name="skip-output-padding",
        doc="Under `ignore_padding`, leaves out the tokens that the mask hides, though an output has them.",
        group="padding",
        applies=_with("Softmax", "MatMul"),
        suits=lambda target: _may_skip_padding(target) and target.ignores_padding,
        apply=_lazy("padding.skip_output_padding"),
    ),
    Rewrite(
        name="skip-padding",
        doc="Leaves out the tokens that a transformer's mask hides, wherever no output depends on them.",
        group="padding",
        applies=_with("Softmax", "MatMul"),
        suits=_may_skip_padding,
        apply=_lazy("padding.skip_padding"),
    ),
    Rewrite(  # after the rules on rows, which follow only standard operators
        name="tanh-gelu",
        doc="Computes GELU, as JAX spells it out with `Tanh`, in one node.",
        group="fusion",
        applies=_with("Tanh", "Mul", "Add"),
        suits=_in_float_on_cpu,
        apply=_lazy("activations.tanh_gelu"),
    ),
    Rewrite(
        name="fold-shapes",
        doc="Stores a costly value that depends only on shapes, for up to four shapes of the traffic.",
        group="less-work",
        applies=_with(_WEIGHTED_OPERATORS, "Shape"),
        suits=_on_cpu,
        apply=_lazy("shape_folding.fold_shapes"),
    ),
    _timed(
        "split-heads",
        "attention.split_heads",
        _with("Softmax", "MatMul"),
        "Computes a long attention head by head, so that its scores stay in the cache.",
    ),
    _timed(
        "fast-conv",
        "fast_conv.fast_conv",
        _with("Conv"),
        "Computes a wide convolution with fewer products: by Toom-Cook, Winograd or a Fourier transform.",
        suits=_with_float_weights,
    ),
    _timed(
        "conv-2d",
        "conv_layout.conv_2d",
        _with("Conv"),
        "Computes a one-dimensional convolution as a two-dimensional one, which has a blocked kernel.",
        version=2,
    ),
    _timed(
        "widen-conv",
        "conv_layout.widen_conv",
        _with("Conv"),
        "Has a convolution with few output channels compute neighbouring columns at once, as channels.",
        version=2,
        suits=_with_float_weights,
    ),
    _timed(
        "fourier-as-matmul",
        "fourier.fourier_as_matmul",
        _with(("STFT", "DFT")),
        "Computes `STFT` and `DFT` as a product with the Fourier basis.",
    ),
    _timed(
        "resize-as-matmul",
        "slow_operators.resize_as_matmul",
        _with("Resize"),
        "Computes a cubic `Resize` as two matrix products.",
    ),
    _timed(
        "separate-pool",
        "slow_operators.separate_pool",
        _with(("MaxPool", "AveragePool")),
        "Computes a wide pool along one axis, and then along the other.",
    ),
    _timed(
        "einsum-as-matmul",
        "einsum.einsum_as_matmul",
        _with("Einsum"),
        "Computes an `Einsum` of two operands as a `MatMul`.",
    ),
    _timed(
        "integer-conv-as-float",
        "slow_operators.integer_conv_as_float",
        lambda info: "ConvInteger" in info.ops,
        "Computes `ConvInteger` in float32, which holds its sums exactly.",
    ),
)
_LOSSY = (
    Quantizer(
        name="quantize",
        doc="Gives each layer the fastest precision that lets the model keep its bound. "
        "It suits float32 models on a CPU.",
        applies=_with(_WEIGHTED_OPERATORS),
        apply=_lazy("quantize.search.quantize"),
    ),
    Transform(
        name="fp16",
        doc="Computes in float16. It suits GPUs, and is slower on most CPUs.",
        exact=False,
        applies=lambda info: "float32" in info.dtypes,
        apply=_lazy("lossy.fp16"),
    ),
    Transform(
        name="int8",
        doc="Quantizes the weights of matrix products and LSTMs, and their inputs at each run. "
        "It suits transformers and recurrent models.",
        exact=False,
        applies=lambda info: _has_any(info, _INT8_OPERATORS),
        apply=_lazy("lossy.int8", operators=_INT8_OPERATORS),
    ),
    Transform(
        name="int8-static",
        doc="Quantizes convolutions and matrix products, with ranges from half of the samples. "
        "It suits convolutional models.",
        exact=False,
        calibrates=True,
        applies=lambda info: _has_any(info, _WEIGHTED_OPERATORS),
        apply=_lazy("lossy.int8_static", operators=_WEIGHTED_OPERATORS),
    ),
)


@hookimpl
def ort_policy_transforms() -> Sequence[Transform]:
    return (*_REWRITES, *_LOSSY)
