"""What each model got under a fleet release. Reports are made from it, and pruning spares what it names."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from policy_engine.cache.digests import digest
from policy_engine.cache.store import Store, list_folder, modified, remove

FOLDER = "releases"
_KEPT_RELEASES = 3  # the current one, the one before it, and a canary on a host that shares the cache
_MOST_DECISIONS = 16


def note(store: Store, release: str, outcome: dict[str, Any], decision_file: str | None) -> None:
    name = os.path.join(FOLDER, release, f"{digest(outcome['model'])}.json")
    held = next((stored.content for stored in store.read(name)), {})
    files = list(dict.fromkeys(filter(None, [*held.get("files", ()), decision_file])))[-_MOST_DECISIONS:]
    if (entry := {"outcome": outcome, "files": files}) != held:
        store.write(name, entry, quiet=True)
    keep(store, release)


def keep(store: Store, release: str) -> None:
    """Makes it one of the releases last used."""
    for root in store.roots:
        with contextlib.suppress(OSError):
            os.utime(os.path.join(root, FOLDER, release))


def outcomes(store: Store, release: str) -> list[dict[str, Any]]:
    """One for each model. Where several folders have it, the last written counts."""
    copies = sorted(store.read_folder(os.path.join(FOLDER, release)), key=lambda each: modified(each.path))
    return list({each.content["outcome"]["model"]: each.content["outcome"] for each in copies}.values())


def forget(store: Store, release: str) -> None:
    for root in store.roots:
        remove(os.path.join(root, FOLDER, release))


def spared_decisions(store: Store, root: str) -> Iterator[str]:
    """Those of the releases last used. Older releases are forgotten."""
    folder = os.path.join(root, FOLDER)
    releases = sorted(list_folder(folder), key=lambda name: -modified(os.path.join(folder, name)))
    for release in releases[_KEPT_RELEASES:]:
        remove(os.path.join(folder, release))
    for release in releases[:_KEPT_RELEASES]:
        for stored in store.read_folder(os.path.join(FOLDER, release)):
            yield from stored.content["files"]
