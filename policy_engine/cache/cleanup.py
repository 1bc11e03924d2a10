"""Lists, prunes and clears the cache. Files that the engine did not write are neither removed nor counted."""

import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from policy_engine.cache import artifacts, crashes, records, release_log
from policy_engine.cache.digests import short_id
from policy_engine.cache.ownership import HASH, compiled_files, is_compiled_folder, is_own, own_files
from policy_engine.cache.staging import sweep
from policy_engine.cache.store import ENTRIES, TEMPORARY, Store, list_folder, modified, remove, remove_files
from policy_engine.errors import PolicyEngineError
from policy_engine.types.declarations import CPU
from policy_engine.types.trial import is_rewritten, winner_of

_ABANDONED = 3600.0  # a temporary file this old has no writer
_ENTRY_LIFE = 30 * 86400.0
_EXPIRING = (ENTRIES, crashes.FOLDER)
_FOLDERS = (records.FOLDER, release_log.FOLDER, *_EXPIRING)

Compiled = Mapping[str, Collection[str]]  # the engine's files in each compiled model's folder


class Listed(NamedTuple):
    """A decision, as `cache list` shows it."""

    model: str
    model_id: str
    candidate: str
    provider: str
    provisional: bool
    created: float
    used: float
    size: int
    folder: str
    rewritten: bool
    seeded: bool  # it was measured without real inputs
    speedup: float | None
    path: str | None


class Freed(NamedTuple):
    entries: int
    size: int


class _Held(NamedTuple):
    """A decision with its files."""

    listed: Listed
    root: str
    name: str
    compiled: Compiled


def list_decisions(store: Store) -> list[Listed]:
    """The most recently used first."""
    return sorted((kept.listed for kept in _held(store)), key=lambda listed: -listed.used)


def prune(store: Store, limit: int, spared: Collection[str] = ()) -> Freed:
    """Remove leftovers, then the least recently used decisions until each folder fits."""
    everything = sorted(_held(store), key=lambda kept: kept.listed.used)
    removed = freed = 0
    for root in _writable(store):
        held = [kept for kept in everything if kept.root == root]
        orphans = _orphans(root, held)
        paths = [
            *_documents(root),
            *_paths(orphans),
            *(path for kept in held for path in _paths(kept.compiled)),
        ]
        before = _size(paths)
        sweep(root)
        _remove_leftovers(root, orphans)
        needed = {*spared, *release_log.spared_decisions(store, root)}
        total = _size(paths)
        users = Counter(folder for kept in held for folder in kept.compiled)  # decisions share models
        for kept in held:
            if total > limit and kept.name not in needed:
                users.subtract(kept.compiled.keys())
                unused = {folder: names for folder, names in kept.compiled.items() if not users[folder]}
                document = os.path.join(root, kept.name)
                removed, total = removed + 1, total - _size([document, *_paths(unused)])
                _remove([document], unused)
        freed += before - _size(paths)
    return Freed(removed, freed)


def clear(store: Store) -> Freed:
    """The lock stays: removing it would let a second process measure beside the one that holds it."""
    roots = _writable(store)
    if store.roots and not roots:
        raise PolicyEngineError(f"cannot clear the cache: {', '.join(store.roots)} is not writable")
    everything, removed, freed = list(_held(store)), 0, 0
    for root in roots:
        held = [kept for kept in everything if kept.root == root]
        compiled = {folder: names for kept in held for folder, names in kept.compiled.items()}
        documents, compiled = _documents(root), {**compiled, **_orphans(root, held)}
        paths = [*documents, *_paths(compiled)]
        before = _size(paths)
        _remove(documents, compiled)
        sweep(root)
        emptied = {*map(os.path.dirname, documents), *_model_folders(root)}
        emptied |= {os.path.dirname(folder) for folder in emptied} - {root}
        for folder in (
            *sorted(emptied, reverse=True),
            *(os.path.join(root, name) for name in (*_FOLDERS, artifacts.FOLDER)),
        ):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        removed, freed = removed + len(held), freed + before - _size(paths)
    return Freed(removed, freed)


def _writable(store: Store) -> list[str]:
    return [root for root in store.roots if os.access(root, os.W_OK)]


def _held(store: Store) -> Iterator[_Held]:
    for stored, record in records.Records(store).everything():
        name = os.path.relpath(stored.path, stored.root)
        if not is_own(stored.root, name):  # someone's copy of a record
            continue
        compiled = {}
        for artifact in record.artifacts:
            folder = os.path.join(stored.root, artifacts.FOLDER, os.path.basename(artifact.folder))
            if is_compiled_folder(folder):
                compiled[folder] = compiled_files(folder, artifact.files)
        winner = winner_of(record.trials)
        listed = Listed(
            model=record.model,
            model_id=short_id(record.key["model"]),
            candidate=winner.candidate if winner else CPU,
            provider=winner.provider if winner else CPU,
            provisional=record.setbacks > 0,
            created=record.created,
            used=modified(stored.path),
            size=_size([stored.path, *_paths(compiled)]),
            folder=os.path.dirname(stored.root),
            rewritten=is_rewritten(winner),
            seeded=record.rank < records.Rank.REAL,
            speedup=record.speedup,
            path=record.path,
        )
        yield _Held(listed, stored.root, name, compiled)


def _documents(root: str) -> list[str]:
    return [path for folder in _FOLDERS for path in own_files(root, folder)]


def _model_folders(root: str) -> list[str]:
    parent = os.path.join(root, records.FOLDER)
    return [os.path.join(parent, name) for name in list_folder(parent) if re.fullmatch(HASH, name)]


def _orphans(root: str, held: Iterable[_Held]) -> Compiled:
    """The compiled models that no record lists."""
    listed = {folder for kept in held for folder in kept.compiled}
    parent = os.path.join(root, artifacts.FOLDER)
    folders = {os.path.join(parent, name) for name in list_folder(parent)} - listed
    return {folder: compiled_files(folder, None) for folder in folders if is_compiled_folder(folder)}


def _remove_leftovers(root: str, orphans: Compiled) -> None:
    def is_stale(path: str) -> bool:
        age, expires = time.time() - modified(path), os.path.basename(os.path.dirname(path)) in _EXPIRING
        return age > _ABANDONED if path.endswith(TEMPORARY) else expires and age > _ENTRY_LIFE

    abandoned = {
        folder: names for folder, names in orphans.items() if time.time() - modified(folder) > _ABANDONED
    }
    _remove(filter(is_stale, _documents(root)), abandoned)


def _remove(documents: Iterable[str], compiled: Compiled) -> None:
    for path in documents:
        remove(path)
    for folder, names in compiled.items():
        remove_files(folder, names)


def _paths(compiled: Compiled) -> list[str]:
    return [os.path.join(folder, name) for folder, names in compiled.items() for name in names]


def _size(paths: Iterable[str]) -> int:
    total = 0
    for path in set(paths):
        with contextlib.suppress(OSError):
            total += os.lstat(path).st_size
    return total
