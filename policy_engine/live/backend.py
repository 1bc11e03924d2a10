"""A backend: one ORT session behind a live session."""

import time
from collections import deque
from typing import Any

from policy_engine.resolver.resolver import Resolution
from policy_engine.runtime.options import accelerated
from policy_engine.types.decision import Decision
from policy_engine.types.declarations import Settings

_MOST_UNREPORTED = 2**16
_RETURN = 0.1  # seconds for a callback to return into ORT, which hangs if its session is freed meanwhile


class Backend:
    """The session, how it was opened, and what it did since the last report."""

    def __init__(self, session: Any, resolution: Resolution | None, threads: Settings) -> None:
        self.session = session
        self.resolution = resolution  # None where it runs as the caller asked
        self.threads = threads  # what was changed on top of that, to make room for others
        self.seconds: deque[float] = deque(maxlen=_MOST_UNREPORTED)  # of every run
        # Those whose size was read, as in `traffic.Run`.
        self.runs: deque[tuple[int, float, int]] = deque(maxlen=_MOST_UNREPORTED)
        self.errors: deque[str] = deque(maxlen=_MOST_UNREPORTED)
        self.callbacks: set[object] = set()  # of run_async, not yet called
        self.last_callback = -_RETURN
        self.is_denied = False  # by a release that came after it was opened
        self._wanted_until = 0.0

    @property
    def decision(self) -> Decision | None:
        return self.resolution.decision if self.resolution else None

    @property
    def is_binding(self) -> bool:
        """Whether the policy or the operator forbids plain ORT in its place."""
        return self.resolution is not None and self.resolution.selection.is_binding

    @property
    def is_accelerated(self) -> bool:
        """Whether the engine put it on another provider than the CPU's."""
        return self.resolution is not None and bool(accelerated(self.resolution.selection.spec.candidate))

    @property
    def is_in_use(self) -> bool:
        """Whether `run_async` has yet to finish with it."""
        return bool(self.callbacks) or time.monotonic() < self.last_callback + _RETURN

    @property
    def is_wanted(self) -> bool:
        """Whether it has to stay open while another serves."""
        return self.is_in_use or time.monotonic() < self._wanted_until

    def keep(self, seconds: float) -> None:
        self._wanted_until = time.monotonic() + seconds
