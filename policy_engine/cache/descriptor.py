"""A file that the engine keeps open in the application's process, and so shows that the process lives."""

import contextlib
import os
import sys


class Descriptor:
    """A daemon may close all descriptors, and then have a file of its own under the same number."""

    def __init__(self, path: str, flags: int, mode: int = 0o600) -> None:
        self.number = os.open(path, flags | getattr(os, "O_BINARY", 0), mode)
        self._file = os.fstat(self.number)

    def hold(self) -> None:
        """Show that this process lives, for as long as the file is open."""
        if sys.platform != "win32":  # which refuses to rename a file that a process has open
            import fcntl

            fcntl.flock(self.number, fcntl.LOCK_EX)

    def close(self) -> bool:
        """Close it, and return whether it was still the engine's."""
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self.number), self._file):
                os.close(self.number)
                return True
        return False


def is_dead(path: str) -> bool:
    """Return whether no process holds a file any more."""
    try:
        if sys.platform == "win32":
            os.rename(path, path)
        else:
            import fcntl

            with open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
