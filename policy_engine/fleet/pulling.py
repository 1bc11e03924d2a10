"""Brings one host to the release that the store has for it. Every step can be killed and run again."""

import contextlib
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from securesystemslib.signer import Key

from policy_engine import log
from policy_engine.cache import ledger
from policy_engine.cache.store import Store
from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet import contents, reports, trust
from policy_engine.fleet.folder import Folder
from policy_engine.fleet.manifest import Release, sha256
from policy_engine.fleet.publishing import download, fetch_manifest
from policy_engine.fleet.storage import Damaged, Storage
from policy_engine.policy.declarations import Facts, Vocabulary

HEARTBEAT = 86400.0  # a report that says nothing new is still written this often
ON_CHANGE_LIMIT = 600.0  # it runs under the lock, and must not hold up an undo for good
_MOST_SERVED = 20


@dataclass(kw_only=True)
class Pull:
    store: str
    keys: Sequence[Key]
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
    report_to: str | None = None

    def run(self) -> tuple[str, bool]:
        """The release now in force, and whether it is new."""
        with self.folder.locked(self.timeout):
            before = self.folder.current
            try:
                release = self._update()
                self._notify(release)
            finally:
                self._report()
            return release.name, release.folder != before

    @cached_property
    def _facts(self) -> Facts:
        return self.probe()

    def _update(self) -> Release:
        folder, storage = self.folder, Storage(self.store, self.timeout)
        manifest, offered = fetch_manifest(storage, self.keys)
        seen = trust.Seen(folder.state["sequence"], folder.state.get("digest"))
        trust.check_fresh(manifest, offered, seen, self.min_sequence, datetime.now(UTC))
        folder.remember(**offered._asdict())
        release = manifest.release_for(
            self.host_id, lambda text: contents.fits(self._facts, self.vocabulary, text)
        )
        held = folder.held(release)
        if release.folder == folder.current and held:
            folder.remember(adopting=None, refused=None, cause=None)
            return release
        with self._refusing(release, Damaged):  # a store that is only slow says nothing about the release
            files = held or download(storage, release)
        if folder.state.get("refused") != release.name:
            folder.remember(adopting=release.name)
            self._report()
        with self._refusing(release, FleetError):
            policy = contents.load_release(release.name, files, self.vocabulary)
            contents.refuse_file_options(release.name, policy, self.vocabulary, self.allowed_options)
        folder.place(release, files, manifest.sequence)
        if release.folder != folder.current:
            self._verify(release)
            self._switch(release, manifest.stable)
        folder.remember(adopting=None, refused=None, cause=None)
        return release

    @contextlib.contextmanager
    def _refusing(self, release: Release, kind: type[FleetError]) -> Iterator[None]:
        try:
            yield
        except kind as error:
            self.folder.remember(adopting=None, refused=release.name, cause=error.message)
            raise

    def _switch(self, release: Release, stable: Release) -> None:
        folder = self.folder
        served = list(dict.fromkeys(filter(None, [folder.current, *folder.state.get("served", ())])))
        # From one canary to the next, the stable release stays what it is compared with and returns to.
        previous = stable.folder if stable != release and stable.folder in served else folder.current
        if previous:
            ledger.keep(self.cache, previous)
        folder.remember(previous=previous, served=served[:_MOST_SERVED], unannounced=release.folder)
        folder.switch(release)

    def _verify(self, release: Release) -> None:
        folder = self.folder
        try:
            if self.verify:
                self.verify(folder.path_of(release.folder), folder.current and folder.path_of(folder.current))
        except FleetError as error:
            if release.folder in folder.state.get("served", ()):
                log.warn(f"{release.name} has served here, so the return to it goes ahead: {error.message}")
                return
            # Without the error's own text, which may quote the inputs.
            folder.remember(adopting=None, refused=release.name, cause="verification failed")
            ledger.forget(self.cache, release.folder)
            raise

    def _notify(self, release: Release) -> None:
        """Until it has succeeded once for this release."""
        if self.on_change and self.folder.state.get("unannounced") == release.folder:
            self.folder.remember(refused=release.name, cause="--on-change has not succeeded")
            if fault := _run(self.on_change):
                message = f"{release.name} is installed, but --on-change {fault}"
                raise FleetError(message, "the next pull runs it again")
        self.folder.remember(unannounced=None, refused=None, cause=None)

    def _report(self) -> None:
        if not self.report_to:
            return
        state, current = self.folder.state, self.folder.current
        report = reports.Report(
            time=1,
            facts=self._facts,
            release=_name(current),
            decisions=self._outcomes(current),
            **{key: state.get(key) for key in ("adopting", "refused", "cause")},
            previous_release=_name(state.get("previous")),
            previous_decisions=self._outcomes(state.get("previous")),
        )
        digest, now = (
            sha256(reports.to_bytes(report) + f"{self.report_to} {self.host_id}".encode()),
            time.time(),
        )
        if digest != state.get("reported") or abs(now - state.get("reported_at", 0)) >= HEARTBEAT:
            try:
                storage = Storage(self.report_to, self.timeout, create=True)
                storage.write(reports.file_name(self.host_id), reports.to_bytes(report._replace(time=now)))
            except PolicyEngineError as error:  # reports are advisory, and must never hold up an undo
                log.warn(f"no report was written: {error.message}")
            else:
                self.folder.remember(reported=digest, reported_at=now)

    def _outcomes(self, folder: str | None) -> tuple[reports.Outcome, ...]:
        return tuple(sorted(reports.read_outcomes(ledger.outcomes(self.cache, folder)))) if folder else ()


def _run(command: str) -> str | None:
    """What went wrong."""
    try:
        status = subprocess.call(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=2, timeout=ON_CHANGE_LIMIT
        )
    except subprocess.TimeoutExpired:
        return f"did not finish within {ON_CHANGE_LIMIT:g} s"
    return f"exited with {status}" if status else None


def _name(folder: str | None) -> str | None:
    return folder and folder.partition("-")[0]
