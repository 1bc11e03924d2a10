"""Notes what this host's services do under a fleet release, for its next report."""

from policy_engine.cache import release_log
from policy_engine.cache.digests import digest
from policy_engine.cache.records import Record, file_name
from policy_engine.cache.store import Store
from policy_engine.cache.traffic_stats import TrafficStats
from policy_engine.policy import sources
from policy_engine.resolver.request import Request
from policy_engine.resolver.select import Selection
from policy_engine.runtime.context import Context


class Reporter:
    """Writes to the log of the release that the policy at `root` came in.

    An error is told by its kind only, since its text may quote the inputs.
    """

    def __init__(self, store: Store, root: str, release: str) -> None:
        self._store = store
        self._root = root
        self._release = release

    def selected(self, selection: Selection, is_open: bool) -> None:
        """Note a choice, which a session runs on if `is_open`."""
        winner, record, spec = selection.winner, selection.record, selection.spec
        way = spec.candidate._replace(name="").to_dict(), winner and winner.transforms, bool(spec.pin)
        causes = "; ".join(f"{trial.candidate} is {trial.status}" for trial in selection.trials)
        by_service = is_open and not selection.request.from_command
        if by_service:
            self._log().note_start()
        self._note(
            selection.context,
            record,
            status="passed" if winner else "fallback",
            candidate=spec.candidate.name,
            provider=spec.candidate.provider,
            latency_ms=winner and winner.latency_ms,
            settings=digest(*way)[:12],
            measurement=digest(record.key, round(record.created))[:12] if record.trials else None,
            error=None if winner else causes or "no rule matches",
            by_service=by_service,
        )

    def failed(
        self, request: Request, context: Context, record: Record, error: str, status: str = "failed"
    ) -> None:
        """Note a start that raised, or with the status `fallback`, a live session that goes on without."""
        causes = [f"{exclusion.candidate} is {exclusion.status}" for exclusion in context.plan.excluded]
        causes += [f"{trial.candidate} is {trial.status}" for trial in record.trials]
        self._note(
            context,
            record,
            status=status,
            error="; ".join([error, *causes]),
            by_service=not request.from_command,
        )

    def count(self, traffic: TrafficStats) -> bool:
        """Return whether the traffic was added."""
        return self._log().count(traffic)

    def _note(self, context: Context, record: Record, **found: object) -> None:
        key, given = record.key, context.model.given
        workload = [key["model"], key["input shapes"], key["CPU budget"]]
        if len(key["input shapes"]) > 1 and "weights" not in key:
            workload.append("mean")  # older reports hold a sum, which must not be compared with this
        outcome = {
            "model": context.model.name,
            "workload": digest(*workload)[:12],
            **dict.fromkeys(("candidate", "provider", "latency_ms")),
            **found,
        }
        if record.source != "forced":
            self._log().note(
                outcome, "" if isinstance(given, bytes) else given, file_name(key) if record.trials else None
            )

    def _log(self) -> release_log.ReleaseLog:
        # The host is read each time, since an upgraded `pull` adds it while services run.
        return release_log.ReleaseLog(self._store, self._release, sources.host_of(self._root))
