"""Timed blocks of runs, their statistics, and when there are enough of them. Pure."""

import math
import operator
from collections.abc import Sequence
from itertools import repeat
from statistics import fmean, median
from typing import NamedTuple

TIE = 0.03  # a smaller gain is no gain
_DISTURBED = 0.15  # the share of its CPU time that a block may lose to other processes
_FEWEST_ROUNDS = 3


class Block(NamedTuple):
    """A short stretch of runs. A pass runs every feed once, and holds the seconds of each."""

    passes: list[tuple[float, ...]]
    wall: float
    cpu: float
    waited: float = 0.0  # seconds that its threads were ready to run, and had no CPU
    others: float = math.inf  # the CPU seconds of other processes on its cores, to within a clock tick
    weights: tuple[float, ...] | None = None  # how much each feed counts, if not once

    def has_waited(self, cores: float) -> bool:
        """Return whether it was kept off the CPU. One that used all its cores only waited for itself."""
        lost = self.waited / max(self.waited + self.cpu, self.wall)
        return min(lost, 1 - self.cpu / (self.wall * cores)) > _DISTURBED

    def weigh(self, times: Sequence[float]) -> float:
        """Return the sum of a time for each feed."""
        return math.fsum(map(operator.mul, times, self.weights or repeat(1)))

    def cost(self, objective: str) -> float:
        latency = fmean(map(self.weigh, self.passes))
        spent = {"cpu_time": max(self.cpu, 1e-9), "throughput": self.wall}.get(objective)
        return latency if spent is None else spent * latency / sum(map(sum, self.passes))


class Rounds(NamedTuple):
    """Blocks of two sessions, which took turns."""

    ours: list[Block]
    theirs: list[Block]
    is_disturbed: bool = False

    def ratios(self, objective: str) -> list[float]:
        pairs = zip(self.ours, self.theirs, strict=True)
        return [one.cost(objective) / other.cost(objective) for one, other in pairs]

    def undisturbed(self, cores: float) -> "Rounds":
        """Return the rounds in which neither waited for a CPU. Where those are too few, return all."""
        pairs = zip(self.ours, self.theirs, strict=True)
        calm = [
            (one, other) for one, other in pairs if not (one.has_waited(cores) or other.has_waited(cores))
        ]
        if len(calm) >= min(_FEWEST_ROUNDS, len(self.ours) / 2):
            return Rounds([one for one, _ in calm], [other for _, other in calm])
        # On an idle machine too, the kernel can leave two threads on one core for a while.
        blocks = [*self.ours, *self.theirs]
        others = sum(block.others for block in blocks) / sum(block.wall for block in blocks)
        return self._replace(is_disturbed=others > _DISTURBED)


class SequentialMedianTest(NamedTuple):
    """Stops a comparison once more rounds could not move its median ratio across any of the borders."""

    borders: Sequence[float]  # the ratios at which the outcome changes
    least_rounds: int = 6
    standard_errors: float = 2.5
    least_spread: float = 0.02  # a few rounds can agree by luck

    def is_decided(self, ratios: Sequence[float]) -> bool:
        if len(ratios) < self.least_rounds:
            return False
        logs = [math.log(ratio) for ratio in ratios]
        middle = median(logs)
        spread = max(self.least_spread, median(abs(value - middle) for value in logs))
        standard_error = 1.4826 * 1.2533 * spread / math.sqrt(len(logs))  # of a median, under normal noise
        doubt = self.standard_errors * standard_error
        return all(abs(math.log(border) - middle) > doubt for border in self.borders)

    def is_hopeless(self, ratios: Sequence[float]) -> bool:
        """Return whether every round was so far behind that two or three are enough."""
        behind = min(ratios) / max(self.borders)
        return (len(ratios) >= 2 and behind > 2) or (len(ratios) >= 3 and behind > 1.2)


def latencies(blocks: Sequence[Block]) -> list[float]:
    """Return the mean of each feed. The median over blocks drops the moments when the machine was busy."""
    means = [[fmean(times) for times in zip(*block.passes, strict=True)] for block in blocks]
    return [median(feed) for feed in zip(*means, strict=True)]


def p95s(blocks: Sequence[Block]) -> list[float]:
    passes = [times for block in blocks for times in block.passes]
    return [quantile(sorted(feed), 0.95) for feed in zip(*passes, strict=True)]


def distribution(blocks: Sequence[Block], points: int = 40) -> list[float]:
    ordered = sorted(block.weigh(times) for block in blocks for times in block.passes)
    return [quantile(ordered, (point + 0.5) / points) for point in range(points)]


def quantile(ordered: Sequence[float], share: float) -> float:
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)]


def relative_cost(rounds: Rounds, objective: str, took_turns: bool) -> float:
    """Return our cost over theirs."""
    ours, theirs, _ = rounds
    if objective == "p95":
        return ours[0].weigh(p95s(ours)) / theirs[0].weigh(p95s(theirs))
    if took_turns:
        return median(rounds.ratios(objective))
    return median(block.cost(objective) for block in ours) / median(block.cost(objective) for block in theirs)
