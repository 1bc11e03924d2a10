"""Brings one host to the release that the store has for it. Every step can be killed and run again."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import NoReturn

from securesystemslib.signer import Key

from policy_engine import log
from policy_engine.cache import release_log
from policy_engine.cache.records import wait_after
from policy_engine.cache.store import Store
from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet import contents, reports, trust
from policy_engine.fleet.commands import run_command
from policy_engine.fleet.folder import Folder, Setback, release_name
from policy_engine.fleet.keys import load_trusted
from policy_engine.fleet.manifest import Manifest, Release
from policy_engine.fleet.release_store import ReleaseStore
from policy_engine.fleet.reporter import HostReporter
from policy_engine.fleet.storage import Damaged, Storage
from policy_engine.types.declarations import Facts, Vocabulary

_MOST_SERVED = 20
_UNVERIFIED = "verification failed"


class _Unverified(FleetError):
    """A release failed --verify. The text may quote the inputs, so it stays on the host."""


@dataclass(kw_only=True)
class Pull:
    """One run of `fleet pull`."""

    store: str
    trust: Sequence[str]  # files and folders of public keys
    folder: Folder
    host_id: str
    vocabulary: Vocabulary
    probe: Callable[[], Facts]
    cache: Store
    timeout: float
    min_sequence: int = 0
    allowed_options: Collection[str] = ()
    # Given the new release's folder and the current one's. Raises FleetError.
    verify: Callable[[str, str | None], None] | None = None
    on_change: str | None = None
    health: str | None = None
    report_to: str | None = None

    def run(self) -> tuple[str, bool]:
        """Return the release now in force, and whether it is new."""
        if not self.folder.current:
            _ = self._keys  # first, so that a mistyped key makes no folder
        with self.folder.locked(self.timeout):
            before = self.folder.current
            try:
                try:
                    release = self._update()
                finally:  # a store that is down must not put off the undo of the last switch
                    self._settle()
            except Exception as error:
                self._reporter.pull_error = _public_words(error)
                raise
            finally:
                self._report()
            return release.name, release.folder != before

    @cached_property
    def _keys(self) -> Sequence[Key]:
        keys = load_trusted(self.trust)
        self._reporter.key_ids = [key.keyid for key in keys]
        return keys

    @cached_property
    def _facts(self) -> Facts:
        return self.probe()

    @cached_property
    def _reporter(self) -> HostReporter:
        return HostReporter(self.folder, self.cache, self.host_id)

    def _fits(self, match: str) -> bool:
        """Return whether this host matches, as it is or with one of its models."""
        models: list[Facts] = [{"model.name": name} for name in self._reporter.models()]
        return any(contents.fits({**self._facts, **own}, self.vocabulary, match) for own in models or [{}])

    def _update(self) -> Release:
        folder, keys = self.folder, self._keys
        store = ReleaseStore(Storage(self.store, self.timeout), keys)
        verified, state = store.current(), folder.state
        manifest, seen = verified.manifest, trust.Seen(state.sequence, state.digest, state.epoch, state.floor)
        accepted = trust.check_fresh(verified, seen, self.min_sequence, datetime.now(UTC))
        if accepted.floor != seen.floor or 0 < seen.epoch < accepted.epoch:  # a new store reuses names
            self._note_refusal(None)
        folder.remember(**accepted._asdict(), canary=manifest.canary and manifest.canary.release.name)
        release, host = manifest.release_for(self.host_id, self._fits), reports.host_hash(self.host_id)
        if release.folder != folder.current and release.folder in state.unhealthy:
            self._try_again_when_due(release, manifest)
        held = folder.held(release)
        if release.folder == folder.current and held and folder.host_of(release) == host:
            self._note_refusal(None)
            return release
        with self._refusing(release, Damaged):  # a store that is only slow says nothing about the release
            files = held or store.download(release)
        if folder.state.refused != release.name:
            folder.remember(adopting=release.name)
            self._report()
        with self._refusing(release, FleetError):
            policy = contents.load_release(release.name, files, self.vocabulary)
            contents.refuse_file_options(release.name, policy, self.vocabulary, self.allowed_options)
        folder.place(release, files, manifest.sequence, host)
        if release.folder != folder.current:
            self._verify(release)
            self._switch(release, manifest)
        self._note_refusal(None)
        return release

    def _try_again_when_due(self, release: Release, manifest: Manifest) -> None:
        """Raise until a release that was undone here has waited its time, or the manifest has changed."""
        unhealthy = dict(self.folder.state.unhealthy)
        cause, setback = unhealthy.pop(release.folder), self.folder.state.setbacks.get(release.folder)
        is_same_manifest = setback and setback.sequence == manifest.sequence
        if setback and is_same_manifest and abs(time.time() - setback.time) < wait_after(setback.count):
            self._note_refusal(release.name, cause)
            due = datetime.fromtimestamp(setback.time + wait_after(setback.count), UTC)
            help = f"it is tried again from {due:%Y-%m-%d %H:%M} UTC, or as soon as the manifest changes"
            raise FleetError(f"{release.name} was undone on this host: {cause}", help)
        self._reporter.release_log(release.folder).forget()  # so that a service has to take it up anew
        self.folder.remember(unhealthy=unhealthy)

    def _note_refusal(self, name: str | None, cause: str | None = None) -> None:
        """End an adoption, with the name of the release if it was refused."""
        self.folder.remember(adopting=None, refused=name, cause=cause)

    @contextlib.contextmanager
    def _refusing(self, release: Release, kind: type[FleetError]) -> Iterator[None]:
        try:
            yield
        except kind as error:
            self._note_refusal(release.name, error.message)
            raise

    def _switch(self, release: Release, manifest: Manifest) -> None:
        folder, state, stable = self.folder, self.folder.state, manifest.stable
        # A release that was left before its health check is not known to be good.
        good = state.previous if folder.current == state.unchecked else folder.current
        served = tuple(dict.fromkeys(filter(None, [good, *state.served])))
        # From one canary to the next, the stable release stays what it is compared with and returns to.
        previous = stable.folder if stable != release and stable.folder in served else good
        if previous:
            release_log.keep(self.cache, previous)
        unchecked = release.folder if self.health and release.folder not in served else None
        folder.remember(
            previous=previous,
            served=served[:_MOST_SERVED],
            unannounced=release.folder,
            unchecked=unchecked,
            switched_at=time.time(),
        )
        folder.switch(release)

    def _verify(self, release: Release) -> None:
        folder = self.folder
        try:
            if self.verify:
                self.verify(folder.path_of(release.folder), folder.current and folder.path_of(folder.current))
        except FleetError as error:
            if release.folder in folder.state.served:
                log.warn(
                    f"{release.name} has served here before, so it is installed despite this: {error.message}"
                )
                return
            self._note_refusal(release.name, _UNVERIFIED)
            self._reporter.release_log(release.folder).forget()
            raise _Unverified(error.message, error.help) from None

    def _settle(self) -> None:
        """Tell the service of the last switch, check its health, and undo the switch if that fails."""
        folder, current = self.folder, self.folder.current
        if current is None:
            return
        name, unannounced = release_name(current), self._announce()
        # Live sessions take a release up in their own time, so a canary is checked at every pull.
        is_on_trial = current == folder.state.unchecked or name == folder.state.canary
        is_awaited = is_on_trial and self._reporter.awaits_live_sessions()
        cause = folder.state.unhealthy.get(current)  # where a pull was killed as it undid this
        if not cause and self.health and is_on_trial:
            fault = run_command(self.health)
            cause = fault and f"--health {fault}"
        if cause:
            self._undo(current, cause)
        if not is_awaited:  # or the check has seen only the release before
            folder.remember(unchecked=None)
        if unannounced:
            folder.remember(refused=name, cause="--on-change has not succeeded")
            raise FleetError(
                f"{name} is installed, but --on-change {unannounced}", "the next pull runs it again"
            )

    def _announce(self) -> str | None:
        """Run --on-change, until it has succeeded once for the release in force. Return what went wrong."""
        is_due = self.folder.state.unannounced == self.folder.current
        fault = None
        if self.on_change and is_due:
            self._reporter.before_restart()
            fault = run_command(self.on_change)
        if is_due and not fault:
            self.folder.remember(unannounced=None)
        return fault

    def _undo(self, current: str, cause: str) -> NoReturn:
        folder, name = self.folder, release_name(current)
        folder.remember(refused=name, cause=cause)
        previous = folder.state.previous
        if not (good := previous != current and previous and folder.release_in(previous)):
            help = "this host has no earlier release to return to"
            raise FleetError(f"{name} is in force, but {cause}", help)
        unhealthy = [*folder.state.unhealthy.items(), (current, cause)][-_MOST_SERVED:]
        earlier = folder.state.setbacks.get(current)
        setback = Setback(earlier.count + 1 if earlier else 1, time.time(), folder.state.sequence)
        setbacks = [*folder.state.setbacks.items(), (current, setback)][-_MOST_SERVED:]
        folder.remember(unhealthy=dict(unhealthy), setbacks=dict(setbacks), unannounced=good.folder)
        folder.switch(good)
        fault = self._announce()
        message = f"{name} was undone, and {good.name} is in force again: {cause}"
        raise FleetError(message, fault and f"--on-change {fault}; the next pull runs it again")

    def _report(self) -> None:
        if self.report_to:
            self._reporter.watch(self.folder.state.canary)
            self._reporter.send(self.report_to, self.timeout, self._facts)


def _public_words(error: Exception) -> str:
    """Return what a report may say of an error."""
    if isinstance(error, _Unverified):
        return _UNVERIFIED
    if isinstance(error, PolicyEngineError):
        return error.message
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__
