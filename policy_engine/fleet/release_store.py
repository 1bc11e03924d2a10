"""Reads a store's manifests and releases, and believes only what a trusted key has signed."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import asdict
from securesystemslib.signer import Key

from policy_engine.errors import FleetError
from policy_engine.fleet import contents, rollout, trust
from policy_engine.fleet.manifest import (
    MAX_MANIFEST_BYTES,
    MAX_RELEASE_BYTES,
    Change,
    Manifest,
    Release,
    sha256,
)
from policy_engine.fleet.storage import Damaged, Storage
from policy_engine.policy.types import Policy
from policy_engine.types.declarations import Vocabulary

MANIFEST = "manifest.json"


class HistoryEntry(NamedTuple):
    """One manifest of a store's history. Nothing is taken from one that has a fault."""

    sequence: int | None  # None for a manifest.json with a fault
    manifest: Manifest | None = None
    change: Change | None = None
    keys: tuple[str, ...] = ()  # the ids of the trusted keys that signed it
    fault: str | None = None

    def to_dict(self) -> dict[str, Any]:
        change, canary = self.change, self.manifest and self.manifest.canary
        return {
            "sequence": self.sequence,
            **(asdict(change) if change else dict.fromkeys(Change.__struct_fields__)),
            "time": change and change.time and change.time.isoformat(timespec="seconds"),
            "keys": list(self.keys),
            "stable": self.manifest and self.manifest.stable.name,
            "canary": canary and canary.release.name,
            "share": canary and canary.share,
            "matches": list(canary.matches if canary else ()),
            "within": list(canary.within if canary else ()),
            "fault": self.fault,
        }


def archive_path(sequence: int) -> str:
    return f"history/{sequence}.json"


class ReleaseStore(NamedTuple):
    """A store, with the keys that may sign its manifests."""

    storage: Storage
    keys: Sequence[Key]

    def current(self) -> trust.Verified:
        if verified := self._verified(MANIFEST):
            return verified
        raise FleetError(f"the store {self.storage.name} has no manifest", "check its URL, or publish to it")

    def archived_sequences(self) -> list[int]:
        """Return the sequences in the store's history, the newest first."""
        found = (re.search(r"history/([0-9]{1,15})\.json$", name) for name in self.storage.names("history"))
        return sorted({int(match[1]) for match in found if match}, reverse=True)

    def origin(self, name: str, current: Manifest) -> Manifest | None:
        """Return the manifest that published a release."""
        if name == f"r{current.sequence}":
            found = current
        elif re.fullmatch(r"r[0-9]{1,15}", name) and (
            verified := self._verified(archive_path(int(name[1:])))
        ):
            found = verified.manifest
        else:
            return None
        return found if name in found.offered else None

    def release(self, name: str, current: Manifest) -> Release:
        if source := current if name in current.offered else self.origin(name, current):
            return source.offered[name]
        help = f"{current.summary}; earlier stable releases: {', '.join(current.earlier[:12]) or 'none'}"
        missing = name if name == "canary" else f"release {name!r}"
        raise FleetError(f"the store {self.storage.name} has no {missing}", help)

    def download(self, release: Release) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        for path, digest in release.files.items():
            fetched = self.storage.read(f"files/{digest}", MAX_RELEASE_BYTES - sum(map(len, files.values())))
            if fetched is None or sha256(fetched.data) != digest:
                fault = (
                    "was edited: its hash is not the signed one" if fetched else "is missing from the store"
                )
                raise Damaged(f"{path} of {release.name} {fault}", "publish it again")
            files[path] = fetched.data
        return files

    def policies(self, names: Sequence[str], vocabulary: Vocabulary) -> dict[str, Policy]:
        """Return policies by name, `stable`, `canary` or rN, with the checks that a host makes."""
        verified = self.current()
        trust.check_fresh(verified, trust.Seen(), 0, datetime.now(UTC))
        current, policies = verified.manifest, {}
        roles = {"stable": current.stable, "canary": current.canary and current.canary.release}
        for name in names:
            release = roles.get(name.lower()) or self.release(name.lower(), current)
            policies[name] = contents.load_release(release.name, self.download(release), vocabulary)
        return policies

    def history(self, limit: int) -> list[HistoryEntry]:
        """Return who changed the store, how, when and why. The newest change is first."""
        current = self._entry(None)
        newest = (current and current.sequence) or 0
        sequences = range(newest, 0, -1) if self.storage.is_http else self.archived_sequences()
        # One more than is shown, since a manifest that records no change is explained by the one before it.
        older = [self._entry(sequence) for sequence in sequences[: limit + 1] if sequence != newest]
        entries = list(filter(None, [current, *older]))
        entries.sort(key=lambda entry: (entry.sequence is not None, -(entry.sequence or 0)))
        manifests = {entry.sequence: entry.manifest for entry in entries}
        for index, entry in enumerate(entries):
            if entry.manifest and not entry.change:
                before = manifests.get(entry.manifest.sequence - 1)
                entries[index] = entry._replace(change=rollout.change_between(before, entry.manifest))
        return entries[:limit]

    def _entry(self, sequence: int | None) -> HistoryEntry | None:
        path = MANIFEST if sequence is None else archive_path(sequence)
        try:
            fetched = self.storage.read(path, MAX_MANIFEST_BYTES)
        except Damaged as error:
            return HistoryEntry(sequence, fault=error.message)
        if fetched is None:
            return None
        try:
            manifest, _, key_ids = trust.verify(fetched.data, self.keys)
        except FleetError as error:
            return HistoryEntry(sequence, fault=error.message)
        if sequence not in (None, manifest.sequence):
            return HistoryEntry(
                sequence, fault=f"the file holds the manifest of sequence {manifest.sequence}"
            )
        return HistoryEntry(manifest.sequence, manifest, manifest.change, key_ids)

    def _verified(self, path: str) -> trust.Verified | None:
        fetched = self.storage.read(path, MAX_MANIFEST_BYTES)
        return trust.verify(fetched.data, self.keys) if fetched else None
