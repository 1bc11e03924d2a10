"""Adds reports up by hardware class, one at a time. Pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from policy_engine.fleet.groups import Group, error_share
from policy_engine.fleet.manifest import Manifest
from policy_engine.fleet.reports import Report
from policy_engine.types.declarations import Facts

_CLOCK_SKEW = 86400.0


class Host(NamedTuple):
    """One host, as `status --hosts` lists it."""

    host: str | None  # the released hosts do not tell
    hardware: str
    release: str | None
    providers: list[str]
    errors: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {"class" if key == "hardware" else key: value for key, value in self._asdict().items()}


@dataclass
class HardwareClass:
    """The hosts with one kind of hardware."""

    hosts: int = 0
    releases: Counter[str] = field(default_factory=Counter)
    providers: Counter[str] = field(default_factory=Counter)  # decisions
    fallbacks: int = 0
    failures: int = 0
    silent: int = (
        0  # adopters of the canary whose services have not started under it, or that stopped reporting
    )
    # Each host's milliseconds, by model, release and source.
    latencies: dict[tuple[str, str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    canary: Group = field(default_factory=Group)
    stable: Group = field(default_factory=Group)
    earlier: Group = field(default_factory=Group)  # the canaries' own traffic, under the stable release

    def to_dict(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key) for key in ("hosts", "fallbacks", "failures", "silent")},
            **{key: dict(getattr(self, key).most_common()) for key in ("releases", "providers")},
            "latencies": [
                {"model": model, "release": release, "source": source, "hosts": len(each), "ms": median(each)}
                for (model, release, source), each in sorted(self.latencies.items())
            ],
        }


@dataclass
class Survey:
    """A fleet's reports, added up."""

    manifest: Manifest | None
    classes: dict[str, HardwareClass] = field(default_factory=lambda: defaultdict(HardwareClass))
    malformed: int = 0
    stale: int = 0
    behind: int = 0  # hosts that have not seen this manifest
    listed: list[Host] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        classes = sorted(self.classes.items(), key=lambda pair: (-pair[1].hosts, pair[0]))
        releases = sum((each.releases for _, each in classes), Counter[str]())
        return {
            "version": 1,
            "manifest": self.manifest and self.manifest.to_dict(),
            "hosts": releases.total(),
            "malformed": self.malformed,
            "stale": self.stale,
            "releases": dict(releases.most_common()),
            "classes": [{"class": name, **each.to_dict()} for name, each in classes],
        }


def class_of(facts: Facts, by: Sequence[str]) -> str:
    chip = next((name for name in ("soc.model", "cpu.model", "cpu.arch") if name in facts), "")
    values = (facts[name] for name in by or (chip, "gpu.model") if name in facts)
    words = (" ".join(sorted(each)) if isinstance(each, frozenset) else str(each) for each in values)
    return " + ".join(words)[:120] or "unknown"


def take_survey(
    reports: Iterable[Report | None],
    manifest: Manifest | None,
    by: Sequence[str],
    now: float,
    max_age: float,
    list_all: bool = False,
) -> Survey:
    """Add the reports up. It lists the hosts that have errors, or all of them."""
    survey = Survey(manifest)
    canary = manifest.canary.release.name if manifest and manifest.canary else None
    for report in reports:
        if report is None or report.time > now + _CLOCK_SKEW:
            survey.malformed += 1
            continue
        is_stale = report.time < now - max_age
        if is_stale and (canary is None or canary not in (report.release, report.adopting, report.refused)):
            survey.stale += 1
            continue
        kind = survey.classes[name := class_of(report.facts, by)]
        _count_host(kind, report)
        errors = list(_errors(report))
        if manifest and canary:
            survey.behind += report.sequence is not None and report.sequence < manifest.sequence
            if silence := _sort_host(kind, report, canary, manifest.stable.name, is_stale):
                kind.silent += 1
                errors.append(silence)
        if errors or list_all:
            providers = sorted({each.provider for each in report.decisions if each.provider})
            survey.listed.append(Host(report.host, name, report.release, providers, errors))
    survey.listed.sort(key=lambda each: (not each.errors, each.hardware, each.host or ""))
    return survey


def _count_host(kind: HardwareClass, report: Report) -> None:
    statuses, release = {each.status for each in report.decisions}, report.release or "none"
    kind.hosts += 1
    kind.releases[release] += 1
    kind.providers.update(each.provider for each in report.decisions if each.provider)
    kind.fallbacks += "fallback" in statuses
    kind.failures += bool(report.refused) or "failed" in statuses or any(map(error_share, report.traffic))
    latencies = {each.model: ("trials", each.latency_ms) for each in report.decisions if each.latency_ms}
    for each in reversed(report.traffic):
        if each.latency_ms:
            latencies[each.model] = "traffic", next(iter(each.latency_ms.values()))
    for model, (source, latency) in latencies.items():
        kind.latencies[model, release, source].append(latency)


def _errors(report: Report) -> Iterator[str]:
    if report.refused:
        yield f"it refused {report.refused}: {report.cause or 'no cause given'}"
    for each in report.decisions:
        if each.status != "passed":
            verb = "fails" if each.status == "failed" else "falls back"
            yield f"{each.model} {verb}" + (f": {each.error}" if each.error else "")
    for served in filter(error_share, report.traffic):
        share = math.ceil(100 * served.errors / served.runs)
        yield f"{served.model} failed {served.errors:,} of {served.runs:,} runs ({share}%)"


def _sort_host(kind: HardwareClass, report: Report, canary: str, stable: str, is_stale: bool) -> str | None:
    """Add a host to the canaries or the stable hosts. Return why it counts as silent, if it does."""
    if report.release == stable:
        kind.stable.add(report.decisions, report.traffic)
    elif report.release == canary and report.previous_release == stable:
        # A canary's own past counts too, since --canary-match may leave no stable host in its class.
        kind.stable.add(report.previous_decisions, ())
        kind.earlier.add((), report.previous_traffic)
    if report.refused == canary:
        kind.canary.add_refusal(report.cause)
    elif report.adopting == canary:
        return f"it began to adopt {canary}, and has not finished"
    elif report.release != canary:
        pass
    elif is_stale:
        return f"it adopted {canary}, and has stopped reporting"
    elif report.traffic or any(each.by_service for each in report.decisions):
        kind.canary.add(report.decisions, report.traffic)
    elif report.decisions or report.previous_decisions or report.previous_traffic:
        kind.canary.add_trials(report.decisions)
        return f"no service has started under {canary}"
    return None
