"""Runs a context's trials in workers, and writes down what they found as a record."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from policy_engine.cache import artifacts
from policy_engine.cache.records import Rank, Record
from policy_engine.cache.staging import Staging
from policy_engine.errors import ModelError
from policy_engine.model.identity import Model
from policy_engine.model.workload import ASK_FOR_INPUTS, UnusableInputs, show_shapes
from policy_engine.runtime.context import STORE_BYTES, Context
from policy_engine.tuning import worker_calls
from policy_engine.tuning.artifacts import compile_model, stored_model
from policy_engine.tuning.benchmark import WorkerBenchmark
from policy_engine.tuning.builder import ModelBuilder, NoModel
from policy_engine.tuning.checker import Checker
from policy_engine.tuning.near_misses import offers
from policy_engine.tuning.pool import Progress, RemoteSession, WorkerPool
from policy_engine.tuning.reference import ModelRejected, find_reference
from policy_engine.tuning.search import Search
from policy_engine.tuning.worker import WorkerError
from policy_engine.types.trial import INCONCLUSIVE, PASSING, Status, Trial, winner_of

_NOTABLE_GROWTH = 1.5
_ONE_AT_A_TIME = "Memory was short, so candidates were timed one at a time, not side by side."
_BUSY = "The machine was busy, so speeds are uncertain."
_IN_MEMORY = (
    f"The model was given as bytes, so no rewritten or compiled copy is stored. {STORE_BYTES}=1 allows that."
)


class _Tools(NamedTuple):
    pool: WorkerPool
    staging: Staging
    builder: ModelBuilder
    checker: Checker
    baseline: RemoteSession


class Tuner(NamedTuple):
    """The terms on which trials run. Its methods raise CannotStart where no worker starts."""

    deadline: float
    progress: Progress
    background: bool = False  # beside a service: only timings that nothing disturbed count

    def measure(self, context: Context) -> Record:
        """Try every candidate, and keep the winner's models. Raises ModelError where the model does not run.

        The record has one setback if another try may end otherwise.
        """
        try:
            return self._measure(context)
        except UnusableInputs as error:
            return _unusable(context, error.message, error.help)
        except ModelError as error:
            if context.pin:  # known shapes let ORT check branches that never run, and some models fail that
                record = self.measure(context._replace(pin=None))
                return record._replace(
                    notes=(*record.notes, f"The model could not be pinned: {error.message}")
                )
            if not isinstance(error, ModelRejected):
                raise
            if context.workload.feeds:
                raise ModelError(f"the model does not run on the given inputs: {error.message}") from None
            seeds = show_shapes(context.workload.shapes[0])
            return _unusable(context, f"the model does not run on seeded inputs ({seeds}): {error.message}")
        except WorkerError as error:
            return _without_baseline(context, error)

    def verify(self, context: Context, held: Record) -> Record | None:
        """Return a seeded record as real inputs leave it: without a winner if that fails on them.

        Nothing is timed. None means that this settles nothing, and that measuring has to.
        """
        try:
            with self._tools(context) as tools:
                tools.checker.learn_variations(tools.baseline)
                tools.baseline.worker.close()
                trials = tuple(_verified(tools, held, trial) for trial in held.trials)
        except (WorkerError, ModelError):
            return None
        changed = {now.status for now, then in zip(trials, held.trials, strict=True) if now != then}
        reference, workaround = tools.checker.reference, tools.pool.context.workaround
        if workaround != held.workaround if winner_of(trials) else Status.TIMED_OUT in changed:
            return None
        return held._replace(
            created=time.time(),
            trials=trials,
            rank=Rank.REAL,
            guess=None,
            fails_on_empty=tuple(sorted({*held.fails_on_empty, *tools.checker.failing_on_empty})),
            notes=tuple(dict.fromkeys((*held.notes, *reference.notes))),
            warnings=reference.warnings,
            setbacks=held.setbacks or int(not reference.is_settled or not changed.isdisjoint(INCONCLUSIVE)),
        )

    def rebuild(self, context: Context, held: Record) -> dict[str, Any]:
        """Make a record's lost models again, or a published one's. Return the changes to the record."""
        winner, changes = held.winner, dict[str, Any](compiled=None, to_make=None)
        model = winner and stored_model(context, held, winner)
        with contextlib.suppress(WorkerError, ModelError, NoModel), self._tools(context) as tools:
            if winner and not model:
                changes["transformed"] = _remade(tools, winner, held)
                model = stored_model(context, held._replace(**changes), winner)
            if winner and model and winner.transforms:
                changes["signature"] = tools.checker.reference.signature
            if winner and model and not context.plan.candidate(winner.candidate).is_lossy:
                tools.checker.learn_variations(tools.baseline)
                changes["compiled"] = _compiled(tools, winner, model)
        if winner and not model:  # real inputs will make it again
            changes |= {"transformed": None, "setbacks": held.setbacks or 1}
        return changes

    def _measure(self, context: Context) -> Record:
        self.progress("measuring the CPU baseline")
        with self._tools(context, will_rewrite=not self.background) as tools:
            pool, builder, reference = tools.pool, tools.builder, tools.checker.reference
            context = pool.context
            benchmark = WorkerBenchmark(pool, builder, tools.checker, self.background)
            baseline = benchmark.measure_baseline(tools.baseline)
            search = Search(context, benchmark, lambda: self.deadline - time.monotonic(), self.progress)
            trials = search.run(baseline, context.may_store_model, reference.is_random)
            compiled = transformed = choices = None
            if winner := winner_of(trials):
                config = context.config_of(winner)
                compiled = _compiled(tools, winner, builder.model_of(config))
                choices = builder.choices_of(config) or None
                transformed = builder.keep(config) if config.transforms else None
        notes = [
            *reference.notes,
            *search.notes,
            *offers(benchmark.near_misses, winner, context.plan.measure),
        ]
        notes += (*builder.notes, *_memory_notes(winner))
        failed_probes = ", ".join(context.failed_probes)
        circumstances = {
            _ONE_AT_A_TIME: pool.one_at_a_time,
            _BUSY: benchmark.was_disturbed,
            _IN_MEMORY: not context.may_store_model,
            f"Facts may be missing, since a probe failed: {failed_probes}.": failed_probes,
        }
        notes += (note for note, holds in circumstances.items() if holds)
        is_settled = reference.is_settled and search.is_settled and builder.is_settled
        return context.record(
            trials,
            source="measured",
            notes=tuple(dict.fromkeys(notes)),
            warnings=reference.warnings,
            guess=_guess(context),
            setbacks=int(not (winner and is_settled) or benchmark.was_disturbed or bool(failed_probes)),
            fails_on_empty=tuple(sorted(tools.checker.failing_on_empty)),
            pinned=context.pin is not None,
            compiled=compiled,
            transformed=transformed,
            choices=choices,
            signature=reference.signature if transformed or context.siblings else None,
            baseline=search.baseline,
        )

    @contextlib.contextmanager
    def _tools(self, context: Context, will_rewrite: bool = False) -> Iterator[_Tools]:
        with (
            Staging(context.store) as staging,
            WorkerPool(context, self.deadline, self.progress) as pool,
            ModelBuilder(pool, staging) as builder,
        ):
            with builder.loading() if will_rewrite else contextlib.nullcontext():
                reference, baseline = find_reference(pool)
            if baseline.worker.is_closed:
                baseline = pool.open_baseline().warm_up(pool.feeds)
            yield _Tools(pool, staging, builder, Checker(pool, builder, reference, self.background), baseline)


def _memory_notes(winner: Trial | None) -> Iterator[str]:
    after, before = (winner.memory_bytes, winner.without_rewrites().memory_bytes) if winner else (0, 0)
    if after and before and after > _NOTABLE_GROWTH * before:
        yield (
            f"The rewrites raise the session's memory from {before >> 20} to {after >> 20} MiB. "
            "`max_memory` or `rewrite: false` prevents that."
        )


def _compiled(tools: _Tools, winner: Trial, model: Model) -> artifacts.Artifact | None:
    tools.pool.close_sessions()
    tools.builder.close_worker()
    config, startup = tools.pool.context.config_of(winner), (winner.startup_ms or 0) / 1e3
    return compile_model(tools.pool, tools.checker, tools.staging, config, model, startup)


def _remade(tools: _Tools, winner: Trial, record: Record) -> artifacts.Artifact | None:
    """Return the winner's model made again. Only the same bytes are still proven."""
    config, proven = tools.pool.context.config_of(winner), record.transformed_checksums
    made = tools.builder.keep(config, record.choices or {}) if proven else None
    if made and made.files != proven:
        artifacts.discard(tools.pool.context.store, made)
        return None
    return made


def _verified(tools: _Tools, record: Record, trial: Trial) -> Trial:
    """Return a passing trial, with a new status if any form that it may serve in fails now."""
    if trial.status not in PASSING:
        return trial
    context, checker = tools.pool.context, tools.checker
    forms: list[tuple[Trial, tuple[Any, ...]]] = [(trial.without_rewrites(), ())]
    if trial.status == Status.CHOSEN and trial.transforms:
        forms.append((trial, ()))
    if trial.status == Status.CHOSEN and (
        folder := record.compiled and artifacts.locate(context.store, record.compiled)
    ):
        forms.append((trial, (worker_calls.open_compiled, folder)))
    tools.pool.progress(f"checking {trial.candidate} on these inputs")
    for form, how in forms:
        config, model = context.config_of(form), stored_model(context, record, form)
        if not model:
            return replace(trial, status=Status.UNAVAILABLE, reason="its model is lost", unrewritten=None)
        try:
            with tools.pool.open(model, context.spec(config), *how) as session:
                wrong = checker.check_samples(config, session.warm_up(tools.pool.feeds)).fault
                fault = (Status.WRONG_OUTPUT, wrong) if wrong else checker.check_variations(config, session)
        except WorkerError as error:
            fault = error.status, error.reason
        if fault:
            return replace(trial, status=fault[0], reason=fault[1], unrewritten=None)
    return trial


def _guess(context: Context) -> str | None:
    workload = context.workload
    shapes = show_shapes({name: workload.shapes[0][name] for name in workload.guessed})
    return (
        f"Input sizes were guessed ({shapes}); pass inputs or shapes to measure the real ones."
        if shapes
        else None
    )


def _unusable(context: Context, cause: str, help: str | None = ASK_FOR_INPUTS) -> Record:
    note = f"{cause[:1].upper()}{cause[1:]}." + (f" To measure, {help}." if help else "")
    return context.untried("there are no inputs to run", note)._replace(unusable=cause, setbacks=1)


def _without_baseline(context: Context, error: WorkerError) -> Record:
    trials = [
        Trial.untried(candidate, error.status, error.reason)
        if candidate == context.baseline
        else Trial.untried(candidate, Status.SKIPPED, "the baseline gave no reference to compare with")
        for candidate in context.plan.candidates
    ]
    notes = (f"The CPU baseline did not finish: {error.reason}.",)
    return context.record(trials, source="measured", notes=notes, guess=_guess(context), setbacks=1)
