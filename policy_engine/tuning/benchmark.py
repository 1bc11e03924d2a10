"""Checks configs, and times each against the best so far, with two sessions loaded at most."""

import contextlib
import math
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from statistics import median
from typing import NamedTuple

from policy_engine.facts.cgroups import available_memory
from policy_engine.facts.hosts import LocalHost
from policy_engine.model.identity import Model
from policy_engine.model.timed_feeds import Timed
from policy_engine.model.variations import enlarged
from policy_engine.model.workload import Feed
from policy_engine.policy import limits
from policy_engine.runtime.compiled import signature_changes
from policy_engine.runtime.options import CPU_ORT_NAME, NoDevice, Unavailable
from policy_engine.runtime.settings import describe, without
from policy_engine.tuning import stats, worker_calls
from policy_engine.tuning.builder import ModelBuilder, NoModel
from policy_engine.tuning.checker import Checker
from policy_engine.tuning.near_misses import NearMiss
from policy_engine.tuning.pool import MEMORY_MARGIN, RemoteSession, WorkerPool
from policy_engine.tuning.search import LARGE_INPUT_LOSS, Outcome
from policy_engine.tuning.standing import cost_of
from policy_engine.tuning.stats import TIE, Block, Rounds
from policy_engine.tuning.timer import SHORTEST_WIN, Timer
from policy_engine.tuning.verdicts import with_bounded_figures, with_verdict
from policy_engine.tuning.worker import WorkerError
from policy_engine.types.config import Config
from policy_engine.types.trial import Status, Trial

_LARGE_RUN = 0.05  # seconds; by then a run is bound by arithmetic, and not by waking threads


class _Best(NamedTuple):
    config: Config | None  # None for a baseline that is no candidate, or does not pass
    trial: Trial
    session: RemoteSession  # closed where memory allows one at a time
    blocks: list[Block]


class WorkerBenchmark:
    """The benchmark that opens each config in a worker of its own."""

    def __init__(self, pool: WorkerPool, builder: ModelBuilder, checker: Checker, background: bool) -> None:
        self.near_misses: list[NearMiss] = []
        self.was_disturbed = False
        self._pool = pool
        self._builder = builder
        self._checker = checker
        self._context = context = pool.context
        self._timer = Timer(context.plan.measure, context.plan.require, context.facts, pool.timed, background)
        self._baseline: _Best
        self._best: _Best
        self._leaders: set[object] = set()  # the sources of the models that may yet win
        self._first_memory: dict[str, int] = {}  # of each candidate, whose first trial has no rewrite

    def measure_baseline(self, session: RemoteSession) -> Trial:
        """Time the baseline, which is the first best. Raises WorkerError."""
        context, session = self._context, self._reopened(session)
        config = context.config(context.baseline.name, context.untuned(context.baseline))
        rounds = self._timer.time_alone(session.runner(self._timer.timed), thorough=self._pool.one_at_a_time)
        self.was_disturbed |= rounds.is_disturbed
        trial = replace(
            self._checked(self._placed(self._blank(config), session), config, session),
            cost=1.0,
            speedup=1.0,
            memory_bytes=session.call(worker_calls.peak_memory),
        )
        trial = self._with_figures(trial, rounds.ours)
        self._first_memory[trial.candidate] = _host_memory(trial)
        self._checker.learn_variations(session)
        competes = context.baseline in context.plan.candidates and trial.status == Status.PASSED
        session = session if self._pool.one_at_a_time else self._reopened(session)
        self._best = self._baseline = _Best(config if competes else None, trial, session, rounds.ours)
        return trial

    def rewrite(self, config: Config, names: Sequence[str] | None = None) -> list[str]:
        return self._builder.rewrite(config, names)

    def measure(self, config: Config, to_beat: float | None = None) -> Outcome:
        try:
            model = self._builder.model_of(config)
        except NoModel as error:
            trial = Trial.untried(self._context.candidate_of(config), error.status, error.reason)
            return Outcome(replace(trial, samples_needed=error.samples_needed), error.may_come)
        outcome = self._outcome(config, model, to_beat)
        if (cost_of(outcome.trial) or math.inf) < (to_beat or math.inf):
            self._leaders.add(model.source)
        elif model.source not in self._leaders:
            self._builder.discard(model)
        return outcome

    def confirm(self, config: Config) -> Outcome:
        return self._compare_afresh(config, self._timer, [self._pool.feeds], 1 - TIE, SHORTEST_WIN)

    def compare_on_large_input(self, config: Config) -> Outcome | None:
        pool, times = self._pool, [timed["latency_ms"] / 1e3 for timed in self._baseline.trial.by_shape]
        slowest, index = max(zip(times, pool.timed.indices, strict=True))
        if self._context.pin:
            return None
        feeds = enlarged(self._context.model.info, pool.feeds[index], _LARGE_RUN / slowest)
        timer = self._timer._replace(timed=Timed((0,), (1.0,)))
        try:
            return self._compare_afresh(config, timer, ([feed] for feed in feeds), LARGE_INPUT_LOSS)
        except _NoInput:
            return None

    def _outcome(self, config: Config, model: Model, to_beat: float | None) -> Outcome:
        lost: list[tuple[Config, Outcome]] = []
        while True:  # again only with one session fewer
            try:
                return Outcome(self._measure(config, model, to_beat), lost=tuple(lost))
            except _NoMemory as error:
                return Outcome(
                    self._blank(config, Status.OVER_LIMIT, str(error)), is_shortage=True, lost=tuple(lost)
                )
            except WorkerError as error:
                if error.is_out_of_memory and not self._pool.one_at_a_time:
                    self._pool.one_at_a_time = True
                    self._builder.close_worker()
                elif error.worker is self._best.session.worker:
                    lost += self._lose_best(error)
                else:
                    return self._failure(config, error)._replace(lost=tuple(lost))
            finally:
                self._pool.close_sessions(keeping=self._best.session)

    def _measure(self, config: Config, model: Model, to_beat: float | None) -> Trial:
        context, checker = self._context, self._checker
        session = self._pool.open(model, context.spec(config))
        try:
            if model is not context.model:
                signature_changes(checker.reference.signature, session.opened.signature)
        except Unavailable as error:
            return self._blank(config, Status.UNAVAILABLE, error.message)
        placed = self._placed(self._blank(config), session)
        if placed.status != Status.PASSED:
            return placed
        checked = self._checked(placed, config, session.warm_up(self._pool.feeds))
        if checked.status == Status.WRONG_OUTPUT:
            self._time_near_miss(checked, config, session)
        if checked.status != Status.PASSED:
            return checked
        trial, blocks = self._timed(checked, session, to_beat)
        self._first_memory.setdefault(trial.candidate, _host_memory(trial))
        if trial.cost is None or (to_beat is not None and trial.cost >= to_beat):
            return trial
        if context.rewrites_in(config) and (shortage := self._memory_shortage(trial)):
            raise _NoMemory(shortage)
        if fault := checker.check_variations(config, session):
            return replace(checked, status=fault[0], reason=fault[1])
        best = self._best
        if trial.status == Status.PASSED and (not best.config or trial.cost < (best.trial.cost or 0)):
            self._best = _Best(config, trial, session, blocks)
            device = session.call(worker_calls.device_memory)
            self._pool.one_at_a_time |= bool(device and device.free < MEMORY_MARGIN * device.used)
        return trial

    def _memory_shortage(self, trial: Trial) -> str | None:
        """Return why the host has no room for what a trial's rewrites add, in every worker."""
        workers = max(1, int(str(self._context.facts.get("cpu.usable", 1))) // self._context.threads)
        more = workers * (_host_memory(trial) - self._first_memory[trial.candidate])
        free = available_memory(LocalHost())
        if free is None or MEMORY_MARGIN * more <= free:
            return None
        return f"it needs {more >> 20} MiB more than the original, and {free >> 20} MiB are free"

    def _timed(
        self, trial: Trial, session: RemoteSession, to_beat: float | None
    ) -> tuple[Trial, list[Block]]:
        """Return the trial with its figures, from a comparison with the best."""
        best, objective = self._best, self._context.plan.measure.objective
        assert best.trial.cost and best.trial.speedup and best.trial.memory_bytes
        device, took_turns = session.call(worker_calls.device_memory), not best.session.worker.is_closed
        runner = session.runner(self._timer.timed)
        if took_turns:
            # A config that uses up its time must not make the best look hung.
            best.session.deadline = self._pool.trial_deadline()._replace(time=self._grace(session))
            rounds = self._timer.compare(
                runner, best.session.runner(self._timer.timed), self._borders(to_beat)
            )
        else:
            rounds = self._timer.time_alone(runner, thorough=True)._replace(theirs=best.blocks)
        self.was_disturbed |= rounds.is_disturbed
        if rounds.is_disturbed and self._timer.background:
            return replace(trial, status=Status.SKIPPED, reason="the machine was busy"), []
        memory = session.call(worker_calls.peak_memory) + (device.used if device else 0)
        if objective == "memory":
            relative = memory / best.trial.memory_bytes
        else:
            relative = stats.relative_cost(rounds, objective, took_turns)
        trial = replace(
            trial,
            cost=best.trial.cost * relative,
            speedup=best.trial.speedup / stats.relative_cost(rounds, "latency", took_turns),
            memory_bytes=memory,
            device_memory_bytes=device and device.used,
        )
        return self._with_figures(trial, rounds.ours), rounds.ours

    def _time_near_miss(self, trial: Trial, config: Config, session: RemoteSession) -> None:
        """Time a config whose answers are only imprecise, so that a note can say what it would gain."""
        if bound := self._checker.bound_that_admits(config, session, trial):
            timed, _ = self._timed(replace(trial, status=Status.PASSED), session, None)
            if timed.status == Status.PASSED:
                candidate = self._context.candidate_of(config)
                variant = describe(without(config.settings, self._context.untuned(candidate)))
                self.near_misses.append(NearMiss(timed, variant, bound, candidate.accuracy is not None))

    def _compare_afresh(
        self,
        config: Config,
        timer: Timer,
        choices: Iterable[Sequence[Feed]],
        border: float,
        shortest_win: float = 0,
    ) -> Outcome:
        """Compare a config with the baseline in two new workers, on the first feeds that it takes."""
        pool, session = self._pool, None
        pool.close_sessions()
        self._builder.close_worker()
        try:
            baseline, feeds = self._baseline_on(choices)
            alone = (
                timer.time_alone(baseline.runner(timer.timed), thorough=True) if pool.one_at_a_time else None
            )
            session = pool.open(self._builder.model_of(config), self._context.spec(config))
            runner = session.warm_up(feeds).runner(timer.timed)
            if alone:
                ours = timer.time_alone(runner, thorough=True)
                rounds = Rounds(ours.ours, alone.ours, ours.is_disturbed or alone.is_disturbed)
            else:
                baseline.deadline = baseline.deadline._replace(time=self._grace(session))
                rounds = timer.compare(runner, baseline.runner(timer.timed), [border], shortest_win)
        except WorkerError as error:
            is_its_fault = session and error.worker is session.worker and error.status != Status.TIMED_OUT
            if is_its_fault and not error.is_out_of_memory:
                return self._failure(config, error)
            return Outcome(self._blank(config, Status.SKIPPED, error.reason), may_pass=True)
        finally:
            pool.close_sessions()
        self.was_disturbed |= rounds.is_disturbed
        cost = stats.relative_cost(rounds, timer.measure.objective, took_turns=not alone)
        slowdown = stats.relative_cost(rounds, "latency", took_turns=not alone)
        return Outcome(
            replace(self._blank(config), cost=cost, speedup=1 / slowdown), is_disturbed=rounds.is_disturbed
        )

    def _baseline_on(self, choices: Iterable[Sequence[Feed]]) -> tuple[RemoteSession, Sequence[Feed]]:
        for feeds in choices:
            try:
                return self._pool.open_baseline().warm_up(feeds), feeds
            except WorkerError as error:
                if feeds is self._pool.feeds or error.status == Status.TIMED_OUT:
                    raise
        raise _NoInput

    def _reopened(self, baseline: RemoteSession) -> RemoteSession:
        if baseline.worker.is_closed:
            return self._pool.open_baseline().warm_up(self._pool.feeds)
        baseline.deadline = self._pool.trial_deadline()
        return baseline

    def _grace(self, session: RemoteSession) -> float:
        return min(self._pool.deadline, session.deadline.time + self._context.plan.measure.timeout)

    def _borders(self, to_beat: float | None) -> list[float]:
        best, plan = self._best.trial, self._context.plan
        assert best.cost and best.speedup
        tolerated = 1 + plan.measure.tolerance
        borders = [1 / tolerated, tolerated] if to_beat is None else [to_beat / best.cost]
        if plan.require.min_speedup:
            borders.append(best.speedup / plan.require.min_speedup)
        return borders

    def _lose_best(self, error: WorkerError) -> list[tuple[Config, Outcome]]:
        """Let the baseline take over. Its own failure leaves only its old timings to compare with."""
        lost, self._best = self._best, self._baseline._replace(config=None)
        if error.status == Status.TIMED_OUT and time.monotonic() >= self._pool.deadline:
            return []
        if lost.trial is not self._baseline.trial:
            with contextlib.suppress(WorkerError):
                self._best = self._best._replace(session=self._reopened(self._best.session))
        return [(lost.config, self._failure(lost.config, error))] if lost.config else []

    def _failure(self, config: Config, error: WorkerError) -> Outcome:
        """An error on a device that is there may pass: a library may come, or memory be freed."""
        providers = [
            self._context.providers[link.provider] for link in self._context.candidate_of(config).chain
        ]
        is_absent = isinstance(error.raised, NoDevice) or any(
            provider.no_device and re.search(provider.no_device, error.reason) for provider in providers
        )
        trial = self._blank(config, error.status, error.reason)
        return Outcome(trial, may_pass=not is_absent, is_shortage=error.is_out_of_memory)

    def _placed(self, trial: Trial, session: RemoteSession) -> Trial:
        """Return the trial with its placement, held to the limits on that."""
        context, placement = self._context, session.opened.placement
        assert placement is not None
        provider, trial = context.providers[trial.provider], replace(trial, placement=placement.by_operator())
        if provider.ort_name == CPU_ORT_NAME:
            return trial
        trial = replace(
            trial, coverage=placement.coverage, partitions=placement.partitions(session.model.source)
        )
        if placement.own == 0:
            fault: str | None = f"it took none of the {sum(placement.left.values())} nodes"
        else:
            fault = None if provider.on_cpu else limits.coverage_fault(trial, context.plan.require)
        has_open_shapes = any(tensor.is_open for tensor in context.model.info.inputs)
        if fault and provider.static_shapes and has_open_shapes and not context.pin:
            fault += f"; {provider.name} needs static shapes, so pass fixed_shapes=True (--fixed-shapes)"
        return replace(trial, status=Status.LOW_COVERAGE, reason=fault) if fault else trial

    def _checked(self, trial: Trial, config: Config, session: RemoteSession) -> Trial:
        verdict, mix = self._checker.check_samples(config, session), self._builder.mix_of(config)
        trial = with_verdict(trial, verdict, mix, len(self._pool.distinct))
        if not self._context.candidate_of(config).is_lossy:
            trial = with_bounded_figures(trial, self._context.bound(config))
        return replace(trial, startup_ms=session.startup * 1e3)

    def _with_figures(self, trial: Trial, blocks: Sequence[Block]) -> Trial:
        """Return the trial with its times, held to the limits on those."""
        means, tails = stats.latencies(blocks), stats.p95s(blocks)
        worst_feed = replace(trial, latency_ms=max(means) * 1e3, p95_ms=max(tails) * 1e3)
        fault = limits.limit_fault(worst_feed, self._context.plan.require)
        if fault and trial.status == Status.PASSED:
            trial = replace(trial, status=Status.OVER_LIMIT, reason=fault)
        return replace(
            trial,
            latency_ms=blocks[0].weigh(means) * 1e3,
            p95_ms=blocks[0].weigh(tails) * 1e3,
            cpu_time_ms=median(block.cost("cpu_time") for block in blocks) * 1e3,
            by_shape=[
                {"shapes": _shapes(self._pool.feeds[index]), "latency_ms": mean * 1e3, "weight": weight}
                for index, weight, mean in zip(*self._pool.timed, means, strict=True)
            ],
            quantiles_ms=[seconds * 1e3 for seconds in stats.distribution(blocks)],
        )

    def _blank(self, config: Config, status: Status = Status.PASSED, reason: str = "") -> Trial:
        trial = Trial.untried(self._context.candidate_of(config), status, reason)
        return replace(trial, settings=asdict(config.settings), transforms=config.transform_names)


class _NoInput(Exception):
    """The original runs none of the larger inputs."""


class _NoMemory(Exception):
    """The host has no room for what a rewrite adds."""


def _host_memory(trial: Trial) -> int:
    return (trial.memory_bytes or 0) - (trial.device_memory_bytes or 0)


def _shapes(feed: Feed) -> dict[str, list[int]]:
    return {name: list(getattr(value, "shape", ())) for name, value in feed.items()}
