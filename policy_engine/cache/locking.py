"""One process measures per cache: two at once would spoil each other's timings."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

import filelock

from policy_engine import log
from policy_engine.cache.store import Store

_POLL = 0.05
_in_process = threading.Lock()  # also serves where no folder is writable


@contextlib.contextmanager
def measuring_turn(store: Store, keep_waiting: Callable[[], bool]) -> Iterator[bool]:
    """Yields whether the turn came before `keep_waiting` said no. The kernel frees a dead holder's lock."""
    root = store.writable_root()
    file_lock = filelock.FileLock(os.path.join(root, "measuring.lock"), mode=0o644) if root else None
    with contextlib.ExitStack() as held:
        while not _try_both(held, _in_process, file_lock):
            if not keep_waiting():
                yield False
                return
            time.sleep(_POLL)
        yield True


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


def _renew_lock() -> None:
    """The thread that held it does not exist in a forked child."""
    global _in_process
    _in_process = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
