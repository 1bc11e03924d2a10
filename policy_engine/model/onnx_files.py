"""Loads a model for transforms, and saves what they make. Only a worker does this."""

import os
from collections.abc import Iterator
from typing import Any

MODEL_FILE, WEIGHTS_FILE = "model.onnx", "weights.bin"
_INLINE = 2**30  # a larger model keeps its weights beside it, since one protobuf holds 2 GiB at most


def load_whole(folder: str) -> Any:
    """Return the model in a folder with all its weights in memory, and empty the folder."""
    import onnx

    model = onnx.load(os.path.join(folder, MODEL_FILE))
    for name in os.listdir(folder):
        os.unlink(os.path.join(folder, name))
    return model


def drop_unused_weights(graph: Any) -> None:
    """Remove the initializers that a transform left behind, which ORT would warn of at every start."""
    needed = {*names_read(graph), *(value.name for value in graph.input)}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def names_read(graph: Any) -> Iterator[str]:
    """Yield the name of every value that a graph reads or returns, in its subgraphs too."""
    from policy_engine.model.inspection import subgraphs

    yield from (value.name for value in graph.output)
    for node in graph.node:
        yield from node.input
        for inner in subgraphs(node):
            yield from names_read(inner)


def save_whole(model: Any, folder: str) -> None:
    import onnx

    is_large = sum(tensor.ByteSize() for tensor in model.graph.initializer) > _INLINE
    onnx.save(model, os.path.join(folder, MODEL_FILE), save_as_external_data=is_large, location=WEIGHTS_FILE)
