"""Times sessions in their processes: one alone, or two in alternating blocks.

Machines drift by 20% within seconds, so only blocks that ran side by side are compared.
"""

import time
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from policy_engine.model.timed_feeds import Timed
from policy_engine.tuning import stats
from policy_engine.tuning.stats import Block
from policy_engine.tuning.worker import Child
from policy_engine.types.plan import Measure, Require

BLOCK = 0.02
QUOTA_BLOCK = 0.3  # three default quota periods; a shorter block would hide the throttling
_TICKING_BLOCK = 0.5  # 32 steps of the clock that counts CPU time on Windows
_FEWEST_ROUNDS = 3
_SHORTEST_WIN = 1.0  # seconds; one core of a shared host can be 40% faster than another for less than that
_DISTURBED_ROUNDS = 8  # after these, the machine is busy and not just interrupted
_CLEAR_ROUNDS = 10
_BACKGROUND_PATIENCE = 15.0  # seconds
_QUOTA_REST = 3  # blocks' worth of sleep after each, since priority does not protect a service's quota
# The most rounds in a race, and the seconds after which no further round starts.
_EFFORT = {"rapid": (10, 1.0), "normal": (30, 4.0), "exhaustive": (80, 20.0)}


def block_seconds(objective: str, facts: Mapping[str, object]) -> float:
    """Return how long a session runs before the other has its turn."""
    if objective == "cpu_time" and facts.get("os.name") == "windows":
        return _TICKING_BLOCK
    return QUOTA_BLOCK if "cpu.quota" in facts else BLOCK


def cores_of(facts: Mapping[str, object]) -> float:
    """Return how many CPUs' worth of time a session can use."""
    return float(str(facts.get("cpu.quota", facts.get("cpu.usable", 1))))


class Runner(NamedTuple):
    """A child whose session has answered once."""

    child: Child
    first_pass: float  # seconds; the only estimate of its pace before it has run a block


class Race(NamedTuple):
    """The blocks that count: those of the undisturbed rounds, or all where too few were."""

    ours: list[Block]
    theirs: list[Block]  # the leader's, round by round
    disturbed: bool
    is_clear: bool = False  # though disturbed, so many rounds agree that the outcome is in no doubt


class Track(NamedTuple):
    """The conditions of every race in one decision."""

    measure: Measure
    require: Require
    block: float
    cores: float
    timed: Timed
    background: bool

    @property
    def _needs_tail(self) -> bool:
        return self.measure.objective == "p95" or self.require.max_p95 is not None

    def solo(self, runner: Runner, deadline: float, thorough: bool) -> Race:
        """Time one session: `thorough` where its blocks will be compared with others, or held to a limit."""
        thorough = thorough or self._needs_tail or self.require.max_latency is not None
        blocks: list[Block] = []
        started = time.monotonic()
        while True:
            blocks.append(self._block(runner, blocks, deadline))
            race = self._counted(blocks, blocks)
            enough = not thorough and len(race.ours) >= _FEWEST_ROUNDS
            done = len(blocks) >= _DISTURBED_ROUNDS if race.disturbed else enough
            if done or self._is_over(len(blocks), started, deadline):
                return race

    def duel(
        self, challenger: Runner, leader: Runner, borders: Sequence[float], deadline: float, grace: float
    ) -> Race:
        """Time two sessions until their ratio is clear of `borders`. The leader may answer until `grace`."""
        ours: list[Block] = []
        theirs: list[Block] = []
        turns = [(challenger, ours, deadline), (leader, theirs, grace)]
        started = time.monotonic()
        while True:
            for runner, blocks, limit in turns:
                blocks.append(self._block(runner, blocks, limit))
            race = self._counted(ours, theirs)
            if not race.disturbed:
                done = self._is_decided(race, borders) or self._is_over(len(race.ours), started, deadline)
            elif self.background:  # it waits for the gaps between a service's requests
                race = race._replace(is_clear=len(ours) >= _CLEAR_ROUNDS and self._is_decided(race, borders))
                patience = min(started + _BACKGROUND_PATIENCE, (started + deadline) / 2)
                done = race.is_clear or time.monotonic() > patience
            else:
                done = len(ours) >= _DISTURBED_ROUNDS or self._is_over(len(ours), started, deadline)
            if done:
                return race

    def _counted(self, ours: list[Block], theirs: list[Block]) -> Race:
        rounds = zip(ours, theirs, strict=True)
        calm = [pair for pair in rounds if not any(block.is_disturbed(self.cores) for block in pair)]
        if len(calm) < min(_FEWEST_ROUNDS, len(ours) / 2):
            return Race(ours, theirs, disturbed=True)
        return Race([pair[0] for pair in calm], [pair[1] for pair in calm], disturbed=False)

    def _is_decided(self, race: Race, borders: Sequence[float]) -> bool:
        ratios = stats.paired_ratios(race.ours, race.theirs, self.measure.objective)
        if self.measure.objective == "memory":  # time only matters to the limits
            return len(ratios) >= _FEWEST_ROUNDS and self.require.min_speedup is None and not self._needs_tail
        settled = stats.is_settled(ratios, borders) and not self._needs_tail
        is_brief = sum(block.wall for block in (*race.ours, *race.theirs)) < _SHORTEST_WIN
        is_early_lead = is_brief and median(ratios) < max(borders)
        return (settled and not is_early_lead) or stats.is_hopeless(ratios, borders)

    def _is_over(self, rounds: int, started: float, deadline: float) -> bool:
        most_rounds, seconds = _EFFORT[self.measure.effort]
        now = time.monotonic()
        no_room = now + 2 * (now - started) / rounds > deadline
        return no_room or rounds >= most_rounds or (rounds >= _FEWEST_ROUNDS and now - started > seconds)

    def _block(self, runner: Runner, earlier: Sequence[Block], deadline: float) -> Block:
        seconds = self.block
        pace = earlier[-1].wall / len(earlier[-1].passes) if earlier else runner.first_pass
        concurrency = self.measure.concurrency if self.measure.objective == "throughput" else 1
        if concurrency > 1:  # long enough that the threads overlap for most of it
            seconds = max(seconds, 3 * concurrency * pace)
        wake = pace < seconds or not earlier
        block: Block = runner.child.call(
            deadline, "time_block", self.timed.indices, seconds, concurrency, wake
        )
        runner.child.silence()
        if self.background and self.block == QUOTA_BLOCK:
            time.sleep(_QUOTA_REST * block.wall)
        return block._replace(weights=self.timed.weights)
