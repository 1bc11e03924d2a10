"""Times sessions in their processes: one alone, or two in alternating blocks.

Machines drift by 20% within seconds, so only blocks that ran side by side are compared.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from policy_engine.measure import figures
from policy_engine.measure.child import Child
from policy_engine.measure.figures import Block
from policy_engine.policy.plan import Measure, Require

BLOCK = 0.02
QUOTA_BLOCK = 0.3  # three default quota periods; a shorter block would hide the throttling
_FEWEST_ROUNDS = 3
# The most rounds in a race, and the seconds after which no further round starts.
_EFFORT = {"rapid": (10, 1.0), "normal": (30, 4.0), "exhaustive": (80, 20.0)}


class Runner(NamedTuple):
    child: Child
    first_pass: float  # seconds; the only estimate of its pace before it has run a block


class Track(NamedTuple):
    """The conditions of every race in one decision."""

    measure: Measure
    require: Require
    block: float

    @property
    def _needs_tail(self) -> bool:
        return self.measure.objective == "p95" or self.require.max_p95 is not None

    def solo(self, runner: Runner, deadline: float, thorough: bool) -> list[Block]:
        """`thorough` where these blocks will be compared with others, or held to a limit."""
        thorough = thorough or self._needs_tail or self.require.max_latency is not None
        blocks: list[Block] = []
        started = time.monotonic()
        while True:
            blocks.append(self._block(runner, blocks, deadline))
            enough = not thorough and len(blocks) >= _FEWEST_ROUNDS
            if enough or self._is_over(len(blocks), started, deadline):
                return blocks

    def duel(
        self, challenger: Runner, leader: Runner, borders: Sequence[float], deadline: float, grace: float
    ) -> tuple[list[Block], list[Block]]:
        """`borders` are the ratios at which the outcome changes. The leader may answer until `grace`."""
        ours: list[Block] = []
        theirs: list[Block] = []
        turns = [(challenger, ours, deadline), (leader, theirs, grace)]
        started = time.monotonic()
        while True:
            for runner, blocks, limit in turns:
                blocks.append(self._block(runner, blocks, limit))
            ratios = figures.paired_ratios(ours, theirs, self.measure.objective)
            if self.measure.objective == "memory":  # time only matters to the limits
                decided = len(ratios) >= _FEWEST_ROUNDS and self.require.min_speedup is None
            else:
                decided = figures.is_settled(ratios, borders)
            if (
                (figures.is_hopeless(ratios, borders) and self.measure.objective != "memory")
                or (decided and not self._needs_tail)
                or self._is_over(len(ratios), started, deadline)
            ):
                return ours, theirs

    def _is_over(self, rounds: int, started: float, deadline: float) -> bool:
        most_rounds, seconds = _EFFORT[self.measure.effort]
        now = time.monotonic()
        no_room = now + 2 * (now - started) / rounds > deadline
        return no_room or rounds >= most_rounds or (rounds >= _FEWEST_ROUNDS and now - started > seconds)

    def _block(self, runner: Runner, earlier: Sequence[Block], deadline: float) -> Block:
        seconds = self.block
        pace = earlier[-1].cost("throughput") if earlier else runner.first_pass
        concurrency = self.measure.concurrency if self.measure.objective == "throughput" else 1
        if concurrency > 1:  # long enough that the threads overlap for most of it
            seconds = max(seconds, 3 * concurrency * pace)
        wake = pace < seconds or not earlier
        block: Block = runner.child.call(deadline, "time_block", seconds, concurrency, wake)
        runner.child.silence()
        return block
