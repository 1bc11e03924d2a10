"""Changes a store: files first, and the manifest last, by a conditional write."""

import contextlib
import getpass
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property

from msgspec.structs import replace
from securesystemslib.signer import Signer

from policy_engine import log
from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet import rollout, trust
from policy_engine.fleet.manifest import (
    CLOCK_SKEW,
    MAX_MANIFEST_BYTES,
    MAX_MESSAGE,
    MAX_RELEASE_BYTES,
    Canary,
    Manifest,
    Release,
    read_manifest,
    sha256,
)
from policy_engine.fleet.release_store import MANIFEST, ReleaseStore, archive_path
from policy_engine.fleet.storage import Damaged
from policy_engine.wording import format_age


class Publisher:
    """One change to a store. It signs nothing from the store that a trusted key has not signed.

    Each command returns the manifest in force. That is `current` itself where there was nothing to do.
    """

    def __init__(
        self, store: ReleaseStore, signers: Sequence[Signer], lifetime: float, min_sequence: int = 0
    ) -> None:
        if store.storage.is_http:
            help = "publish to the folder or the bucket behind it"
            raise PolicyEngineError("releases cannot be published over HTTP", help)
        self._store = store._replace(keys=[*(signer.public_key for signer in signers), *store.keys])
        self._storage = store.storage
        self._signers = signers
        self.has_written = False
        self._now = datetime.now(UTC)
        self._expires = (self._now + timedelta(seconds=lifetime)).replace(microsecond=0)
        # Listed first, so that a publisher who finishes meanwhile cannot make the manifest look replayed.
        newest = max(store.archived_sequences(), default=0)
        self._fetched = self._storage.read(MANIFEST, MAX_MANIFEST_BYTES)
        self._found = trust.verify(self._fetched.data, self._store.keys).manifest if self._fetched else None
        found = self._found.sequence if self._found else 0
        self._is_replayed = newest > found
        self._is_behind = min_sequence > found
        self._sequence = max(min_sequence, newest + 2 if self._is_replayed else found + 1)

    @property
    def current(self) -> Manifest:
        """The manifest that was read. A change is written only if the store still has exactly this one."""
        if self._found is None or self._is_replayed:
            fault = "a manifest older than its history" if self._found else "no release yet"
            raise FleetError(f"the store {self._storage.name} has {fault}", "publish one to every host first")
        return self._found

    @cached_property
    def clock_fault(self) -> str | None:
        """How this machine's clock differs from the store's, if that is enough to matter."""
        with contextlib.suppress(FleetError):  # an undo must not depend on it
            if abs(skew := self._storage.clock_skew()) > CLOCK_SKEW:
                side = "ahead of" if skew > 0 else "behind"
                return f"this machine's clock is {format_age(abs(skew))} {side} the store's"
        return None

    @property
    def step_began(self) -> float | None:
        """When the canary reached its width. None where the manifest has no time that can be true."""
        canary, change = self.current.canary, self.current.change
        if not (canary and canary.since) or (canary.since - self._now).total_seconds() > CLOCK_SKEW:
            return None
        # A publisher whose clock was behind must not shorten the step.
        stored = self._fetched and self._fetched.modified
        if stored and stored <= self._now.timestamp() and change and change.time == canary.since:
            return stored if stored > canary.since.timestamp() + CLOCK_SKEW else canary.since.timestamp()
        return canary.since.timestamp()

    @property
    def is_due_for_renewal(self) -> bool:
        return rollout.is_due_for_renewal(self.current, self._now, self._expires - self._now)

    def publish(
        self,
        files: Mapping[str, bytes],
        share: float | None = None,
        matches: Sequence[str] = (),
        within: Sequence[str] = (),
        message: str | None = None,
    ) -> Manifest:
        if sum(map(len, files.values())) > MAX_RELEASE_BYTES:
            raise FleetError(f"the policy and its includes are over {MAX_RELEASE_BYTES // 2**20} MiB")
        if within and share is None:
            raise PolicyEngineError("--canary-within needs a share to take from those hosts", "add --canary")
        release = Release(f"r{self._sequence}", {path: sha256(data) for path, data in files.items()})
        if share is not None or matches:
            canary = Canary(release, share or 0.0, tuple(matches), tuple(within), self._now)
            manifest = replace(self.current, canary=canary)
        elif self._found and not self._is_replayed:
            manifest = rollout.make_stable(self._found, release)
        else:
            manifest = Manifest(self._sequence, self._expires, release)
        for path, data in files.items():  # on a repeat too, which is how a damaged file is mended
            self._storage.write(f"files/{release.files[path]}", data)
        if message and (undone := self._just_undone()) and self._repeats(undone, manifest, message):
            help = "to publish it again, give another --message"
            raise FleetError(f"this is {undone}, which was taken back, so nothing was published", help)
        if message and self._found and self._repeats(self._found.newest.name, manifest, message):
            is_due = self._is_behind or self.current.expires <= self._now
            return self.renew(message) if is_due else self.current
        committed = self._commit(manifest, message)
        if self._found and (replaced := self._found.canary):
            log.warn(f"{release.name} replaces the canary {replaced.release.name}, whose rollout ends here")
        return committed

    def promote(
        self,
        name: str | None = None,
        share: float | None = None,
        matches: Sequence[str] = (),
        within: Sequence[str] = (),
        message: str | None = None,
    ) -> Manifest:
        current, name = self.current, name and name.lower()
        if name == current.stable.name and (not current.canary or self._began_as_canary(name)):
            return current
        if name is not None and name != current.newest.name:
            raise rollout.mismatch(current, name, "promoted")
        manifest = rollout.promote(current, share, matches, within, self._now)
        return current if manifest == current else self._commit(manifest, message)

    def rollback(
        self, to: str | None = None, from_: str | None = None, message: str | None = None
    ) -> Manifest:
        current, to, from_ = self.current, to and to.lower(), from_ and from_.lower()
        if from_ is not None and from_ == to:
            raise PolicyEngineError(f"--from and --to both name {to}")
        if from_ is not None and from_ != current.newest.name:
            if self._is_undone(from_) and to in (None, current.stable.name):
                return current
            raise rollout.mismatch(current, from_, f"rolled back to {to}" if to else "rolled back")
        release = self._store.release(to or rollout.rollback_target(current), current)
        try:
            self._store.download(release)  # an undo that hosts cannot fetch would be none
        except Damaged as error:
            if not current.canary or release != current.stable:
                raise
            log.warn(f"{error.message}, so only hosts that still hold it can return to it; publish it again")
        if doubt := rollout.doubt_about(current, release.name):
            log.warn(f"every host is to get {release.name}, which {doubt}")
        if not (to or from_ or current.canary):
            log.warn(
                f"there is no canary, so this takes back the stable release {current.stable.name}; "
                f"a repeat goes further back, unless you name it with --from {current.stable.name}"
            )
        return self._commit(rollout.roll_back(current, release), message)

    def renew(self, message: str | None = None) -> Manifest:
        return self._commit(self.current, message)

    def set_paused(self, paused: bool, message: str | None = None) -> Manifest:
        current = self.current
        return current if current.paused == paused else self._commit(replace(current, paused=paused), message)

    def _began_as_canary(self, name: str) -> bool:
        origin = self._store.origin(name, self.current)
        return bool(origin and origin.canary)

    def _is_undone(self, name: str) -> bool:
        current = self.current
        if current.change:
            return name in current.undone
        # A manifest without `change` has no such list, but what was taken back is gone from it.
        return name not in (*current.offered, *current.earlier) and bool(self._store.origin(name, current))

    def _just_undone(self) -> str | None:
        """Return the release that was taken back last, unless a later one is on offer."""
        if not self._found or not self._found.undone:
            return None
        name = self._found.undone[0]
        return name if int(name[1:]) > int(self._found.newest.name[1:]) else None

    def _repeats(self, name: str, manifest: Manifest, message: str) -> bool:
        """Whether that release was published just so, however far it has gone since."""

        def request(offer: Manifest) -> object:
            return offer.newest.files, offer.canary and offer.canary.audience

        with contextlib.suppress(FleetError):  # a store that cannot tell gets a new release
            origin = self._store.origin(name, self.current)
            if origin and origin.change and origin.change.message == message:
                return request(origin) == request(manifest)
        return False

    def _commit(self, manifest: Manifest, message: str | None) -> Manifest:
        if self.clock_fault:
            log.warn(
                f"{self.clock_fault}, so the manifest's times may be wrong: set it, and run `fleet renew`"
            )
        manifest = replace(manifest, sequence=self._sequence, expires=self._expires)
        if not self._found or self._is_replayed or self._is_behind:
            epoch = max(int(self._now.timestamp() * 1000), self._found.epoch + 1 if self._found else 0)
            manifest = replace(manifest, epoch=epoch)
        done = rollout.change_between(self._found, manifest)
        change = done and replace(
            done, time=self._now, user=_user(), message=message and message[:MAX_MESSAGE]
        )
        payload = replace(manifest, change=change).to_payload()
        committed, signed = read_manifest(payload), trust.sign(payload, *self._signers)
        if len(signed) > MAX_MANIFEST_BYTES:
            raise FleetError("the manifest would be oversized", "include fewer files")
        # Only what is or was current is archived, so a publisher who loses or dies leaves no false history.
        if self._fetched and self._found:
            self._storage.write(archive_path(self._found.sequence), self._fetched.data)
        self._storage.replace(MANIFEST, signed, self._fetched)
        self.has_written = True
        # With this copy a sequence is not used again if manifest.json is lost. The next change writes it too.
        with contextlib.suppress(FleetError):
            self._storage.write(archive_path(self._sequence), signed)
        return committed


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None
