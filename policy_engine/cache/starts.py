"""Counts the service processes that start under a fleet release, and those that end abnormally.

A process holds a marker while it serves, and signs it off as Python exits. The kernel lets go of a dead one's
marker. The next start or pull adds the markers that nobody holds to the totals. No signal handler is
installed, since that is the application's business. So any signal that ends the process is an abnormal end.
"""

import atexit
import contextlib
import math
import os
import re
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from policy_engine.cache.crashes import try_lock
from policy_engine.cache.descriptor import Descriptor, is_dead
from policy_engine.cache.digests import digest
from policy_engine.cache.store import Store, list_folder, make_folders

_MARKER, _TOTALS = ".serving", f"{digest('starts')}.json"
SUFFIXES = (_MARKER, _TOTALS)  # of its files
_SIGNED_OFF = " exited"
_MARKER_TEXT = rf"v1 ([0-9]+\.[0-9]+)({_SIGNED_OFF})?"  # with the time of the start
_MOST_ENDS = 256

Ends = Sequence[Sequence[float]]  # of each process: when it started, and when it was found gone


class Pull(NamedTuple):
    """The times of a pull, whose own commands end processes."""

    began: float = math.inf  # what starts and exits after this is a command's, and no service
    restarted: float = 0.0  # what still ran at this time was stopped on purpose


class Starts(NamedTuple):
    """The service processes of one host under one release. Times are in seconds since 1970."""

    total: int = 0
    newest: float = 0.0  # when the last one started
    deaths: Ends = ()
    exits: Ends = ()  # Python does not tell an exit's status, so a service that gives up is among them
    living: int = 0

    @property
    def is_down(self) -> bool:
        """Whether the last process to start has died, and no other runs."""
        return not self.living and any(started >= self.newest for started, _ in self.deaths)


def count_ends(ends: Ends, since: float, until: float) -> int:
    """Return how often the service ended in a span of time. Workers that ran together count once."""
    count, last_end = 0, 0.0
    for started, found in ends:
        if since <= found <= until and started >= last_end:
            count, last_end = count + 1, found
    return count


class _Marker(NamedTuple):
    folder: str
    path: str
    descriptor: Descriptor

    def sign_off(self) -> None:
        with contextlib.suppress(OSError), open(self.path, "r+") as file:
            file.seek(0, os.SEEK_END)
            file.write(_SIGNED_OFF)
        self.descriptor.close()


_lock = threading.Lock()
_markers: dict[str, _Marker] = {}  # this process's, by host
_is_exiting = False


def note_start(store: Store, folder: str, host: str) -> None:
    """Count this process in a release's folder, unless it is. It then leaves the release before."""
    with _lock, contextlib.suppress(OSError):
        held, root = _markers.get(host), store.writable_root()
        if (
            _is_exiting
            or not root
            or (held and held.folder == os.path.join(root, folder) and has_started(host))
        ):
            return
        if held:
            _markers.pop(host).sign_off()
        parent = make_folders(root, folder)
        read_starts(store, folder, Pull())  # first, so that an earlier end does not overlap with this start
        path = os.path.join(parent, os.urandom(6).hex() + _MARKER)
        descriptor = Descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        _markers[host] = _Marker(parent, path, descriptor)
        descriptor.hold()
        os.write(descriptor.number, f"v1 {time.time():.7f}".encode())
        if pools := sys.modules.get("multiprocessing.util"):  # whose workers exit without atexit
            pools.Finalize(None, _sign_off, exitpriority=0)


def has_started(host: str) -> bool:
    """Return whether this process is counted under some release, and the cache was not cleared since."""
    return (held := _markers.get(host)) is not None and os.path.exists(held.path)


def read_starts(store: Store, folder: str, pull: Pull) -> Starts:
    """Return the totals of a release's folder, with the processes that have ended since the last look."""
    name = os.path.join(folder, _TOTALS)
    root = store.writable_root()
    with contextlib.suppress(OSError, NotImplementedError):  # as where another process is at it
        if root and os.path.isdir(os.path.join(root, folder)):
            with try_lock(os.path.join(root, f"{name}.lock")):
                return _add_markers(store, name, os.path.join(root, folder), pull)
    stored = _stored(store, name)
    markers = [marker for marker in store.names(folder) if marker.endswith(_MARKER)]
    return stored._replace(total=stored.total + len(markers), living=len(markers))


def _add_markers(store: Store, name: str, folder: str, pull: Pull) -> Starts:
    stored = _stored(store, name)
    total, newest, deaths, exits = stored.total, stored.newest, list(stored.deaths), list(stored.exits)
    markers = [Path(folder, file) for file in list_folder(folder) if file.endswith(_MARKER)]
    written = [marker for marker in markers if marker.stat().st_size]  # a blank one may be about to be held
    gone = [marker for marker in written if is_dead(str(marker))]
    living = len(written) - len(gone)
    for marker in gone:
        found = re.fullmatch(_MARKER_TEXT, marker.read_text("utf-8", "replace"))
        marker.unlink()
        if found:
            total, newest = total + 1, max(newest, float(found[1]))
            (exits if found[2] else deaths).append([float(found[1]), time.time()])
    deaths = [[started, ended] for started, ended in deaths if not started < pull.restarted <= ended]
    exits = [[started, ended] for started, ended in exits if started < pull.began]
    if total > stored.total or len(deaths) < len(stored.deaths) or len(exits) < len(stored.exits):
        ends = {"deaths": deaths[-_MOST_ENDS:], "exits": exits[-_MOST_ENDS:]}
        store.write(name, {"starts": {"total": total, "newest": newest, **ends}}, quiet=True)
    return Starts(total + living, newest, deaths, exits, living)


def _stored(store: Store, name: str) -> Starts:
    return next((Starts(**stored.content["starts"]) for stored in store.read(name)), Starts())


@atexit.register
def _sign_off() -> None:
    global _is_exiting
    _is_exiting = True
    # A pool's worker ends while it raises. Otherwise Python keeps what ended the program, or a prompt's line.
    raised = sys.exc_info()[1] or getattr(sys, "last_value", None)
    has_raised = isinstance(raised, Exception) and not hasattr(sys, "ps1")
    while _markers and not has_raised:
        _markers.popitem()[1].sign_off()


def _forget_parent() -> None:
    global _lock
    _lock = threading.Lock()
    while _markers:
        _markers.popitem()[1].descriptor.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
