"""Adds reports up by hardware class, one at a time. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from msgspec.structs import replace

from policy_engine.fleet.ends import CRASH_LOOP, Ends
from policy_engine.fleet.groups import Group
from policy_engine.fleet.host_list import Host, errors_in, list_host
from policy_engine.fleet.manifest import Canary, Manifest
from policy_engine.fleet.reports import Report, Unreadable
from policy_engine.types.declarations import Facts
from policy_engine.wording import format_age

# Why a report is of no use.
STALE, WRONG_CLOCK, MALFORMED = "stale", "wrong_clock", "malformed"
NO_CLASS = "unknown hardware"  # of reports that do not tell; any may be the last sign of a class
_MOST_AHEAD = 86400.0  # seconds by which a host's clock may be
_TIME_TO_PULL = 1800.0  # seconds; a canary's report that is no older is never taken for its last


@dataclass
class HardwareClass:
    """The hosts with one kind of hardware."""

    hosts: int = 0  # with a usable report
    unusable: Counter[str] = field(default_factory=Counter)  # the others, by the reason
    releases: Counter[str] = field(default_factory=Counter)
    providers: Counter[str] = field(default_factory=Counter)  # decisions
    fallbacks: int = 0
    failures: int = 0
    silent: int = 0  # adopters of the canary whose services have not started, or that stopped reporting
    down: int = 0  # canaries whose service died, and has not started again
    overdue: int = 0  # those of both that have been waited for longer than a report lasts
    fallen: int = 0  # those of both whose last news was bad
    # Each host's milliseconds, by model, release and source.
    latencies: dict[tuple[str, str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    canary: Group = field(default_factory=Group)
    stable: Group = field(default_factory=Group)
    earlier: Group = field(default_factory=Group)  # the canaries' own traffic, under the stable release
    ends: Ends = field(default_factory=Ends)

    def to_dict(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key) for key in ("hosts", "fallbacks", "failures", "silent")},
            **{key: dict(getattr(self, key).most_common()) for key in ("releases", "providers", "unusable")},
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
    behind: int = 0  # hosts that have not seen this manifest
    listed: list[Host] = field(default_factory=list)

    @property
    def hosts(self) -> int:
        return sum(kind.hosts for kind in self.classes.values())

    @property
    def unusable(self) -> Counter[str]:
        return sum((kind.unusable for kind in self.classes.values()), Counter[str]())

    def to_dict(self) -> dict[str, Any]:
        classes = sorted(self.classes.items(), key=lambda pair: (-pair[1].hosts, pair[0]))
        releases = sum((kind.releases for _, kind in classes), Counter[str]())
        return {
            "version": 1,
            "manifest": self.manifest and self.manifest.to_dict(),
            "hosts": releases.total(),
            **{reason: self.unusable[reason] for reason in (MALFORMED, STALE, WRONG_CLOCK)},
            "releases": dict(releases.most_common()),
            "classes": [{"class": name, **kind.to_dict()} for name, kind in classes],
        }


def describe_unusable(counts: Counter[str]) -> str:
    words = {STALE: "stale", WRONG_CLOCK: "from a wrong clock", MALFORMED: "unreadable"}
    return ", ".join(f"{count:,} {words[reason]}" for reason, count in counts.most_common())


def class_of(facts: Facts, by: Sequence[str]) -> str:
    chip = next((name for name in ("soc.model", "cpu.model", "cpu.arch") if name in facts), "")
    values = (facts[name] for name in by or (chip, "gpu.model") if name in facts)
    words = (" ".join(sorted(value)) if isinstance(value, frozenset) else str(value) for value in values)
    return " + ".join(words)[:120] or "unknown"


def take_survey(
    reports: Iterable[tuple[str, Report | Unreadable]],
    manifest: Manifest | None,
    by: Sequence[str],
    now: float,
    max_age: float,
    list_all: bool = False,
) -> Survey:
    """Add the reports up, each with its file's name. It lists the hosts that have errors, or all of them."""
    survey = Survey(manifest)
    for file, report in reports:
        kind = survey.classes[name := NO_CLASS if report.facts is None else class_of(report.facts, by)]
        if isinstance(report, Unreadable):
            kind.unusable[MALFORMED] += 1
            survey.listed.append(Host(report.host, file, name, ["its report cannot be read"]))
            continue
        if manifest:
            report = in_this_store(report, manifest)
        errors, age = list(errors_in(report)), now - report.time
        if age > max_age:
            kind.unusable[STALE] += 1
            errors.insert(0, f"its report is stale: it is {format_age(age)} old, or its clock is behind")
        elif -age > _MOST_AHEAD:
            kind.unusable[WRONG_CLOCK] += 1
            errors.insert(0, f"its clock is {format_age(-age)} ahead of this machine's")
        if is_usable := -_MOST_AHEAD <= age <= max_age:
            _count_host(kind, report)
        if manifest and (canary := manifest.canary):
            is_behind = report.sequence is not None and report.sequence < manifest.sequence
            survey.behind += is_usable and is_behind
            stepped = canary.since.timestamp() if canary.since else now
            # A host that is up reports at a new sequence. Since 0.2.0, a canary also keeps reporting.
            is_late = age > _TIME_TO_PULL and report.time < (stepped + now) / 2
            has_stopped = not is_usable or (is_late and bool(is_behind or report.product_version))
            if is_usable:
                _add_stable(kind, report, manifest.stable.name, canary)
            is_long_step = now - stepped > max_age
            # Bad news may only look old, on a clock that is behind.
            is_gone = age > max_age and (is_long_step or not _has_bad_news(report, canary.release.name))
            if absence := _add_canary(kind, report, canary.release.name, has_stopped, is_gone):
                kind.overdue += is_gone or is_long_step
                errors.append(absence)
        if errors or list_all:
            survey.listed.append(list_host(report, file, name, errors))
    survey.listed.sort(key=lambda host: (not host.errors, host.hardware, host.name))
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
    is_cut_off = bool(report.refused or report.pull_error or report.cache_error)
    is_dying = report.processes.abnormal_ends >= CRASH_LOOP or report.processes.is_down
    kind.failures += is_cut_off or is_dying or "failed" in statuses or has_errors
    latencies = {entry.model: ("trials", entry.latency_ms) for entry in report.decisions if entry.latency_ms}
    for served in reversed(report.traffic):
        if served.latency_ms:
            latencies[served.model] = "traffic", next(iter(served.latency_ms.values()))
    for model, (source, latency) in latencies.items():
        kind.latencies[model, release, source].append(latency)


def _add_stable(kind: HardwareClass, report: Report, stable: str, canary: Canary) -> None:
    if report.release == stable:
        kind.stable.add(report.decisions, report.traffic)
        kind.ends.add_stable(report.processes)
    elif report.release == canary.release.name and report.previous_release == stable:
        # A canary's own past counts too, since --canary-match may leave no stable host in its class.
        kind.stable.add(report.previous_decisions, ())
        kind.earlier.add((), report.previous_traffic)


def _has_bad_news(report: Report, canary: str) -> bool:
    processes = report.processes
    return report.refused == canary or processes.abnormal_ends >= CRASH_LOOP or processes.is_down


def _add_canary(
    kind: HardwareClass, report: Report, name: str, has_stopped: bool, is_gone: bool
) -> str | None:
    """Add a host to the canaries, if it is one. Return why it is silent or down, if it is."""
    if name not in (report.release, report.adopting, report.refused):
        return None
    processes, has_bad_news = report.processes, _has_bad_news(report, name)
    if is_gone or (has_stopped and not has_bad_news):
        kind.fallen += has_bad_news
        silence = f"it took {name}, and has sent no usable report since"
    elif report.refused == name:
        kind.canary.add_refusal(report.cause)
        return None
    elif report.adopting == name:
        silence = f"it began to adopt {name}, and has not finished"
    elif has_stopped and not processes.is_down:  # its crashes count, and nothing in the canary's favour
        kind.ends.add_canary(processes, report.previous_processes)
        kind.fallen += 1
        silence = f"it has sent no usable report since its service crashed under {name}"
    elif report.traffic or processes.abnormal_ends or any(each.by_service for each in report.decisions):
        kind.canary.add(report.decisions, report.traffic, bool(processes.abnormal_ends))
        kind.ends.add_canary(processes, report.previous_processes)
        if not processes.is_down:
            return None
        kind.down, kind.fallen = kind.down + 1, kind.fallen + 1
        return f"no service has started since the last one died under {name}"
    elif report.decisions or report.previous_decisions or report.previous_traffic:
        kind.canary.add_trials(report.decisions)
        silence = f"no service has started under {name}"
    else:
        return None
    kind.silent += 1
    return silence
