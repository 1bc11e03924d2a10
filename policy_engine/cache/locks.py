"""Locks that the processes and threads of one cache share. The kernel frees those of a dead process."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

import filelock

from policy_engine import log
from policy_engine.cache.store import Store, remove

_POLL = 0.05
_in_process: dict[str, threading.Lock] = {}  # these also serve where no folder is writable


@contextlib.contextmanager
def locked(
    store: Store, deadline: float, subject: str = "", on_wait: Callable[[], None] = lambda: None
) -> Iterator[bool]:
    """Hold the turn to measure, or a lock on one subject. Yield whether it came before the deadline."""
    name = f"measuring-{subject}" if subject else "measuring"
    root = store.writable_root()
    shared = filelock.FileLock(os.path.join(root, f"{name}.lock"), mode=0o644) if root else None
    local = _in_process.setdefault(name, threading.Lock())
    with contextlib.ExitStack() as held:
        while not (ours := _try_both(held, local, shared)) and time.monotonic() < deadline:
            on_wait()
            time.sleep(_POLL)
        if ours and shared and subject:
            # At worst a second process gets this lock too, and then waits for its turn.
            held.callback(remove, shared.lock_file)
        yield ours


def _try_both(
    held: contextlib.ExitStack, local: threading.Lock, shared: filelock.BaseFileLock | None
) -> bool:
    if not local.acquire(blocking=False):
        return False
    held.callback(local.release)
    try:
        if shared:
            shared.acquire(blocking=False)
            held.callback(shared.release)
    except filelock.Timeout:
        held.close()
        return False
    except (OSError, NotImplementedError) as error:
        log.info(f"measuring without the cache's lock: {error}")
    return True


if hasattr(os, "register_at_fork"):  # the threads that held them do not exist in a forked child
    os.register_at_fork(after_in_child=_in_process.clear)
