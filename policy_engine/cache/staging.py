"""Folders in which models are written before the cache keeps them. None outlives the process that made it."""

import contextlib
import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import filelock

from policy_engine.cache.artifacts import FOLDER, Artifact
from policy_engine.cache.digests import digest_file
from policy_engine.cache.store import TEMPORARY, Store, files_under, make_folders, remove

_LOCK = ".lock"
_PREFIX_BYTES = 8
_MOST_RESERVED = 2**30
# Its input ends when its parent does, however that dies. The pause lets the parent's workers die first.
_JANITOR = """
import glob, os, shutil, sys, time
sys.stdin.read()
time.sleep(0.2)
for path in (path for pattern in sys.argv[1:] for path in glob.glob(pattern)):
    shutil.rmtree(path, ignore_errors=True) if os.path.isdir(path) else os.unlink(path)
"""


class NoRoom(Exception):
    """The cache cannot take a model now."""


class Staging:
    """The folders of one tuning. Only their owner can read them, and leaving removes those not kept.

    If this process is killed, a small one that it started removes them. If that is killed too, as in a
    container, the lock is free, and the next `sweep` does.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._prefix = ""  # of the paths of the folders and the lock
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def new_folder(self, size: int) -> str:
        """Return an empty folder for about so many bytes. Raises NoRoom."""
        try:
            self._prefix = self._prefix or self._begin()
            if spare_disk(os.path.dirname(self._prefix)) < size:
                raise NoRoom("the cache's disk has too little free space")
            folder = self._prefix + os.urandom(4).hex() + TEMPORARY
            os.mkdir(folder, 0o700)
        except OSError as error:
            raise NoRoom(f"the cache cannot take a model ({error.strerror})") from error
        return folder

    def keep(
        self, staged: str, candidate: str, signature: Mapping[str, Any], public: bool
    ) -> Artifact | None:
        """Make a folder's files permanent and read-only. Other users may read them only if `public`."""
        folder, names = staged.removesuffix(TEMPORARY), files_under(staged)
        try:
            for name in names:
                _seal(os.path.join(staged, name), public)
            os.chmod(staged, 0o755 if public else 0o700)
            os.rename(staged, folder)
            files = {name: digest_file(os.path.join(folder, name), self._store, fast=True) for name in names}
        except OSError as error:
            self._store.warn_unwritable(error)
            remove(folder)
            return None
        return Artifact(os.path.basename(folder), candidate, files, signature)

    def _begin(self) -> str:
        if not (root := self._store.writable_root()):
            raise NoRoom("no cache folder can take a model")
        sweep(root)
        prefix = os.path.join(make_folders(root, FOLDER), os.urandom(_PREFIX_BYTES).hex())
        with contextlib.suppress(NotImplementedError):  # the file system has no locks
            self._cleanup.enter_context(filelock.FileLock(prefix + _LOCK, mode=0o644))
        self._cleanup.callback(_remove_all, prefix)
        start = glob.escape(prefix)
        self._cleanup.enter_context(removed_if_killed(f"{start}*{TEMPORARY}", start + _LOCK))
        return prefix


@contextlib.contextmanager
def removed_if_killed(*patterns: str) -> Iterator[None]:
    """Have a small process remove what these globs match, should this one die inside the block."""
    with subprocess.Popen(
        [sys.executable, "-ISc", _JANITOR, *patterns],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    ) as janitor:
        try:
            yield
        finally:
            janitor.kill()


def spare_disk(folder: str) -> int:
    """Return the bytes that may be written there. A tenth of the disk, up to 1 GiB, stays free for others."""
    usage = shutil.disk_usage(folder)
    return max(0, usage.free - min(usage.total // 10, _MOST_RESERVED))


def sweep(root: str) -> None:
    """Remove the staging folders whose process is dead."""
    pattern = "[0-9a-f]" * (2 * _PREFIX_BYTES) + _LOCK
    for lock in glob.glob(os.path.join(glob.escape(root), FOLDER, pattern)):
        with contextlib.suppress(OSError, NotImplementedError), filelock.FileLock(lock, timeout=0):
            _remove_all(lock.removesuffix(_LOCK))


def _remove_all(prefix: str) -> None:
    for path in (*glob.glob(f"{glob.escape(prefix)}*{TEMPORARY}"), prefix + _LOCK):
        remove(path)


def _seal(path: str, public: bool) -> None:
    with open(path, "r+b") as file:
        os.fsync(file.fileno())  # before its times are trusted: a power cut must not leave them over zeros
    if sys.platform != "win32":  # which cannot delete a read-only file
        os.chmod(path, 0o444 if public else 0o400)
