"""Makes a host's report from its folder and its release log, and sends it when it has news."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from policy_engine import log
from policy_engine.cache.release_log import ReleaseLog
from policy_engine.cache.starts import Pull, Starts, count_ends
from policy_engine.cache.store import Store
from policy_engine.errors import PolicyEngineError
from policy_engine.fleet import reports
from policy_engine.fleet.folder import Folder, Window, release_name
from policy_engine.fleet.manifest import sha256
from policy_engine.fleet.storage import Storage
from policy_engine.types.declarations import Facts
from policy_engine.version import VERSION

HEARTBEAT = 86400.0  # a report that says nothing new is still written this often
_CANARY_HEARTBEAT = 600.0  # and a canary's, since a host that the release has frozen sends no news either
_LONGEST_SPAN, _SHORTEST_SPAN = 86400.0, 3600.0  # in which ends are counted


@dataclass
class HostReporter:
    """Tells the fleet about one host. The folder must be locked."""

    folder: Folder
    cache: Store
    host_id: str
    key_ids: Sequence[str] = ()
    pull_error: str | None = None
    _pull: Pull = field(default_factory=lambda: Pull(began=time.time()))

    def release_log(self, release_folder: str) -> ReleaseLog:
        return ReleaseLog(self.cache, release_folder, reports.host_hash(self.host_id))

    def models(self) -> tuple[str, ...]:
        """Return the names of the models that this host has opened lately."""
        names = [outcome.model for outcome in self._outcomes(self.folder.current)]
        known = tuple(dict.fromkeys([*names, *self.folder.state.models]))[: reports.MOST_MODELS]
        self.folder.remember(models=known)  # a new release's log starts empty
        return known

    def awaits_live_sessions(self) -> bool:
        """Return whether live sessions served the release before, and no service has taken this one up."""
        previous = self.folder.state.previous
        has_started = any(outcome.by_service for outcome in self._outcomes(self.folder.current))
        return bool(previous and not has_started and self.release_log(previous).traffic())

    def watch(self, canary: str | None) -> None:
        """Count traffic from the time that a canary is staged, so that both sides tell of the same hours."""
        current, held = self.folder.current, self.folder.state.window
        if not (canary and current):
            self.folder.remember(window=None)
        elif not held or held.of != (canary, current):
            before = [] if release_name(current) == canary else self.release_log(current).traffic()
            self.folder.remember(window=Window((canary, current), before, time.time()))

    def before_restart(self) -> None:
        """Do not count the services that run now, and stop during this pull, as dead."""
        for folder in filter(None, (self.folder.current, self.folder.state.previous)):
            self.release_log(folder).starts(self._pull)  # which finds those that have died already
        self._pull = self._pull._replace(restarted=time.time())

    def send(self, url: str, timeout: float, facts: Facts) -> None:
        """Write the report. A failure is a warning, since reports must never hold up an undo."""
        state, report, now = self.folder.state, self._report(facts), time.time()
        # Traffic always changes, and is news only while a canary is judged.
        news = report if state.window else _without_figures(report)
        digest = sha256(reports.to_bytes(news) + url.encode())
        heartbeat = _CANARY_HEARTBEAT if state.canary and state.canary == report.release else HEARTBEAT
        if digest != state.reported or abs(now - state.reported_at) >= heartbeat:
            try:
                storage = Storage(url, timeout, create=True)
                storage.write(reports.file_name(self.host_id), reports.to_bytes(replace(report, time=now)))
            except PolicyEngineError as error:
                log.warn(f"no report was written: {error.message}")
            else:
                self.folder.remember(reported=digest, reported_at=now)

    def _report(self, facts: Facts) -> reports.Report:
        state, current, previous = self.folder.state, self.folder.current, self.folder.state.previous
        processes, previous_processes = self._processes(current, previous)
        return reports.Report(
            time=1,
            facts=dict(facts),
            release=current and release_name(current),
            decisions=self._outcomes(current),
            adopting=state.adopting,
            refused=state.refused,
            cause=state.cause,
            sequence=state.sequence,
            previous_release=previous and release_name(previous),
            previous_decisions=self._outcomes(previous),
            host=self.host_id,
            epoch=state.epoch,
            traffic=self._traffic(current),
            previous_traffic=self._traffic(previous),
            processes=processes,
            previous_processes=previous_processes,
            pull_error=self.pull_error,
            cache_error=self._cache_error(),
            key_ids=tuple(sorted(self.key_ids)),
            product_version=VERSION,
        )

    def _cache_error(self) -> str | None:
        if self.cache.writable_root():
            return None
        return next(iter(self.cache.distrusted.values()), None if self.cache.roots else "it cannot be made")

    def _processes(self, current: str | None, previous: str | None) -> Iterator[reports.Processes]:
        """Yield those of both releases. Their ends are of equally long spans, to be compared."""
        state, now = self.folder.state, time.time()
        is_canary = current and release_name(current) == state.canary
        began = state.window.since if state.window and not is_canary else 0
        since = max(began, now - _LONGEST_SPAN)  # so that a host's bad day holds no rollout for ever
        span = max(_SHORTEST_SPAN, now - max(since, state.switched_at))
        spans = (current, since, math.inf), (previous, state.switched_at - span, state.switched_at)
        for folder, *times in spans:
            starts = self.release_log(folder).starts(self._pull) if folder else Starts()
            deaths, exits = (count_ends(ends, *times) for ends in (starts.deaths, starts.exits))
            yield reports.Processes(starts.total, deaths, starts.is_down, exits)

    def _outcomes(self, folder: str | None) -> tuple[reports.Outcome, ...]:
        noted = self.release_log(folder).outcomes() if folder else []
        noted.sort(key=lambda outcome: outcome["model"])
        return msgspec.convert(noted, tuple[reports.Outcome, ...])

    def _traffic(self, folder: str | None) -> tuple[reports.Served, ...]:
        window = self.folder.state.window
        totals = {stats[:2]: stats for stats in self.release_log(folder).traffic()} if folder else {}
        for earlier in window.before if window and window.of[1] == folder else ():
            if (model := earlier[:2]) in totals:
                totals[model] = totals[model].since(earlier)
        return reports.summarise(totals.values())


def _without_figures(report: reports.Report) -> reports.Report:
    """Keep only whether each model's traffic has a latency and errors, and whether the service dies."""
    marks = (
        reports.Served(served.model, served.model_id, bool(served.latency_ms), bool(served.error_share), {})
        for served in sorted(report.traffic, key=lambda served: (served.model, served.model_id))
    )
    return replace(
        report,
        sequence=None,
        traffic=tuple(marks),
        previous_traffic=(),
        processes=replace(report.processes, starts=0, exits=0),
        previous_processes=reports.Processes(),
    )
