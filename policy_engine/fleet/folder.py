"""A host's folder of releases. One file, `policy.yaml`, says which of them is in force."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import msgspec

from policy_engine.cache.store import files_under, modified, peek, remove_files
from policy_engine.cache.traffic_stats import TrafficStats
from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet.manifest import Release, sha256
from policy_engine.fleet.reports import without_output
from policy_engine.policy.sources import POINTER, RELEASE_FILE, ROOT_FILE, host_of, pointed_to

FORMAT = 1
_KEPT = 3  # a service may still be reading one that was in force a moment ago
_RELEASE_FOLDER = r"r[0-9]+-[0-9a-f]{12}"
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)  # seconds


class Window(msgspec.Struct):
    """The start of the hours in which a canary is judged."""

    of: tuple[str, str]  # the canary's name, and the folder in force
    before: list[TrafficStats]  # the totals at that time
    since: float = 0  # that time


class Setback(msgspec.Struct):
    """The last time that a release was undone on this host."""

    count: int  # of such times
    time: float
    sequence: int  # of the manifest then


class State(msgspec.Struct):
    """What `pull` remembers between two runs, in state.json."""

    version: int
    # The newest manifest that was accepted, as in `trust.Seen`.
    sequence: int
    digest: str | None = None
    epoch: int = 0
    floor: int = 0
    # These name releases.
    canary: str | None = None
    adopting: str | None = None
    refused: str | None = None
    cause: str | None = None  # of the refusal
    # These name folders of releases.
    previous: str | None = None  # what the one in force is compared with, and an undo returns to
    served: tuple[str, ...] = ()
    unannounced: str | None = None  # --on-change has yet to succeed for it
    unchecked: str | None = None  # --health has yet to pass
    unhealthy: dict[str, str] = msgspec.field(default_factory=dict)  # with the cause
    setbacks: dict[str, Setback] = msgspec.field(default_factory=dict)
    switched_at: float = 0
    # These are for reports.
    models: tuple[str, ...] = ()
    window: Window | None = None
    reported: str | None = None  # a digest of the last news
    reported_at: float = 0


class Folder:
    """The releases that a host holds, and what `pull` remembers between two runs."""

    def __init__(self, path: str) -> None:
        self._path = Path(path).absolute()
        self._link = self._path / ROOT_FILE
        self._releases = self._path / "releases"
        self._state_file = self._path / "state.json"
        self._lock_file = self._path / ".lock"
        self.state = State(FORMAT, sequence=0)

    @contextlib.contextmanager
    def locked(self, timeout: float) -> Iterator[None]:
        for path in self._foreign_files():
            raise PolicyEngineError(
                f"{path} was not written by `fleet pull`, and would be lost",
                "pull to another folder, or move that file away",
            )
        self._releases.mkdir(0o755, parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self._lock_file, timeout=timeout, mode=0o644):
                self.state = self._read_state()
                yield
        except filelock.Timeout:
            raise FleetError(f"another pull has held the lock {self._path} for {timeout:g} s") from None

    @property
    def current(self) -> str | None:
        """The name of the folder of the release in force."""
        follow = os.readlink if self._link.is_symlink() else pointed_to
        folder = Path(follow(str(self._link)) or "").parent
        is_own = folder.parent.name == self._releases.name and re.fullmatch(_RELEASE_FOLDER, folder.name)
        return folder.name if is_own else None

    def path_of(self, folder: str) -> str:
        return str(self._releases / folder)

    def held(self, release: Release) -> dict[str, bytes] | None:
        """Return a release's files, where they are here and whole."""
        with contextlib.suppress(OSError):
            files = {path: (self._releases / release.folder / path).read_bytes() for path in release.files}
            if {path: sha256(data) for path, data in files.items()} == release.files:
                return files
        return None

    def release_in(self, folder: str) -> Release | None:
        """Return the release that was placed in a folder, if it is still whole."""
        with contextlib.suppress(OSError):
            found = _release_of(self._releases / folder, _placed_files(self._releases / folder))
            return found if found.folder == folder else None
        return None

    def place(self, release: Release, files: Mapping[str, bytes], sequence: int, host: str) -> None:
        """Write it file by file, so that a damaged release is mended while it serves."""
        about = {
            "version": FORMAT,
            "name": release.name,
            "sequence": sequence,
            "files": sorted(files),
            "host": host,
        }
        for path, data in {RELEASE_FILE: json.dumps(about).encode(), **files}.items():
            self._write(self._releases / release.folder / path, data)

    def host_of(self, release: Release) -> str | None:
        """Return the host that services note their starts for, under this release."""
        return host_of(str(self._releases / release.folder / ROOT_FILE))

    def switch(self, release: Release) -> None:
        link = self._path / ".ort-policy.next"
        link.unlink(missing_ok=True)
        try:
            link.symlink_to(Path(self._releases.name, release.folder, ROOT_FILE))
        except OSError:  # Windows asks for a privilege, and some file systems have none
            self._write(link, POINTER.format(release.folder).encode())
        spared = {release.folder, self.current, self.state.previous}
        os.utime(self._releases / release.folder)
        _replace(link, self._link)
        placed = sorted(filter(_is_placed, self._releases.iterdir()), key=lambda path: -modified(str(path)))
        for folder in placed[_KEPT:]:
            if folder.name not in spared:
                remove_files(str(folder), map(os.path.normpath, [RELEASE_FILE, *_placed_files(folder)]))

    def remember(self, **changes: Any) -> None:
        if (state := msgspec.structs.replace(self.state, **changes)) != self.state:
            self._write(self._state_file, json.dumps(msgspec.to_builtins(state), indent=1).encode())
            self.state = state

    def _foreign_files(self) -> Iterator[Path]:
        """Yield other people's files that have a name which a pull writes to."""
        if os.path.lexists(self._link) and self.current is None:
            yield self._link
        if os.path.lexists(self._state_file) and not self._is_own_state():
            yield self._state_file
        with contextlib.suppress(FileNotFoundError):
            if self._lock_file.lstat().st_size:  # locking empties it
                yield self._lock_file

    def _is_own_state(self) -> bool:
        if not self._state_file.is_file():
            return False
        data = peek(str(self._state_file))
        try:
            state = json.loads(data)
        except (ValueError, RecursionError):  # damaged, if it is blank or a pull has been here
            return self.current is not None or not data.strip(b"\0")
        keys = set(state) if isinstance(state, dict) else set()
        return keys >= {"version", "sequence"} and bool(self.current or keys & {"digest", "reported"})

    def _read_state(self) -> State:
        """Read state.json. If it is lost, the release in force still gives a sequence to hold replays to."""
        for path in (self._state_file, self._releases / (self.current or "") / RELEASE_FILE):
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError, msgspec.MsgspecError):
                data = json.loads(path.read_bytes())
                if data["version"] > FORMAT:
                    raise FleetError(f"{path} has the newer format {data['version']}", "upgrade ort-policy")
                state = msgspec.convert(data, State)
                state.cause = state.cause and without_output(state.cause)
                state.unhealthy = {name: without_output(cause) for name, cause in state.unhealthy.items()}
                return state
        return State(FORMAT, sequence=0)

    def _write(self, path: Path, data: bytes) -> None:
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        with open(partial := self._path / ".ort-policy.partial", "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)


def _replace(source: Path, target: Path) -> None:
    """Rename in one step. Windows refuses that for as long as a service is reading the target."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    return os.replace(source, target)


def release_name(folder: str) -> str:
    return folder.partition("-")[0]


def _release_of(folder: Path, names: list[str]) -> Release:
    return Release(release_name(folder.name), {name: sha256((folder / name).read_bytes()) for name in names})


def _is_placed(folder: Path) -> bool:
    has_files = any(os.path.isfile(folder / name) for name in (RELEASE_FILE, ROOT_FILE))
    return has_files and bool(re.fullmatch(_RELEASE_FOLDER, folder.name))


def _placed_files(folder: Path) -> list[str]:
    """Return what a pull wrote there. Where no list says so, the digest in the folder's name can."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        return list(map(str, json.loads((folder / RELEASE_FILE).read_bytes())["files"]))
    with contextlib.suppress(OSError):
        names = [Path(name).as_posix() for name in files_under(str(folder)) if name != RELEASE_FILE]
        if _release_of(folder, names).folder == folder.name:
            return names
    return [ROOT_FILE]
