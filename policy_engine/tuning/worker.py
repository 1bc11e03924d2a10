"""A worker: a child process in which a session may crash or hang at no cost to its parent."""

import contextlib
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from policy_engine.errors import PolicyEngineError
from policy_engine.facts.cgroups import available_memory, memory_limit
from policy_engine.facts.hosts import LocalHost
from policy_engine.model.watched_files import ModelChanged
from policy_engine.threads import start_hidden
from policy_engine.tuning.spawning import CannotStart, kill_with_parent, start
from policy_engine.tuning.worker_calls import close_session
from policy_engine.tuning.worker_main import GREETING
from policy_engine.types.trial import Status

_SPIN_DOWN = 0.08  # how long an idle thread pool keeps a core busy
_PARTING = 2.0  # seconds for a session to close, and again for its process to end
# As ORT says it, as it does on Windows, and as OpenVINO does.
_WHAT_IS_MISSING = r"Failed to load library|Error loading|Device \S+ is not available"
_LOG_PREFIX = re.compile(r"\x1b\[[0-9;]*m|\d{4}-\d\d-\d\d [\d:.]+ \[[A-Z]:onnxruntime[^]]*\] ")
# As ORT's arena, C++, Python, CUDA, cuBLAS, Vulkan, Direct3D and the kernel's killer put it.
_OUT_OF_MEMORY = re.compile(
    r"failed to allocate|available memory of|bad.alloc|MemoryError|unable to allocate|ALLOC_FAILED"
    r"|out.?of.?(device.)?memory|8007000E|SIGKILL",
    re.IGNORECASE,
)
_MEMORY_POLL = 0.01  # seconds
_MOST_RESERVED = 256 * 2**20


class Deadline(NamedTuple):
    """When a worker must have answered, on the monotonic clock, and what to say if it has not."""

    time: float
    reason: str = "no answer in time"


class WorkerError(Exception):
    """A worker did not do what it was asked, and has ended. `status` is its trial's."""

    def __init__(
        self, worker: "Worker", status: Status, reason: str, raised: PolicyEngineError | None = None
    ) -> None:
        super().__init__(reason)
        self.worker = worker
        self.status = status
        self.reason = reason
        self.raised = raised  # where that was an error of the engine's own

    @property
    def is_out_of_memory(self) -> bool:
        return bool(_OUT_OF_MEMORY.search(self.reason))


class Worker:
    """Calls functions in another process. Only an explicit reply counts as success."""

    def __init__(self, detached: bool = False, process: "subprocess.Popen[bytes] | None" = None) -> None:
        """`process` is one that speaks as `worker_main` does, to take in place of a new one."""
        self._process = process or start(detached)
        self._kill_handles = kill_with_parent(self._process.pid)
        self.is_closed = False
        self._is_idle = False  # it has answered its last call
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[tuple[Status, Any] | None] = queue.SimpleQueue()
        self._output: deque[bytes] = deque(maxlen=8)
        # Threads do the pipe work, so that a child which hangs or floods can never block the caller.
        self._pumps: list[threading.Event] = []
        try:
            for pump in (self._write, self._read, self._drain):
                self._pumps.append(start_hidden(pump))
        except RuntimeError as error:
            self.close()
            self._process.__exit__(None, None, None)
            raise CannotStart(f"No trial process can be started ({error})") from error

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def has_replied(self) -> bool:
        return not self._replies.empty()

    def call(self, deadline: Deadline, function: Callable[..., Any], *arguments: Any) -> Any:
        self.send(function, *arguments)
        return self.receive(deadline)

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._is_idle = False
        self._signal("SIGCONT")
        self._requests.put(pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL))

    def receive(self, deadline: Deadline, memory_poll: float = _MEMORY_POLL) -> Any:
        """Return the reply. Meanwhile, end the worker before it takes the last of the memory."""
        while True:
            with contextlib.suppress(queue.Empty):
                reply = self._replies.get(timeout=min(memory_poll, max(0, deadline.time - time.monotonic())))
                break
            if time.monotonic() >= deadline.time:
                self.close()
                raise WorkerError(self, Status.TIMED_OUT, deadline.reason)
            if _is_memory_short():
                self.close()
                raise WorkerError(self, Status.SKIPPED, "it was stopped before the machine ran out of memory")
        if reply is None:
            raise WorkerError(self, Status.CRASHED, self._cause_of_death())
        status, value = reply
        self._is_idle = True
        if status == Status.PASSED:
            return value
        self.close()
        if isinstance(value, ModelChanged):
            raise value
        error = value if isinstance(value, PolicyEngineError) else None
        reason = error.message if error else value
        # ORT names a missing library, and OpenVINO a missing device, only in the log.
        if status == Status.UNAVAILABLE and (logged := last_words(self._output, _WHAT_IS_MISSING)):
            reason = f"{reason.split(':')[0]}: {logged}"
        raise WorkerError(self, status, _brief(reason), error)

    def silence(self) -> None:
        """Keep its spinning threads off the cores until the next call."""
        if sys.platform == "win32":
            time.sleep(_SPIN_DOWN)
        self._signal("SIGSTOP")

    def close(self) -> None:
        """End the process. An idle one first closes its session: only that deletes Core ML's files."""
        if self.is_closed:
            return
        self.is_closed = True
        if self._is_idle:
            self.send(close_session)
            with contextlib.suppress(queue.Empty):
                self._replies.get(timeout=_PARTING)
        self._signal("SIGKILL")
        self._process.kill()
        self._requests.put(None)
        self._kill_handles.close()
        # A process stuck in a driver cannot be killed, and must not take the caller with it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_PARTING)
        for pump in self._pumps:
            pump.wait(0.5)

    def disown(self) -> None:
        """In a forked child: leave the process to the parent, whose death must still end it."""
        self.is_closed = True
        self._kill_handles.close()

    def _signal(self, name: str) -> None:
        if sys.platform != "win32" and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, getattr(signal, name))

    def _cause_of_death(self) -> str:
        self.close()
        code = self._process.returncode or 0
        if code < 0:
            name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
            cause = f"its process was killed by {name}"
        else:
            cause = f"its process exited with {code} before it answered"
        words = last_words(self._output)
        return _brief(f"{cause}: {words}" if words else cause)

    def _write(self) -> None:
        assert self._process.stdin is not None
        if sys.platform != "win32":  # or writing to a dead child kills an application that obeys SIGPIPE
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})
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


def _is_memory_short() -> bool:
    """Return whether what is left to the application is at stake: a tenth of the limit, up to 256 MiB."""
    free = available_memory(LocalHost())
    if free is None or free >= _MOST_RESERVED:
        return False
    return free < (memory_limit(LocalHost()) or 10 * _MOST_RESERVED) / 10


def last_words(output: Iterable[bytes], start: str = "") -> str:
    """Return the last line of a child's output that holds the pattern `start`, from there on."""
    # On Windows, ORT's UTF-16 lines stand between Python's narrow ones.
    text = _LOG_PREFIX.sub("", b"".join(output).replace(b"\0", b"").decode(errors="replace"))
    lines: list[str] = re.findall(rf"(?=\S)(?:{start}).*", text)
    return lines[-1].strip() if lines else ""


def _brief(reason: str, limit: int = 400) -> str:
    """One printable line, without the paths of this machine or of ORT's build, since it is cached."""
    reason = re.sub(r"\[ONNXRuntimeError\] : \d+ : ", "", reason)
    reason = re.sub(r"(?<![\w.'\"])/(?:[^\s/:]+/)+", "", reason)
    reason = re.sub(r"\b[A-Za-z]:\\(?:[^\\:\"\n]+\\)+", "", reason)
    # CUDA's errors name the host, and their C++ signatures would crowd out the cause.
    reason = re.sub(r"\S+ std::conditional_t<THRW[^\]]*\] | ; hostname=\S*", "", reason)
    line = "".join(char for char in " ".join(reason.split()) if char.isprintable())
    return line if len(line) <= limit else f"{line[: limit // 2]} … {line[-limit // 2 :]}"
