"""Runs commands in turn, for their time and their peak memory."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

ORT_POLICY = Path(sys.executable).with_name("ort-policy")


def cost(command, statuses=(0, 1)):
    """Seconds, and megabytes at the peak."""
    # Through a small parent, since a child's peak starts at that of the process that forked it.
    code = (
        "import resource, subprocess, sys; "
        "status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL); "
        "print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, time.perf_counter() - started)"
    )
    timed = f"import time; started = time.perf_counter(); {code}"
    status, peak, seconds = subprocess.check_output(
        [sys.executable, "-S", "-c", timed, *map(os.fspath, command)]
    ).split()
    assert int(status) in statuses, command
    return float(seconds), int(peak) * 1024 / 1e6


def peak_of_all(command):
    """The gigabytes that a command and all its workers hold together at their peak, read every 20 ms."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError):  # a worker has just ended
                peak = max(peak, _resident_pages(process.pid))
            time.sleep(0.02)
    assert process.returncode == 0, command
    return peak * os.sysconf("SC_PAGESIZE") / 1e9


def _resident_pages(pid):
    children = (
        child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()
    )
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) + sum(map(_resident_pages, children))


def in_turn(commands, rounds=3, **keywords):
    """The seconds of each command in every round, and its peak memory."""
    runs = [[cost(command, **keywords) for command in commands] for _ in range(rounds)]
    by_command = list(zip(*runs, strict=True))
    return [[run[0] for run in each] for each in by_command], [
        max(run[1] for run in each) for each in by_command
    ]
