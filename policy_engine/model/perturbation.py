"""Changes a model's numbers by about their rounding error, to see how much its answers move."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from policy_engine.model.workload import is_float
from policy_engine.types.model_info import ModelInfo

_FINE, _COARSE = 1e-5, 2**-8  # a hundred times float32's rounding; one step of a byte
_FEW = 16  # so few values are settings, such as a speed or a scale, and not a signal
_SIZED_BY_FLOATS = ("Resize", "Upsample", "Range")  # a scale a little under 1/3 loses a whole element


class Perturbation(NamedTuple):
    """A seeded relative change of every value. A negative size is the same change the other way."""

    size: float
    seed: int


def perturbations_for(info: ModelInfo) -> list[Perturbation]:
    size = _COARSE if info.is_quantized or {"float16", "bfloat16"} & {*info.dtypes} else _FINE
    return [Perturbation(size, 0), Perturbation(-size, 0), Perturbation(size, 1)]


def perturb_feed(feed: Mapping[str, Any], by: Perturbation) -> dict[str, Any]:
    return {
        name: _perturbed(value, by) if is_float(value) and value.size > _FEW else value
        for name, value in feed.items()
    }


def perturb_weights(model: str | bytes, by: Perturbation) -> bytes:
    """Return the model with its float weights perturbed. External data stays as it is, and where it is."""
    from onnx import numpy_helper

    from policy_engine.model.inspection import parse

    proto = parse(model, weights=True)
    nodes = proto.graph.node
    tensors = {tensor.name: tensor for tensor in proto.graph.initializer}
    tensors |= {node.output[0]: value.t for node in nodes for value in node.attribute if value.HasField("t")}
    sizing = {name for node in nodes if node.op_type in _SIZED_BY_FLOATS for name in node.input}
    for name, tensor in tensors.items():
        if tensor.data_type in (tensor.FLOAT, tensor.FLOAT16) and tensor.data_location != tensor.EXTERNAL:
            values = numpy_helper.to_array(tensor)
            # Round numbers are exponents, scales of sizes and the like, which no rounding ever changes.
            if values.size > _FEW or (name not in sizing and np.any(values.astype(np.float64) * 1024 % 1)):
                tensor.CopyFrom(numpy_helper.from_array(_perturbed(values, by), tensor.name))
    return bytes(proto.SerializeToString())


def _perturbed(values: Any, by: Perturbation) -> Any:
    signs = np.random.default_rng(by.seed).integers(2, size=values.shape, dtype=np.int8) * 2 - 1
    return np.asarray(values * (1 + np.float32(by.size) * signs), values.dtype)
