"""How the canaries of one hardware class differ from its stable hosts. Pure."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from policy_engine.fleet import statistics
from policy_engine.fleet.ends import PLAIN_LOOP, Ends
from policy_engine.fleet.groups import PERCENTILES, REFUSING, Subject, Tails
from policy_engine.fleet.survey import HardwareClass

TRAFFIC, TRIALS = "traffic", "trials"
_ENOUGH_STABLE = 3  # hosts with traffic; with fewer, the canaries' own earlier traffic is added
_PLAIN_RATIO = 5.0  # past this on every canary's traffic, it needs no proof
_PLAIN_RISE, _SUSPECT_RISE, _SUSPECT_LOOPS = 0.5, 0.2, 0.05  # shares of the hosts
_TYPICAL_SPREAD, _TAIL_SPREAD = 0.05, 0.5  # the least by which like hosts differ
_JITTER = 0.1  # milliseconds; a tail that grows by less tells of the scheduler


class Slowdown(NamedTuple):
    """One of a model's times, on the canaries against the stable hosts."""

    ratio: float
    chance: float
    model: str
    source: str
    percentile: int  # 0 for the typical run
    canary_ms: float
    stable_ms: float
    is_plain: bool = False

    @property
    def is_jitter(self) -> bool:
        return bool(self.percentile) and self.canary_ms - self.stable_ms < _JITTER

    @property
    def measure(self) -> str:
        return f"p{self.percentile}" if self.percentile else self.source

    def __str__(self) -> str:
        if self.percentile:
            return f"the {self.percentile}th percentile of {self.model} takes {self.ratio:.2f} times as long"
        where = "in trials" if self.source == TRIALS else "on real traffic"
        return f"{self.model} takes {self.ratio:.2f} times as long {where}"


class Rise(NamedTuple):
    """A fault that the canaries have more often."""

    points: float
    is_proved: bool
    is_suspect: bool  # too large to promote, though it is not proved
    is_new: bool  # no stable host has it
    words: str

    @property
    def is_alarming(self) -> bool:
        """Whether it is too large to try on more hosts."""
        return self.is_new and self.points > _SUSPECT_RISE


def slowdowns(kind: HardwareClass) -> Iterator[Slowdown]:
    """Compare real traffic, and trials for the models that have none."""
    canary, stable, with_traffic = kind.canary, kind.stable, set()
    for subject, ours in canary.traffic.items():
        if theirs := _or_earlier(stable.traffic.get(subject, []), kind.earlier.traffic.get(subject, [])):
            with_traffic.add(subject[0])
            # No test can convict a lone canary, and an alarming one is never given company.
            is_plain = min(ours) > _PLAIN_RATIO * median(theirs)
            yield _compare(ours, theirs, subject[0], TRAFFIC)._replace(is_plain=is_plain)
    for subject in canary.tails:
        if tail := _compare_tails(kind, subject):
            yield tail
    for subject, measured in canary.trials.items():
        # Two trials of the same settings differ only by noise.
        usual = stable.usual_way(subject[0])
        ours = [latency for way, latency in measured.values() if way is None or way != usual]
        if ours and subject in stable.trials and subject[0] not in with_traffic:
            theirs = [latency for _, latency in stable.trials[subject].values()]
            yield _compare(ours, theirs, subject[0], TRIALS)


def rises(kind: HardwareClass, level: float) -> Iterator[Rise]:
    canary, stable = kind.canary, kind.stable
    of_stable = max(stable.hosts, kind.earlier.hosts)
    for fault, bad in canary.faults.items():
        were_bad = min(of_stable, stable.faults[fault] + kind.earlier.faults[fault])
        cause = f" ({canary.causes.most_common(1)[0][0]})" if fault == REFUSING else ""
        if rise := _rise(fault + cause, bad, canary.hosts, were_bad, of_stable, level):
            # No test can convict a class of three, so half of its canaries going wrong is enough.
            is_plain = bad >= min(2, kind.hosts) and rise.points >= _PLAIN_RISE
            yield rise._replace(is_proved=rise.is_proved or is_plain)
    yield from _rises_in_ends(kind.ends, level)


def _rises_in_ends(ends: Ends, level: float) -> Iterator[Rise]:
    """Compare the services' ends.

    A restart by SIGTERM looks like a death. So one end never convicts, and two only beside stable hosts.
    """
    for bar, bad in ends.reached.items():
        if not (rise := _rise(str(bar), bad, ends.canaries, ends.alike[bar], ends.stable, level)):
            continue
        is_loop = bar.least >= PLAIN_LOOP
        if bar.least > 1:
            is_plain = rise.points >= _PLAIN_RISE and (bad > 1 or (is_loop and bar.is_abnormal))
            yield rise._replace(
                is_proved=(rise.is_proved or is_plain) and (is_loop or ends.stable > 0),
                is_suspect=rise.points >= _SUSPECT_LOOPS or (rise.is_new and (is_loop or bad > 1)),
            )
        elif bad > 1:
            yield rise._replace(is_proved=False)


def _rise(fault: str, bad: int, canaries: int, were_bad: int, stable: int, level: float) -> Rise | None:
    if (points := bad / canaries - were_bad / max(1, stable)) <= 0:
        return None
    chance = statistics.at_any_look(statistics.more_often(bad, canaries, were_bad, stable), canaries, stable)
    against = f", against {were_bad} of {stable} stable" if stable else ""
    words = f"{bad} of {canaries} canaries {fault}{against}"
    return Rise(points, chance < level, points > _SUSPECT_RISE, not were_bad, words)


def gaps(kind: HardwareClass, compared: set[str]) -> Iterator[str]:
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


def _compare_tails(kind: HardwareClass, subject: Subject) -> Slowdown | None:
    """Compare the highest percentile for which both sides have the runs."""
    groups = kind.canary, kind.stable, kind.earlier
    for percent in PERCENTILES:
        ours, stable, earlier = (group.tails.get(subject, Tails()).milliseconds[percent] for group in groups)
        if ours and (theirs := _or_earlier(stable, earlier)):
            is_plain = len(ours) > 1 and min(ours) > _PLAIN_RATIO * max(theirs)
            return _compare(ours, theirs, subject[0], TRAFFIC, percent)._replace(is_plain=is_plain)
    return None


def _compare(ours: list[float], theirs: list[float], model: str, source: str, percent: int = 0) -> Slowdown:
    ratio, chance = statistics.slowdown(ours, theirs, _TAIL_SPREAD if percent else _TYPICAL_SPREAD)
    chance = statistics.at_any_look(chance, len(ours), len(theirs))
    return Slowdown(
        ratio, chance, model, source, percent, statistics.typical(ours), statistics.typical(theirs)
    )


def _or_earlier(stable: list[float], earlier: list[float]) -> list[float]:
    return stable if len(stable) >= _ENOUGH_STABLE else stable + earlier
