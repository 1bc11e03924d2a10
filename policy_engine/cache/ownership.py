"""Tells the engine's files from other people's, by name and content. Only the former are ever removed."""

import json
import os
import re
from collections.abc import Collection
from pathlib import PurePath

from policy_engine.cache.store import TEMPORARY, files_under, peek

HASH, _RANDOM = "[0-9a-f]{32}", r"\.[0-9a-f]{12}"
_DOCUMENT = rf"(decisions/{HASH}/|memos/[a-z]+-|releases/[^/]+/({HASH}/)?|crashes/){HASH}\.json"
_UNFINISHED = (
    rf"{_DOCUMENT}{_RANDOM}\.tmp|crashes/{HASH}{_RANDOM}\.opening(\.lock)?"
    rf"|releases/[^/]+/{HASH}/({HASH}\.json\.lock|[0-9a-f]{{12}}\.serving)"
)
_COMPILED_FOLDER = r"[0-9a-f]{24}(\.tmp)?"
# What ORT and its providers call the parts of a compiled model.
_COMPILED_FILE = (
    r"model\.onnx|weights\.bin|model_\w+\.(bin|xml)|.+\.(blob|cl_cache|engine|profile|timing|mxr)"
    r"|\d+/(model\.txt|\d+_(static|dynamic)_(nn|mlprogram)/.+)"
)


def own_files(root: str, folder: str) -> list[str]:
    """The paths of the engine's files in a subfolder of a cache, other than that of compiled models."""
    names = (os.path.join(folder, name) for name in files_under(os.path.join(root, folder)))
    return [os.path.join(root, name) for name in names if is_own(root, name)]


def is_own(root: str, name: str) -> bool:
    """A file with one of the engine's names is its own, also when damaged, unless it holds other JSON."""
    if not re.fullmatch(_DOCUMENT, PurePath(name).as_posix()):
        return bool(re.fullmatch(_UNFINISHED, PurePath(name).as_posix()))
    try:
        document = json.loads(peek(os.path.join(root, name)))
    except (OSError, ValueError, RecursionError):
        return True
    return isinstance(document, dict) and len(document.keys() & {"version", "crc32", "content"}) > 1


def is_compiled_folder(path: str) -> bool:
    return bool(re.fullmatch(_COMPILED_FOLDER, os.path.basename(path))) and not os.path.islink(path)


def compiled_files(folder: str, listed: Collection[str] | None) -> list[str]:
    """The engine's files in a compiled model's folder, by relative path. `listed` is from its record."""
    names = files_under(folder)
    if listed is not None:
        return [name for name in names if name in listed]
    return [name for name in names if folder.endswith(TEMPORARY) or re.fullmatch(_COMPILED_FILE, name)]
