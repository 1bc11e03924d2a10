"""The verdicts of a comparison, on answers and on latency. Pure."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median, stdev
from typing import Any, NamedTuple

from policy_engine.tuning.accuracy import Outputs, RightAnswer
from policy_engine.tuning.judge import Judge
from policy_engine.tuning.stats import Rounds, latencies
from policy_engine.wording import describe_bound, describe_figures

PASSED, FAILED, INCONCLUSIVE, SKIPPED = "passed", "failed", "inconclusive", "skipped"
# Student's t for 99% on both sides, by the number of pairs of processes.
_T = {4: 5.84, 5: 4.60, 6: 4.03, 7: 3.71, 8: 3.50, 9: 3.36, 10: 3.25, 11: 3.17, 12: 3.11}
FEWEST_PAIRS, MOST_PAIRS = min(_T), max(_T)
_LEAST_SPREAD = 0.01  # a few pairs can agree by luck


class Check(NamedTuple):
    """One question's answer."""

    status: str
    reason: str
    figures: Mapping[str, Any] = {}

    def to_dict(self) -> dict[str, Any]:
        return {"status": self.status, "reason": self.reason, **self.figures}


def overall(*checks: Check) -> str:
    statuses = {check.status for check in checks}
    return FAILED if FAILED in statuses else PASSED if statuses - {SKIPPED} == {PASSED} else INCONCLUSIVE


def check_answers(judge: Judge, rights: Sequence[RightAnswer], answers: Sequence[Outputs]) -> Check:
    """Hold the new answers to the old, as a trial's are held to plain ORT's."""
    if not judge.bound.check:
        return Check(SKIPPED, "the bound is `accuracy: false`")
    old, new = list(rights[0].outputs), list(answers[0])
    if old != new:  # a caller may take them by position
        return Check(FAILED, f"its outputs are {new}, and were {old}")
    verdict, bound = judge.verdict(rights, answers), describe_bound(judge.bound._asdict())
    figures = {name: value for name, value in verdict._asdict().items() if name not in ("fault", "shortage")}
    if verdict.shortage:
        return Check(INCONCLUSIVE, f"too few samples: {verdict.fault}", figures)
    if verdict.fault:
        return Check(FAILED, f"{verdict.fault} ({bound})", figures)
    random = {name for right in rights for name in right.random if name in (judge.bound.outputs or old)}
    if random:
        remedy = "Bound the others with `outputs`, or give `--accuracy false`"
        return Check(
            INCONCLUSIVE, f"the old model's {min(random)!r} varies from run to run. {remedy}", figures
        )
    shown = figures if judge.bound.is_budget else {"max_error": verdict.max_error}
    return Check(PASSED, f"within {bound}: {describe_figures(shown)}", figures)


def pass_times(rounds: Rounds, groups: int, cores: float) -> tuple[float, float] | None:
    """Return our seconds and theirs for all samples, or None on a busy machine. The groups took turns."""
    calm = rounds.undisturbed(cores)
    if calm.is_disturbed or 2 * len(calm.ours) < len(rounds.ours):
        return None
    ours = theirs = 0.0
    for group in range(groups):
        own = Rounds(rounds.ours[group::groups], rounds.theirs[group::groups]).undisturbed(cores)
        seconds = sum(latencies(own.theirs))
        ours, theirs = ours + seconds * median(own.ratios("latency")), theirs + seconds
    return ours, theirs


def check_latency(ratios: Sequence[float], max_slowdown: float) -> Check:
    """Judge the new latency over the old, from one ratio for each undisturbed pair of processes."""
    if len(ratios) < FEWEST_PAIRS:
        return Check(INCONCLUSIVE, "other processes kept the CPU busy")
    logs = list(map(math.log, ratios))
    reach = _T[len(logs)] * max(stdev(logs), _LEAST_SPREAD) / math.sqrt(len(logs))
    low, ratio, high = (math.exp(fmean(logs) + side * reach) for side in (-1, 0, 1))
    if high <= 1 + max_slowdown:
        status, relation = PASSED, "within"
    elif low > 1 + max_slowdown:
        status, relation = FAILED, "over"
    else:
        status, relation = INCONCLUSIVE, "too near to tell from"
    found = f"{ratio:.2f} times the old (99% interval {low:.2f} to {high:.2f})"
    figures = {"ratio": ratio, "interval": [low, high], "pairs": len(ratios)}
    return Check(status, f"{found}, {relation} the limit of {1 + max_slowdown:g}", figures)
