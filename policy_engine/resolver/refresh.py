"""Makes a record under the cache's locks, and saves it. A start from the cache never imports this."""

import time
from functools import cache, partial
from typing import NamedTuple

from policy_engine.cache import artifacts
from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.cleanup import prune
from policy_engine.cache.digests import digest
from policy_engine.cache.locks import locked
from policy_engine.cache.records import Rank, Record, Records, file_name, wait_after
from policy_engine.model.watched_files import ModelChanged, has_changed
from policy_engine.resolver.cached import Cached
from policy_engine.resolver.context import on_shapes_of, pinned
from policy_engine.resolver.lookup import Step, is_evidence, known_workaround, may_replace
from policy_engine.resolver.select import as_it_stands, by_rules
from policy_engine.runtime.context import Context
from policy_engine.tuning.spawning import CannotStart
from policy_engine.tuning.thread_tuning import tune_threads
from policy_engine.tuning.tuner import Tuner
from policy_engine.types.trial import INCONCLUSIVE

_BRIEF_WAIT = 1.0  # seconds


class Refresh(NamedTuple):
    """One call's work on the record of a context."""

    context: Context
    cached: Cached
    tuner: Tuner
    cache_size: int
    is_forced: bool  # it measures, whatever is cached
    stale: Record | None  # one whose winner no longer opens

    def run(self, held: Record | None) -> Record:
        """Verify or tune, unless another process does it first. Raises ModelChanged.

        One process works on a key, and the others wait for its result. Different keys take turns, since they
        would spoil each other's timings, but none gives up more than half of its budget for that.
        """
        context, started = self.context, time.monotonic()
        serves = held and not (self.stale or self.is_forced or context.workload.rank == Rank.REAL > held.rank)
        patience = (
            0.0
            if serves and held and is_evidence(held) and not held.to_make
            else self.tuner.deadline - started
        )
        say_once = cache(partial(self.tuner.progress, "waiting for another process that is measuring"))
        with (
            locked(context.store, started + patience, digest(context.key), say_once) as is_ours,
            locked(
                context.store, started + (patience / 2 if is_ours else 0), on_wait=say_once
            ) as is_our_turn,
        ):
            held = self.cached.best(context, any_workload=not context.workload.given)
            step = (
                self.cached.next_step(context, held, self.stale) if held and not self.is_forced else Step.TUNE
            )
            if held and (step is Step.USE or not is_ours or not (is_our_turn or patience)):
                return as_it_stands(context, held)
            if not is_ours:
                return context.untried("the budget ran out while another process measured")
            try:
                return self._work(step, held, has_waited=time.monotonic() - started > _BRIEF_WAIT)
            except CannotStart as error:
                return (
                    as_it_stands(context, held) if held else by_rules(pinned(context), because=error.message)
                )

    def _work(self, step: Step, held: Record | None, has_waited: bool) -> Record:
        context, verified = self.context, None
        if held and step is Step.TUNE_THREADS and (tuned := self._tune_threads(held)):
            return as_it_stands(context, tuned)
        if held and step is Step.VERIFY:
            if held.rank == Rank.REAL or held.to_make:
                held = self._rebuild(held)
                if not context.workload.rank == Rank.REAL > held.rank:
                    return as_it_stands(context, held)
            if not (held.winner and held.winner.transforms and not held.transformed):
                verified = self.tuner.verify(self._for_trials(context, held.pinned), held)
        record = verified if verified and verified.winner else self._measure(held)
        self._refuse_changed(record, held)
        is_refuted = self.stale is not None or (verified is not None and not verified.winner)
        return self._settle(record, is_refuted, has_waited)

    def _measure(self, previous: Record | None) -> Record:
        context = self.context
        if previous and previous.rank < Rank.REAL and not context.workload.given:
            context = on_shapes_of(previous, context)  # a call that names none measures what it was given
        record = self.tuner.measure(self._for_trials(context))
        return record._replace(setbacks=previous.setbacks + 1) if previous and record.setbacks else record

    def _tune_threads(self, held: Record) -> Record | None:
        """Return the record with this host's threads, or None where it has to be measured in full."""
        record = tune_threads(self.tuner, self._as_measured(held), held)
        if record:
            self._refuse_changed(record, held)
            Records(self.context.store).save(record)
        return record

    def _rebuild(self, held: Record) -> Record:
        """Make a record's models again. It keeps its time, by which a fleet knows one measurement."""
        changes = self.tuner.rebuild(self._as_measured(held), held)
        self._refuse_changed(held._replace(**changes), held)
        return self._replacing(held, Records(self.context.store).amend(held, **changes))

    def _as_measured(self, held: Record) -> Context:
        """Return the context for trials of a record's own winner, on its shapes if the call has no sample."""
        context = self.context if self.context.workload.feeds else on_shapes_of(held, self.context)
        return self._for_trials(context, held.pinned)

    def _for_trials(self, context: Context, may_pin: bool = True) -> Context:
        if known := known_workaround(self.cached.near(context, any_workload=True), context.key):
            context = context.with_workaround(known.workaround, *known.workaround_reasons)
        return pinned(context) if may_pin else context

    def _settle(self, record: Record, is_refuted: bool, has_waited: bool) -> Record:
        """Save what deserves it, and return the record that serves this call."""
        context = self.context
        held = self.cached.best(context._replace(key=record.key), any_workload=False)
        is_unfinished = not record.winner and any(trial.status in INCONCLUSIVE for trial in record.trials)
        if held and not is_refuted and not may_replace(record, held):
            self._discard(record, keeping=held)
            if self.is_forced:
                note = "The cache keeps its earlier decision, which rests on stronger evidence."
                return record._replace(notes=(*record.notes, note))
            rejected = held.rejected and record.created  # nothing has shown the traffic to be wrong
            record = held._replace(created=record.created, setbacks=held.setbacks + 1, rejected=rejected)
            if held.threads_due is not None:
                record = record._replace(threads_due=record.created + wait_after(record.setbacks))
            if not all(artifacts.locate(context.store, model) for model in held.artifacts):
                record = record._replace(compiled=None, transformed=None)
        elif is_unfinished and has_waited and not (record.unusable or is_refuted):  # starved of its budget
            return record
        record = self._without_copies(record)
        Records(context.store).save(record)
        return as_it_stands(context, self._replacing(held, record))

    def _replacing(self, held: Record | None, record: Record) -> Record:
        if held:
            self._discard(held, keeping=record)
        prune(self.context.store, self.cache_size, spared={file_name(record.key)})
        return record

    def _refuse_changed(self, record: Record, held: Record | None) -> None:
        """Weights are mapped, not copied, so a file that was overwritten after it was opened counts too."""
        if any(has_changed(model.files) for model in self.context.models):
            self._discard(record, keeping=held)
            raise ModelChanged("the model changed on disk while it was measured")

    def _discard(self, record: Record, keeping: Record | None) -> None:
        needed = Records(self.context.store).artifacts_of_others(record.key)
        needed += keeping.artifacts if keeping else []
        for artifact in record.artifacts:
            if all(artifact.folder != other.folder for other in needed):
                artifacts.discard(self.context.store, artifact)

    def _without_copies(self, record: Record) -> Record:
        """Return the record with the folders that hold its models already, as for other shapes."""
        store = self.context.store
        others = Records(store).artifacts_of_others(record.key)

        def shared(own: Artifact | None) -> Artifact | None:
            for other in others:
                if own and artifacts.are_copies(store, own, other):
                    return own._replace(folder=other.folder)
            return own

        kept = record._replace(transformed=shared(record.transformed), compiled=shared(record.compiled))
        self._discard(record, keeping=kept)
        return kept
