"""What happened under each fleet release. Reports are made from it, and pruning spares what it names.

Hosts may share a cache, so each has a folder of its own inside that of the release.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from policy_engine.cache.digests import digest
from policy_engine.cache.ownership import own_files
from policy_engine.cache.starts import SUFFIXES, Pull, Starts, has_started, note_start, read_starts
from policy_engine.cache.store import Store, list_folder, make_folders, modified, remove_files
from policy_engine.cache.traffic_stats import TrafficStats

FOLDER = "releases"
_KEPT_RELEASES = 3  # the current one, the one before it, and a canary on a host that shares the cache
_MOST_DECISIONS = 16
_GRAVITY = {"passed": 0, "fallback": 1, "failed": 2}


class ReleaseLog(NamedTuple):
    """What one host's services did under one release."""

    store: Store
    release: str  # the name of its folder
    host: str | None  # a hash of the host's id; None until a pull has written it into the release

    def note(self, outcome: dict[str, Any], source: str, decision_file: str | None) -> None:
        """Write the outcome of the model at `source`. That of a rehearsal never replaces a service's."""
        name = self._name("outcome", outcome["model"], source)
        held = self._held(name)
        if not outcome["by_service"] and held.get("outcome", {}).get("by_service"):
            outcome = held["outcome"]
        files = dict.fromkeys(filter(None, [*held.get("files", ()), decision_file]))
        entry = {"outcome": outcome, "files": list(files)[-_MOST_DECISIONS:]}
        if entry != held:
            self.store.write(name, entry, quiet=True)
        keep(self.store, self.release)

    def note_start(self) -> None:
        """Count this process as a service's, and watch how it ends."""
        if self.host:
            note_start(self.store, self._folder, self.host)

    def starts(self, pull: Pull) -> Starts:
        return read_starts(self.store, self._folder, pull)

    def count(self, stats: TrafficStats) -> bool:
        """Add traffic to the totals. Return False where another worker is doing so, or it cannot be done."""
        import filelock  # slow to import, and a start from the cache counts nothing

        if not (self.host and (root := self.store.writable_root())):
            return False
        if not has_started(self.host):  # a worker that was forked with its session open
            self.note_start()
        name = self._name("traffic", stats.model, stats.model_id)
        with contextlib.suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError
            make_folders(root, os.path.dirname(name))
            with filelock.FileLock(os.path.join(root, f"{name}.lock"), timeout=0, mode=0o644):
                held = self._held(name)
                total = (_traffic_in(held).plus(stats) if "traffic" in held else stats)._asdict()
                # Apart, since a service that is rolled back to an earlier version refuses further fields.
                histograms = total.pop("histograms")
                return self.store.write(name, {"traffic": total, "histograms": histograms}, quiet=True)
        return False

    def outcomes(self) -> list[dict[str, Any]]:
        """Return one for each model name: a service's before a rehearsal's, then the worst, then the last."""
        own = [entry["outcome"] for entry in _entries(self.store, self._folder) if "outcome" in entry]
        own.sort(key=lambda outcome: _GRAVITY[outcome["status"]])
        found = [*_outcomes_of_no_host(self.store, self.release), *own]
        found.sort(key=lambda outcome: outcome["by_service"])
        return list({outcome["model"]: outcome for outcome in found}.values())

    def traffic(self) -> list[TrafficStats]:
        entries = _entries(self.store, self._folder)
        totals = [_traffic_in(entry) for entry in entries if "traffic" in entry]
        return list({(stats.model, stats.model_id): stats for stats in totals}.values())

    def forget(self) -> None:
        """Remove this host's folder, and that of the release too unless another host has one in it.

        How its services ended is kept, or another try would hide a crash loop.
        """
        for root in self.store.roots:
            _remove(root, self._folder, spared=SUFFIXES)
            if all(name.endswith(".json") for name in list_folder(os.path.join(root, FOLDER, self.release))):
                _remove(root, os.path.join(FOLDER, self.release))

    @property
    def _folder(self) -> str:
        return os.path.join(FOLDER, self.release, self.host or "")

    def _name(self, *subject: str) -> str:
        return os.path.join(self._folder, f"{digest(*subject)}.json")

    def _held(self, name: str) -> dict[str, Any]:
        return next((stored.content for stored in self.store.read(name)), {})


def _traffic_in(entry: dict[str, Any]) -> TrafficStats:
    return TrafficStats(**entry["traffic"], histograms=entry.get("histograms", {}))


def _entries(store: Store, folder: str) -> list[dict[str, Any]]:
    """Return the entries in a folder, the oldest first."""
    copies = sorted(store.read_folder(folder), key=lambda copy: modified(copy.path))
    return [copy.content for copy in copies]


def _outcomes_of_no_host(store: Store, release: str) -> Iterator[dict[str, Any]]:
    """Yield the outcomes beside the hosts' folders, which count for every host. This reads the older formats.

    The first kept all outcomes there, without `by_service`. The second kept copies there, marked `paged`.
    """
    for entry in _entries(store, os.path.join(FOLDER, release)):
        if not entry.get("paged"):
            yield {"by_service": True, **entry["outcome"]}


def keep(store: Store, release: str) -> None:
    """Make a release one of the releases last used."""
    for root in store.roots:
        with contextlib.suppress(OSError):
            os.utime(os.path.join(root, FOLDER, release))


def spared_decisions(store: Store, root: str) -> Iterator[str]:
    """Yield the decision files of the releases last used. Older releases are forgotten."""
    folder = os.path.join(root, FOLDER)
    own = (name for name in list_folder(folder) if own_files(root, os.path.join(FOLDER, name)))
    releases = sorted(own, key=lambda name: -modified(os.path.join(folder, name)))
    for release in releases[_KEPT_RELEASES:]:
        _remove(root, os.path.join(FOLDER, release))
    for release in releases[:_KEPT_RELEASES]:
        for host in ("", *store.names(os.path.join(FOLDER, release))):
            for stored in store.read_folder(os.path.join(FOLDER, release, host)):
                yield from stored.content.get("files", ())


def _remove(root: str, folder: str, spared: tuple[str, ...] = ()) -> None:
    path = os.path.join(root, folder)
    files = (os.path.relpath(file, path) for file in own_files(root, folder))
    remove_files(path, (file for file in files if not file.endswith(spared)))
