"""Compares the canary with the stable release in each hardware class. Pure."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from policy_engine.fleet import statistics
from policy_engine.fleet.survey import REFUSING, Group, HardwareClass, Survey
from policy_engine.wording import plural

PROMOTE, REGRESSED, INCONCLUSIVE = "promote", "regressed", "inconclusive"
FALSE_ALARMS = 0.02  # for a whole check, shared among its comparisons
_MOST_SILENT = 0.1
# Past these, what is not proved is still too large to promote.
_SUSPECT_RISE, _SUSPECT_SLOWDOWN = 0.2, 0.15


class Terms(NamedTuple):
    tolerance: float = 0.1
    min_reports: int = 3
    may_skip: float = 0.0  # the share of hosts that may be in classes with too few reports


class Verdict(NamedTuple):
    name: str
    status: str  # fine, regressed, silent, unsure or too_few
    canaries: int
    stable: int
    ratio: float | None  # of the model that slowed the most
    reason: str


class Judgement(NamedTuple):
    verdict: str
    classes: list[Verdict]

    def to_dict(self) -> dict[str, Any]:
        classes = [
            {"class": name, **dict(zip(Verdict._fields[1:], rest, strict=True))}
            for name, *rest in self.classes
        ]
        return {"version": 1, "verdict": self.verdict, "classes": classes}


def judge(survey: Survey, terms: Terms) -> Judgement:
    classes = survey.classes
    comparisons = sum(len(each.canary.latencies) + len(each.canary.faults) for each in classes.values())
    level = FALSE_ALARMS / max(1, comparisons)
    order = (REGRESSED, "silent", "unsure", "too_few", "fine")
    verdicts = [_judge_class(name, each, terms, level) for name, each in classes.items()]
    verdicts.sort(key=lambda each: (order.index(each.status), each.name))
    statuses = {each.status for each in verdicts}
    skipped = sum(classes[each.name].hosts for each in verdicts if each.status == "too_few")
    is_covered = skipped <= terms.may_skip * sum(each.hosts for each in classes.values())
    passes = is_covered and "fine" in statuses and not statuses & {"silent", "unsure"}
    return Judgement(REGRESSED if REGRESSED in statuses else PROMOTE if passes else INCONCLUSIVE, verdicts)


def _judge_class(name: str, kind: HardwareClass, terms: Terms, level: float) -> Verdict:
    canary, stable = kind.canary, kind.stable
    slowdowns = [
        (*statistics.slowdown(times, stable.latencies[key]), key[0])
        for key, times in canary.latencies.items()
        if key in stable.latencies
    ]
    worst, _, slowest = max(slowdowns) if slowdowns else (None, None, None)

    def verdict(status: str, reason: str) -> Verdict:
        return Verdict(name, status, canary.hosts, stable.hosts, worst, reason)

    rises = list(_rises(kind, level))
    for _, is_proved, words in rises:
        if is_proved:
            return verdict(REGRESSED, words)
    for ratio, chance, model in sorted(slowdowns, reverse=True):
        if ratio > 1 + terms.tolerance and chance < level:
            return verdict(REGRESSED, f"{model} is slower: it takes {ratio:.2f} times as long")
    if kind.silent > _MOST_SILENT * (kind.silent + canary.hosts):
        return verdict("silent", f"{plural(kind.silent, 'adopter')} went silent")
    rise, _, faults = max(rises, default=(0.0, False, ""))
    if rise > _SUSPECT_RISE:
        return verdict("unsure", f"{faults}, which could be chance")
    if (needed := min(terms.min_reports, kind.hosts)) > canary.hosts or not stable.hosts:
        return verdict(
            "too_few", f"it needs decisions from {needed} on the canary, and from one on the stable release"
        )
    if worst is not None and worst > 1 + terms.tolerance + _SUSPECT_SLOWDOWN:
        return verdict("unsure", f"{slowest} takes {worst:.2f} times as long, which could be chance")
    gap = next(_gaps(canary, stable, {model for *_, model in slowdowns}), None)
    return verdict("unsure", gap) if gap else verdict("fine", faults)


def _rises(kind: HardwareClass, level: float) -> Iterator[tuple[float, bool, str]]:
    """Each fault that the canary has more often: by how much, whether that is proved, and in words."""
    canary, stable = kind.canary, kind.stable
    for fault, bad in canary.faults.items():
        were_bad = stable.faults[fault]
        if (rise := bad / canary.hosts - were_bad / max(1, stable.hosts)) > 0:
            # No test can convict a class of three, so half of its canaries going wrong is enough.
            is_plain = bad >= min(2, kind.hosts) and rise >= 0.5
            is_proved = is_plain or statistics.more_often(bad, canary.hosts, were_bad, stable.hosts) < level
            cause = f" ({canary.causes.most_common(1)[0][0]})" if fault == REFUSING else ""
            words = f"{bad} of {canary.hosts} {fault}{cause}, against {were_bad} of {stable.hosts} stable"
            yield rise, is_proved, words


def _gaps(canary: Group, stable: Group, compared: set[str]) -> Iterator[str]:
    """What the reports cannot tell."""
    for model, hosts in sorted(stable.models.items()):
        if hosts > stable.hosts / 2 and canary.models[model] <= canary.hosts / 2 * hosts / stable.hosts:
            yield f"{model} has a decision on only {canary.models[model]} of {canary.hosts} canaries"
    ran_before = {model for model, _ in stable.choices}
    for model in sorted(model for model, _ in canary.unmeasured - stable.choices):
        yield f"{model} has another candidate, and no figures"
    for model in sorted({model for model, _ in canary.choices - stable.choices} & ran_before - compared):
        yield f"{model} has another candidate, and the stable hosts have no figures to compare"
    if canary.latencies and stable.latencies and not compared:
        yield "canary and stable hosts measured different models or shapes"
