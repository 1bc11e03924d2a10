"""Runs one trial after another against the leader, with at most two sessions loaded."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from statistics import median
from typing import Any, NamedTuple

from policy_engine.errors import ModelError
from policy_engine.measure import accuracy, choice, figures
from policy_engine.measure.child import Child, TrialFault
from policy_engine.measure.feeds import Feed
from policy_engine.measure.figures import Block, Placement
from policy_engine.measure.jobs import Opened
from policy_engine.measure.race import BLOCK, QUOTA_BLOCK, Runner, Track
from policy_engine.measure.trial import Trial
from policy_engine.policy.declarations import Settings
from policy_engine.policy.plan import Accuracy, Candidate, Plan
from policy_engine.probing.inspection import count_segments
from policy_engine.runtime.options import CPU_ORT_NAME
from policy_engine.runtime.settings import BASELINE, Environment

TIE = 0.03  # a variant must gain this much to replace what it varies
_RANDOM_RUNS = 4  # to tell which sizes of a random output hold still
_MEMORY_MARGIN = 1.5  # another provider may need more than the baseline did


class Task(NamedTuple):
    """One model to measure."""

    model: str | bytes
    has_open_shapes: bool
    feeds: Sequence[Feed]
    expected: Sequence[Feed] | None
    plan: Plan
    environment: Environment
    plugins: Collection[str]  # the entry points that the children need
    deadline: float
    free_memory: Callable[[], int | None]
    progress: Callable[[str], None]


class Entry(NamedTuple):
    """One variant of a candidate."""

    candidate: Candidate
    settings: Settings


class ModelRejected(ModelError):
    """The baseline loaded the model, and raised on its inputs."""


class _Leader(NamedTuple):
    entry: Entry
    trial: Trial
    runner: Runner | None  # None where memory allows one session at a time
    blocks: list[Block]
    competes: bool


class _Loaded(NamedTuple):
    runner: Runner
    opened: Opened
    answers: list[dict[str, Any]]
    first_run: float


class Arena:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.references: list[accuracy.Reference] = []
        self.one_at_a_time = False
        self.lost: list[tuple[Entry, TrialFault]] = []  # leaders that failed after they had passed
        self._children: list[Child] = []
        self._spare: Child | None = None
        self._leader: _Leader
        self._baseline: _Leader
        throttled = "cpu.quota" in task.environment.facts
        self._track = Track(task.plan.measure, task.plan.require, QUOTA_BLOCK if throttled else BLOCK)

    def __enter__(self) -> "Arena":
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.close()

    def run_baseline(self, competing_as: Candidate | None) -> Trial:
        """Establish the reference outputs and the first leader. Raises TrialFault or ModelError."""
        task, deadline = self.task, self._trial_deadline()
        entry = Entry(competing_as or BASELINE, task.environment.untuned(BASELINE))
        child = self._spawn()
        opened = self._open_baseline(child, entry, deadline)
        try:
            loaded = self._warm_up(child, opened, deadline)
            self._learn_references(loaded, deadline)
        except TrialFault as fault:
            if fault.status == "failed":
                raise ModelRejected(fault.reason) from None
            raise
        memory, free = child.call(deadline, "peak_memory"), task.free_memory()
        self.one_at_a_time = free is not None and free < _MEMORY_MARGIN * memory
        blocks = self._track.solo(loaded.runner, deadline, thorough=self.one_at_a_time)
        trial = self._check(self._place(self._blank(entry), entry, opened.placement), entry, loaded)
        memory = child.call(deadline, "peak_memory")
        trial = self._with_figures(replace(trial, cost=1.0, speedup=1.0, memory_bytes=memory), blocks)
        competes = competing_as is not None and trial.status == "chosen"
        self._leader = self._baseline = _Leader(entry, trial, self._keep(loaded.runner), blocks, competes)
        return trial

    def attempt(self, entry: Entry, to_beat: float | None = None) -> Trial:
        """An entry that passes gets the status `chosen`. `to_beat` is the cost that a variant needs."""
        child = self._spawn()
        try:
            return self._attempt(child, entry, to_beat)
        except TrialFault as fault:
            if fault.child is child:
                return self._blank(entry, fault.status, self.explain(fault))
            child.close()
            self._replace_lost_leader(fault)
            return self.attempt(entry, to_beat)
        finally:
            if self._leader.runner is None or self._leader.runner.child is not child:
                child.close()

    def bound(self, entry: Entry) -> Accuracy:
        return entry.candidate.accuracy or self.task.plan.require.accuracy

    def _attempt(self, child: Child, entry: Entry, to_beat: float | None) -> Trial:
        deadline = self._trial_deadline()
        opened = self._open(child, entry, deadline)
        trial = self._place(self._blank(entry), entry, opened.placement)
        if trial.status != "chosen":
            return trial
        loaded = self._warm_up(child, opened, deadline)
        trial = self._check(trial, entry, loaded)
        if trial.status != "chosen":
            return trial
        leader, objective = self._leader, self.task.plan.measure.objective
        assert leader.trial.cost and leader.trial.speedup and leader.trial.memory_bytes
        if leader.runner:
            borders = self._borders(to_beat)
            ours, theirs = self._track.duel(
                loaded.runner, leader.runner, borders, deadline, self._grace(deadline)
            )
        else:
            ours, theirs = self._track.solo(loaded.runner, deadline, thorough=True), leader.blocks
        memory = child.call(deadline, "peak_memory")
        if objective == "memory":
            relative = memory / leader.trial.memory_bytes
        else:
            relative = figures.ratio(ours, theirs, objective, paired=leader.runner is not None)
        slowdown = figures.ratio(ours, theirs, "latency", paired=leader.runner is not None)
        cost = leader.trial.cost * relative
        trial = self._with_figures(
            replace(trial, cost=cost, speedup=leader.trial.speedup / slowdown, memory_bytes=memory), ours
        )
        stands = trial.status == "chosen" and (to_beat is None or cost < to_beat)
        if stands and (not leader.competes or relative < 1):
            if leader.runner:
                leader.runner.child.close()
            self._leader = _Leader(entry, trial, self._keep(loaded.runner), ours, competes=True)
        return trial

    def _borders(self, to_beat: float | None) -> list[float]:
        leader, plan = self._leader.trial, self.task.plan
        assert leader.cost and leader.speedup
        tolerated = 1 + plan.measure.tolerance
        borders = [1 / tolerated, tolerated] if to_beat is None else [to_beat / leader.cost]
        if plan.require.min_speedup:
            borders.append(leader.speedup / plan.require.min_speedup)
        return borders

    def _replace_lost_leader(self, fault: TrialFault) -> None:
        """The baseline takes over. Its own failure leaves only its old timings to compare with."""
        fault.child.close()
        fault.reason = self.explain(fault)
        baseline, lost = self._baseline, self._leader
        out_of_budget = fault.status == "timed_out" and time.monotonic() >= self.task.deadline
        if not out_of_budget:
            self.lost.append((lost.entry, fault))
        self._leader = baseline._replace(runner=None, competes=False)
        if lost.entry is not baseline.entry and not out_of_budget:
            child, deadline = self._spawn(), self._trial_deadline()
            try:
                loaded = self._warm_up(child, self._open(child, baseline.entry, deadline), deadline)
            except TrialFault:
                child.close()
                return
            child.silence()
            self._leader = baseline._replace(runner=loaded.runner)

    def _open(self, child: Child, entry: Entry, deadline: float) -> Opened:
        task = self.task
        launch = task.environment.launch(*entry)
        opened: Opened = child.call(deadline, "open_model", task.model, launch, task.plugins)
        self._await_spare(deadline)
        return opened

    def _open_baseline(self, child: Child, entry: Entry, deadline: float) -> Opened:
        try:
            return self._open(child, entry, deadline)
        except TrialFault as fault:
            if fault.status != "failed":
                raise
            help = "pass its operator library as `custom_ops`" if "not a registered" in fault.reason else None
            raise fault.error or ModelError(
                f"ONNX Runtime cannot load the model: {fault.reason}", help
            ) from None

    def _warm_up(self, child: Child, opened: Opened, deadline: float) -> _Loaded:
        answers, seconds = child.call(deadline, "answer", self.task.feeds)
        return _Loaded(Runner(child, sum(seconds)), opened, answers, seconds[0])

    def _learn_references(self, loaded: _Loaded, deadline: float) -> None:
        runs = [loaded.answers]
        for count in (1, _RANDOM_RUNS):
            runs += [
                self._warm_up(loaded.runner.child, loaded.opened, deadline).answers for _ in range(count)
            ]
            self.references = [
                accuracy.build_reference([run[index] for run in runs], expected)
                for index, expected in enumerate(self.task.expected or [{}] * len(self.task.feeds))
            ]
            if not any(reference.random for reference in self.references):
                return

    def _place(self, trial: Trial, entry: Entry, placement: Placement) -> Trial:
        provider = self.task.environment.providers[entry.candidate.provider]
        operators = sorted({*placement.taken, *placement.left})
        counts = {op: [placement.taken.get(op, 0), placement.left.get(op, 0)] for op in operators}
        trial = replace(trial, placement=counts)
        if provider.ort_name == CPU_ORT_NAME:
            return trial
        trial = replace(trial, coverage=placement.coverage, partitions=self._partitions(placement))
        if placement.own == 0:
            fault: str | None = f"it took none of the {sum(placement.left.values())} nodes"
        else:
            fault = None if provider.on_cpu else choice.coverage_fault(trial, self.task.plan.require)
        if fault and provider.static_shapes and self.task.has_open_shapes and not self.task.environment.pin:
            fault += f"; {provider.name} needs static shapes, so pass fixed_shapes=True (--fixed-shapes)"
        return replace(trial, status="low_coverage", reason=fault) if fault else trial

    def _partitions(self, placement: Placement) -> int:
        if placement.by_name is None or placement.pieces <= 1:
            return placement.pieces
        if not placement.left:
            return 1
        by_op = {op: op in placement.taken for op in placement.taken.keys() ^ placement.left.keys()}
        return count_segments(self.task.model, placement.by_name, by_op)

    def _check(self, trial: Trial, entry: Entry, loaded: _Loaded) -> Trial:
        agreement = accuracy.compare(self.references, loaded.answers, self.bound(entry))
        return replace(
            trial,
            status="wrong_output" if agreement.fault else "chosen",
            reason=agreement.fault or "",
            max_error=agreement.max_error if self.bound(entry).check else None,
            startup_ms=(loaded.opened.seconds + loaded.first_run) * 1e3,
        )

    def _with_figures(self, trial: Trial, blocks: Sequence[Block]) -> Trial:
        means, tails = figures.latencies(blocks), figures.p95s(blocks)
        worst_feed = replace(trial, latency_ms=max(means) * 1e3, p95_ms=max(tails) * 1e3)
        fault = choice.limit_fault(worst_feed, self.task.plan.require)
        if fault and trial.status == "chosen":
            trial = replace(trial, status="over_limit", reason=fault)
        cpu_time = median(block.cost("cpu_time") for block in blocks)
        return replace(
            trial,
            latency_ms=sum(means) * 1e3,
            p95_ms=sum(tails) * 1e3,
            cpu_time_ms=cpu_time * 1e3,
            quantiles_ms=[each * 1e3 for each in figures.distribution(blocks)],
        )

    def _blank(self, entry: Entry, status: str = "chosen", reason: str = "") -> Trial:
        return replace(Trial.untried(entry.candidate, status, reason), settings=asdict(entry.settings))

    def explain(self, fault: TrialFault) -> str:
        measure = self.task.plan.measure
        if fault.status != "timed_out":
            return fault.reason
        if time.monotonic() >= self.task.deadline:
            return f"the budget of {measure.budget:g} s ran out"
        return f"no result within the timeout of {measure.timeout:g} s"

    def _keep(self, runner: Runner) -> Runner | None:
        if self.one_at_a_time:
            runner.child.close()
            return None
        return runner

    def _spawn(self) -> Child:
        """With a core to spare, the next trial's process starts up while this one opens its model."""
        task = self.task
        child = self._spare or self._start_child()
        spare = (
            task.environment.threads > 1 and not self.one_at_a_time and task.plan.require.max_startup is None
        )
        self._spare = self._start_child() if spare else None
        return child

    def _start_child(self) -> Child:
        self._children.append(Child())
        return self._children[-1]

    def _await_spare(self, deadline: float) -> None:
        """It must be idle before anything is timed."""
        try:
            if self._spare:
                self._spare.call(deadline, "get_ready", self.task.plugins)
        except TrialFault:
            self._spare = None

    def _trial_deadline(self) -> float:
        return min(self.task.deadline, time.monotonic() + self.task.plan.measure.timeout)

    def _grace(self, deadline: float) -> float:
        """A challenger that uses up its time must not make the leader look hung."""
        return min(self.task.deadline, deadline + self.task.plan.measure.timeout)
