"""Remembers what took a serving process down while it opened, so that the next start does not loop on it.

While it opens, a process keeps a marker and holds a lock. The kernel frees the lock of a dead one, and the
marker stays. The lock is a file beside the marker, since filelock may empty or delete what it locks.
"""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from policy_engine.cache.digests import digest
from policy_engine.cache.keys import WORKLOAD, Key
from policy_engine.cache.records import wait_after
from policy_engine.cache.store import Store, list_folder, make_folders, remove

FOLDER = "crashes"
# A subject beside the candidates. Nothing is safer than the CPU provider, so a crash costs it only these.
CPU_ARTIFACTS = "the CPU's compiled model"
_MARKER = ".opening"
_MARKER_TEXT = r"(?:v2 )?([0-9]{1,9}) (.+)"  # a count and a subject; the first format had no version


class Crashes:
    """The crashes of one model under one plan, by what was being opened."""

    def __init__(self, store: Store, key: Key) -> None:
        self._store = store
        self._name = digest({part: value for part, value in key.items() if part not in WORKLOAD})
        self._file = os.path.join(FOLDER, f"{self._name}.json")

    def standing(self) -> dict[str, int]:
        """Return how many times in a row each subject crashed, for those whose wait has not passed."""
        dead = list(self._dead_markers())
        crashes = self._stored()
        # A marker holds the count that its death would make, so that starts which overlap count once.
        for _, count, subject in dead:
            if count > crashes.get(subject, {}).get("count", 0):
                crashes[subject] = {"count": count, "time": time.time()}
        if dead and self._store.write(self._file, crashes, quiet=True):
            for path, *_ in dead:
                with contextlib.suppress(OSError):
                    os.unlink(path)
        return {
            subject: entry["count"]
            for subject, entry in crashes.items()
            if time.time() < entry["time"] + wait_after(entry["count"])
        }

    @contextlib.contextmanager
    def watching(self, subject: str) -> Iterator[None]:
        """Count a crash against `subject` if the process dies inside this block."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError, NotImplementedError):  # without a marker it still opens
                self._mark(subject, stack)
            yield
        if subject in (crashes := self._stored()):
            del crashes[subject]
            self._store.write(self._file, crashes, quiet=True)

    def forget(self) -> None:
        markers = [path for path, *_ in self._dead_markers()]
        for path in (*markers, *(copy.path for copy in self._store.read(self._file))):
            remove(path)

    def _stored(self) -> dict[str, Any]:
        copies = list(self._store.read(self._file))
        own = (copy for copy in copies if os.access(copy.root, os.W_OK))
        return next(own, copies[0]).content if copies else {}

    def _mark(self, subject: str, stack: contextlib.ExitStack) -> None:
        if root := self._store.writable_root():
            path = os.path.join(make_folders(root, FOLDER), f"{self._name}.{os.urandom(6).hex()}{_MARKER}")
            stack.enter_context(_locked(path + ".lock"))
            stack.callback(_withdraw, path)  # before the lock goes, or a reader could take it for a dead one
            count = self._stored().get(subject, {}).get("count", 0) + 1
            Path(path).write_text(f"v2 {count} {subject}", "utf-8")

    def _dead_markers(self) -> Iterator[tuple[str, int, str]]:
        for folder in (os.path.join(root, FOLDER) for root in self._store.roots):
            for name in list_folder(folder):
                if name.startswith(self._name) and name.endswith(_MARKER):
                    with contextlib.suppress(OSError, NotImplementedError):  # as when its owner is alive
                        yield from _read_if_dead(os.path.join(folder, name))


def _read_if_dead(path: str) -> Iterator[tuple[str, int, str]]:
    if found := re.fullmatch(_MARKER_TEXT, Path(path).read_text("utf-8", "replace"), re.S):
        with _locked(path + ".lock"):
            if os.path.getsize(path):  # its owner may have finished since it was read
                yield path, int(found[1]), found[2]


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    """Hold a lock file, as `try_lock` does, and remove it afterwards."""
    with try_lock(path):
        try:
            yield
        finally:
            _withdraw(path)


@contextlib.contextmanager
def try_lock(path: str) -> Iterator[None]:
    """Hold a lock file. Raises OSError if someone else holds it."""
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(path, timeout=0):
            yield
    else:  # importing filelock would add a tenth to a start from the cache
        import fcntl

        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield


def _withdraw(path: str) -> None:
    with contextlib.suppress(OSError):
        os.truncate(path, 0)  # Windows cannot delete a file that a reader has open
        os.unlink(path)
