"""A host's folder of releases. One symlink, `policy.yaml`, says which of them is in force."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from policy_engine.cache.store import modified, remove
from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet.manifest import Release, sha256
from policy_engine.policy.sources import RELEASE_FILE, ROOT_FILE

FORMAT = 1
_KEPT = 3  # a service may still be reading one that was in force a moment ago


class Folder:
    def __init__(self, path: str) -> None:
        self._path = Path(path).absolute()
        self._link = self._path / ROOT_FILE
        self._releases = self._path / "releases"
        self.state: dict[str, Any] = {}

    @contextlib.contextmanager
    def locked(self, timeout: float) -> Iterator[None]:
        if os.path.lexists(self._link) and self.current is None:
            raise PolicyEngineError(
                f"{self._link} is not a release, and would be lost", "pull to another folder"
            )
        self._releases.mkdir(0o755, parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self._path / ".lock", timeout=timeout, mode=0o644):
                self.state = self._read_state()
                yield
        except filelock.Timeout:
            raise FleetError(f"another pull has held {self._path} for {timeout:g} s") from None

    @property
    def current(self) -> str | None:
        """The name of its folder."""
        target = Path(os.readlink(self._link)) if self._link.is_symlink() else Path()
        return target.parent.name if target.parent.parent.name == self._releases.name else None

    def path_of(self, folder: str) -> str:
        return str(self._releases / folder)

    def held(self, release: Release) -> dict[str, bytes] | None:
        """Its files, where they are here and whole."""
        with contextlib.suppress(OSError):
            files = {path: (self._releases / release.folder / path).read_bytes() for path in release.files}
            if {path: sha256(data) for path, data in files.items()} == release.files:
                return files
        return None

    def place(self, release: Release, files: Mapping[str, bytes], sequence: int) -> None:
        """File by file, so that a damaged release is mended while it serves."""
        about = json.dumps({"version": FORMAT, "name": release.name, "sequence": sequence}).encode()
        for path, data in {RELEASE_FILE: about, **files}.items():
            self._write(self._releases / release.folder / path, data)

    def switch(self, release: Release) -> None:
        link = self._path / ".next"
        link.unlink(missing_ok=True)
        link.symlink_to(Path(self._releases.name, release.folder, ROOT_FILE))
        spared = {release.folder, self.current}
        os.utime(self._releases / release.folder)
        os.replace(link, self._link)
        for folder in sorted(self._releases.iterdir(), key=lambda each: -modified(str(each)))[_KEPT:]:
            if folder.name not in spared:
                remove(str(folder))

    def remember(self, **changes: Any) -> None:
        if (state := self.state | changes | {"version": FORMAT}) != self.state:
            self._write(self._path / "state.json", json.dumps(state, indent=1).encode())
            self.state = state

    def _read_state(self) -> dict[str, Any]:
        """If it is lost, the release in force still gives a sequence to hold replays to."""
        for path in (self._path / "state.json", self._releases / (self.current or "") / RELEASE_FILE):
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
                state = dict(json.loads(path.read_bytes()))
                if state["version"] > FORMAT:
                    raise FleetError(f"{path} has the newer format {state['version']}", "upgrade ort-policy")
                return state | {"sequence": int(state["sequence"])}
        return {"sequence": 0}

    def _write(self, path: Path, data: bytes) -> None:
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        with open(partial := self._path / ".partial", "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
