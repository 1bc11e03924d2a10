"""Puts another backend in force, where that does no harm, and takes it back if the traffic says so."""

import time
from collections import deque
from functools import partial
from typing import NamedTuple

from policy_engine import log
from policy_engine.live import checks, traffic
from policy_engine.live.backend import Backend
from policy_engine.live.decider import Decider
from policy_engine.live.dispatcher import Dispatcher
from policy_engine.live.sharing import Pool, changes_as_asked, changes_in
from policy_engine.live.traffic import Run
from policy_engine.model.watched_files import ModelChanged
from policy_engine.resolver.resolver import Resolution
from policy_engine.runtime.interruption import Interrupted, interruptible
from policy_engine.runtime.ort import holds_gil_while_opening, import_ort
from policy_engine.types.declarations import Settings
from policy_engine.types.trial import is_rewritten
from policy_engine.wording import name_choice

_WINDOW = 256  # runs that are remembered, to compare with those after a switch
_VALIDATION = 60.0  # seconds for which two backends stay open to be compared
_RETRY = 30.0  # seconds
_BRIEF_PAUSE = 0.1  # seconds for which a switch may stop the program's threads
_LONGEST_WARM_UP = 1.0  # seconds
_WORTH_SHARING = 16 * 2**20  # bytes of weights; a Python process alone takes more


class _Validation(NamedTuple):
    backend: Backend  # the one before the switch
    runs: list[Run]  # its last
    ends: float


class Switcher:
    """All the switches of one session that no request waits for."""

    def __init__(self, dispatcher: Dispatcher, is_inherited: bool = False) -> None:
        self.recent: deque[Run] = deque(maxlen=_WINDOW)  # on the backend in force
        self.why_not: str | None = None  # why the last switch did not happen
        self.held_back: Resolution | None = None  # a decision that it has not switched to
        self.is_inherited = is_inherited  # its session is that of the process that it was forked from
        self.has_new_policy = False  # since it began. That is worth the weights that a fork shares.
        self._dispatcher = dispatcher
        self._validation: _Validation | None = None
        self._refused: Settings | None = None  # threads that it could not switch to
        self._next_try = 0.0

    @property
    def is_validating(self) -> bool:
        return self._validation is not None

    @property
    def is_spinning(self) -> bool:
        """Whether its threads spin between runs, and the engine may stop that."""
        pool = self._dispatcher.pool
        return self._has_own_threads and self._threads(pool._replace(stops_spinning=True)) != self._threads(
            pool
        )

    def take_up(self, decider: Decider, resolution: Resolution, is_awaited: bool) -> None:
        """Switch to a decision. `is_awaited` says that the caller asked for that, and waits."""
        self.held_back = None
        dispatcher, old, selection = self._dispatcher, self._dispatcher.backend, resolution.selection
        if (threads := checks.threads_to_match(old, selection, dispatcher.original.asked)) is not None:
            same = Backend(old.session, resolution, threads)
            if dispatcher.switch(same, instead_of=old):
                self.why_not = None
                resolution.resolver.report_start(selection)
            return
        is_ordered = is_awaited or resolution.resolver.release or old.resolution
        if not (is_ordered or checks.is_worth_a_switch(selection, dispatcher.original.asked)):
            self.why_not = f"{resolution.decision.candidate} has no confirmed gain"
            self.held_back = resolution
            return
        if self._is_hindered(resolution, is_awaited):
            self.held_back = resolution
            return
        if (new := decider.open(resolution, dispatcher.pool)) and new.resolution and self._switch(new):
            decision, selection, resolver = new.resolution
            log.info(f"it switched to {name_choice(decision.candidate, is_rewritten(selection.winner))}")
            resolver.report_start(selection)
            is_same_policy = old.resolution is None or old.resolution.resolver is resolver
            if (
                len(self.recent) >= traffic.LEAST_ALIKE
                and is_same_policy
                and old.threads == self._threads(dispatcher.pool, old)
            ):
                self._validation = _Validation(old, list(self.recent), time.monotonic() + _VALIDATION)
                old.keep(_VALIDATION)
            self.recent.clear()

    def adjust_threads(self, decider: Decider) -> None:
        """Open the same choice again, if it should have other threads by now."""
        dispatcher = self._dispatcher
        wanted = self._threads(dispatcher.pool)
        # A share that it cannot give back would leave it slower than plain ORT.
        is_worth_a_try = wanted != self._refused or (
            dispatcher.has_share and time.monotonic() > self._next_try
        )
        if wanted == dispatcher.backend.threads or not (is_worth_a_try and self._has_own_threads):
            return
        if dispatcher.pool.share:
            dispatcher.original.hold()
        self._refused, self._next_try = wanted, time.monotonic() + _RETRY  # unless it works, or is called off
        try:
            if (new := self._reopen(decider, dispatcher.pool)) and self._switch(new):
                log.info(dispatcher.pool.reason or "it has its usual threads again")
                self.recent.clear()
        except Interrupted:
            self._refused = None
            raise

    def validate(self) -> None:
        """Go back on a switch that the traffic shows to be slower."""
        dispatcher, resolution = self._dispatcher, self._dispatcher.backend.resolution
        if self._validation:
            old, before, ends = self._validation
            ratio = traffic.slowdown(before, list(self.recent))
            is_slower = ratio and resolution and ratio > checks.tolerated_slowdown(resolution.selection)
            if resolution and is_slower and dispatcher.switch(old):
                dispatcher.failed.append((resolution, f"its runs took {ratio:.1f} times as long"))
                self.recent.clear()
            if ratio or dispatcher.failed or time.monotonic() > ends:
                self.end_validation()

    def end_validation(self) -> None:
        if self._validation:
            self._validation.backend.keep(0)
            self._validation = None

    @property
    def _has_own_threads(self) -> bool:
        """A fork leaves a session's threads behind, and on the caller's accelerator they do little."""
        backend, asked = self._dispatcher.backend, self._dispatcher.original.asked
        is_on_device = not backend.resolution and {*asked.accelerators} & {*backend.session.get_providers()}
        return not (self.is_inherited or is_on_device)

    def _threads(self, pool: Pool, backend: Backend | None = None) -> Settings:
        if resolution := (backend or self._dispatcher.backend).resolution:
            return changes_in(pool, resolution.selection)
        return changes_as_asked(pool, self._dispatcher.original.asked.settings)

    def _reopen(self, decider: Decider, pool: Pool) -> Backend | None:
        """Return what is in force, with another pool."""
        resolution, threads = self._dispatcher.backend.resolution, self._threads(pool)
        if self._is_hindered(resolution):
            return None
        if resolution:
            return decider.open(resolution, pool)
        return Backend(self._dispatcher.original.open(threads), None, threads)

    def _is_hindered(self, resolution: Resolution | None, is_awaited: bool = False) -> bool:
        """Return whether opening a second session would do harm, and note why."""
        dispatcher, original = self._dispatcher, self._dispatcher.original
        selection = resolution and resolution.selection
        winner = selection and selection.winner
        seconds = max(original.opening_seconds, ((winner and winner.startup_ms) or 0) / 1e3)
        if not original.is_intact(selection.context.model if selection else None):
            raise ModelChanged(checks.CHANGED)
        if original.is_random:
            reason = "a new session would draw the same random numbers again"
        elif self.is_inherited and original.size > _WORTH_SHARING and not (is_awaited or self.has_new_policy):
            reason = "it shares its weights with the process that it was forked from"
        elif seconds > _BRIEF_PAUSE and not is_awaited and holds_gil_while_opening():
            reason = "ONNX Runtime before 1.31 stops all threads while it opens a session"
        elif not checks.has_memory_to_open(original, selection, dispatcher.pool.workers):
            reason = "there is no memory for a second session"
        else:
            return False
        self.why_not = f"it changes only at its next start, since {reason}"
        log.info(self.why_not)
        return True

    def _switch(self, new: Backend) -> bool:
        dispatcher, samples = self._dispatcher, self._dispatcher.samples
        if sample := samples and samples.quickest(_LONGEST_WARM_UP):  # the first run is slow
            options = import_ort().RunOptions()
            with interruptible(partial(setattr, options, "terminate", True)):
                new.session.run(None, sample, options)
        if dispatcher.failed or not dispatcher.switch(new):
            return False
        self.end_validation()
        self.why_not, self.is_inherited, self._refused = None, False, None
        return True
