"""Tells the plugins of a session's traffic, and adds it to the host's totals under each fleet release."""

import contextlib
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from policy_engine.cache.traffic_stats import TrafficStats, sum_times
from policy_engine.live.dispatcher import Dispatcher
from policy_engine.live.sampler import size_class
from policy_engine.live.traffic import Run, even_sample
from policy_engine.registry.hooks import Traffic
from policy_engine.resolver.resolver import Resolver

_PAUSE = 2.0  # seconds between two writes
_MOST_PENDING = 8  # releases, where the cache takes nothing
_Item = TypeVar("_Item")


class _Served(NamedTuple):
    """What one backend did between two looks."""

    resolver: Resolver
    traffic: Traffic
    runs: list[Run]
    counts_for_release: bool


class TrafficReporter:
    """The traffic that is not yet told. It holds no session open. One thread at a time is in it."""

    def __init__(self) -> None:
        self._untold: deque[_Served] = deque()
        self._pending: dict[Resolver, TrafficStats] = {}
        self._due = 0.0

    @property
    def has_news(self) -> bool:
        return bool(self._untold or self._pending)

    def collect(self, dispatcher: Dispatcher, resolver: Resolver, is_settled: bool) -> list[Run]:
        """Take the figures of every backend, and return sampled runs of the one in force."""
        original, in_force = dispatcher.original, dispatcher.backend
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
            counts = bool(own.release and (backend.decision or (backend is in_force and is_settled)))
            self._untold.append(_Served(own, traffic, runs, counts))
        return even_sample(runs)

    def tell(self, now: bool) -> None:
        """Tell the plugins and the fleet what was collected. `now` writes at once."""
        for served in _drain(self._untold):
            if served.counts_for_release:
                self._add(served.resolver, served.traffic, served.runs)
            served.resolver.registry.call("ort_policy_on_traffic", traffic=served.traffic)
        if now or time.monotonic() >= self._due:
            self._write()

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


orphans: deque[TrafficReporter] = deque()  # those whose session was freed


def tell_orphans() -> None:
    """Tell the last traffic of the sessions that were freed."""
    for reporter in _drain(orphans):
        with contextlib.suppress(Exception):
            reporter.tell(now=True)


def _drain(queue: deque[_Item]) -> list[_Item]:
    return [queue.popleft() for _ in range(len(queue))]
