"""Starts a worker process, and ties its life to this one's."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence

from policy_engine.errors import PolicyEngineError
from policy_engine.runtime.ort import IN_WORKER
from policy_engine.tuning.detached import Detached

# -P keeps the working folder from shadowing the standard library before the parent's path is in place.
_BOOTSTRAP = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from policy_engine.tuning.worker_main import serve; serve(int(sys.argv[2]))"
)
_INHERITED_FLAGS = {"ignore_environment": "-E", "no_user_site": "-s", "no_site": "-S"}
# numpy's own pool would only slow the start and compete for the cores.
_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", IN_WORKER: "1"}


class CannotStart(PolicyEngineError):
    """The system refuses another process or thread."""


def start(detached: bool) -> "subprocess.Popen[bytes] | Detached":
    """Start a process that runs `worker_main` on its standard streams: if `detached`, as no child of ours."""
    path = json.dumps([entry for entry in sys.path if isinstance(entry, str)])
    flags = [flag for name, flag in _INHERITED_FLAGS.items() if getattr(sys.flags, name)]
    arguments = ["-P", *flags, "-c", _BOOTSTRAP, path]
    if detached and sys.platform == "linux":
        with contextlib.suppress(OSError):  # a child has to do
            return Detached([sys.executable, *arguments], _VARIABLES)
    python, variables = sys.executable, dict[str, str]()
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        # A venv's python.exe only launches the real one, whose process we need.
        variables["__PYVENV_LAUNCHER__"], python = python, vars(sys)["_base_executable"]
    return start_program([python, *arguments, str(os.getpid())], **variables)


def start_program(command: Sequence[str], **variables: str) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={"ORT_DISABLE_TELEMETRY": "1", **os.environ, **_VARIABLES, **variables},
            # A group of its own keeps Ctrl-C for the parent, and lets one signal reach a driver's helpers.
            process_group=None if sys.platform == "win32" else 0,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError as error:
        raise CannotStart(f"No trial process can be started ({error.strerror})") from error


def kill_with_parent(pid: int) -> contextlib.ExitStack:
    """Return handles whose closing, also by our death, makes the system kill the process and its helpers.

    macOS has none. There, and where the system refuses them, the child's own watch must do.
    """
    handles = contextlib.ExitStack()
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            import fcntl

            for end in map(handles.enter_context, socket.socketpair()):
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETOWN, -pid)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
        if sys.platform == "win32":
            import _winapi
            import ctypes

            kernel = ctypes.windll.kernel32
            job = kernel.CreateJobObjectW(None, None)
            handles.callback(kernel.CloseHandle, job)
            extended_limits, kill_on_close = 9, 0x2000
            limits = (ctypes.c_uint32 * 36)(0, 0, 0, 0, kill_on_close)  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
            kernel.SetInformationJobObject(job, extended_limits, limits, ctypes.sizeof(limits))
            process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
            kernel.AssignProcessToJobObject(job, process)
            _winapi.CloseHandle(process)
    return handles
