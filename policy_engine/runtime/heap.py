"""The C library's heap, in which ORT keeps a session's weights."""

import ctypes
import sys


def return_freed_memory() -> None:
    """Give back what opening or closing a session has freed. glibc would keep it for this process."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
