"""Adds reports up by hardware class, one at a time. Pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from msgspec.structs import replace

from policy_engine.fleet.manifest import Manifest
from policy_engine.fleet.reports import ERROR_SHARES, Outcome, Report, Served
from policy_engine.types.declarations import Facts

_CLOCK_SKEW = 86400.0
REFUSING = "refuse it"

Subject = tuple[str, str]  # a model's name, and a digest of the work; only like work is compared


@dataclass
class Group:
    """What the services of one hardware class did under one release."""

    hosts: int = 0
    faults: Counter[str] = field(default_factory=Counter)  # hosts, by what goes wrong with which model
    causes: Counter[str] = field(default_factory=Counter)  # of refusals
    started: Counter[str] = field(default_factory=Counter)  # hosts, by the model that a service opened
    timed: Counter[str] = field(default_factory=Counter)  # hosts, by the model whose traffic has a latency
    # Hosts, by model and by the way that it runs.
    ways: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # The way and the latency of each measurement, however many hosts share it.
    trials: dict[Subject, dict[object, tuple[str | None, float]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    traffic: dict[Subject, list[float]] = field(default_factory=lambda: defaultdict(list))  # each host's

    def add(self, decisions: Sequence[Outcome], traffic: Sequence[Served]) -> None:
        """Add a host, unless it has nothing to tell."""
        self.hosts += bool(decisions or traffic)
        self.add_trials(decisions)
        for outcome in decisions:
            self.started[outcome.model] += outcome.by_service
            if outcome.status == "failed":
                self.faults[f"fail on {outcome.model}"] += 1
            if outcome.status == "passed":
                self.ways[outcome.model][outcome.settings or outcome.candidate or ""] += 1
            else:  # with the failures, so that a fallback in place of one is no regression
                self.faults[f"fall back or fail on {outcome.model}"] += 1
        self.timed.update({served.model for served in traffic if served.latency_ms})
        faults = set()  # each counts once, though a model may have several versions
        for served in traffic:
            exceeded = (share for share in ERROR_SHARES if served.error_share >= share)
            faults |= {f"fail over {share:.0%} of the runs of {served.model}" for share in exceeded}
            for size, latency in served.latency_ms.items():
                self.traffic[served.model, f"{served.model_id}/{size}"].append(latency)
        self.faults.update(faults)

    def add_trials(self, decisions: Sequence[Outcome]) -> None:
        for outcome in decisions:
            if outcome.status == "passed" and outcome.latency_ms:
                held = self.trials[outcome.model, outcome.workload]
                held[outcome.measurement or len(held)] = outcome.settings, outcome.latency_ms

    def add_refusal(self, cause: str | None) -> None:
        self.hosts += 1
        self.faults[REFUSING] += 1
        self.causes[cause or "no cause given"] += 1

    def usual_way(self, model: str) -> str | None:
        """Return the way that most of its hosts run a model, if there is one."""
        ways = self.ways.get(model, Counter())
        return next((way for way, hosts in ways.items() if 2 * hosts > ways.total()), None)


class Host(NamedTuple):
    """One host, as `status --hosts` lists it."""

    host: str | None  # None where its report does not tell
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
    silent: int = 0  # adopters of the canary whose services have not started, or that stopped reporting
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
                {"model": model, "release": release, "source": source, "hosts": len(ms), "ms": median(ms)}
                for (model, release, source), ms in sorted(self.latencies.items())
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
        releases = sum((kind.releases for _, kind in classes), Counter[str]())
        return {
            "version": 1,
            "manifest": self.manifest and self.manifest.to_dict(),
            "hosts": releases.total(),
            "malformed": self.malformed,
            "stale": self.stale,
            "releases": dict(releases.most_common()),
            "classes": [{"class": name, **kind.to_dict()} for name, kind in classes],
        }


def class_of(facts: Facts, by: Sequence[str]) -> str:
    chip = next((name for name in ("soc.model", "cpu.model", "cpu.arch") if name in facts), "")
    values = (facts[name] for name in by or (chip, "gpu.model") if name in facts)
    words = (" ".join(sorted(value)) if isinstance(value, frozenset) else str(value) for value in values)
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
        if manifest:
            report = in_this_store(report, manifest)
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
            providers = sorted({outcome.provider for outcome in report.decisions if outcome.provider})
            survey.listed.append(Host(report.host, name, report.release, providers, errors))
    survey.listed.sort(key=lambda host: (not host.errors, host.hardware, host.host or ""))
    return survey


def in_this_store(report: Report, manifest: Manifest) -> Report:
    """Rename the canary in a report from an earlier store, since a new store uses names again."""
    if not manifest.canary or (report.epoch or report.time * 1000) >= manifest.epoch:
        return report
    name = manifest.canary.release.name
    named: dict[str, Any] = {
        key: f"an earlier {name}"
        for key in ("release", "adopting", "refused")
        if getattr(report, key) == name
    }
    return replace(report, **named, sequence=0)


def _count_host(kind: HardwareClass, report: Report) -> None:
    statuses, release = {outcome.status for outcome in report.decisions}, report.release or "none"
    kind.hosts += 1
    kind.releases[release] += 1
    kind.providers.update(outcome.provider for outcome in report.decisions if outcome.provider)
    kind.fallbacks += "fallback" in statuses
    has_errors = any(served.error_share for served in report.traffic)
    kind.failures += bool(report.refused) or "failed" in statuses or has_errors
    latencies = {entry.model: ("trials", entry.latency_ms) for entry in report.decisions if entry.latency_ms}
    for served in reversed(report.traffic):
        if served.latency_ms:
            latencies[served.model] = "traffic", next(iter(served.latency_ms.values()))
    for model, (source, latency) in latencies.items():
        kind.latencies[model, release, source].append(latency)


def _errors(report: Report) -> Iterator[str]:
    if report.refused:
        yield f"it refused {report.refused}: {report.cause or 'no cause given'}"
    for outcome in report.decisions:
        if outcome.status != "passed":
            verb = "fails" if outcome.status == "failed" else "falls back"
            yield f"{outcome.model} {verb}" + (f": {outcome.error}" if outcome.error else "")
    for served in report.traffic:
        if served.error_share:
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
    elif report.traffic or any(outcome.by_service for outcome in report.decisions):
        kind.canary.add(report.decisions, report.traffic)
    elif report.decisions or report.previous_decisions or report.previous_traffic:
        kind.canary.add_trials(report.decisions)
        return f"no service has started under {canary}"
    return None
