"""Finds the processes that a test started, however they lost their parent, and servers on loopback."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

TAG = "ORT_TEST_TAG"


def tagged(tag):
    """The living processes, stopped ones too, that inherited this value of TAG."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"{TAG}={tag}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                found.append(int(folder.name))
    return [pid for pid in found if pid != os.getpid()]


def parent_and_state(pid):
    with contextlib.suppress(OSError):
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return int(parent), state
    return None, None


def eventually(check, seconds=60):
    """The first true result. A refused connection counts as false."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with contextlib.suppress(OSError):
            if result := check():
                return result
        time.sleep(0.02)
    raise AssertionError(f"not within {seconds} s")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def server(command, port, **keywords):
    with subprocess.Popen(list(map(str, command)), **keywords) as process:
        try:
            eventually(
                lambda: (
                    process.poll() is not None or not socket.create_connection(("127.0.0.1", port)).close()
                ),
                120,
            )
            assert process.poll() is None, command
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
