"""Adds a process's traffic to the host's totals under each fleet release."""

import time
from collections.abc import Sequence

from policy_engine.cache.traffic_stats import TrafficStats, sum_times
from policy_engine.live.sampler import size_class
from policy_engine.live.traffic import Run
from policy_engine.registry.hooks import Traffic
from policy_engine.resolver.resolver import Resolver

_PAUSE = 2.0  # seconds between two writes
_MOST_PENDING = 8  # releases, where the cache takes nothing


class TrafficCounter:
    """The traffic that is not yet written. One thread at a time adds to it."""

    def __init__(self) -> None:
        self._pending: dict[Resolver, TrafficStats] = {}
        self._due = 0.0

    def add(self, resolver: Resolver, traffic: Traffic, runs: Sequence[Run]) -> None:
        timed = sum_times((size_class(run.size), run.seconds) for run in runs)
        count = len(traffic.seconds) + traffic.errors
        stats = TrafficStats(traffic.model, traffic.model_id, count, traffic.errors, timed)
        if held := self._pending.get(resolver):
            self._pending[resolver] = stats.plus(held)
        elif len(self._pending) < _MOST_PENDING:
            self._pending[resolver] = stats

    def write(self, now: bool = False) -> None:
        if now or time.monotonic() >= self._due:
            self._due = time.monotonic() + _PAUSE
            for resolver, stats in list(self._pending.items()):
                if not resolver.reporter or resolver.reporter.count(stats):
                    del self._pending[resolver]
