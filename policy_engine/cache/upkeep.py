"""Lists, prunes and clears the cache. Only the engine's own subfolders are ever touched."""

import contextlib
import os
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from policy_engine.cache import artifacts, crashes, decisions, ledger
from policy_engine.cache.store import TEMPORARY, Store, list_folder, modified, remove
from policy_engine.errors import PolicyEngineError
from policy_engine.measure.choice import winner_of
from policy_engine.policy.declarations import CPU

_ABANDONED = 3600.0  # a temporary file this old has no writer
_MEMO_LIFE = 30 * 86400.0


class Entry(NamedTuple):
    model: str
    candidate: str
    provider: str
    provisional: bool
    created: float
    used: float
    size: int
    folder: str


class Freed(NamedTuple):
    entries: int
    size: int


def list_entries(store: Store) -> list[Entry]:
    """The most recently used first."""
    return sorted((entry for entry, _ in _entries(store)), key=lambda entry: -entry.used)


def prune(store: Store, limit: int, spared: Collection[str] = ()) -> Freed:
    """Remove leftovers, then the least recently used decisions until each folder fits."""
    entries = sorted(_entries(store), key=lambda pair: pair[0].used)
    removed = freed = 0
    for root in _writable(store):
        before = _size(root)
        for path in _leftovers(root, {path for _, paths in entries for path in paths}):
            remove(path)
        total, kept = _size(root), {*spared, *ledger.spared_decisions(store, root)}
        for entry, paths in entries:
            if (
                total > limit
                and entry.folder == os.path.dirname(root)
                and os.path.relpath(paths[0], root) not in kept
            ):
                for path in paths:
                    remove(path)
                removed, total = removed + 1, total - entry.size
        freed += before - _size(root)
    return Freed(removed, freed)


def clear(store: Store) -> Freed:
    roots = _writable(store)
    if store.roots and not roots:
        raise PolicyEngineError(f"cannot clear the cache: {', '.join(store.roots)} is not writable")
    count = sum(entry.folder in map(os.path.dirname, roots) for entry in list_entries(store))
    before = sum(map(_size, roots))
    for root in roots:
        # The lock stays: removing it would let a second process measure beside the one that holds it.
        for name in list_folder(root):
            if not name.endswith(".lock"):
                remove(os.path.join(root, name))
    return Freed(count, before - sum(map(_size, roots)))


def _writable(store: Store) -> list[str]:
    return [root for root in store.roots if os.access(root, os.W_OK)]


def _entries(store: Store) -> Iterator[tuple[Entry, list[str]]]:
    for stored, record in decisions.Decisions(store).everything():
        winner = winner_of(record.trials)
        paths = [stored.path]
        if record.compiled:
            paths.append(
                os.path.join(stored.root, artifacts.FOLDER, os.path.basename(record.compiled.folder))
            )
        entry = Entry(
            model=record.model,
            candidate=winner.candidate if winner else CPU,
            provider=winner.provider if winner else CPU,
            provisional=record.setbacks > 0,
            created=record.created,
            used=modified(stored.path),
            size=sum(map(_size, paths)),
            folder=os.path.dirname(stored.root),
        )
        yield entry, paths


def _leftovers(root: str, in_use: set[str]) -> Iterator[str]:
    now = time.time()
    for name in list_folder(os.path.join(root, artifacts.FOLDER)):
        path = os.path.join(root, artifacts.FOLDER, name)
        if path not in in_use and now - modified(path) > _ABANDONED:
            yield path
    for folder, _, names in os.walk(root):
        for path in (os.path.join(folder, name) for name in names):
            age = now - modified(path)
            stale_memo = os.path.basename(folder) in ("memos", crashes.FOLDER) and age > _MEMO_LIFE
            if stale_memo or (path.endswith(TEMPORARY) and age > _ABANDONED):
                yield path


def _size(path: str) -> int:
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    total = 0
    for each in paths if os.path.isdir(path) else [path]:
        with contextlib.suppress(OSError):
            total += os.lstat(each).st_size
    return total
