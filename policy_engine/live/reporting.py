"""Tells the plugins of a session's traffic, and adds it to the host's totals under each fleet release."""

import time
from collections import deque
from collections.abc import Sequence
from typing import TypeVar

from policy_engine.cache.traffic_stats import TrafficStats, sum_times
from policy_engine.live.dispatcher import Dispatcher
from policy_engine.live.sampler import size_class
from policy_engine.live.traffic import Run, even_sample
from policy_engine.registry.hooks import Traffic
from policy_engine.resolver.resolver import Resolver

_PAUSE = 2.0  # seconds between two writes
_MOST_PENDING = 8  # releases, where the cache takes nothing
_Item = TypeVar("_Item")


class TrafficReporter:
    """The traffic that is not yet told. One thread at a time is in it."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._pending: dict[Resolver, TrafficStats] = {}
        self._due = 0.0

    def report(self, resolver: Resolver, is_settled: bool, now: bool) -> list[Run]:
        """Report on every backend, and return sampled runs of the one in force. `now` writes at once."""
        dispatcher, original, in_force = self._dispatcher, self._dispatcher.original, self._dispatcher.backend
        runs: list[Run] = []
        for backend in (*dispatcher.retired, in_force):
            runs = [Run(*run) for run in _drain(backend.runs)]
            if (samples := dispatcher.samples) is not None:
                for run in runs:
                    samples.traffic[size_class(run.size)] += run.weight
            seconds, errors = _drain(backend.seconds), len(_drain(backend.errors))
            if not (seconds or errors):
                continue
            own = backend.resolution.resolver if backend.resolution else resolver
            candidate = backend.decision.candidate if backend.decision else None
            traffic = Traffic(original.name, original.model_id, candidate, own.release, seconds, errors)
            # Until it is tuned, a session that runs as asked says nothing about the release.
            if own.release and (backend.decision or (backend is in_force and is_settled)):
                self._add(own, traffic, runs)
            own.registry.call("ort_policy_on_traffic", traffic=traffic)
        if now or time.monotonic() >= self._due:
            self._write()
        return even_sample(runs)

    def _add(self, resolver: Resolver, traffic: Traffic, runs: Sequence[Run]) -> None:
        timed, histograms = sum_times((size_class(run.size), run.seconds, run.weight) for run in runs)
        count = len(traffic.seconds) + traffic.errors
        stats = TrafficStats(traffic.model, traffic.model_id, count, traffic.errors, timed, histograms)
        if held := self._pending.get(resolver):
            self._pending[resolver] = stats.plus(held)
        elif len(self._pending) < _MOST_PENDING:
            self._pending[resolver] = stats

    def _write(self) -> None:
        self._due = time.monotonic() + _PAUSE
        for resolver, stats in list(self._pending.items()):
            if not resolver.reporter or resolver.reporter.count(stats):
                del self._pending[resolver]


def _drain(queue: deque[_Item]) -> list[_Item]:
    return [queue.popleft() for _ in range(len(queue))]
