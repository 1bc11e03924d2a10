"""The files of a model that the engine writes."""

import os
from typing import Any

MODEL_FILE, WEIGHTS_FILE = "model.onnx", "weights.bin"
_INLINE = 2**30  # a larger model keeps its weights beside it, since one protobuf holds 2 GiB at most


def save_whole(model: Any, folder: str) -> None:
    import onnx

    is_large = sum(tensor.ByteSize() for tensor in model.graph.initializer) > _INLINE
    onnx.save(model, os.path.join(folder, MODEL_FILE), save_as_external_data=is_large, location=WEIGHTS_FILE)
