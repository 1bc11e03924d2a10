"""Compiled and transformed models on disk. Each is checked, since damaged weights can load and run."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.digests import digest_file
from policy_engine.cache.store import Store, remove_files

FOLDER = "compiled"


class Artifact(NamedTuple):
    """A model in a folder of the cache."""

    folder: str  # a name that is never used again, so that a folder's content never changes
    candidate: str
    files: Mapping[str, str]  # checksums by relative path
    signature: Mapping[str, Any]  # where its session tells otherwise than the original's


def locate(store: Store, artifact: Artifact) -> str | None:
    """Return the folder of the first copy that is whole."""
    for root in store.roots:
        folder = os.path.join(root, FOLDER, artifact.folder)
        with contextlib.suppress(OSError):
            found = {
                name: digest_file(os.path.join(folder, name), store, fast=True) for name in artifact.files
            }
            if found == artifact.files:
                return folder
            log.info(f"the compiled model in {folder} is damaged")
    return None


def are_copies(store: Store, one: Artifact, other: Artifact) -> bool:
    """Return whether both are whole, with the same files, and for the same readers."""
    if one.files != other.files or not ((first := locate(store, one)) and (second := locate(store, other))):
        return False
    return len({(status.st_mode, status.st_uid) for status in map(os.stat, (first, second))}) == 1


def close_to_others(folder: str) -> None:
    """Let only its owner into a model's folder. The source may have become private since it was stored."""
    with contextlib.suppress(OSError):
        if os.stat(folder).st_mode & 0o077:
            os.chmod(folder, 0o700)


def discard(store: Store, artifact: Artifact) -> None:
    if root := store.writable_root():
        remove_files(os.path.join(root, FOLDER, artifact.folder), artifact.files)
