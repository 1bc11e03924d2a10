"""The parent's handle on a trial process."""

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
from typing import Any

from policy_engine.errors import PolicyEngineError
from policy_engine.model.watched_files import ModelChanged
from policy_engine.tuning.spawning import CannotStart, start, tether
from policy_engine.tuning.worker_main import GREETING
from policy_engine.types.trial import Status

_SPIN_DOWN = 0.08  # how long an idle thread pool keeps a core busy
_PARTING = 2.0  # seconds for a session to close, and again for its process to end
# As ORT says it, as it does on Windows, and as OpenVINO does.
_WHAT_IS_MISSING = r"Failed to load library|Error loading|Device \S+ is not available"
_LOG_PREFIX = re.compile(r"\x1b\[[0-9;]*m|\d{4}-\d\d-\d\d [\d:.]+ \[[A-Z]:onnxruntime[^]]*\] ")


class TrialFault(Exception):
    """A child did not do what it was asked. `status` is the trial's."""

    def __init__(
        self, child: "Child", status: Status, reason: str, error: PolicyEngineError | None = None
    ) -> None:
        super().__init__(reason)
        self.child = child
        self.status = status
        self.reason = reason
        self.error = error  # what it raised, where that was one of ours


class Child:
    """Calls the functions of `jobs` in another process. Only an explicit reply counts as success."""

    def __init__(self) -> None:
        self._process = start()
        self._tether = tether(self._process.pid)
        self._is_idle = False  # it has answered its last call
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[tuple[Status, Any] | None] = queue.SimpleQueue()
        self._output: deque[bytes] = deque(maxlen=8)
        # Threads do the pipe work, so that a child which hangs or floods can never block the caller.
        self._pumps: list[threading.Thread] = []
        try:
            for pump in (self._write, self._read, self._drain):
                thread = threading.Thread(target=pump, daemon=True)
                thread.start()
                self._pumps.append(thread)
        except RuntimeError as error:
            self.close()
            self._process.__exit__(None, None, None)
            raise CannotStart(f"No trial process can be started ({error})") from error

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def has_replied(self) -> bool:
        return not self._replies.empty()

    def call(self, deadline: float, job: str, *arguments: Any) -> Any:
        self.send(job, *arguments)
        return self.receive(deadline)

    def send(self, job: str | Callable[..., Any], *arguments: Any) -> None:
        self._is_idle = False
        self._signal("SIGCONT")
        self._requests.put(pickle.dumps((job, arguments), pickle.HIGHEST_PROTOCOL))

    def receive(self, deadline: float) -> Any:
        try:
            reply = self._replies.get(timeout=min(threading.TIMEOUT_MAX, max(0, deadline - time.monotonic())))
        except queue.Empty:
            self.close()
            raise TrialFault(self, Status.TIMED_OUT, "no answer in time") from None
        if reply is None:
            raise TrialFault(self, Status.CRASHED, self._cause_of_death())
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
        raise TrialFault(self, status, _brief(reason), error)

    def silence(self) -> None:
        """Keep its spinning threads off the cores until the next call."""
        if sys.platform == "win32":
            time.sleep(_SPIN_DOWN)
        self._signal("SIGSTOP")

    def close(self) -> None:
        """End the process. An idle one first closes its session: only that deletes Core ML's files."""
        if self._is_idle:
            self.send("close_session")
            with contextlib.suppress(queue.Empty):
                self._replies.get(timeout=_PARTING)
        self._signal("SIGKILL")
        self._process.kill()
        self._requests.put(None)
        self._tether.close()
        # A process stuck in a driver cannot be killed, and must not take the caller with it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_PARTING)
        for pump in self._pumps:
            pump.join(0.5)

    def _signal(self, name: str) -> None:
        if sys.platform != "win32" and self._process.returncode is None:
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
