"""What this process has taken of the machine so far. Only Linux tells, and elsewhere it is 0."""

import contextlib
import glob
import mmap

THIS_THREAD, ALL_THREADS = "thread-self", "self/task/*"


def waited(threads: str) -> float:
    """Return the seconds in which these threads have been ready to run without a CPU."""
    nanoseconds = 0
    for path in glob.glob(f"/proc/{threads}/schedstat"):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            nanoseconds += int(file.read().split()[1])
    return nanoseconds / 1e9


def resident_memory() -> int:
    with contextlib.suppress(OSError), open("/proc/self/statm", "rb") as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE
    return 0
