"""Notes what this host's services do under a fleet release, for its next report."""

import os

from policy_engine.cache import release_log
from policy_engine.cache.digests import digest
from policy_engine.cache.records import Record, file_name
from policy_engine.cache.store import Store
from policy_engine.cache.traffic_stats import Tally
from policy_engine.policy import sources
from policy_engine.resolver.context import Problem
from policy_engine.types.decision import Decision
from policy_engine.types.trial import winner_of


class Reporter:
    """Writes to the ledger, where the policy at `root` came in a release.

    An error is told by its kind only, since its text may quote the inputs.
    """

    def __init__(self, store: Store, root: str) -> None:
        self._store = store
        self._root = root
        self._release = sources.release_of(root)

    def decided(self, decision: Decision) -> None:
        """Note a choice that nothing has opened yet."""
        self._note_decision(decision, by_service=False)

    def started(self, decision: Decision) -> None:
        self._note_decision(decision, by_service=True)

    def failed(self, problem: Problem, record: Record, error: str, status: str = "failed") -> None:
        """Note a start that raised, or with the status `fallback`, a live session that goes on without."""
        causes = [f"{each.candidate} is {each.status}" for each in problem.plan.excluded]
        causes += [f"{each.candidate} is {each.status}" for each in record.trials]
        self._note(problem, record, status=status, error="; ".join([error, *causes]), by_service=True)

    def count(self, tally: Tally) -> bool:
        """Return whether the traffic was added."""
        return bool((page := self._page()) and page.count(tally))

    def _note_decision(self, decision: Decision, by_service: bool) -> None:
        if not self._release:
            return
        winner, record, launch = winner_of(decision.trials), decision._record, decision._launch
        way = launch.candidate._replace(name="").to_dict(), winner and winner.transforms, bool(launch.pin)
        causes = "; ".join(f"{each.candidate} is {each.status}" for each in decision.trials)
        self._note(
            decision._problem,
            record,
            status="passed" if winner else "fallback",
            candidate=decision.candidate,
            provider=decision.provider,
            latency_ms=winner and winner.latency_ms,
            settings=digest(*way)[:12],
            measurement=digest(record.key, round(record.created))[:12] if record.trials else None,
            error=None if winner else causes or "no rule matches",
            by_service=by_service,
        )

    def _note(self, problem: Problem, record: Record, by_service: bool, **found: object) -> None:
        if not problem.config.force and (page := self._page()):
            key, given = record.key, problem.model.given
            outcome = {
                "model": problem.model.name,
                "workload": digest(key["model"], key["input shapes"], key["CPU budget"])[:12],
                **dict.fromkeys(("candidate", "provider", "latency_ms")),
                **found,
                "by_service": by_service and not problem.request.from_command,
            }
            source = "" if isinstance(given, bytes) else os.fspath(given)
            page.note(outcome, source, file_name(key) if record.trials else None)

    def _page(self) -> release_log.Page | None:
        # Read each time, since an upgraded `pull` adds the host while services run.
        return (
            release_log.Page(self._store, self._release, sources.host_of(self._root))
            if self._release
            else None
        )
