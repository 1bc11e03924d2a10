"""A file that the engine keeps open in the application's process."""

import contextlib
import os


class Descriptor:
    """A daemon may close all descriptors, and then have a file of its own under the same number."""

    def __init__(self, path: str, flags: int) -> None:
        self.number = os.open(path, flags | getattr(os, "O_BINARY", 0), 0o600)
        self._file = os.fstat(self.number)

    def close(self) -> bool:
        """Close it, and return whether it was still the engine's."""
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self.number), self._file):
                os.close(self.number)
                return True
        return False
