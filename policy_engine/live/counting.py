"""Adds a process's traffic to the host's totals under each fleet release."""

import time
from collections.abc import Sequence

from policy_engine.api import Engine
from policy_engine.cache.traffic_stats import Tally, sum_times
from policy_engine.live.sampler import size_class
from policy_engine.live.traffic import Run
from policy_engine.registry.traffic import Traffic

_PAUSE = 2.0  # seconds between two writes
_MOST_PENDING = 8  # releases, where the cache takes nothing


class TrafficCounter:
    """The traffic that is not yet written. One thread at a time adds to it."""

    def __init__(self) -> None:
        self._pending: dict[Engine, Tally] = {}
        self._due = 0.0

    def add(self, engine: Engine, traffic: Traffic, runs: Sequence[Run]) -> None:
        timed = sum_times((size_class(run.size), run.seconds) for run in runs)
        count = len(traffic.seconds) + traffic.errors
        tally, held = (
            Tally(traffic.model, traffic.model_id, count, traffic.errors, timed),
            self._pending.get(engine),
        )
        if held or len(self._pending) < _MOST_PENDING:
            self._pending[engine] = tally.plus(held) if held else tally

    def write(self, now: bool = False) -> None:
        if now or time.monotonic() >= self._due:
            self._due = time.monotonic() + _PAUSE
            self._pending = {
                engine: tally for engine, tally in self._pending.items() if not engine._reporter.count(tally)
            }
