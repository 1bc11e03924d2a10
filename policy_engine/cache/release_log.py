"""What happened under each fleet release. Reports are made from it, and pruning spares what it names.

Hosts may share a cache, so each has a page of its own. Beside the pages, one entry for each model names the
decisions to spare. It also has the last outcome, which is all that the released services and `pull` know of.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import filelock

from policy_engine.cache.digests import digest
from policy_engine.cache.ownership import own_files
from policy_engine.cache.store import Store, list_folder, make_folders, modified, remove_files
from policy_engine.cache.traffic_stats import Tally

FOLDER = "releases"
_KEPT_RELEASES = 3  # the current one, the one before it, and a canary on a host that shares the cache
_MOST_DECISIONS = 16
_GRAVITY = {"passed": 0, "fallback": 1, "failed": 2}


class Page(NamedTuple):
    """What one host's services did under one release."""

    store: Store
    release: str  # the name of its folder
    host: str | None  # a hash of the host's id; None where the released `pull` installed the release

    def note(self, outcome: dict[str, Any], source: str, decision_file: str | None) -> None:
        """Write the outcome of the model at `source`. That of a rehearsal never replaces a service's."""
        name = os.path.join(FOLDER, self.release, f"{digest(outcome['model'])}.json")
        files = dict.fromkeys(filter(None, [*self._held(name).get("files", ()), decision_file]))
        entry = {"outcome": outcome, "files": list(files)[-_MOST_DECISIONS:], "paged": bool(self.host)}
        self._change(name, entry)
        if self.host:
            name = self._name("outcome", outcome["model"], source)
            if outcome["by_service"] or not self._held(name).get("outcome", {}).get("by_service"):
                self._change(name, {"outcome": outcome})
        keep(self.store, self.release)

    def count(self, tally: Tally) -> bool:
        """Add traffic to the totals. Return False where another worker is doing so, or it cannot be done."""
        if not (self.host and (root := self.store.writable_root())):
            return False
        name = self._name("traffic", tally.model, tally.model_id)
        with contextlib.suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError
            make_folders(root, os.path.dirname(name))
            with filelock.FileLock(os.path.join(root, f"{name}.lock"), timeout=0, mode=0o644):
                held = self._held(name).get("traffic")
                total = Tally(**held).plus(tally) if held else tally
                return self.store.write(name, {"traffic": total._asdict()}, quiet=True)
        return False

    def outcomes(self) -> list[dict[str, Any]]:
        """Return one for each model name: a service's before a rehearsal's, then the worst, then the last."""
        shared = sorted(
            self.store.read_folder(os.path.join(FOLDER, self.release)), key=lambda each: modified(each.path)
        )
        unpaged = [each.content["outcome"] for each in shared if not each.content.get("paged")]
        own = sorted(self._read("outcome"), key=lambda each: (each["by_service"], _GRAVITY[each["status"]]))
        found = sorted([*unpaged, *own], key=lambda each: each.get("by_service", True))
        return list({each["model"]: each for each in found}.values())

    def traffic(self) -> list[Tally]:
        return list(
            {(each["model"], each["model_id"]): Tally(**each) for each in self._read("traffic")}.values()
        )

    def forget(self) -> None:
        """Remove this host's page, and the release too unless another host has a page in it."""
        for root in self.store.roots:
            _remove(root, self._folder)
            if all(name.endswith(".json") for name in list_folder(os.path.join(root, FOLDER, self.release))):
                _remove(root, os.path.join(FOLDER, self.release))

    @property
    def _folder(self) -> str:
        return os.path.join(FOLDER, self.release, self.host or "")

    def _name(self, *subject: str) -> str:
        return os.path.join(self._folder, f"{digest(*subject)}.json")

    def _held(self, name: str) -> dict[str, Any]:
        return next((stored.content for stored in self.store.read(name)), {})

    def _change(self, name: str, content: dict[str, Any]) -> None:
        if content != self._held(name):
            self.store.write(name, content, quiet=True)

    def _read(self, kind: str) -> list[dict[str, Any]]:
        copies = sorted(self.store.read_folder(self._folder), key=lambda each: modified(each.path))
        return [each.content[kind] for each in copies if kind in each.content]


def keep(store: Store, release: str) -> None:
    """Make it one of the releases last used."""
    for root in store.roots:
        with contextlib.suppress(OSError):
            os.utime(os.path.join(root, FOLDER, release))


def spared_decisions(store: Store, root: str) -> Iterator[str]:
    """Yield those of the releases last used. Older releases are forgotten."""
    folder = os.path.join(root, FOLDER)
    own = (name for name in list_folder(folder) if own_files(root, os.path.join(FOLDER, name)))
    releases = sorted(own, key=lambda name: -modified(os.path.join(folder, name)))
    for release in releases[_KEPT_RELEASES:]:
        _remove(root, os.path.join(FOLDER, release))
    for release in releases[:_KEPT_RELEASES]:
        for stored in store.read_folder(os.path.join(FOLDER, release)):
            yield from stored.content["files"]


def _remove(root: str, folder: str) -> None:
    path = os.path.join(root, folder)
    remove_files(path, (os.path.relpath(each, path) for each in own_files(root, folder)))
