"""Pins a model's open input sizes to the one shape that its caller promises to send."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from policy_engine.probing.probe import ModelInfo


class Pin(NamedTuple):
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
    from policy_engine.probing.inspection import parse

    proto = parse(model, weights=True)
    for value in proto.graph.input:
        if value.name in pin.shapes:
            shape = value.type.tensor_type.shape
            shape.Clear()
            shape.SetInParent()
            for size in pin.shapes[value.name]:
                shape.dim.add().dim_value = size
    return bytes(proto.SerializeToString())
