"""The parent's handle on a trial process."""

import contextlib
import json
import os
import pickle
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from typing import Any

from policy_engine.errors import PolicyEngineError
from policy_engine.measure.wire import GREETING

# -P keeps the working folder from shadowing the standard library before the parent's path is in place.
_BOOTSTRAP = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from policy_engine.measure.wire import serve; serve(int(sys.argv[2]))"
)
_CAN_STOP = hasattr(signal, "SIGSTOP")
_SPIN_DOWN = 0.08  # how long an idle thread pool keeps a core busy
_LOG_PREFIX = re.compile(r"\x1b\[[0-9;]*m|\d{4}-\d\d-\d\d [\d:.]+ \[[A-Z]:onnxruntime[^]]*\] ")


class CannotStart(PolicyEngineError):
    """The system refuses another process."""


class TrialFault(Exception):
    """A child did not do what it was asked. `status` is the trial's."""

    def __init__(
        self, child: "Child", status: str, reason: str, error: PolicyEngineError | None = None
    ) -> None:
        super().__init__(reason)
        self.child = child
        self.status = status
        self.reason = reason
        self.error = error  # what it raised, where that was one of ours


class Child:
    """Calls the functions of `jobs` in another process. Only an explicit reply counts as success."""

    def __init__(self) -> None:
        self._process = _start()
        self._tether = _tether(self._process.pid)
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[tuple[str, Any] | None] = queue.SimpleQueue()
        self._output: deque[bytes] = deque(maxlen=8)
        # Threads do the pipe work, so that a child which hangs or floods can never block the caller.
        self._pumps = [
            threading.Thread(target=pump, daemon=True) for pump in (self._write, self._read, self._drain)
        ]
        for pump in self._pumps:
            pump.start()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, deadline: float, job: str, *arguments: Any) -> Any:
        self._signal("SIGCONT")
        self._requests.put(pickle.dumps((job, arguments), pickle.HIGHEST_PROTOCOL))
        try:
            reply = self._replies.get(timeout=min(threading.TIMEOUT_MAX, max(0, deadline - time.monotonic())))
        except queue.Empty:
            self.close()
            raise TrialFault(self, "timed_out", "no answer in time") from None
        if reply is None:
            raise TrialFault(self, "crashed", self._cause_of_death())
        status, value = reply
        if status == "ok":
            return value
        self.close()
        error = value if isinstance(value, PolicyEngineError) else None
        reason = error.message if error else value
        # ORT names a missing library only in its log.
        if status == "unavailable" and (logged := self._last_words("Failed to load library")):
            reason = f"{reason.split(':')[0]}: {logged}"
        raise TrialFault(self, status, _brief(reason), error)

    def silence(self) -> None:
        """Keep its spinning threads off the cores until the next call."""
        if _CAN_STOP:
            self._signal("SIGSTOP")
        else:
            time.sleep(_SPIN_DOWN)

    def close(self) -> None:
        self._signal("SIGKILL")
        self._process.kill()
        self._requests.put(None)
        for end in self._tether:
            end.close()
        # A process stuck in a driver cannot be killed, and must not take the caller with it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        for pump in self._pumps:
            pump.join(0.5)

    def _signal(self, name: str) -> None:
        if _CAN_STOP and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, getattr(signal, name))

    def _cause_of_death(self) -> str:
        self.close()
        code = self._process.returncode or 0
        if code < 0:
            name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
            cause = f"its process was killed by {name}"
        else:
            cause = f"its process exited with {code} before it answered"
        words = self._last_words("")
        return _brief(f"{cause}: {words}" if words else cause)

    def _last_words(self, containing: str) -> str:
        text = _LOG_PREFIX.sub("", b"".join(self._output).decode(errors="replace"))
        lines = [
            line[line.index(containing) :]
            for line in text.splitlines()
            if line.strip() and containing in line
        ]
        return lines[-1] if lines else ""

    def _write(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            while (request := self._requests.get()) is not None:
                pipe.write(request)
                pipe.flush()
                del request

    def _read(self) -> None:
        assert self._process.stdout is not None
        with contextlib.suppress(Exception), self._process.stdout as pipe:
            # Start-up hooks may print before the child can claim the pipe.
            while (line := pipe.readline()) and not line.endswith(GREETING):
                pass
            while True:
                self._replies.put(pickle.load(pipe))
        self._replies.put(None)

    def _drain(self) -> None:
        assert self._process.stderr is not None
        with contextlib.suppress(OSError), self._process.stderr as pipe:
            while chunk := os.read(pipe.fileno(), 16384):
                self._output.append(chunk)


def _start() -> "subprocess.Popen[bytes]":
    path = json.dumps([entry for entry in sys.path if isinstance(entry, str)])
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, path, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # numpy's own pool would only slow the start and compete for the cores.
            env={"ORT_DISABLE_TELEMETRY": "1", **os.environ, "OPENBLAS_NUM_THREADS": "1"},
            # A group of its own keeps Ctrl-C for the parent, and lets one signal reach a driver's helpers.
            process_group=0 if _CAN_STOP else None,
        )
    except OSError as error:
        raise CannotStart(f"No trial process can be started ({error.strerror})") from error


def _tether(group: int) -> tuple[socket.socket, ...]:
    """If this process dies, the first end to close makes Linux kill the group, a provider's helpers too."""
    if sys.platform != "linux":
        return ()
    import fcntl

    ends: tuple[socket.socket, ...] = ()
    with contextlib.suppress(OSError):  # the child itself has a watch of its own
        ends = socket.socketpair()
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    return ends


def _brief(reason: str, limit: int = 400) -> str:
    """One printable line, without the paths of this machine or of ORT's build, since it is cached."""
    reason = re.sub(r"\[ONNXRuntimeError\] : \d+ : ", "", reason)
    reason = re.sub(r"(?<![\w.'\"])/(?:[^\s/:]+/)+", "", reason)
    line = "".join(char for char in " ".join(reason.split()) if char.isprintable())
    return line if len(line) <= limit else f"{line[: limit // 2]} … {line[-limit // 2 :]}"
