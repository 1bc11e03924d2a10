"""What is wrong on each host, as `status --hosts` lists it. Pure."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from policy_engine.fleet.ends import new_bars
from policy_engine.fleet.reports import Report
from policy_engine.wording import plural

_LAST_DATE = 253402300799  # that Python can write


class Host(NamedTuple):
    """One host."""

    host: str | None  # None where its report does not tell
    report: str  # the name of its file, without the suffix
    hardware: str
    errors: Sequence[str]
    release: str | None = None
    providers: Sequence[str] = ()
    time: str | None = None  # of its report, by its own clock
    starts: int = 0
    abnormal_ends: int = 0
    exits: int = 0
    pull_error: str | None = None
    key_ids: Sequence[str] = ()
    product_version: str | None = None

    @property
    def name(self) -> str:
        """What `fleet retire` takes."""
        return self.host or self.report

    def to_dict(self) -> dict[str, Any]:
        return {"class" if key == "hardware" else key: value for key, value in self._asdict().items()}


def list_host(report: Report, file: str, hardware: str, errors: Sequence[str]) -> Host:
    return Host(
        report.host,
        file,
        hardware,
        errors,
        report.release,
        providers=sorted({outcome.provider for outcome in report.decisions if outcome.provider}),
        time=datetime.fromtimestamp(min(report.time, _LAST_DATE), UTC).isoformat(timespec="seconds"),
        starts=report.processes.starts,
        abnormal_ends=report.processes.abnormal_ends,
        exits=report.processes.exits,
        pull_error=report.pull_error,
        key_ids=report.key_ids,
        product_version=report.product_version,
    )


def errors_in(report: Report) -> Iterator[str]:
    if report.refused:
        yield f"it refused {report.refused}: {report.cause or 'no cause given'}"
    if report.pull_error and not (report.refused and report.cause and report.cause in report.pull_error):
        yield f"its last pull failed: {report.pull_error}"
    if report.cache_error:
        yield f"its cache is of no use, so nothing is known of its services: {report.cache_error}"
    if ends := report.processes.abnormal_ends:
        yield f"its service had {plural(ends, 'abnormal end')} in {plural(report.processes.starts, 'start')}"
    bars = new_bars(report.processes, report.previous_processes) if report.previous_processes.starts else []
    if any(not bar.is_abnormal for bar in bars):
        yield f"its service exited {report.processes.exits:,} times, far more than under the release before"
    for outcome in report.decisions:
        if outcome.status != "passed":
            verb = "fails" if outcome.status == "failed" else "falls back"
            yield f"{outcome.model} {verb}" + (f": {outcome.error}" if outcome.error else "")
    for served in report.traffic:
        if served.error_share:
            share = math.ceil(100 * served.errors / served.runs)
            yield f"{served.model} failed {served.errors:,} of {served.runs:,} runs ({share}%)"
