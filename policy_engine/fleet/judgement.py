"""Compares the canary with the stable release in each hardware class, and says what to do next. Pure."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, Literal, NamedTuple

from policy_engine.fleet import statistics
from policy_engine.fleet.survey import REFUSING, HardwareClass, Survey
from policy_engine.wording import plural

PROMOTE, REGRESSED, INCONCLUSIVE = "promote", "regressed", "inconclusive"
FALSE_ALARMS = 0.05  # at most, for a whole rollout: shared among its comparisons, and over all checks
_ORDER = (REGRESSED, "silent", "unsure", "too_few", "fine")
_MOST_SILENT = 0.1
_ENOUGH_STABLE = 3  # hosts with traffic; with fewer, the canaries' own earlier traffic is added
# Past these, what is not proved is still too large to promote.
_SUSPECT_RISE, _SUSPECT_SLOWDOWN = 0.2, 0.15
_ALARMING_RATIO = 2.0  # and past this, too large to try on more hosts
_PLAIN_RATIO = 5.0  # and past this on every canary's traffic, it needs no proof


class Terms(NamedTuple):
    """What the operator asks of a canary."""

    tolerance: float = 0.1
    min_reports: int = 3
    may_skip: float = 0.0  # the share of hosts that may be in classes with too few reports


class Verdict(NamedTuple):
    """How the canary does in one class."""

    name: str
    status: str  # one of _ORDER
    canaries: int
    stable: int
    ratio: float | None  # of the model that slowed the most
    reason: str
    may_widen: bool  # nothing is wrong that more canaries could not settle


class Judgement(NamedTuple):
    """How the canary does in the fleet. The worst class comes first."""

    verdict: str
    classes: list[Verdict]
    may_widen: bool

    def to_dict(self) -> dict[str, Any]:
        keys = ("status", "canaries", "stable", "ratio", "reason")
        classes = [{"class": kind.name, **{key: getattr(kind, key) for key in keys}} for kind in self.classes]
        return {"version": 1, "verdict": self.verdict, "classes": classes}


class Move(NamedTuple):
    """What to do with the canary, and why."""

    action: Literal["widen", "promote", "withdraw", "wait", "none"]
    reason: str
    share: float | None = None  # to widen to


class _Slowdown(NamedTuple):
    ratio: float
    chance: float
    model: str
    source: str
    is_plain: bool = False

    def __str__(self) -> str:
        return f"{self.model} takes {self.ratio:.2f} times as long {self.source}"


class _Rise(NamedTuple):
    points: float
    is_proved: bool
    is_new: bool  # no stable host has the fault
    words: str


def judge(survey: Survey, terms: Terms) -> Judgement:
    classes = survey.classes
    slowdowns = {name: list(_slowdowns(kind)) for name, kind in classes.items()}
    comparisons = sum(len(slowdowns[name]) + len(kind.canary.faults) for name, kind in classes.items())
    level = FALSE_ALARMS / max(1, comparisons)
    verdicts = [_judge_class(name, kind, slowdowns[name], terms, level) for name, kind in classes.items()]
    verdicts.sort(key=lambda verdict: (_ORDER.index(verdict.status), verdict.name))
    statuses, hosts = {verdict.status for verdict in verdicts}, sum(kind.hosts for kind in classes.values())
    skipped = sum(classes[verdict.name].hosts for verdict in verdicts if verdict.status == "too_few")
    if REGRESSED in statuses:
        return Judgement(REGRESSED, verdicts, may_widen=False)
    if skipped <= terms.may_skip * hosts and "fine" in statuses and not statuses & {"silent", "unsure"}:
        return Judgement(PROMOTE, verdicts, may_widen=True)
    is_known = _has_been_tried(survey) and 2 * survey.behind < hosts
    return Judgement(INCONCLUSIVE, verdicts, is_known and all(verdict.may_widen for verdict in verdicts))


def next_move(judgement: Judgement, share: float, steps: Sequence[float], baking: float) -> Move:
    """Return the move for a canary at this share, which has `baking` seconds left to spend at it.

    A small share cannot prove a release in every class. So a step needs only that nothing is wrong, and the
    promotion needs the proof.
    """
    if regressed := [verdict for verdict in judgement.classes if verdict.status == REGRESSED]:
        return Move("withdraw", "; ".join(f"{verdict.name}: {verdict.reason}" for verdict in regressed))
    if baking > 0:
        left = f"{baking / 60:.0f} min" if baking > 120 else f"{max(1, baking):.0f} s"
        return Move("wait", f"it bakes for another {left}")
    wider = min((step for step in steps if step > share), default=None)
    if wider is not None and judgement.may_widen:
        return Move("widen", "no class has regressed", wider)
    if wider is None and judgement.verdict == PROMOTE:
        return Move("promote", "it passed every step")
    for verdict in judgement.classes:
        if verdict.status != "fine" if wider is None else not verdict.may_widen:
            return Move("wait", f"{verdict.name}: {verdict.reason}")
    return Move("wait", "too few hosts have reported")


def _has_been_tried(survey: Survey) -> bool:
    """Return whether a service ran under the canary, or its share is too small to have reached a host."""
    name = survey.manifest and survey.manifest.canary and survey.manifest.canary.release.name
    kinds = survey.classes.values()
    return any(kind.canary.hosts for kind in kinds) or not any(name in kind.releases for kind in kinds)


def _judge_class(
    name: str, kind: HardwareClass, slowdowns: Sequence[_Slowdown], terms: Terms, level: float
) -> Verdict:
    canary, stable = kind.canary, kind.stable
    worst, rises = max(slowdowns, default=None), sorted(_rises(kind, level), reverse=True)
    gap = next(_gaps(kind, {slowdown.model for slowdown in slowdowns}), None) if canary.hosts else None
    is_alarming = bool(worst and worst.ratio > _ALARMING_RATIO)
    has_new_fault = any(rise.is_new and rise.points > _SUSPECT_RISE for rise in rises)

    def verdict(status: str, reason: str) -> Verdict:
        is_held = status in (REGRESSED, "silent") or gap or is_alarming or has_new_fault
        return Verdict(name, status, canary.hosts, stable.hosts, worst and worst.ratio, reason, not is_held)

    for rise in rises:
        if rise.is_proved:
            return verdict(REGRESSED, rise.words)
    for slowdown in sorted(slowdowns, reverse=True):
        if slowdown.ratio > 1 + terms.tolerance and (slowdown.is_plain or slowdown.chance < level):
            return verdict(REGRESSED, f"it is slower: {slowdown}")
    if kind.silent > _MOST_SILENT * (kind.silent + canary.hosts):
        hosts = plural(kind.silent, "host")
        return verdict("silent", f"{hosts} took the canary, and no service there has reported since")
    if rises and rises[0].points > _SUSPECT_RISE:
        return verdict("unsure", f"{rises[0].words}, which could be chance")
    if (needed := min(terms.min_reports, kind.hosts)) > canary.hosts:
        return verdict("too_few", f"it needs {plural(needed, 'host')} with a service on the canary")
    if not (stable.hosts or kind.earlier.hosts):
        return verdict("too_few", "no host has reported a service on the stable release")
    if worst and worst.ratio > 1 + terms.tolerance + _SUSPECT_SLOWDOWN:
        return verdict("unsure", f"{worst}, which could be chance")
    return verdict("unsure", gap) if gap else verdict("fine", rises[0].words if rises else "")


def _slowdowns(kind: HardwareClass) -> Iterator[_Slowdown]:
    """Compare real traffic, and trials for the models that have none."""

    def compared(ours: list[float], theirs: list[float], model: str, source: str) -> _Slowdown:
        ratio, chance = statistics.slowdown(ours, theirs)
        return _Slowdown(ratio, statistics.at_any_look(chance, len(ours), len(theirs)), model, source)

    canary, stable, with_traffic = kind.canary, kind.stable, set()
    for subject, ours in canary.traffic.items():
        if len(theirs := stable.traffic.get(subject, [])) < _ENOUGH_STABLE:
            theirs = theirs + kind.earlier.traffic.get(subject, [])
        if theirs:
            with_traffic.add(subject[0])
            # No test can convict a lone canary, and an alarming one is never given company.
            is_plain = min(ours) > _PLAIN_RATIO * median(theirs)
            yield compared(ours, theirs, subject[0], "on real traffic")._replace(is_plain=is_plain)
    for subject, measured in canary.trials.items():
        # Two trials of the same settings differ only by noise.
        usual = stable.usual_way(subject[0])
        ours = [latency for way, latency in measured.values() if way is None or way != usual]
        if ours and subject in stable.trials and subject[0] not in with_traffic:
            theirs = [latency for _, latency in stable.trials[subject].values()]
            yield compared(ours, theirs, subject[0], "in trials")


def _rises(kind: HardwareClass, level: float) -> Iterator[_Rise]:
    """Yield each fault that the canary has more often."""
    canary, stable = kind.canary, kind.stable
    of_stable = max(stable.hosts, kind.earlier.hosts)
    for fault, bad in canary.faults.items():
        were_bad = min(of_stable, stable.faults[fault] + kind.earlier.faults[fault])
        if (rise := bad / canary.hosts - were_bad / max(1, of_stable)) > 0:
            # No test can convict a class of three, so half of its canaries going wrong is enough.
            is_plain = bad >= min(2, kind.hosts) and rise >= 0.5
            chance = statistics.more_often(bad, canary.hosts, were_bad, of_stable)
            is_proved = is_plain or statistics.at_any_look(chance, canary.hosts, of_stable) < level
            cause = f" ({canary.causes.most_common(1)[0][0]})" if fault == REFUSING else ""
            words = (
                f"{bad} of {canary.hosts} canaries {fault}{cause}, against {were_bad} of {of_stable} stable"
            )
            yield _Rise(rise, is_proved, not were_bad, words)


def _gaps(kind: HardwareClass, compared: set[str]) -> Iterator[str]:
    """Yield what the reports cannot tell."""
    canary, stable = kind.canary, kind.stable

    def is_missed(before: int, now: int) -> bool:
        share = before / max(1, stable.hosts, kind.earlier.hosts)
        return share > 0.5 and now <= canary.hosts * share / 2

    changed = {
        model for model, before in stable.ways.items() if canary.ways.get(model, {}).keys() - before.keys()
    }
    for model, hosts in sorted(stable.started.items()):
        if is_missed(hosts, canary.started[model]):
            yield f"{model} was opened on only {canary.started[model]} of {canary.hosts} canaries"
    for model, hosts in sorted((stable.timed + kind.earlier.timed).items()):
        if is_missed(min(hosts, stable.hosts or hosts), canary.timed[model]) and (
            model in changed or not canary.timed
        ):
            yield f"{model} has enough traffic on only {canary.timed[model]} of {canary.hosts} canaries"
    for model in sorted(changed - compared):
        yield f"{model} runs with other settings, and there are no figures to compare"
