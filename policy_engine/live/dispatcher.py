"""The path of a request through a live session, and the switch between two requests."""

import contextlib
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any, Protocol

from policy_engine import log
from policy_engine.live.sampler import Samples, feed_size
from policy_engine.live.session_args import SessionArgs
from policy_engine.model.watched_files import WatchedFile, has_changed
from policy_engine.resolver.resolver import Resolution
from policy_engine.runtime.fork import never_free
from policy_engine.types.decision import Decision

_MOST_UNREPORTED = 2**16
# Raised before any node runs, or on request, so that every session would raise it.
_CALLERS_MISTAKE = r"^(Value|Type)Error|INVALID_ARGUMENT : (?!Non-zero status)|terminate flag"
# Reading a feed's size would add a few percent to a brief run, so only some are read between two reports.
_BRIEF, _BRIEF_RUNS_READ = 0.002, 64
_SPARE_LIFE = 60.0  # seconds for which the session before a switch stays open


class Backend:
    """One ORT session behind a live session, and what it did since the last report."""

    def __init__(self, session: Any, resolution: Resolution | None = None) -> None:
        self.session = session
        self.resolution = resolution  # None where it runs as the caller asked
        self.decision: Decision | None = resolution.decision if resolution else None
        self.seconds: deque[float] = deque(maxlen=_MOST_UNREPORTED)  # of every run
        self.runs: deque[tuple[int, float]] = deque(maxlen=_MOST_UNREPORTED)  # those whose size was read
        self.errors: deque[str] = deque(maxlen=_MOST_UNREPORTED)
        self.callbacks: set[object] = set()  # of run_async, not yet called
        self.is_denied = False  # by a release that came after it was opened
        self.used = time.monotonic()  # when it was last wanted as a spare

    @property
    def is_binding(self) -> bool:
        return self.resolution is not None and self.resolution.selection.is_binding


class Observer(Protocol):
    """Takes a session's traffic, to tune on it later."""

    def ran(self, size: int, seconds: float, sample: Mapping[str, Any] | None) -> None: ...
    def left_alone(self, reason: str) -> None: ...


class Dispatcher:
    """Runs requests on the backend in force. Nothing here waits for tuning, or fails because of it."""

    def __init__(self, asked: SessionArgs, backend: Backend, name: str) -> None:
        self.asked = asked
        self.backend = backend
        self.name = name
        self.samples = Samples(name)
        self.files: tuple[WatchedFile, ...] = ()  # the model's, when the session was made
        self.retired: list[Backend] = []  # kept for their callbacks, their figures and a way back
        self.failed: list[tuple[Resolution, str]] = []  # those that failed a request, not yet remembered
        self.is_left_alone = False  # it never switches again
        self.why_left_alone = ""
        self.observer: Observer | None = None
        self.after_fork: Callable[[], None] | None = None  # set in a forked child, until its first request
        self.lock = threading.RLock()

    def run(self, method: str, names: Any, feed: Mapping[str, Any], options: Any) -> Any:
        if self.after_fork:
            self.wake()
        backend, started = self.backend, perf_counter()
        arguments = (names, feed) if options is None else (names, feed, options)
        try:
            outputs = getattr(backend.session, method)(*arguments)
        except Exception as error:
            if (outputs := self._retry(backend, repr(error), method, *arguments)) is None:
                raise
            return outputs
        backend.seconds.append(seconds := perf_counter() - started)
        if seconds > _BRIEF or len(backend.runs) < _BRIEF_RUNS_READ or self.observer:
            self._read(backend, feed, seconds)
        return outputs

    def run_async(self, names: Any, feed: Mapping[str, Any], callback: Any, data: Any, options: Any) -> None:
        self.wake()
        backend, started, token = self.backend, perf_counter(), object()

        def done(outputs: Any, _: Any, error: str) -> None:
            if not error:
                backend.seconds.append(seconds := perf_counter() - started)
                self._read(backend, feed, seconds)
            elif (again := self._retry(backend, error, "run", names, feed, options)) is not None:
                outputs, error = again, ""
            try:
                callback(outputs, data, error)
            finally:
                backend.used = time.monotonic()
                backend.callbacks.discard(token)

        backend.callbacks.add(token)
        try:
            backend.session.run_async(names, feed, done, data, options)
        except BaseException:
            backend.callbacks.discard(token)
            raise

    def switch(self, backend: Backend, instead_of: Backend | None = None) -> bool:
        """Serve from another backend. Runs in flight finish on the old one."""
        with self.lock:
            if self.is_left_alone or instead_of not in (None, self.backend):
                return False
            self.backend.used = time.monotonic()
            self.retired = [*(spare for spare in self.retired if spare is not backend), self.backend]
            self.backend = backend
        return True

    def leave_alone(self, reason: str) -> Any:
        """Never switch again, and return the session that stays."""
        self.wake()
        with self.lock:
            if not self.is_left_alone:
                log.info(f"{self.name} is left as it is: {reason}")
                self.why_left_alone = reason
                if self.observer:
                    self.observer.left_alone(reason)
            self.is_left_alone = True
            return self.backend.session

    def bind(self, method: str) -> Any:
        """Return the session that a caller ties itself to, on the devices that it asked for."""
        self.wake()
        with self.lock:
            is_elsewhere = {*self.asked.accelerators} - {*self.backend.session.get_providers()}
            if self.backend.decision and is_elsewhere and not self.backend.is_binding:
                self.switch(self.as_asked())
            return self.leave_alone(f"its caller uses {method}")

    def reopen_with(self, asked: SessionArgs) -> None:
        """Serve from now on with these arguments."""
        self.wake()
        with self.lock:
            backend, self.asked, self.is_left_alone = Backend(asked.open()), asked, False
            self.switch(backend)
            self.leave_alone("its caller set its providers")

    def as_asked(self) -> Backend:
        """Return a backend that runs as the caller asked. Raises where the model is no longer there."""
        with self.lock:
            found = next(
                (spare for spare in (self.backend, *self.retired) if not (spare.decision or spare.is_denied)),
                None,
            )
            if found is None:
                if has_changed(self.files):
                    raise OSError("the model has changed on disk")
                self.retired = [*self.retired, found := Backend(self.asked.open())]
            found.used = time.monotonic()
            return found

    def drop_spares(self, keeping: Backend | None) -> None:
        """Free the old sessions. ORT hangs if that happens on one of their own threads, as in a callback."""
        with self.lock:
            retired, now = self.retired, time.monotonic()
            self.retired = [
                spare
                for spare in retired
                if spare.callbacks or spare is keeping or now < spare.used + _SPARE_LIFE
            ]
        del retired

    def forked(self, reopen: Callable[[], None]) -> None:
        """Start afresh in a forked child, where no session has its threads and no lock its holder."""
        for backend in (self.backend, *self.retired):
            never_free(backend.session)
        self.backend = Backend(self.backend.session, self.backend.resolution)
        self.retired, self.failed, self.samples = [], [], Samples(self.name)
        self.lock, self.after_fork = threading.RLock(), reopen

    def wake(self) -> None:
        """Finish what a fork left to do."""
        with self.lock if self.after_fork else contextlib.nullcontext():
            if self.after_fork:
                try:
                    self.after_fork()
                except Exception as error:
                    log.info(f"{self.name} keeps its parent's session in process {os.getpid()}: {error}")
                self.after_fork = None

    def _read(self, backend: Backend, feed: Mapping[str, Any], seconds: float) -> None:
        try:
            size = feed_size(feed)
            backend.runs.append((size, seconds))
            is_kept = not self.is_left_alone and self.samples.offer(feed, size, seconds)
            if self.observer:
                self.observer.ran(size, seconds, feed if is_kept else None)
        except Exception as error:
            log.info(f"a feed of {self.name} cannot be sampled: {error}")

    def _retry(self, backend: Backend, error: str, method: str, *arguments: Any) -> Any:
        """Return the answer of the caller's own session where the engine's choice fails, or else None."""
        backend.errors.append(error[:200])
        resolution = None if re.search(_CALLERS_MISTAKE, error) else backend.resolution
        if resolution and not (resolution.selection.is_binding or self.is_left_alone):
            with contextlib.suppress(Exception):
                plain = self.as_asked()
                outputs = getattr(plain.session, method)(*arguments)
                if self.switch(plain, instead_of=backend):
                    self.failed.append((resolution, f"it failed a request that plain ORT answers: {error}"))
                return outputs
        return None
