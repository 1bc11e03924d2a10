"""Starts a process that is no child of this one, on Linux. `os.wait()` never returns it, nor SIGCHLD tells.

A double fork is not enough: the process in the middle is a child, which a waiting thread would get. So
that one is a clone without an exit signal, which only a wait for clones sees. It runs nothing but the C
library's `system`, since an exec would make it an ordinary child, and Python may not run in a bare clone.
"""

import contextlib
import ctypes
import json
import os
import select
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_FIRST_FREE = 4
_STACK = 2**18  # bytes
_WAIT_FOR_CLONES = 0x40000000  # __WALL
# It starts the command, whose last argument is its parent, and tells the ids and then the exit status. It
# ends with 0 itself: a server that is process 1 inherits it, and would log any other status as a fault.
_PARENT = """
import json, os, sys
streams, variables, command = json.loads(sys.argv[1])
os.setpgid(0, 0)
for number, stream in enumerate(streams):
    os.dup2(stream, number, inheritable=number < 3)
os.closerange(4, os.sysconf("SC_OPEN_MAX"))
pid = os.posix_spawn(command[0], [*command, str(os.getpid())], os.environ | variables, setpgroup=0)
os.closerange(0, 3)
try:
    os.write(3, b"%d %d\\n" % (os.getpid(), pid))
    os.write(3, b"%d\\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
finally:
    os._exit(0)
"""


class Detached:
    """Such a process, with pipes to it, and as much of `subprocess.Popen` as a worker needs.

    Making one raises OSError where the system has no shell, or refuses the clone.
    """

    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self.returncode: int | None = None
        os.getcwd()  # in a folder that is gone, the shell would complain on the application's stderr
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            streams: list[int] = []
            files: list[Any] = []
            for mode in ("wb", "rb", "rb", "rb"):
                reading, writing = os.pipe()
                own, other = (writing, reading) if mode == "wb" else (reading, writing)
                streams.append(_inheritable(other))
                theirs.callback(os.close, streams[-1])
                files.append(ours.enter_context(open(own, mode, buffering=0 if len(files) == 3 else -1)))
            self.stdin, self.stdout, self.stderr, self._news = files
            parent = [command[0], "-P", "-S", "-c", _PARENT, json.dumps([streams, variables, command])]
            _run_in_clone(f"{shlex.join(parent)} >/dev/null 2>&1 &")
            theirs.close()
            if not (ids := self._news.readline().split()):
                raise OSError("the shell started nothing")
            self._parent, self.pid = map(int, ids)
            ours.pop_all()

    def __exit__(self, *_: object) -> None:
        for file in (self.stdin, self.stdout, self.stderr):
            file.close()

    def kill(self) -> None:
        if sys.platform == "linux" and self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def wait(self, timeout: float) -> None:
        if sys.platform != "linux":
            raise NotImplementedError
        news = select.poll()
        news.register(self._news, select.POLLIN)
        if not news.poll(1000 * timeout):
            raise subprocess.TimeoutExpired(str(self.pid), timeout)
        with self._news:
            self.returncode = int(self._news.readline() or -signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):  # it is a child only of process 1, or of a subreaper
            os.waitpid(self._parent, 0)


def _inheritable(descriptor: int) -> int:
    """Move it above the numbers that the shell and the command use, which a daemon may have left free."""
    if sys.platform != "linux":
        raise NotImplementedError
    import fcntl

    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD, _FIRST_FREE)
    finally:
        os.close(descriptor)


def _run_in_clone(line: str) -> None:
    library, stack = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(_STACK)
    top = ctypes.c_void_p((ctypes.addressof(stack) + _STACK) & ~15)
    if (pid := library.clone(library.system, top, 0, os.fsencode(line))) < 0:
        raise OSError(ctypes.get_errno(), "clone failed")
    os.waitpid(pid, _WAIT_FOR_CLONES)
