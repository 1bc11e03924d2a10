"""Tunes the threads of a winner that was proven on a host with other cores. It makes and checks no model."""

import time
from dataclasses import replace

from policy_engine.cache.records import Record, wait_after
from policy_engine.cache.staging import Staging
from policy_engine.errors import ModelError
from policy_engine.model.timed_feeds import pick_timed
from policy_engine.model.workload import Workload, seed_feed
from policy_engine.policy.limits import pick_winner
from policy_engine.runtime.context import Context
from policy_engine.tuning.artifacts import stored_model
from policy_engine.tuning.benchmark import WorkerBenchmark
from policy_engine.tuning.builder import ModelBuilder
from policy_engine.tuning.checker import Checker
from policy_engine.tuning.judge import Verdict
from policy_engine.tuning.pool import RemoteSession, WorkerPool
from policy_engine.tuning.reference import find_reference
from policy_engine.tuning.search import Search
from policy_engine.tuning.tuner import Tuner
from policy_engine.tuning.worker import WorkerError
from policy_engine.types.config import Config
from policy_engine.types.plan import Accuracy
from policy_engine.types.trial import INCONCLUSIVE, PASSING, Status, Trial

_RETRY = wait_after(2)  # seconds
_MEASURED = (
    *("status", "reason", "settings", "variant", "variants", "cost", "speedup", "memory_bytes"),
    *("latency_ms", "p95_ms", "cpu_time_ms", "startup_ms", "quantiles_ms", "by_shape"),
)


class _Proven(Checker):
    """The checker of configs that differ from a proven one only in their threads."""

    def learn_variations(self, baseline: RemoteSession) -> None:
        return None

    def check_samples(self, config: Config, session: RemoteSession, bound: Accuracy | None = None) -> Verdict:
        return Verdict()

    def check_variations(self, config: Config, session: RemoteSession) -> None:
        return None


def tune_threads(tuner: Tuner, context: Context, held: Record) -> Record | None:
    """Return the record with this host's threads. None means that these cores need a full measurement."""
    winner, postponed = held.winner, held._replace(threads_due=time.time() + _RETRY)
    if not (winner and (model := stored_model(context, held, winner))):
        return postponed
    context = context.with_workaround(held.workaround)
    config = context.config_of(winner)
    plan = context.plan._replace(candidates=(context.candidate_of(config),))
    tuner.progress(f"tuning the threads of {winner.candidate}, which was measured on other cores")
    try:
        alone = context._replace(plan=plan, workload=_timed_part(context, held))
        with (
            Staging(context.store) as staging,
            WorkerPool(alone, tuner.deadline, tuner.progress) as pool,
            ModelBuilder(pool, staging) as builder,
        ):
            reference, session = find_reference(pool, checks_optimizer=False)
            if pool.context.workaround != context.workaround:  # such as a race, which one core hides
                return None
            if config.transforms:
                builder.reuse(config, model)
            benchmark = WorkerBenchmark(pool, builder, _Proven(pool, builder, reference), tuner.background)
            search = Search(alone, benchmark, lambda: tuner.deadline - time.monotonic(), tuner.progress)
            trial = search.run_for_threads(benchmark.measure_baseline(session), config)
    except (WorkerError, ModelError):
        return postponed
    if trial.status in INCONCLUSIVE or benchmark.was_disturbed or not search.is_settled:
        return postponed
    tuned = replace(winner, **{name: getattr(trial, name) for name in _MEASURED})
    record = held._replace(created=time.time(), threads_due=None, source="measured")
    return _with_trials(context, record, tuned, replace(search.baseline, candidate=context.baseline.name))


def _timed_part(context: Context, held: Record) -> Workload:
    """Return the call's samples that are timed. Where it has none, seed some in the record's shapes."""
    feeds, shapes, shares = context.workload.feeds, context.workload.shapes, context.workload.weights
    if not feeds:
        shapes, shares = held.key["input shapes"], held.key.get("weights")
    indices, weights = pick_timed(shapes, shares)
    timed = [{name: tuple(shape) for name, shape in shapes[at].items()} for at in indices]
    feeds = [feeds[at] for at in indices] if feeds else [seed_feed(context.model.info, own) for own in timed]
    return Workload(feeds, timed, None, guessed=(), given=True, weights=list(weights))


def _with_trials(context: Context, record: Record, tuned: Trial, baseline: Trial) -> Record:
    """Put the new trials in. If the winner no longer wins, what passed beside it serves provisionally."""
    is_gain = tuned.status == Status.PASSED and (tuned.cost or 1) < 1
    is_lost = tuned.candidate == baseline.candidate and not (is_gain or _is_plain(tuned))

    def newest(trial: Trial) -> Trial:
        if trial.candidate == tuned.candidate:
            return baseline if is_lost else tuned
        is_baseline = trial.candidate == baseline.candidate and trial.status in PASSING and _is_plain(trial)
        return baseline if is_baseline else trial

    trials = pick_winner(list(map(newest, record.trials)), context.plan.measure)
    record = record._replace(trials=trials, baseline=baseline)
    if record.winner and record.winner.candidate == tuned.candidate and not is_lost:
        return record
    return record._replace(compiled=None, transformed=None, setbacks=1)


def _is_plain(trial: Trial) -> bool:
    return not (trial.transforms or trial.variant)
