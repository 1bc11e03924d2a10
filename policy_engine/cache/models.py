"""Identifies a model by its content, and knows its graph without parsing it twice."""

import os
import stat
from typing import Any, NamedTuple

from policy_engine.cache.digests import Stamp, digest, digest_bytes, digest_file, stamp
from policy_engine.cache.store import Store
from policy_engine.errors import ModelError
from policy_engine.probing.probe import ModelInfo, Tensor

_TENSOR_FIELDS = ("inputs", "optional_inputs", "outputs")


class Model(NamedTuple):
    source: str | bytes  # what ORT opens
    name: str
    digest: str  # of the model and its external data
    info: ModelInfo
    stamps: dict[str, Stamp]

    def has_changed(self) -> bool:
        """Whether a file was replaced since it was hashed."""
        try:
            return any(stamp(path) != then for path, then in self.stamps.items())
        except OSError:
            return True


def identify(model: object, name: str | None, data_folder: str | None, store: Store) -> Model:
    """`data_folder` holds the external data of a model given as bytes."""
    source: str | bytes
    if isinstance(model, bytes | bytearray | memoryview):
        source, stem = bytes(model), "model"
    elif isinstance(model, str | os.PathLike):
        # Not realpath: external data lies beside the name, and hubs keep each file behind a symlink.
        source = os.path.join(os.getcwd(), model) if not os.path.isabs(model) else os.fspath(model)
        data_folder, stem = os.path.dirname(source), os.path.splitext(os.path.basename(source))[0]
    else:
        raise ModelError(
            f"the model must be a path or bytes, not {type(model).__name__}",
            "for an onnx.ModelProto, pass model.SerializeToString()",
        )
    stamps: dict[str, Stamp] = {}

    def digest_part(path: str, what: str) -> str:
        try:
            if not stat.S_ISREG(os.stat(path).st_mode):
                raise ModelError(f"{what} {path} is not a file")
            stamps[path] = stamp(path)
            return digest_file(path, store)
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read {what} {path}: {getattr(error, 'strerror', error)}") from None

    graph = digest_bytes(source) if isinstance(source, bytes) else digest_part(source, "the model")
    memo = store.recall(f"model-{graph}")
    info = _info_from(memo) if memo else None
    paths = [os.path.join(data_folder or "", file) for file in info.external_files] if info else []
    # Weights that are missing or of another size get the inspection's own error.
    if info is None or (paths and _total_size(source, paths) != info.size):
        from policy_engine.probing.inspection import inspect_model

        info = inspect_model(source, data_folder)
        store.remember(f"model-{graph}", info._asdict())
    weights = [
        digest_part(os.path.join(data_folder or "", file), "the model's external data")
        for file in info.external_files
    ]
    return Model(source, name or stem, digest(graph, weights), info, stamps)


def _total_size(source: str | bytes, paths: list[str]) -> int | None:
    try:
        own = len(source) if isinstance(source, bytes) else os.path.getsize(source)
        return own + sum(map(os.path.getsize, paths))
    except OSError:
        return None


def _info_from(memo: dict[str, Any]) -> ModelInfo | None:
    if memo.keys() != set(ModelInfo._fields):
        return None
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in memo.items()
    }
    for key in _TENSOR_FIELDS:
        fields[key] = tuple(
            Tensor(name, dtype, None if shape is None else tuple(shape)) for name, dtype, shape in memo[key]
        )
    return ModelInfo(**fields)
