"""Times sessions in their workers: one alone, or two in alternating blocks.

Machines drift by 20% within seconds, so only blocks that ran side by side are compared.
"""

import time
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from policy_engine.model.timed_feeds import Timed
from policy_engine.tuning import worker_calls
from policy_engine.tuning.stats import Block, Rounds, SequentialMedianTest
from policy_engine.tuning.worker import Deadline, Worker
from policy_engine.types.declarations import Facts
from policy_engine.types.plan import Measure, Require

SHORTEST_WIN = 1.0  # seconds; one core of a shared host can be 40% faster than another for less than that
_BLOCK = 0.02  # seconds
_QUOTA_BLOCK = 0.3  # three default quota periods; a shorter block would hide the throttling
_TICKING_BLOCK = 0.5  # 32 steps of the clock that counts CPU time on Windows
_MEMORY_POLL = 0.25  # longer than most blocks, which a poll would disturb
_FEWEST_ROUNDS = 3
_DISTURBED_ROUNDS = 8  # after these, the machine is busy and not just interrupted
_BACKGROUND_PATIENCE = 15.0  # seconds
_QUOTA_REST = 3  # blocks' worth of sleep after each, since priority does not protect a service's quota
# The most rounds in a comparison, and the seconds after which no further round starts.
_EFFORT = {"rapid": (10, 1.0), "normal": (30, 4.0), "exhaustive": (80, 20.0)}


class Runner(NamedTuple):
    """A worker whose session has answered once."""

    worker: Worker
    first_pass: float  # seconds; the only estimate of its pace before it has run a block
    deadline: Deadline


class Timer(NamedTuple):
    """The terms on which the sessions of one decision are timed."""

    measure: Measure
    require: Require
    facts: Facts
    timed: Timed
    background: bool  # beside a service, which disturbs most blocks

    @property
    def block_seconds(self) -> float:
        """How long a session runs before the other has its turn."""
        if self.measure.objective == "cpu_time" and self.facts.get("os.name") == "windows":
            return _TICKING_BLOCK
        return _QUOTA_BLOCK if "cpu.quota" in self.facts else _BLOCK

    @property
    def cores(self) -> float:
        return float(str(self.facts.get("cpu.quota", self.facts.get("cpu.usable", 1))))

    @property
    def _needs_tail(self) -> bool:
        return self.measure.objective == "p95" or self.require.max_p95 is not None

    def time_alone(self, runner: Runner, thorough: bool) -> Rounds:
        """Time one session: `thorough` where its blocks will be compared with others, or held to a limit."""
        thorough = thorough or self._needs_tail or self.require.max_latency is not None
        blocks: list[Block] = []
        started = time.monotonic()
        while True:
            blocks.append(self._block(runner, blocks))
            rounds = Rounds(blocks, blocks).undisturbed(self.cores)
            enough = not thorough and len(rounds.ours) >= _FEWEST_ROUNDS
            done = len(blocks) >= _DISTURBED_ROUNDS if rounds.is_disturbed else enough
            if done or self._is_over(len(blocks), started, runner.deadline):
                return rounds

    def compare(
        self, ours: Runner, theirs: Runner, borders: Sequence[float], shortest_win: float = 0
    ) -> Rounds:
        """Time two sessions until their ratio is clear of `borders`. A win takes `shortest_win` seconds."""
        every, test, started = Rounds([], []), SequentialMedianTest(borders), time.monotonic()
        while True:
            every.ours.append(self._block(ours, every.ours))
            every.theirs.append(self._block(theirs, every.theirs))
            rounds, count = every.undisturbed(self.cores), len(every.ours)
            if not rounds.is_disturbed:
                done = self._is_decided(rounds, test, shortest_win)
                done = done or self._is_over(len(rounds.ours), started, ours.deadline)
            elif self.background:  # it waits for the gaps between a service's requests
                done = time.monotonic() > min(
                    started + _BACKGROUND_PATIENCE, (started + ours.deadline.time) / 2
                )
            else:
                done = count >= _DISTURBED_ROUNDS or self._is_over(count, started, ours.deadline)
            if done:
                return rounds

    def _is_decided(self, rounds: Rounds, test: SequentialMedianTest, shortest_win: float) -> bool:
        ratios = rounds.ratios(self.measure.objective)
        if self.measure.objective == "memory":  # time only matters to the limits
            return len(ratios) >= _FEWEST_ROUNDS and self.require.min_speedup is None and not self._needs_tail
        is_brief = sum(block.wall for block in (*rounds.ours, *rounds.theirs)) < shortest_win
        is_early_lead = is_brief and median(ratios) < max(test.borders)
        return test.is_hopeless(ratios) or (
            test.is_decided(ratios) and not (self._needs_tail or is_early_lead)
        )

    def _is_over(self, rounds: int, started: float, deadline: Deadline) -> bool:
        most_rounds, seconds = _EFFORT[self.measure.effort]
        now = time.monotonic()
        no_room = now + 2 * (now - started) / rounds > deadline.time
        return no_room or rounds >= most_rounds or (rounds >= _FEWEST_ROUNDS and now - started > seconds)

    def _block(self, runner: Runner, earlier: Sequence[Block]) -> Block:
        seconds = self.block_seconds
        pace = earlier[-1].wall / len(earlier[-1].passes) if earlier else runner.first_pass
        concurrency = self.measure.concurrency if self.measure.objective == "throughput" else 1
        if concurrency > 1:  # long enough that the threads overlap for most of it
            seconds = max(seconds, 3 * concurrency * pace)
        wake = pace < seconds or not earlier
        runner.worker.send(worker_calls.time_block, self.timed.indices, seconds, concurrency, wake)
        block: Block = runner.worker.receive(runner.deadline, _MEMORY_POLL)
        runner.worker.silence()
        if self.background and "cpu.quota" in self.facts:
            time.sleep(_QUOTA_REST * block.wall)
        return block._replace(weights=self.timed.weights)
