"""Changes a store: files first, and the manifest last, by a conditional write."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from securesystemslib.signer import Key, Signer

from policy_engine.errors import FleetError
from policy_engine.fleet import rollout, trust
from policy_engine.fleet.manifest import (
    MAX_MANIFEST_BYTES,
    MAX_RELEASE_BYTES,
    Canary,
    Manifest,
    Release,
    read_manifest,
    sha256,
)
from policy_engine.fleet.storage import MANIFEST, Damaged, Storage


class Publisher:
    """One change. It signs nothing from the store that a trusted key has not signed."""

    def __init__(self, storage: Storage, signer: Signer, trusted: Sequence[Key], lifetime: float) -> None:
        storage.check_conditional()
        self._storage = storage
        self._signer = signer
        self._keys = [signer.public_key, *trusted]
        self._expires = (datetime.now(UTC) + timedelta(seconds=lifetime)).replace(microsecond=0)
        # Listed first, so that a publisher who finishes meanwhile cannot make the manifest look replayed.
        archived = re.findall(r"history/(\d{1,15})\.json", " ".join(storage.names("history")))
        self._fetched = storage.read(MANIFEST, MAX_MANIFEST_BYTES)
        self._found = trust.verify(self._fetched.data, self._keys)[0] if self._fetched else None
        found, newest = self._found.sequence if self._found else 0, max(map(int, archived), default=0)
        self._is_replayed = newest > found
        self._sequence = newest + 2 if self._is_replayed else found + 1

    def publish(self, files: Mapping[str, bytes], share: float | None, matches: Sequence[str]) -> Manifest:
        if sum(map(len, files.values())) > MAX_RELEASE_BYTES:
            raise FleetError(f"the policy and its includes are over {MAX_RELEASE_BYTES // 2**20} MiB")
        release = Release(f"r{self._sequence}", {path: sha256(data) for path, data in files.items()})
        if share is not None or matches:
            manifest = self._current()._replace(canary=Canary(release, share or 0.0, tuple(matches)))
        elif self._found and not self._is_replayed:
            manifest = rollout.make_stable(self._found, release)
        else:
            manifest = Manifest(self._sequence, self._expires, release)
        for path, data in files.items():
            self._storage.write(f"files/{release.files[path]}", data)
        return self._commit(manifest)

    def promote(self, share: float | None, matches: Sequence[str]) -> Manifest:
        return self._commit(rollout.promote(self._current(), share, matches))

    def rollback(self, name: str | None) -> Manifest:
        current = self._current()
        release = self._release(current, (name or rollout.rollback_target(current)).lower())
        download(self._storage, release)  # an undo that hosts cannot fetch would be none
        return self._commit(rollout.roll_back(current, release))

    def renew(self) -> Manifest:
        return self._commit(self._current())

    def _current(self) -> Manifest:
        if self._found is None or self._is_replayed:
            fault = "a manifest older than its history" if self._found else "no release yet"
            raise FleetError(f"the store {self._storage.name} has {fault}", "publish one to every host first")
        return self._found

    def _release(self, current: Manifest, name: str) -> Release:
        if release := _offered(current).get(name):
            return release
        signed = (
            self._storage.read(_archive(name[1:]), MAX_MANIFEST_BYTES)
            if re.fullmatch(r"r\d+", name)
            else None
        )
        if signed and (release := _offered(trust.verify(signed.data, self._keys)[0]).get(name)):
            return release
        earlier = f"earlier stable releases: {', '.join(current.earlier[:12]) or 'none'}"
        raise FleetError(f"the store has no release {name!r}", earlier)

    def _commit(self, manifest: Manifest) -> Manifest:
        payload = json.dumps(
            manifest._replace(sequence=self._sequence, expires=self._expires).to_dict()
        ).encode()
        committed, signed = read_manifest(payload), trust.sign(payload, self._signer)
        if len(signed) > MAX_MANIFEST_BYTES:
            raise FleetError("the manifest would be oversized", "include fewer files")
        # Only what was current is archived, so a publisher who loses or dies leaves no false history.
        if self._fetched and self._found:
            self._storage.write(_archive(self._found.sequence), self._fetched.data)
        self._storage.replace(MANIFEST, signed, self._fetched)
        return committed


def fetch_manifest(storage: Storage, keys: Sequence[Key]) -> tuple[Manifest, trust.Seen]:
    if (fetched := storage.read(MANIFEST, MAX_MANIFEST_BYTES)) is None:
        raise FleetError(f"the store {storage.name} has no manifest", "check its URL, or publish to it")
    return trust.verify(fetched.data, keys)


def download(storage: Storage, release: Release) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for path, digest in release.files.items():
        fetched = storage.read(f"files/{digest}", MAX_RELEASE_BYTES - sum(map(len, files.values())))
        if fetched is None or sha256(fetched.data) != digest:
            fault = (
                "is missing from the store"
                if fetched is None
                else "was edited: its hash is not the signed one"
            )
            raise Damaged(f"{path} of {release.name} {fault}", "publish it again")
        files[path] = fetched.data
    return files


def _offered(manifest: Manifest) -> dict[str, Release]:
    return {
        each.name: each for each in (manifest.stable, manifest.canary and manifest.canary.release) if each
    }


def _archive(sequence: object) -> str:
    return f"history/{sequence}.json"
