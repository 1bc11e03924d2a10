"""What the lossy transforms share: running one of ORT's converters, which work on files."""

import os
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from policy_engine import PolicyEngineError
from policy_engine.plugin import import_ort

if TYPE_CHECKING:
    from onnx import ModelProto

# Without VNNI, x86 adds pairs of products in 16 bits, which only weights of 7 bits cannot overflow.
QUANTIZING = {"per_channel": True, "reduce_range": True, "use_external_data_format": True}
_CONSTANTS_APART = 4  # the IR version from which an initializer that is also an input is a default


def convert(model: "ModelProto", converter: Callable[[str, str], object]) -> "ModelProto":
    """Return the model that `converter(source, target)` writes, with this one's signature and metadata.

    The model that is passed loses its weights.
    """
    import onnx

    import_ort()
    graph, defaults = model.graph, defaults_of(model)
    _remove(graph.initializer, {each.name for each in defaults})  # or they would be taken for constants
    _remove(graph.input, {each.name for each in graph.initializer})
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
    onnx.helper.set_model_props(result, {each.key: each.value for each in model.metadata_props})
    return result


def defaults_of(model: "ModelProto") -> list[Any]:
    """Return the initializers that a caller may override."""
    inputs = {each.name for each in model.graph.input if model.ir_version >= _CONSTANTS_APART}
    return [each for each in model.graph.initializer if each.name in inputs]


def count(model: "ModelProto", *operators: str) -> int:
    return sum(node.op_type in operators for node in model.graph.node)


def _remove(entries: Any, names: set[str]) -> None:
    for index in reversed(range(len(entries))):
        if entries[index].name in names:
            del entries[index]
