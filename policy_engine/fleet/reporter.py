"""Makes a host's report from its folder and its page of the ledger, and sends it when it has news."""

import time
from dataclasses import dataclass

from policy_engine import log
from policy_engine.cache.release_log import Page
from policy_engine.cache.store import Store
from policy_engine.cache.traffic_stats import Tally
from policy_engine.errors import PolicyEngineError
from policy_engine.fleet import reports
from policy_engine.fleet.folder import Folder, release_name
from policy_engine.fleet.groups import error_share
from policy_engine.fleet.manifest import sha256
from policy_engine.fleet.storage import Storage
from policy_engine.types.declarations import Facts

HEARTBEAT = 86400.0  # a report that says nothing new is still written this often


@dataclass
class HostReporter:
    """Tells the fleet about one host. The folder must be locked."""

    folder: Folder
    cache: Store
    host_id: str

    def page(self, release_folder: str) -> Page:
        return Page(self.cache, release_folder, reports.host_hash(self.host_id))

    def models(self) -> list[str]:
        """Return the names of the models that this host has opened lately."""
        names = (each.model for each in self._outcomes(self.folder.current))
        known = list(dict.fromkeys([*sorted(names), *self.folder.state.get("models", ())]))[
            : reports.MOST_MODELS
        ]
        self.folder.remember(models=known)  # a new release's page starts empty
        return known

    def awaits_live_sessions(self) -> bool:
        """Return whether live sessions served the release before, and no service has taken this one up."""
        previous = self.folder.state.get("previous")
        has_started = any(each.by_service for each in self._outcomes(self.folder.current))
        return bool(previous and not has_started and self.page(previous).traffic())

    def watch(self, canary: str | None) -> None:
        """Count traffic from the time that a canary is staged, so that both sides tell of the same hours."""
        current, held = self.folder.current, self.folder.state.get("window") or {}
        if not (canary and current):
            self.folder.remember(window=None)
        elif held.get("of") != [canary, current]:
            before = [] if release_name(current) == canary else self.page(current).traffic()
            self.folder.remember(window={"of": [canary, current], "before": list(map(list, before))})

    def send(self, url: str, timeout: float, facts: Facts) -> None:
        """Write the report. A failure is a warning, since reports must never hold up an undo."""
        state, report, now = self.folder.state, self._report(facts), time.time()
        # Traffic always changes, and is news only while a canary is judged.
        news = report if state.get("window") else _without_figures(report)
        digest = sha256(reports.to_bytes(news) + url.encode())
        if digest != state.get("reported") or abs(now - state.get("reported_at", 0)) >= HEARTBEAT:
            try:
                storage = Storage(url, timeout, create=True)
                storage.write(reports.file_name(self.host_id), reports.to_bytes(report._replace(time=now)))
            except PolicyEngineError as error:
                log.warn(f"no report was written: {error.message}")
            else:
                self.folder.remember(reported=digest, reported_at=now)

    def _report(self, facts: Facts) -> reports.Report:
        state, current, previous = self.folder.state, self.folder.current, self.folder.state.get("previous")
        return reports.Report(
            time=1,
            facts=facts,
            release=current and release_name(current),
            decisions=self._outcomes(current),
            **{key: state.get(key) for key in ("adopting", "refused", "cause", "sequence")},
            previous_release=previous and release_name(previous),
            previous_decisions=self._outcomes(previous),
            host=self.host_id,
            epoch=state.get("epoch", 0),
            traffic=self._traffic(current),
            previous_traffic=self._traffic(previous),
        )

    def _outcomes(self, folder: str | None) -> tuple[reports.Outcome, ...]:
        return tuple(sorted(reports.read_outcomes(self.page(folder).outcomes()))) if folder else ()

    def _traffic(self, folder: str | None) -> tuple[reports.Served, ...]:
        window = self.folder.state.get("window")
        before = (
            {tuple(each[:2]): Tally(*each) for each in window["before"]}
            if window and window["of"][1] == folder
            else {}
        )
        totals = self.page(folder).traffic() if folder else []
        return reports.summarise(
            each.since(before[each[:2]]) if each[:2] in before else each for each in totals
        )


def _without_figures(report: reports.Report) -> reports.Report:
    """Keep only whether each model's traffic has a latency, and whether it has errors."""
    marks = (
        each._replace(runs=bool(each.latency_ms), errors=bool(error_share(each)), latency_ms={})
        for each in report.traffic
    )
    return report._replace(sequence=None, traffic=tuple(sorted(marks)), previous_traffic=())
