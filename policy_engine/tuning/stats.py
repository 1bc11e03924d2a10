"""What a trial observes, and the statistics of it. Pure."""

import math
import operator
from collections.abc import Iterable, Sequence
from itertools import repeat
from statistics import fmean, median
from typing import NamedTuple

TIE = 0.03  # a variant must gain this much to replace what it varies
_HOPELESS = {2: 2.0, 3: 1.2}  # by rounds: how far behind every one of them must be
_DISTURBED = 0.15  # the share of its CPU time that a block may lose
_LEAST_ROUNDS = 6
_CONFIDENCE = 2.5  # standard errors
_MAD_TO_STANDARD_ERROR = 1.4826 * 1.2533  # of a median, under normal noise


class Placement(NamedTuple):
    taken: dict[str, int]  # nodes off the CPU provider, by operator
    left: dict[str, int]
    own: int  # nodes on the candidate's first provider
    pieces: int  # ORT's entries off the CPU: partitions, or single nodes where the provider compiles nothing
    by_name: dict[str, bool] | None  # in the second case, whether each node left the CPU

    @property
    def coverage(self) -> float:
        taken = sum(self.taken.values())
        return taken / max(1, taken + sum(self.left.values()))


class Block(NamedTuple):
    """A short stretch of runs. A pass runs every feed once, and holds the seconds of each."""

    passes: list[tuple[float, ...]]
    wall: float
    cpu: float
    waited: float = 0.0  # seconds that its threads were ready to run, and had no CPU
    weights: tuple[float, ...] | None = None  # how much each feed counts, if not once

    def is_disturbed(self, cores: float) -> bool:
        """Return whether others kept it off the CPU. One that used all its cores only waited for itself."""
        lost = self.waited / max(self.waited + self.cpu, self.wall)
        return min(lost, 1 - self.cpu / (self.wall * cores)) > _DISTURBED

    def weigh(self, times: Sequence[float]) -> float:
        """Return the sum of a time for each feed."""
        return math.fsum(map(operator.mul, times, self.weights or repeat(1)))

    def cost(self, objective: str) -> float:
        latency = fmean(map(self.weigh, self.passes))
        spent = {"cpu_time": max(self.cpu, 1e-9), "throughput": self.wall}.get(objective)
        return latency if spent is None else spent * latency / sum(map(sum, self.passes))


def latencies(blocks: Sequence[Block]) -> list[float]:
    """The mean of each feed. The median over blocks drops the moments when the machine was busy."""
    means = [[fmean(times) for times in zip(*block.passes, strict=True)] for block in blocks]
    return [median(feed) for feed in zip(*means, strict=True)]


def p95s(blocks: Sequence[Block]) -> list[float]:
    passes = [each for block in blocks for each in block.passes]
    return [quantile(sorted(feed), 0.95) for feed in zip(*passes, strict=True)]


def distribution(blocks: Sequence[Block], points: int = 40) -> list[float]:
    ordered = sorted(block.weigh(each) for block in blocks for each in block.passes)
    return [quantile(ordered, (point + 0.5) / points) for point in range(points)]


def quantile(ordered: Sequence[float], share: float) -> float:
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)]


def paired_ratios(ours: Sequence[Block], theirs: Sequence[Block], objective: str) -> list[float]:
    return [one.cost(objective) / other.cost(objective) for one, other in zip(ours, theirs, strict=True)]


def ratio(
    ours: Sequence[Block], theirs: Sequence[Block], objective: str, paired: bool, par: float | None = None
) -> float:
    """Return our cost over theirs. One that is under `par` only by luck is raised to that."""
    if objective == "p95":
        return ours[0].weigh(p95s(ours)) / theirs[0].weigh(p95s(theirs))
    if paired:
        ratios = paired_ratios(ours, theirs, objective)
        return par if par and _may_be_luck(ratios, par) else median(ratios)
    return median(each.cost(objective) for each in ours) / median(each.cost(objective) for each in theirs)


def is_hopeless(ratios: Sequence[float], borders: Iterable[float]) -> bool:
    behind = min(ratios) / max(borders)
    return any(len(ratios) >= rounds and behind > factor for rounds, factor in _HOPELESS.items())


def is_settled(ratios: Sequence[float], borders: Iterable[float]) -> bool:
    """Whether more rounds could still move the median across a ratio at which the outcome changes."""
    return len(ratios) >= _LEAST_ROUNDS and all(_is_clear_of(border, ratios) for border in borders)


def _may_be_luck(ratios: Sequence[float], par: float) -> bool:
    """Whether it is ahead of `par`, but not in every round, and by no more than the rounds' spread."""
    return median(ratios) < par <= max(ratios) and not _is_clear_of(par, ratios)


def _is_clear_of(border: float, ratios: Sequence[float]) -> bool:
    logs = [math.log(each) for each in ratios]
    middle = median(logs)
    spread = median(abs(each - middle) for each in logs)
    # A few rounds can agree by luck, so their spread is never trusted below 2%.
    doubt = _CONFIDENCE * _MAD_TO_STANDARD_ERROR * max(spread, 0.02) / math.sqrt(len(logs))
    return abs(math.log(border) - middle) > doubt
