"""The properties by which the driver tells NNAPI how it compares with the CPU. Lower is better."""

import math
from typing import NamedTuple

DEFAULT = 0.1  # ten times better than the CPU, whatever the hardware
MEASURED_DEFAULT = "0.100"  # how to write that it really is


class Property(NamedTuple):
    """One system property of the driver."""

    fact: str
    kind: str  # what a board's description calls it
    figure: str
    hals: tuple[str, ...]


_OLD, _NEW = ("1.0", "1.1"), ("1.2", "1.3")
# The names are case-sensitive, and the driver really has both spellings of its own.
_STEMS = (
    ("ArmNN.float32", "float32", "float32", _OLD),
    ("ArmNN.quantized8", "quantized8", "quantized", _OLD),
    ("ArmNN.relaxedFloat32toFloat16", "relaxed_float16", "float16", ("1.1", *_NEW)),
    ("ArmNN.if", "if", "", ("1.3",)),
    ("ArmNN.while", "while", "", ("1.3",)),
    ("Armnn.operandTypeTensorFloat32", "tensor_float32", "float32", _NEW),
    ("Armnn.operandTypeFloat32", "scalar_float32", "float32", _NEW),
    ("Armnn.operandTypeTensorFloat16", "tensor_float16", "float16", _NEW),
    ("Armnn.operandTypeFloat16", "scalar_float16", "float16", _NEW),
    ("Armnn.operandTypeTensorQuant8Asymm", "tensor_quant8_asymm", "quantized", _NEW),
    ("Armnn.operandTypeTensorQuant8AsymmSigned", "tensor_quant8_asymm_signed", "quantized", ("1.3",)),
    ("Armnn.operandTypeTensorQuant8Symm", "tensor_quant8_symm", "quantized", _NEW),
    ("Armnn.operandTypeTensorQuant8SymmPerChannel", "tensor_quant8_symm_per_channel", "quantized", _NEW),
    ("Armnn.operandTypeTensorQuant16Symm", "tensor_quant16_symm", "quantized", _NEW),
    ("Armnn.operandTypeTensorInt32", "tensor_int32", "int32", _NEW),
    ("Armnn.operandTypeInt32", "scalar_int32", "int32", _NEW),
)
PROPERTIES = {
    f"{stem}Performance.{suffix}": Property(f"armnn.{name}.{figure}", kind, figure, hals)
    for stem, name, kind, hals in _STEMS
    for suffix, figure in (("execTime", "exec_time"), ("powerUsage", "power_usage"))
}


def ratio(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None
