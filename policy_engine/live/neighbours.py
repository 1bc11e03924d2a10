"""Watches who else wants a session's cores: other workers, and the program's own threads."""

import math
import os
import sys
import time
from collections import deque

from policy_engine.cache.digests import digest
from policy_engine.facts.hosts import LocalHost
from policy_engine.facts.usage import ALL_THREADS, waited
from policy_engine.live import sharing
from policy_engine.live.session_list import Listed, other_sessions
from policy_engine.live.sharing import Pool, Reading, Usage
from policy_engine.resolver.context import thread_budget
from policy_engine.resolver.resolver import Resolver

# Seconds. Workers get their load some time after they start, and a tuning that meets it is wasted.
CALM_BEFORE_TUNING = 30.0
_WORKERS_REMEMBERED = 300.0  # seconds
_MOST_PATIENCE = 16  # readings


class Neighbours:
    """The pool that one session should have, as its surroundings change."""

    def __init__(self, resolver: Resolver | None) -> None:
        facts = resolver.host().facts if resolver else {}
        self._threads = thread_budget(resolver.options, facts) if resolver else 1
        is_fixed = bool(resolver and resolver.options.workers > 1)
        self.cores = _cores_id(has_quota="cpu.quota" in facts)
        self.pool = Pool(share=self._threads if is_fixed else None, is_fixed=is_fixed)
        self.most_running = 1  # workers that have had requests at one time
        self._is_one_tuning = False  # of the other workers
        self._calm_since = time.monotonic()
        self._workers_seen = -math.inf
        self._patience = 1  # how many readings in a row it takes to change a share
        self._dissent = 0  # how many there have been
        self._reading: Reading | None = None
        self._usage: deque[Usage] = deque(maxlen=sharing.USAGE_READINGS)

    @property
    def are_busy(self) -> bool:
        """Whether the workers leave no time to measure in."""
        return self.pool.share is not None and not self.pool.is_fixed

    @property
    def leave_time_to_tune(self) -> bool:
        has_been_calm = not self.are_busy and time.monotonic() >= self._calm_since + CALM_BEFORE_TUNING
        return (self.pool.workers == 1 or has_been_calm) and not self._is_one_tuning

    def look(self, own: Listed) -> None:
        """Count the workers, and see how busy they are."""
        others = other_sessions()
        now = Reading(time.monotonic(), own.runs, sharing.seconds_by_worker(own, others))
        self._is_one_tuning = any(other.state == "tuning" and other.file in now.seconds for other in others)
        self.most_running = max(self.most_running, sum(seconds > 0 for seconds in now.seconds.values()))
        if self.pool.is_fixed or self._threads == 1:
            return
        if len(now.seconds) > 1:
            self._workers_seen = now.time
        has_had_workers = now.time < self._workers_seen + _WORKERS_REMEMBERED
        self.pool = self.pool._replace(workers=len(now.seconds), has_had_workers=has_had_workers)
        if self._reading is None:
            self._reading = now if own.runs else None
        elif sharing.is_conclusive(self.pool, self._reading, now):
            share = sharing.share_of(self._threads, self.pool, self._reading, now)
            self._reading = now
            self._weigh(share)

    def look_at_program(self, own: Listed) -> None:
        """See whether the session's spinning threads keep the program's own from the cores."""
        self._usage.append(Usage(time.monotonic(), time.process_time(), waited(ALL_THREADS), own.seconds))
        if sharing.is_crowded(self._threads, list(self._usage)):
            self.pool = self.pool._replace(stops_spinning=True)

    def _weigh(self, share: int | None) -> None:
        """Take a share at once, and change it slowly: more slowly each time, if the load comes in bursts."""
        held = self.pool.share
        self._dissent = 0 if share == held else self._dissent + 1
        if share:
            self._calm_since = time.monotonic()
        if self._dissent >= (self._patience if held else 1):
            self.pool, self._dissent = self.pool._replace(share=share), 0
            if not held:
                self._patience = min(_MOST_PATIENCE, 2 * self._patience)

    def forked(self) -> None:
        self._reading = None
        self._usage.clear()


def _cores_id(has_quota: bool) -> str:
    affinity = None
    if sys.platform == "linux":
        affinity = os.sched_getaffinity(0)
    return digest(affinity, LocalHost().read("/proc/self/cgroup") if has_quota else None)
