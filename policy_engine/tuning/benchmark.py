"""Runs one trial after another against the leader, with at most two sessions loaded."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import median
from typing import NamedTuple

from policy_engine.model.inspection import count_segments
from policy_engine.model.workload import Feed
from policy_engine.policy import limits
from policy_engine.runtime.compiled import corrections
from policy_engine.runtime.options import CPU_ORT_NAME, Unavailable
from policy_engine.runtime.settings import BASELINE, describe, without
from policy_engine.tuning import stats
from policy_engine.tuning.faults import is_out_of_memory, may_pass
from policy_engine.tuning.near_misses import NearMiss, looser_bound
from policy_engine.tuning.pool import Children, Loaded
from policy_engine.tuning.reference import Truth
from policy_engine.tuning.stats import TIE, Block, Placement
from policy_engine.tuning.task import Form, Task
from policy_engine.tuning.timer import Race, Runner, Track, block_seconds, cores_of
from policy_engine.tuning.worker import Child, TrialFault
from policy_engine.types.declarations import CPU, Settings
from policy_engine.types.plan import Accuracy, Candidate
from policy_engine.types.trial import Status, Trial


class Entry(NamedTuple):
    """One variant of a candidate."""

    candidate: Candidate
    settings: Settings
    form: Form


class _Leader(NamedTuple):
    entry: Entry
    trial: Trial
    runner: Runner | None  # None where memory allows one session at a time
    blocks: list[Block]
    competes: bool


class Arena:
    """Where entries are checked against the references, and raced against the best one so far."""

    def __init__(self, task: Task, children: Children, truth: Truth) -> None:
        self.task = task
        self.busy = False  # other processes disturbed a race
        self.lost: list[tuple[Entry, TrialFault]] = []  # leaders that failed after they had passed
        self.erred: set[str] = set()  # candidates with an error that another try may not have
        self.near_misses: list[NearMiss] = []
        self._children = children
        self._truth = truth
        self._leader: _Leader
        self._baseline: _Leader
        facts = task.environment.facts
        cores = cores_of(facts)
        block = block_seconds(task.plan.measure.objective, facts)
        self._track = Track(task.plan.measure, task.plan.require, block, cores, task.timed, task.background)

    def run_baseline(self, loaded: Loaded | None, competing_as: Candidate | None) -> Trial:
        """Time the baseline, which becomes the first leader. Raises TrialFault."""
        task, children, deadline = self.task, self._children, self.task.trial_deadline()
        entry = Entry(competing_as or BASELINE, task.environment.untuned(BASELINE), task.original)
        loaded = loaded or children.load(task.baseline, deadline)
        race = self._track.solo(loaded.runner, deadline, thorough=children.one_at_a_time)
        self.busy |= race.disturbed
        trial = self._check(self._place(self._blank(entry), entry, loaded.opened.placement), entry, loaded)
        memory = loaded.runner.child.call(deadline, "peak_memory")
        trial = self._with_figures(replace(trial, cost=1.0, speedup=1.0, memory_bytes=memory), race.ours)
        competes = competing_as is not None and trial.status == Status.PASSED
        self._leader = self._baseline = _Leader(entry, trial, self._keep(loaded.runner), race.ours, competes)
        return trial

    def attempt(self, entry: Entry, to_beat: float | None = None, needs_calm: bool = False) -> Trial:
        """Try an entry. `to_beat` is the cost that a variant needs; `needs_calm` voids a disturbed race."""
        while True:  # again only with one leader's process fewer, and the last leader has none
            child = self._children.take()
            try:
                return self._attempt(child, entry, to_beat, needs_calm)
            except TrialFault as fault:
                child.close()
                if self._leader.runner and is_out_of_memory(fault.reason):
                    self._children.one_at_a_time = True
                    self._leader = self._leader._replace(runner=self._keep(self._leader.runner))
                elif fault.child is child:
                    self._note_error(entry, fault)
                    return self._blank(entry, fault.status, self.task.explain(fault))
                else:
                    self._replace_lost_leader(fault)
            finally:
                if self._leader.runner is None or self._leader.runner.child is not child:
                    child.close()

    def _attempt(self, child: Child, entry: Entry, to_beat: float | None, needs_calm: bool) -> Trial:
        deadline = self.task.trial_deadline()
        launch = self.task.environment.launch(entry.candidate, entry.settings)
        opened = self._children.open(child, launch, deadline, entry.form)
        try:
            if not entry.form.is_original:
                corrections(self._truth.signature, opened.signature)
        except Unavailable as error:
            return self._blank(entry, Status.UNAVAILABLE, error.message)
        trial = self._place(self._blank(entry), entry, opened.placement)
        if trial.status != Status.PASSED:
            return trial
        loaded = self._children.warm_up(child, opened, deadline)
        checked = self._check(trial, entry, loaded)
        bound = None if checked.status == Status.PASSED else self._bound_that_admits(entry, loaded)
        if checked.status != Status.PASSED and not bound:
            return checked
        trial = replace(checked, device_memory_bytes=self._children.size_up_device(child, deadline))
        if not bound:
            return self._contest(trial, entry, loaded.runner, to_beat, needs_calm, deadline)
        trial = self._contest(trial, entry, loaded.runner, to_beat, needs_calm, deadline)
        if trial.cost and not limits.limit_fault(trial, self.task.plan.require):
            variant = describe(without(entry.settings, self.task.environment.untuned(entry.candidate)))
            self.near_misses.append(NearMiss(trial, variant, bound, entry.candidate.accuracy is not None))
        return checked

    def _contest(
        self,
        trial: Trial,
        entry: Entry,
        runner: Runner,
        to_beat: float | None,
        needs_calm: bool,
        deadline: float,
    ) -> Trial:
        """Return the trial with its figures. One that passes and beats the leader becomes the leader."""
        leader, objective = self._leader, self.task.plan.measure.objective
        assert leader.trial.cost and leader.trial.speedup and leader.trial.memory_bytes
        ours, theirs, disturbed, is_clear = self._race(runner, to_beat, deadline)
        self.busy |= disturbed
        # A service starves two forms of one candidate alike, but not two providers or thread counts.
        is_fair = is_clear and entry.candidate == leader.entry.candidate
        if disturbed and (needs_calm or (self.task.background and not is_fair)):
            return self._blank(entry, Status.SKIPPED, "the machine was busy")
        memory = runner.child.call(deadline, "peak_memory") + (trial.device_memory_bytes or 0)
        # A variant must show a gain over what it varies. In a disturbed race, the best guess has to serve.
        par = to_beat / (1 - TIE) / leader.trial.cost if to_beat and not disturbed else None
        if objective == "memory":
            relative = memory / leader.trial.memory_bytes
        else:
            relative = stats.ratio(ours, theirs, objective, paired=leader.runner is not None, par=par)
        slowdown = stats.ratio(ours, theirs, "latency", paired=leader.runner is not None)
        cost = leader.trial.cost * relative
        trial = self._with_figures(
            replace(trial, cost=cost, speedup=leader.trial.speedup / slowdown, memory_bytes=memory), ours
        )
        stands = trial.status == Status.PASSED and (to_beat is None or cost < to_beat)
        if stands and (not leader.competes or relative < 1):
            if leader.runner:
                leader.runner.child.close()
            self._children.one_at_a_time |= bool(trial.device_memory_bytes and self._children.device_is_full)
            self._leader = _Leader(entry, trial, self._keep(runner), ours, competes=True)
        return trial

    def _bound_that_admits(self, entry: Entry, loaded: Loaded) -> Accuracy | None:
        """Return a bound that wrong answers would meet, where lower precision may be all that is wrong."""
        candidate, references = entry.candidate, self._truth.references
        is_rewritten = set(entry.form.transforms) - {candidate.transform}
        if is_rewritten or (candidate.provider == CPU and not candidate.is_lossy):
            return None
        agreement = self.task.judge(candidate, entry.form, references, loaded.answers)
        bound = looser_bound(self.task.bound(candidate, entry.form), agreement)
        admitted = candidate._replace(accuracy=bound)
        return None if self.task.judge(admitted, entry.form, references, loaded.answers).fault else bound

    def _note_error(self, entry: Entry, fault: TrialFault) -> None:
        if may_pass(
            fault, (self.task.environment.providers[link.provider] for link in entry.candidate.chain)
        ):
            self.erred.add(entry.candidate.name)

    def _race(self, challenger: Runner, to_beat: float | None, deadline: float) -> Race:
        if self._leader.runner is None:
            return self._track.solo(challenger, deadline, thorough=True)._replace(theirs=self._leader.blocks)
        # A challenger that uses up its time must not make the leader look hung.
        grace = min(self.task.deadline, deadline + self.task.plan.measure.timeout)
        return self._track.duel(challenger, self._leader.runner, self._borders(to_beat), deadline, grace)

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
        fault.reason = self.task.explain(fault)
        baseline, lost = self._baseline, self._leader
        out_of_budget = fault.status == Status.TIMED_OUT and time.monotonic() >= self.task.deadline
        if not out_of_budget:
            self.lost.append((lost.entry, fault))
            self._note_error(lost.entry, fault)
        self._leader = baseline._replace(runner=None, competes=False)
        if lost.entry is not baseline.entry and not out_of_budget:
            with contextlib.suppress(TrialFault):
                self._leader = baseline._replace(runner=self._children.load(self.task.baseline).runner)

    def _place(self, trial: Trial, entry: Entry, placement: Placement) -> Trial:
        provider = self.task.environment.providers[entry.candidate.provider]
        operators = sorted({*placement.taken, *placement.left})
        counts = {op: [placement.taken.get(op, 0), placement.left.get(op, 0)] for op in operators}
        trial = replace(trial, placement=counts)
        if provider.ort_name == CPU_ORT_NAME:
            return trial
        trial = replace(
            trial, coverage=placement.coverage, partitions=self._partitions(placement, entry.form)
        )
        if placement.own == 0:
            fault: str | None = f"it took none of the {sum(placement.left.values())} nodes"
        else:
            fault = None if provider.on_cpu else limits.coverage_fault(trial, self.task.plan.require)
        has_open_shapes = any(tensor.is_open for tensor in self.task.model.info.inputs)
        if fault and provider.static_shapes and has_open_shapes and not self.task.environment.pin:
            fault += f"; {provider.name} needs static shapes, so pass fixed_shapes=True (--fixed-shapes)"
        return replace(trial, status=Status.LOW_COVERAGE, reason=fault) if fault else trial

    def _partitions(self, placement: Placement, form: Form) -> int:
        if placement.by_name is None or placement.pieces <= 1:
            return placement.pieces
        if not placement.left:
            return 1
        by_op = {op: op in placement.taken for op in placement.taken.keys() ^ placement.left.keys()}
        return count_segments(form.source, placement.by_name, by_op)

    def _check(self, trial: Trial, entry: Entry, loaded: Loaded) -> Trial:
        agreement = self.task.judge(entry.candidate, entry.form, self._truth.references, loaded.answers)
        return replace(
            trial,
            status=Status.WRONG_OUTPUT if agreement.fault else Status.PASSED,
            reason=agreement.fault or "",
            max_error=agreement.max_error if self.task.bound(entry.candidate, entry.form).check else None,
            cosine=agreement.cosine,
            agreement=agreement.labels,
            startup_ms=(loaded.opened.seconds + loaded.first_run) * 1e3,
        )

    def _with_figures(self, trial: Trial, blocks: Sequence[Block]) -> Trial:
        means, tails = stats.latencies(blocks), stats.p95s(blocks)
        worst_feed = replace(trial, latency_ms=max(means) * 1e3, p95_ms=max(tails) * 1e3)
        fault = limits.limit_fault(worst_feed, self.task.plan.require)
        if fault and trial.status == Status.PASSED:
            trial = replace(trial, status=Status.OVER_LIMIT, reason=fault)
        cpu_time = median(block.cost("cpu_time") for block in blocks)
        return replace(
            trial,
            latency_ms=blocks[0].weigh(means) * 1e3,
            p95_ms=blocks[0].weigh(tails) * 1e3,
            cpu_time_ms=cpu_time * 1e3,
            by_shape=[
                {"shapes": _shapes(self.task.feeds[index]), "latency_ms": mean * 1e3, "weight": weight}
                for index, weight, mean in zip(*self.task.timed, means, strict=True)
            ],
            quantiles_ms=[each * 1e3 for each in stats.distribution(blocks)],
        )

    def _blank(self, entry: Entry, status: Status = Status.PASSED, reason: str = "") -> Trial:
        trial = Trial.untried(entry.candidate, status, reason)
        return replace(trial, settings=asdict(entry.settings), transforms=list(entry.form.transforms))

    def _keep(self, runner: Runner) -> Runner | None:
        if self._children.one_at_a_time:
            runner.child.close()
            return None
        return runner


def _shapes(feed: Feed) -> dict[str, list[int]]:
    return {name: list(getattr(value, "shape", ())) for name, value in feed.items()}
