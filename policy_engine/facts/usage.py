"""What processes have taken of the machine so far. Most of it only Linux tells."""

import contextlib
import glob
import mmap
import os
import sys
import time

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


def cpu_time_of_all() -> float | None:
    """Return a clock of the seconds in which this process's cores were not idle. Only Linux tells."""
    if sys.platform != "linux":
        return None
    names = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    try:
        with open("/proc/stat") as stat:
            cores = [fields for fields in map(str.split, stat) if fields[0] in names]
        idle = sum(int(core[column]) for core in cores for column in (4, 5, 8))  # idle, iowait and steal
    except (OSError, IndexError):
        return None
    return len(names) * time.monotonic() - idle / os.sysconf("SC_CLK_TCK")


def peak_memory(pid: int) -> int | None:
    """Return the most resident memory that a process has had, on Linux and Windows."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        for line in status:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) * 1024
    if sys.platform == "win32":
        import psutil

        return psutil.Process(pid).memory_info().peak_wset
    return None
