"""The list of a user's live sessions on this machine. `status` shows it, and workers find each other in it.

Each process has one file: a page of counters, which its runs write through memory, and then a line of JSON.
The process holds a lock on the file, so the file of a dead one is known, and whoever reads it removes it.
"""

import contextlib
import json
import mmap
import os
import re
import stat
import sys
import threading
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.descriptor import Descriptor, is_dead
from policy_engine.cache.store import list_folder, peek

FORMAT = 1
FOLDER = "_ORT_POLICY_SESSIONS"  # the variable that names another folder, to keep tests apart
RUNS, SECONDS = 0, 1  # the counters of a session
_SLOTS, _SLOT_BYTES = 256, 16
_PAGE = _SLOTS * _SLOT_BYTES
_NAME = r"[0-9]+-[0-9a-f]{12}\.sessions"


class Listed(NamedTuple):
    """A live session, as other processes see it."""

    pid: int
    model: str
    path: str | None
    model_id: str = ""
    graph: str = ""  # what workers know each other by
    cores: str = ""  # the same for processes that share theirs
    state: str = "sampling"
    reason: str | None = None
    choice: str | None = None
    speedup: float | None = None
    runs: int = 0
    seconds: float = 0.0  # spent in its runs
    file: str = ""  # that of its process


class _File:
    """This process's file."""

    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, f"{os.getpid()}-{os.urandom(6).hex()}.sessions")
        self.sessions: dict[int, Listed] = {}  # by slot
        self._descriptor = Descriptor(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        try:
            self._descriptor.hold()
            os.write(self._descriptor.number, bytes(_PAGE))
            self.page = mmap.mmap(self._descriptor.number, _PAGE)
        except (OSError, ValueError) as error:
            self._descriptor.close()
            self.remove()
            raise OSError(str(error)) from error

    def close(self) -> None:
        if not self._descriptor.close():
            _never_freed.append(self.page)  # that would close a descriptor of its own, which is gone too

    def write(self) -> None:
        line = json.dumps({"version": FORMAT, "sessions": dict(self.sessions)}) + "\n"
        with contextlib.suppress(OSError), open(self.path, "r+b") as file:
            file.seek(_PAGE)
            file.write(line.encode())

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.path)


_lock = threading.RLock()  # a session may be collected, and leave the list, at any point
_file: _File | None = None
_never_freed: list[mmap.mmap] = []


class Entry:
    """One session's place in the list. Where there is none, it still counts."""

    def __init__(self, model: str, path: str | None) -> None:
        self.counters: Any = [0.0, 0.0]
        self._listed = Listed(0, model, path)
        self._place: tuple[_File, int] | None = None

    @property
    def listed(self) -> Listed:
        return self._listed._replace(runs=int(self.counters[RUNS]), seconds=self.counters[SECONDS])

    def show(self, **changes: Any) -> None:
        with _lock:
            listed = self._listed = self._listed._replace(pid=os.getpid(), **changes)
            if self._place is None:
                self._join()
            if self._place and (file := self._place[0]).sessions.get(self._place[1]) != listed:
                file.sessions[self._place[1]] = listed
                file.write()

    def leave(self) -> None:
        global _file
        with _lock:
            place, self._place, self.counters = self._place, None, [0.0, 0.0]
            if place and (file := place[0]) is _file:  # and not a parent's
                file.sessions.pop(place[1], None)
                file.write()
                if not file.sessions:
                    _file = None
                    file.close()
                    file.remove()

    def _join(self) -> None:
        global _file
        try:
            file = _file = _file or _File(_folder(create=True))
        except OSError as error:
            log.debug(f"it is not listed, so other workers do not find it: {error}")
            return
        if (slot := min({*range(_SLOTS)} - file.sessions.keys(), default=None)) is not None:
            counters: Any = memoryview(file.page)[slot * _SLOT_BYTES : (slot + 1) * _SLOT_BYTES].cast("d")
            counters[RUNS], counters[SECONDS] = self.counters
            self.counters, self._place = counters, (file, slot)


def read_sessions() -> list[Listed]:
    """Return the sessions of all living processes."""
    try:
        folder = _folder(create=False)
    except OSError:
        return []
    sessions = []
    for name in list_folder(folder):
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):  # as while it is written
            if re.fullmatch(_NAME, name):
                sessions += _read(os.path.join(folder, name))
    return sessions


def other_sessions() -> list[Listed]:
    """Return those of other processes."""
    own = _file and _file.path
    return [session for session in read_sessions() if session.file != own]


def _read(path: str) -> list[Listed]:
    data = peek(path)
    if len(data) < _PAGE:  # a file is locked before it is written
        return []
    if is_dead(path):
        os.unlink(path)
        return []
    counters, document = memoryview(data[:_PAGE]).cast("d"), json.loads(data[_PAGE:].partition(b"\n")[0])
    return [
        Listed(*fields)._replace(
            runs=int(counters[2 * int(slot) + RUNS]), seconds=counters[2 * int(slot) + SECONDS], file=path
        )
        for slot, fields in (document["sessions"] if document["version"] == FORMAT else {}).items()
    ]


def _folder(create: bool) -> str:
    """Return this user's folder. Raises OSError unless it is closed to all others."""
    user: int | str = "sessions"
    if sys.platform != "win32":
        user = os.geteuid()
    if not (folder := os.environ.get(FOLDER)):
        # In memory, and the same for a service and a shell, whatever their temporary folders are.
        folder = os.path.join("/dev/shm" if os.path.isdir("/dev/shm") else _temporary(), f"ort-policy-{user}")
    if create:
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)
    status = os.lstat(folder)
    is_open = status.st_uid != user or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if not stat.S_ISDIR(status.st_mode) or (sys.platform != "win32" and is_open):
        raise PermissionError(f"others can write to {folder}")
    return folder


def _temporary() -> str:
    import tempfile

    return tempfile.gettempdir()


def _forget_parent() -> None:
    global _lock, _file
    if _file:
        _file.close()
    _lock, _file = threading.RLock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
