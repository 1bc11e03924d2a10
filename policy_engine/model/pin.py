"""Pins a model's open input sizes to the one shape that its caller promises to send."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from policy_engine.errors import ModelError
from policy_engine.types.model_info import ModelInfo


class Pin(NamedTuple):
    """The one shape of each input that has open sizes."""

    shapes: Mapping[str, Sequence[int]]
    # The same as ORT's free dimension overrides, which spare rewriting the model. None where a size has no
    # name, or where one name stands for two sizes, as it often does for height and width.
    by_name: Mapping[str, int] | None


def pin_for(info: ModelInfo, shapes: Mapping[str, Sequence[int]]) -> Pin | None:
    """None where the model has no open size."""
    open_inputs = [tensor for tensor in info.inputs if tensor.name in shapes and tensor.is_open]
    if not open_inputs:
        return None
    sizes: dict[str | None, set[int]] = {}
    for tensor in open_inputs:
        declared = (None,) * len(shapes[tensor.name]) if tensor.shape is None else tensor.shape
        for dim, size in zip(declared, shapes[tensor.name], strict=True):
            if not isinstance(dim, int):
                sizes.setdefault(dim, set()).add(size)
    by_name = {name: min(found) for name, found in sizes.items() if name and len(found) == 1}
    pinned = {tensor.name: tuple(shapes[tensor.name]) for tensor in open_inputs}
    return Pin(pinned, by_name if sizes and len(by_name) == len(sizes) else None)


def rewrite_inputs(model: str | bytes, pin: Pin) -> bytes:
    """External data stays where it is, so the result must be opened with the original's folder."""
    from policy_engine.model.inspection import parse

    return bytes(_with_shapes(parse(model, weights=True), pin).SerializeToString())


def load_pinned(
    model: str, shapes: Mapping[str, Sequence[int]] | None, data_folder: str | None = None
) -> Any:
    """Return the `onnx.ModelProto` with all its weights, and with these input shapes."""
    import onnx

    from policy_engine.model.inspection import inspect_model, parse

    info = inspect_model(model, data_folder)
    if info.ort_format:
        raise ModelError("an .ort model cannot be changed", "give the .onnx that it came from")
    pin, proto = _checked_pin(info, shapes), parse(model, weights=True)
    onnx.load_external_data_for_model(proto, data_folder or os.path.dirname(os.path.abspath(model)))
    return _with_shapes(proto, pin) if pin else proto


@contextmanager
def pinned_copy(model: str | None, shapes: Mapping[str, Sequence[int]] | None) -> Iterator[str | None]:
    """Give the path of a temporary model with these input shapes, or `model` where they pin nothing."""
    from tempfile import TemporaryDirectory

    from policy_engine.model.inspection import inspect_model
    from policy_engine.model.onnx_files import MODEL_FILE, save_whole

    if shapes and model is None:
        raise ModelError("--shape needs a model", "add --model MODEL")
    if not (model and shapes and _checked_pin(inspect_model(model), shapes)):
        yield model
        return
    with TemporaryDirectory() as folder:
        save_whole(load_pinned(model, shapes), folder)
        copy = os.path.join(folder, os.path.basename(model))  # its stem is the fact model.name
        os.replace(os.path.join(folder, MODEL_FILE), copy)
        yield copy


def _checked_pin(info: ModelInfo, shapes: Mapping[str, Sequence[int]] | None) -> Pin | None:
    """An input that is not named is pinned too where the others give all its sizes, but never by a guess."""
    from policy_engine.model.workload import read_workload

    if not shapes:
        return None
    workload = read_workload(info, None, shapes, None)
    return pin_for(
        info, {name: shape for name, shape in workload.shapes[0].items() if name not in workload.guessed}
    )


def _with_shapes(proto: Any, pin: Pin) -> Any:
    for value in proto.graph.input:
        if value.name in pin.shapes:
            shape = value.type.tensor_type.shape
            shape.Clear()
            shape.SetInParent()
            for size in pin.shapes[value.name]:
                shape.dim.add().dim_value = size
    return proto
