"""Identifies a model by its content, and knows its graph without parsing it twice."""

import os
import stat
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from policy_engine.cache.digests import digest, digest_bytes, digest_file, file_stat
from policy_engine.cache.store import Store
from policy_engine.errors import ModelError
from policy_engine.model.onnx_files import MODEL_FILE
from policy_engine.model.watched_files import WatchedFile, has_changed, read_unchanged
from policy_engine.types.model_info import ModelInfo, Tensor

_TENSOR_FIELDS = ("inputs", "optional_inputs", "outputs")


class Model(NamedTuple):
    """A model, known by its content."""

    given: str | bytes  # the caller's bytes, or its path made absolute
    source: str | bytes  # what ORT opens: the same, in the folder that the path led to then
    name: str
    digest: str  # of the model and its external data
    info: ModelInfo
    files: tuple[WatchedFile, ...]
    graph: str = ""  # the digest without the external data

    def is_outdated(self) -> bool:
        """Return whether the caller's path leads to another model by now."""
        return in_real_folder(self.given) != self.source or has_changed(self.files)

    def stored_in(self, folder: str) -> "Model":
        """Return the model that transforms made of this one, in a folder of the cache."""
        return self._replace(source=os.path.join(folder, MODEL_FILE), files=())

    def is_public(self) -> bool:
        """Return whether every user of this machine can read all its files."""
        return isinstance(self.given, str) and all(
            _is_public(os.path.realpath(file.path)) for file in self.files
        )

    def path_to_note(self, caches: Iterable[str]) -> str | None:
        """Return its path, unless that would show a private folder to everyone who can read a cache."""
        if not isinstance(self.given, str):
            return None
        is_cache_open = any(_is_public(os.path.realpath(cache), stat.S_IXOTH) for cache in caches)
        is_folder_open = _is_public(os.path.realpath(os.path.dirname(self.given)), stat.S_IXOTH)
        return self.given if is_folder_open or not is_cache_open else None


class NotInspected(Exception):
    """No process has parsed this model yet, and this one may not."""

    def __init__(self, graph: str, files: Sequence[WatchedFile]) -> None:
        self.graph = graph
        self.cache_key = f"model-{graph}"
        self.files = tuple(files)


def absolute(model: object) -> str | bytes:
    """Return a model's bytes, or its path from the root."""
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, str | os.PathLike):
        return os.fspath(model) if os.path.isabs(model) else os.path.join(os.getcwd(), model)
    raise ModelError(
        f"the model must be a path or bytes, not {type(model).__name__}",
        "for an onnx.ModelProto, pass model.SerializeToString()",
    )


def stem_of(model: object) -> str:
    return os.path.splitext(os.path.basename(model))[0] if isinstance(model, str | os.PathLike) else "model"


def identify(
    model: object, name: str | None, data_folder: str | None, store: Store, may_inspect: bool = True
) -> Model:
    """Hash and inspect a model. `data_folder` is where the caller tells ORT to find its external data."""
    given = absolute(model)
    source = in_real_folder(given)
    own = [] if isinstance(source, bytes) else [_watch(source, "the model", store)]
    graph = digest_bytes(source) if isinstance(source, bytes) else own[0].digest
    if not may_inspect and not store.get(f"model-{graph}"):
        raise NotInspected(graph, own)
    folder = data_folder or (os.path.dirname(source) if isinstance(source, str) else None)
    info = _describe(source, folder, f"model-{graph}", own, store)
    paths = [os.path.join(folder or "", file) for file in info.external_files]
    if data_folder and own:  # older releases of ORT read a path's weights beside it all the same
        beside = (os.path.join(os.path.dirname(own[0].path), file) for file in info.external_files)
        paths += [path for path in beside if os.path.isfile(path) and path not in paths]
    weights = [_watch(path, "the model's external data", store) for path in paths]
    whole = digest(graph, [file.digest for file in weights])
    return Model(given, source, name or stem_of(given), whole, info, (*own, *weights), graph)


def in_real_folder(model: str | bytes) -> str | bytes:
    """Resolve the folder, which deployments switch. The file's own link stays: hubs put weights beside it."""
    if isinstance(model, bytes) or "\0" in model:
        return model
    return os.path.join(os.path.realpath(os.path.dirname(model)), os.path.basename(model))


def _is_public(path: str, permission: int = stat.S_IROTH) -> bool:
    try:
        is_open = bool(os.stat(path).st_mode & permission)
    except OSError:
        return False
    folder = os.path.dirname(path)
    return is_open and (folder == path or _is_public(folder, stat.S_IXOTH))


def _watch(path: str, what: str, store: Store) -> WatchedFile:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ModelError(f"{what} {path} is not a file")
        return WatchedFile(path, file_stat(path), digest_file(path, store))
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {what} {path}: {getattr(error, 'strerror', error)}") from None


def _describe(
    source: str | bytes, folder: str | None, cache_key: str, files: list[WatchedFile], store: Store
) -> ModelInfo:
    entry = store.get(cache_key)
    info = _info_from(entry) if entry else None
    paths = [os.path.join(folder or "", file) for file in info.external_files] if info else []
    # Weights that are missing or of another size get the inspection's own error.
    if info is None or (paths and _total_size(source, paths) != info.size):
        from policy_engine.model.inspection import inspect_model

        info = read_unchanged(files, partial(inspect_model, source, folder))
        store.put(cache_key, info._asdict())
    return info


def _total_size(source: str | bytes, paths: list[str]) -> int | None:
    try:
        own = len(source) if isinstance(source, bytes) else os.path.getsize(source)
        return own + sum(map(os.path.getsize, paths))
    except OSError:
        return None


def _info_from(entry: dict[str, Any]) -> ModelInfo | None:
    if "Dropout" not in entry.get("ops", ()):  # an older entry lacks a field that only such a model needs
        entry = {"drops_out": False, **entry}
    if entry.keys() != set(ModelInfo._fields):
        return None
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()
    }
    for key in _TENSOR_FIELDS:
        fields[key] = tuple(
            Tensor(name, dtype, None if shape is None else tuple(shape)) for name, dtype, shape in entry[key]
        )
    return ModelInfo(**fields)
