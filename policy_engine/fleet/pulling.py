"""Brings one host to the release that the store has for it. Every step can be killed and run again."""

import subprocess
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from securesystemslib.signer import Key

from policy_engine import log
from policy_engine.cache import ledger
from policy_engine.cache.store import Store
from policy_engine.errors import FleetError
from policy_engine.fleet import contents, reports, trust
from policy_engine.fleet.folder import Folder
from policy_engine.fleet.manifest import Release, sha256
from policy_engine.fleet.publishing import download, fetch_manifest
from policy_engine.fleet.storage import Storage
from policy_engine.policy.declarations import Facts, Vocabulary

HEARTBEAT = 86400.0  # a report that says nothing new is still written this often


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
        files = held or download(storage, release)
        if folder.state.get("refused") != release.name:
            folder.remember(adopting=release.name)
            self._report()
        try:
            policy = contents.load_release(release.name, files, self.vocabulary)
            contents.refuse_file_options(release.name, policy, self.vocabulary, self.allowed_options)
        except FleetError as error:
            folder.remember(adopting=None, refused=release.name, cause=error.message)
            raise
        folder.place(release, files, manifest.sequence)
        if release.folder != folder.current:
            self._verify(release)
            folder.remember(previous=folder.current, unannounced=release.folder)
            folder.switch(release)
        folder.remember(adopting=None, refused=None, cause=None)
        return release

    def _verify(self, release: Release) -> None:
        folder = self.folder
        try:
            if self.verify:
                self.verify(folder.path_of(release.folder), folder.current and folder.path_of(folder.current))
        except FleetError:
            # Without the error's own text, which may quote the inputs.
            folder.remember(adopting=None, refused=release.name, cause="verification failed")
            if release.folder != folder.state.get("previous"):
                ledger.forget(self.cache, release.folder)
            raise

    def _notify(self, release: Release) -> None:
        """Until it has succeeded once for this release."""
        if self.on_change and self.folder.state.get("unannounced") == release.folder:
            self.folder.remember(refused=release.name, cause="--on-change has not succeeded")
            status = subprocess.run(self.on_change, shell=True, stdin=subprocess.DEVNULL, stdout=2).returncode
            if status:
                message = f"{release.name} is installed, but --on-change exited with {status}"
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
            except FleetError as error:  # reports are advisory, and must never hold up an undo
                log.warn(f"no report was written: {error.message}")
            else:
                self.folder.remember(reported=digest, reported_at=now)

    def _outcomes(self, folder: str | None) -> tuple[reports.Outcome, ...]:
        return tuple(sorted(reports.read_outcomes(ledger.outcomes(self.cache, folder)))) if folder else ()


def _name(folder: str | None) -> str | None:
    return folder and folder.partition("-")[0]
