"""Gives the canary a verdict in each hardware class, and says what to do next. Pure."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from policy_engine.fleet import comparisons
from policy_engine.fleet.comparisons import Slowdown
from policy_engine.fleet.survey import MALFORMED, HardwareClass, Survey, describe_unusable
from policy_engine.wording import plural

PROMOTE, REGRESSED, INCONCLUSIVE = "promote", "regressed", "inconclusive"
# The chances of a false alarm, at most, in a whole rollout. Each is shared among its comparisons, and holds
# over all checks. A typical run's slowdown is the hardest to tell from noise, so it gets the most.
_FALSE_SLOWDOWNS, _OTHER_FALSE_ALARMS = 0.045, 0.005
_ORDER = (REGRESSED, "silent", "unsure", "untested", "too_few", "fine")
_SKIPPABLE = ("silent", "untested", "too_few")
_MOST_SILENT, _MOST_FALLEN = 0.1, 0.02  # shares of a class's canaries
_MOST_NAMED = 5  # classes in one reason
_SUSPECT_SLOWDOWN = 0.15  # past this, what is not proved is still too large to promote
_ALARMING_RATIO, _ALARMING_TAIL = 2.0, 10.0  # and past these, too large to try on more hosts
# Tails are noisier. On top of the tolerance, these are the ratios of a regression and of a suspect.
_WORSE_TAIL, _SUSPECT_TAIL = 1.4, 2.0


class Terms(NamedTuple):
    """What the operator asks of a canary."""

    tolerance: float = 0.1
    min_reports: int = 3
    may_skip: float = 0.0  # the share of hosts that may be in classes that have not tested it


class Verdict(NamedTuple):
    """How the canary does in one class."""

    name: str
    status: str  # one of _ORDER
    canaries: int
    stable: int
    reason: str
    may_widen: bool  # nothing is wrong that more canaries could not settle
    figures: list[Slowdown]  # of each model and measure, at the size that slowed the most

    @property
    def ratio(self) -> float | None:
        """That of the model whose typical run slowed the most."""
        return max((figure.ratio for figure in self.figures if not figure.percentile), default=None)

    @property
    def tail_ratio(self) -> float | None:
        return max((figure.ratio for figure in self.figures if figure.percentile), default=None)

    def to_dict(self) -> dict[str, Any]:
        keys = ("status", "canaries", "stable", "ratio", "tail_ratio", "reason")
        figure_keys = ("model", "measure", "canary_ms", "stable_ms", "ratio")
        figures = [{key: getattr(figure, key) for key in figure_keys} for figure in self.figures]
        return {"class": self.name, **{key: getattr(self, key) for key in keys}, "figures": figures}


class Judgement(NamedTuple):
    """How the canary does in the fleet. The worst class comes first."""

    verdict: str
    reason: str
    classes: list[Verdict]
    may_widen: bool

    def to_dict(self) -> dict[str, Any]:
        classes = [verdict.to_dict() for verdict in self.classes]
        return {"version": 1, "verdict": self.verdict, "reason": self.reason, "classes": classes}


class Move(NamedTuple):
    """What to do with the canary, and why."""

    action: Literal["widen", "promote", "withdraw", "wait", "none"]
    reason: str
    share: float | None = None  # to widen to


class _Levels(NamedTuple):
    """The p below which one comparison is proof."""

    typical: float
    other: float


def judge(survey: Survey, terms: Terms) -> Judgement:
    classes = survey.classes
    slowdowns = {name: list(comparisons.slowdowns(kind)) for name, kind in classes.items()}
    tails = [bool(slowdown.percentile) for found in slowdowns.values() for slowdown in found]
    others = sum(tails) + sum(len(kind.canary.faults) + len(kind.ends.reached) for kind in classes.values())
    levels = _Levels(_FALSE_SLOWDOWNS / max(1, tails.count(False)), _OTHER_FALSE_ALARMS / max(1, others))
    verdicts = [_judge_class(name, kind, slowdowns[name], terms, levels) for name, kind in classes.items()]
    verdicts.sort(key=lambda verdict: (_ORDER.index(verdict.status), verdict.name))
    if regressed := [verdict for verdict in verdicts if verdict.status == REGRESSED]:
        return Judgement(REGRESSED, _reasons(regressed), verdicts, may_widen=False)
    unproved = [verdict for verdict in verdicts if verdict.status != "fine"]
    skipped = [verdict for verdict in unproved if verdict.status in _SKIPPABLE]
    if skipped == unproved != verdicts and _may_skip(survey, skipped, terms):
        passed_over = f"; --may-skip passes over {_reasons(skipped)}" if skipped else ""
        reason = f"it is fine in {len(verdicts) - len(skipped)} of {len(verdicts)} classes{passed_over}"
        return Judgement(PROMOTE, reason, verdicts, may_widen=True)
    is_known = _has_been_tried(survey) and 2 * survey.behind < survey.hosts
    may_widen = is_known and all(verdict.may_widen for verdict in verdicts)
    return Judgement(INCONCLUSIVE, _reasons(unproved) or "no host has reported", verdicts, may_widen)


def next_move(
    judgement: Judgement, share: float, steps: Sequence[float], baking: float, is_paused: bool = False
) -> Move:
    """Return the move for a canary at this share, which has `baking` seconds left to spend at it.

    A small share cannot prove a release in every class. So a step needs only that nothing is wrong, and the
    promotion needs the proof.
    """
    if judgement.verdict == REGRESSED:
        return Move("withdraw", judgement.reason)
    if is_paused:
        return Move("wait", "the rollout is paused until `fleet resume`")
    if baking > 0:
        left = f"{baking / 60:.0f} min" if baking > 120 else f"{max(1, baking):.0f} s"
        return Move("wait", f"it bakes for another {left}")
    wider = min((step for step in steps if step > share), default=None)
    if wider is None and judgement.verdict == PROMOTE:
        skipped = _reasons([verdict for verdict in judgement.classes if verdict.status != "fine"])
        return Move("promote", "it passed every step" + (skipped and f"; --may-skip passes over {skipped}"))
    if wider is None:
        return Move("wait", judgement.reason)
    if judgement.may_widen:
        return Move("widen", "no class has regressed", wider)
    holding = [
        verdict for verdict in judgement.classes if not verdict.may_widen or verdict.status == "untested"
    ]
    return Move("wait", _reasons(holding) or "too few hosts have reported")


def _reasons(verdicts: Sequence[Verdict]) -> str:
    more = [f"and {len(verdicts) - _MOST_NAMED} more"] if len(verdicts) > _MOST_NAMED else []
    return "; ".join([*(f"{verdict.name}: {verdict.reason}" for verdict in verdicts[:_MOST_NAMED]), *more])


def _may_skip(survey: Survey, skipped: Sequence[Verdict], terms: Terms) -> bool:
    """Hosts that are gone from the other classes do not count, or they would make any class look small."""
    kinds = [survey.classes[verdict.name] for verdict in skipped]
    unusable = sum(kind.unusable.total() for kind in kinds)
    return unusable + sum(kind.hosts for kind in kinds) <= terms.may_skip * (unusable + survey.hosts)


def _has_been_tried(survey: Survey) -> bool:
    """Return whether a service ran under the canary, or its share is too small to reach a live host."""
    name = survey.manifest and survey.manifest.canary and survey.manifest.canary.release.name
    kinds = survey.classes.values()
    if any(kind.canary.hosts > kind.down for kind in kinds):
        return True
    lost = sum(kind.overdue for kind in kinds)
    return lost <= 1 and sum(kind.releases[name or ""] for kind in kinds) <= lost


def _judge_class(
    name: str, kind: HardwareClass, slowdowns: Sequence[Slowdown], terms: Terms, levels: _Levels
) -> Verdict:
    canary, stable = kind.canary, kind.stable
    slowdowns, rises = (
        sorted(slowdowns, reverse=True),
        sorted(comparisons.rises(kind, levels.other), reverse=True),
    )
    compared = {slowdown.model for slowdown in slowdowns}
    gap = next(comparisons.gaps(kind, compared), None) if canary.hosts else None
    has_new_fault = any(rise.is_alarming for rise in rises)
    # Hosts die for reasons of their own. So one is given up in time, and a second is the release's doing.
    given_up = int(kind.silent + kind.down == kind.overdue == 1)
    adopters = kind.silent + canary.hosts
    has_fallen = kind.fallen > max(1, _MOST_FALLEN * adopters)
    is_quiet = has_fallen or kind.silent + kind.down - given_up > _MOST_SILENT * adopters

    def verdict(status: str, reason: str) -> Verdict:
        is_alarming = slower_than(_ALARMING_RATIO, _ALARMING_TAIL)
        is_held = status == REGRESSED or is_quiet or gap or is_alarming or has_new_fault
        figures = {(slowdown.model, slowdown.measure): slowdown for slowdown in reversed(slowdowns)}
        ordered = sorted(figures.values(), key=lambda figure: (figure.model, figure.percentile))
        return Verdict(name, status, canary.hosts, stable.hosts, reason, not is_held, ordered)

    def slower_than(typical: float, tail: float) -> list[Slowdown]:
        past = [each for each in slowdowns if each.ratio > (tail if each.percentile else typical)]
        return sorted((each for each in past if not each.is_jitter), key=lambda each: bool(each.percentile))

    for rise in rises:
        if rise.is_proved:
            return verdict(REGRESSED, rise.words)
    tolerated = 1 + terms.tolerance
    for slowdown in slower_than(tolerated, tolerated * _WORSE_TAIL):
        if slowdown.is_plain or slowdown.chance < (levels.other if slowdown.percentile else levels.typical):
            return verdict(REGRESSED, f"it is slower: {slowdown}")
    for rise in rises:
        if rise.is_suspect:
            return verdict("unsure", f"{rise.words}, which could be chance")
    if is_quiet and kind.fallen:
        return verdict("unsure", _describe_fallen(kind))
    for slowdown in slower_than(tolerated + _SUSPECT_SLOWDOWN, tolerated * _SUSPECT_TAIL):
        return verdict("unsure", f"{slowdown}, which could be chance")
    if lack := _lack_of_hosts(kind, is_quiet, given_up, terms):
        return verdict(*lack)
    if gap:
        return verdict("unsure", gap)
    if rises:
        return verdict("fine", rises[0].words)
    lacks_tails = canary.tails and stable.traffic and not any(each.percentile for each in slowdowns)
    return verdict("fine", "there are no tails to compare" if lacks_tails else "")


def _describe_fallen(kind: HardwareClass) -> str:
    if kind.down:
        return f"the service died on {plural(kind.down, 'host')}, and has not started again"
    return f"{plural(kind.fallen, 'host')} went silent after a crash or a refusal"


def _lack_of_hosts(
    kind: HardwareClass, is_quiet: bool, given_up: int, terms: Terms
) -> tuple[str, str] | None:
    """Return the status and its reason, where too few of a class's hosts tell of the canary."""
    unusable = describe_unusable(kind.unusable)
    if is_quiet:
        return (
            "silent",
            f"{plural(kind.silent, 'host')} took the canary, and no service there has reported since",
        )
    if not kind.hosts:
        return "untested", f"it has no usable report ({unusable})"
    if (unreadable := kind.unusable[MALFORMED]) > _MOST_SILENT * (unreadable + kind.canary.hosts):
        return "untested", f"{plural(unreadable, 'report')} cannot be read, and any may be a canary's"
    # A small class needs all the hosts that it has left, but those cannot speak for many that are gone.
    known = kind.hosts + kind.unusable.total()
    needed = min(terms.min_reports, max(min(kind.hosts, known - given_up), math.ceil(known / 2)))
    if needed > kind.canary.hosts - kind.down:
        others = f" (other reports: {unusable})" if unusable else ""
        return "too_few", f"it needs {plural(needed, 'host')} with a service on the canary{others}"
    if not (kind.stable.hosts or kind.earlier.hosts):
        return "too_few", "no host has reported a service on the stable release"
    return None
