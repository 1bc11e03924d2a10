"""The path of a request through a live session, and the switch between two requests."""

import contextlib
import math
import random
import threading
from collections.abc import Callable, Mapping
from time import monotonic, perf_counter
from typing import Any, Protocol

from policy_engine import log
from policy_engine.cache.store import keep_newest
from policy_engine.live import blame, checks
from policy_engine.live.backend import Backend
from policy_engine.live.original import Original
from policy_engine.live.sampler import Samples, feed_size
from policy_engine.live.session_list import RUNS, SECONDS, Entry
from policy_engine.live.sharing import Pool, changes_as_asked
from policy_engine.model.watched_files import ModelChanged
from policy_engine.resolver.resolver import Resolution
from policy_engine.resolver.select import Selection
from policy_engine.runtime.async_runs import snapshot
from policy_engine.types.declarations import Settings

# Reading a feed's size would add a few percent to a brief run. So each time that so many have been read since
# the last look, the chance to be read falls.
_BRIEF, _BRIEF_RUNS_READ = 0.002, 64
_draw = random.Random().random  # not the application's, which it may have seeded
_VERY_BRIEF = 0.0005  # even timing such runs shows, so only one in each brief spell is timed
Call = Callable[[Backend], Any]  # a request, which any backend can answer


class Observer(Protocol):
    """Takes a session's traffic, to tune on it later."""

    def ran(self, size: int, seconds: float, sample: Mapping[str, Any] | None) -> None: ...
    def note(self, name: str, value: object) -> None: ...


class Dispatcher:
    """Runs requests on the backend in force. Nothing here waits for tuning, or fails because of it."""

    def __init__(self, original: Original, backend: Backend, entry: Entry) -> None:
        self.original = original
        self.backend = backend
        self.entry = entry
        self.pool = Pool()  # the one that a backend gets if it opens now
        self.samples: Samples | None = None  # only while there is a use for them
        self.retired: list[Backend] = []  # kept for their callbacks, their figures and a way back
        self.failed: list[tuple[Resolution, str]] = []  # those that failed a request, not yet remembered
        self.why_left_alone: str | None = None  # then the engine chooses nothing more for it
        self.is_tied = False  # the caller holds something of this very backend
        self.observer: Observer | None = None
        self.next_look = 0.0  # on perf_counter. The first run after that calls `ask_for_look`.
        self.ask_for_look: Callable[[], None] = lambda: None
        self.times_every_run = True
        self.lock = threading.RLock()
        self.untimed_until = self._last_seconds = self._last_count = 0.0
        self.asking_plain_ort = threading.Lock()  # one process at a time does that
        self._mistakes: dict[str, None] = {}  # the kinds of error that plain ORT is known to raise too

    @property
    def has_share(self) -> bool:
        """Whether the backend in force has fewer threads only for as long as the workers are busy."""
        threads = self.backend.threads
        return bool(threads.session or threads.options) and not self.pool.is_fixed

    def call(self, call: Call, names: Any, feed: Mapping[str, Any]) -> Any:
        """Answer a request. `InferenceSession.run` does the same by itself, which saves a call."""
        backend, started = self.backend, perf_counter()
        try:
            outputs = call(backend)
        except Exception as error:
            if not (answer := self.retry(backend, repr(error), call, names, feed)):
                raise
            return answer[0]
        self.ran(backend, feed, started)
        return outputs

    def run_async(self, names: Any, feed: Mapping[str, Any], callback: Any, data: Any, options: Any) -> None:
        names, feed = names and list(names), snapshot(feed)  # the caller may reuse both at once
        backend, started, token = self.backend, perf_counter(), object()

        def done(outputs: Any, _: Any, error: str) -> None:
            if not error:
                self.ran(backend, feed, started)
            elif answer := self.retry(backend, error, run_of(names, feed, options), names, feed):
                outputs, error = answer[0], ""
            try:
                callback(outputs, data, error)
            finally:
                backend.last_callback = monotonic()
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
            if self.is_tied or instead_of not in (None, self.backend):
                return False
            if backend is not self.backend:
                self.retired = [*(spare for spare in self.retired if spare is not backend), self.backend]
                self.backend = backend
        return True

    def leave_alone(self, reason: str) -> None:
        with self.lock, self.logging():
            if not self.why_left_alone:
                log.info(f"it is left as it is: {reason}")
                self.why_left_alone, self.samples = reason, None
                if self.observer:
                    self.observer.note("left_alone", reason)
                self.entry.show(state="left_alone", reason=reason)

    def tie(self, reason: str) -> Any:
        """Return the session that stays for good. With no way back after that, it is the caller's own."""
        with self.lock:
            self.give_back_share()
            resolution = self.backend.resolution
            if resolution and self._may_go_back(self.backend) and not self._is_as_good_as_asked(resolution):
                with contextlib.suppress(ModelChanged):
                    self.switch(self.as_asked_if_it_fits() or self.backend)
            self.is_tied = True
            self.leave_alone(reason)
            return self.backend.session

    def give_back_share(self) -> None:
        """Before it is left alone for good: run as asked, on all the threads, if that can still be opened."""
        with self.lock, contextlib.suppress(ModelChanged):
            if self.has_share and not self.is_tied and checks.has_memory_to_open(self.original, None):
                self.pool = self.pool._replace(share=None)
                threads = changes_as_asked(self.pool, self.original.asked.settings)
                self.switch(Backend(self.original.open(threads), None, threads))

    def replace(self, session: Any, reason: str) -> None:
        """Serve from now on from a session of the caller's."""
        with self.lock:
            self.is_tied = False
            self.switch(Backend(session, None, Settings()))
            self.tie(reason)
        self._look()  # which frees the old session

    def as_asked(self) -> Backend:
        """Return a backend that runs as the caller asked. Raises where the model is no longer to be had."""
        with self.lock:
            if not (found := self.spare_as_asked()):
                threads = changes_as_asked(self.pool, self.original.asked.settings)
                self.retired = [*self.retired, found := Backend(self.original.open(threads), None, threads)]
            return found

    def as_asked_if_it_fits(self) -> Backend | None:
        fits = self.spare_as_asked() or checks.has_memory_to_open(self.original, None)
        return self.as_asked() if fits else None

    def drop_spares(self) -> bool:
        """Free the old sessions that nothing wants. Return whether there were any."""
        with self.lock:
            retired = self.retired
            self.retired = [spare for spare in retired if spare.is_wanted]
            return len(retired) > len(self.retired)

    def logging(self) -> contextlib.AbstractContextManager[None]:
        return self.original.logging()

    def spare_as_asked(self) -> Backend | None:
        """Return an open backend that runs as the caller asked, if there is one."""
        backends = (self.backend, *self.retired)
        return next((spare for spare in backends if not (spare.resolution or spare.is_denied)), None)

    def _may_go_back(self, backend: Backend) -> bool:
        has_drawn = self.original.is_random and self.entry.counters[RUNS]  # and would draw the same again
        return not (backend.is_binding or self.is_tied or has_drawn)

    def _is_as_good_as_asked(self, resolution: Resolution) -> bool:
        selection = resolution.selection
        is_elsewhere = self.original.asked.available_accelerators
        return not is_elsewhere and (
            blame.differs_only_in_threads(selection) or selection.record.has_workaround
        )

    def ran(self, backend: Backend, feed: Mapping[str, Any], started: float) -> None:
        """Count and time a run that succeeded."""
        ended, counters = perf_counter(), self.entry.counters
        backend.seconds.append(seconds := ended - started)
        counters[RUNS] += 1
        # It stands for the untimed runs before it too.
        counters[SECONDS] += seconds + self._last_seconds * max(0, counters[RUNS] - self._last_count - 1)
        # The rare slow runs make the tail, so none of them is left to chance.
        is_certain = seconds > _BRIEF or seconds > 2 * self._last_seconds or self.observer
        self._last_count, self._last_seconds = counters[RUNS], seconds
        if seconds < _VERY_BRIEF and not self.times_every_run:
            self.untimed_until = ended + _BRIEF
        weight = 1 if is_certain else 1 + len(backend.runs) // _BRIEF_RUNS_READ
        if _draw() * weight < 1:
            self._read(backend, feed, seconds, weight)
        if ended > self.next_look:
            self._look()

    def _look(self) -> None:
        self.next_look = math.inf
        self.ask_for_look()

    def _read(self, backend: Backend, feed: Mapping[str, Any], seconds: float, weight: int) -> None:
        try:
            size, samples = feed_size(feed), self.samples
            backend.runs.append((size, seconds, weight))
            is_kept = samples is not None and samples.offer(feed, size, seconds)
            if self.observer:
                self.observer.ran(size, seconds, feed if is_kept else None)
        except Exception as error:
            with self.logging():
                log.info(f"a feed cannot be sampled: {error}")

    def retry(self, backend: Backend, error: str, call: Call, names: Any, feed: Any) -> tuple[Any] | None:
        """Return the answer of the caller's own session, if the engine's choice is to blame for an error."""
        backend.errors.append(error[:200])
        resolution = backend.resolution if self._may_go_back(backend) else None
        try:
            if resolution and not blame.is_callers_mistake(error, resolution.selection):
                with contextlib.suppress(Exception), self.logging():
                    kind = blame.kind_of(error, resolution.selection, feed)
                    if plain := self._way_back(resolution.selection, kind, names, feed):
                        try:
                            outputs = call(plain)
                        except Exception:
                            keep_newest(self._mistakes, kind, None)
                            raise
                        if self.switch(plain, instead_of=backend):
                            self.failed.append((resolution, f"it failed a request that ORT answers: {error}"))
                        return (outputs,)
            return None
        finally:
            if self.failed or self.retired or perf_counter() > self.next_look:
                self._look()

    def _way_back(self, selection: Selection, kind: str, names: Any, feed: Any) -> Backend | None:
        with self.asking_plain_ort:
            if kind in self._mistakes:
                return None
            if self.spare_as_asked() or not blame.fails_on_plain_ort(
                self.original, selection.context, names, feed
            ):
                return self.as_asked_if_it_fits()
            keep_newest(self._mistakes, kind, None)
            return None


def run_of(names: Any, feed: Mapping[str, Any], options: Any) -> Call:
    return lambda backend: backend.session.run(names, feed, options)
