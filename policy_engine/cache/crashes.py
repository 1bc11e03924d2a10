"""Remembers what took a serving process down while it opened, so that the next start does not loop on it.

A process holds a locked marker while it opens. The kernel frees the lock of a dead one, and the marker stays.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from policy_engine.cache.decisions import wait_after
from policy_engine.cache.digests import digest
from policy_engine.cache.keys import WORKLOAD, Key
from policy_engine.cache.store import Store, list_folder, make_folders, remove

FOLDER = "crashes"
_MARKER = ".opening"


class Crashes:
    """Of one model under one plan, by what was being opened."""

    def __init__(self, store: Store, key: Key) -> None:
        self._store = store
        self._name = digest({part: value for part, value in key.items() if part not in WORKLOAD})
        self._file = os.path.join(FOLDER, f"{self._name}.json")

    def standing(self) -> dict[str, int]:
        """How many times in a row each crashed, for those whose wait has not passed."""
        dead = list(self._dead_markers())
        tally = self._tally()
        # A marker holds the count that its death would make, so that starts which overlap count once.
        for _, count, subject in dead:
            if count > tally.get(subject, {}).get("count", 0):
                tally[subject] = {"count": count, "time": time.time()}
        if dead and self._store.write(self._file, tally, quiet=True):
            for path, *_ in dead:
                with contextlib.suppress(OSError):
                    os.unlink(path)
        return {
            subject: entry["count"]
            for subject, entry in tally.items()
            if time.time() < entry["time"] + wait_after(entry["count"])
        }

    @contextlib.contextmanager
    def watching(self, subject: str) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # without a marker it still opens
                self._mark(subject, stack)
            yield
        if subject in (tally := self._tally()):
            del tally[subject]
            self._store.write(self._file, tally, quiet=True)

    def forget(self) -> None:
        markers = [path for path, *_ in self._dead_markers()]
        for path in (*markers, *(each.path for each in self._store.read(self._file))):
            remove(path)

    def _tally(self) -> dict[str, Any]:
        copies = list(self._store.read(self._file))
        own = (each for each in copies if os.access(each.root, os.W_OK))
        return next(own, copies[0]).content if copies else {}

    def _mark(self, subject: str, stack: contextlib.ExitStack) -> None:
        if root := self._store.writable_root():
            path = os.path.join(make_folders(root, FOLDER), f"{self._name}.{os.urandom(6).hex()}{_MARKER}")
            marker = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
            stack.callback(_withdraw, marker, path)
            _lock(marker, wait=True)
            count = self._tally().get(subject, {}).get("count", 0) + 1
            os.write(marker, f"{count} {subject}".encode())  # only now: a marker with text was once locked

    def _dead_markers(self) -> Iterator[tuple[str, int, str]]:
        for folder in (os.path.join(root, FOLDER) for root in self._store.roots):
            for name in list_folder(folder):
                if name.startswith(self._name) and name.endswith(_MARKER):
                    path = os.path.join(folder, name)
                    with (
                        contextlib.suppress(OSError),
                        open(path, "r+", encoding="utf-8", errors="replace") as file,
                    ):
                        _lock(file.fileno(), wait=False)
                        count, _, subject = file.read(1000).partition(" ")
                        if subject and count.isdecimal():
                            yield path, int(count), subject


def _withdraw(marker: int, path: str) -> None:
    with contextlib.suppress(OSError):
        os.ftruncate(marker, 0)  # before the lock goes, or a reader could take it for a dead one
    os.close(marker)
    with contextlib.suppress(OSError):
        os.unlink(path)


def _lock(descriptor: int, wait: bool) -> None:
    """Not through filelock, whose import would add a third to the cost of a start from the cache."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
