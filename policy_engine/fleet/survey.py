"""Adds reports up by hardware class, one at a time. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from policy_engine.fleet.manifest import Manifest
from policy_engine.fleet.reports import Outcome, Report
from policy_engine.policy.declarations import Facts

REFUSING = "refusing it"
_CLOCK_SKEW = 86400.0


@dataclass
class Group:
    """The hosts of one class under one release."""

    hosts: int = 0
    faults: Counter[str] = field(default_factory=Counter)  # hosts, by what goes wrong with which model
    causes: Counter[str] = field(default_factory=Counter)  # of refusals
    models: Counter[str] = field(default_factory=Counter)  # hosts that have a decision for each
    latencies: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    choices: set[tuple[str, str | None]] = field(default_factory=set)  # that passed
    unmeasured: set[tuple[str, str | None]] = field(default_factory=set)

    def add(self, decisions: Sequence[Outcome]) -> None:
        self.hosts += 1
        for each in decisions:
            self.models[each.model] += 1
            if each.status == "failed":
                self.faults[f"failing on {each.model}"] += 1
            if each.status != "passed":
                # With the failures, so that a fallback in place of one is no regression.
                self.faults[f"falling back or failing on {each.model}"] += 1
                continue
            self.choices.add((each.model, each.candidate))
            if each.latency_ms:
                self.latencies[each.model, each.workload].append(each.latency_ms)
            else:
                self.unmeasured.add((each.model, each.candidate))

    def add_refusal(self, cause: str | None) -> None:
        self.hosts += 1
        self.faults[REFUSING] += 1
        self.causes[cause or "no cause given"] += 1


@dataclass
class HardwareClass:
    hosts: int = 0
    releases: Counter[str] = field(default_factory=Counter)
    providers: Counter[str] = field(default_factory=Counter)  # decisions
    fallbacks: int = 0
    failures: int = 0
    silent: int = 0  # adopters of the canary that have told nothing since
    canary: Group = field(default_factory=Group)
    stable: Group = field(default_factory=Group)


@dataclass
class Survey:
    manifest: Manifest | None
    classes: dict[str, HardwareClass] = field(default_factory=lambda: defaultdict(HardwareClass))
    malformed: int = 0
    stale: int = 0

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
            "classes": [
                {
                    "class": name,
                    **{key: getattr(each, key) for key in ("hosts", "fallbacks", "failures", "silent")},
                    **{key: dict(getattr(each, key).most_common()) for key in ("releases", "providers")},
                }
                for name, each in classes
            ],
        }


def class_of(facts: Facts, by: Sequence[str]) -> str:
    chip = next((name for name in ("soc.model", "cpu.model", "cpu.arch") if name in facts), "")
    values = (facts[name] for name in by or (chip, "gpu.model") if name in facts)
    words = (" ".join(sorted(each)) if isinstance(each, frozenset) else str(each) for each in values)
    return " + ".join(words)[:120] or "unknown"


def take_survey(
    reports: Iterable[Report | None], manifest: Manifest | None, by: Sequence[str], now: float, max_age: float
) -> Survey:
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
        kind = survey.classes[class_of(report.facts, by)]
        statuses = {each.status for each in report.decisions}
        kind.hosts += 1
        kind.releases[report.release or "none"] += 1
        kind.providers.update(each.provider for each in report.decisions if each.provider)
        kind.fallbacks += "fallback" in statuses
        kind.failures += bool(report.refused) or "failed" in statuses
        if manifest and canary:
            _sort_host(kind, report, canary, manifest.stable.name, is_stale)
    return survey


def _sort_host(kind: HardwareClass, report: Report, canary: str, stable: str, is_stale: bool) -> None:
    if report.refused == canary:
        kind.canary.add_refusal(report.cause)
    elif report.release == canary and report.decisions and not is_stale:
        kind.canary.add(report.decisions)
    elif report.adopting == canary or (report.release == canary and (report.previous_decisions or is_stale)):
        kind.silent += 1
    # A canary's own past counts too, since --canary-match may leave no stable host in its class.
    before = (
        report.previous_decisions if report.previous_release == stable and report.release == canary else ()
    )
    if decisions := report.decisions if report.release == stable else before:
        kind.stable.add(decisions)
