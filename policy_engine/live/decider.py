"""What one policy, and the cache, say of one live session. A new release gets a new decider."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from policy_engine import log
from policy_engine.cache.records import Record, Records
from policy_engine.live import policies, traffic
from policy_engine.live.backend import Backend
from policy_engine.live.blame import differs_only_in_threads
from policy_engine.live.original import Original
from policy_engine.live.sample_demand import SampleDemand
from policy_engine.live.sharing import Pool, changes_in
from policy_engine.model.identity import Model, NotInspected
from policy_engine.model.watched_files import read_unchanged
from policy_engine.resolver.cached import are_threads_due, is_due
from policy_engine.resolver.request import Request
from policy_engine.resolver.resolver import Resolution, Resolver
from policy_engine.runtime.context import Context
from policy_engine.runtime.fork import allow_after_fork
from policy_engine.types.declarations import Settings


class Decider:
    """Takes the resolver's steps one at a time, since a live session may wait for none."""

    def __init__(self, resolver: Resolver, request: Request, original: Original) -> None:
        self.resolver = resolver
        self.request = request
        self.plan = policies.plan_before_inspection(resolver, original.name)
        self.context: Context | None = None  # None until some process has inspected the model
        self.record: Record | None = None  # the last one that was put in force, or turned down
        self.stale: Record | None = None  # one whose winner does not open
        self.why_not: str | None = None  # why no decision serves, where measuring would not change that
        self.demand = SampleDemand()
        self._original = original
        self._uninspected: NotInspected | None = None

    def identify(self) -> Model | NotInspected:
        """Return the model. It is parsed only where the start depends on that, since the caller waits."""
        will_tune = self.resolver.may_measure and self.plan.measure.enabled
        is_urgent = not will_tune or policies.may_forbid_the_cpu(self.resolver, self._original.name)
        context = self.build_context(may_inspect=is_urgent)
        model = context.model if context else self._uninspected
        assert model is not None
        return model

    def build_context(self, may_inspect: bool = False) -> Context | None:
        is_known = self._uninspected is None or self.resolver.store.get(self._uninspected.cache_key)
        if self.context is None and (is_known or may_inspect):
            try:
                self.context = self.resolver.context(self.request, may_inspect)
                self.plan = self.context.plan
                self.resolver.store.flush()
            except NotInspected as error:
                self._uninspected = error.with_traceback(None)
        return self.context

    def open_first(self, pool: Pool) -> Backend | None:
        """Return the session of a decision that needs no trial, or that the policy insists on."""
        resolver, context = self.resolver, self.context
        if not context:
            return None
        must_be_proven = resolver.options.cached_only and context.plan.on_failure == "error"
        if context.plan.cpu_denied is not None or must_be_proven or resolver.options.force:
            session, resolution = resolver.open(resolver.resolve(self.request))
            allow_after_fork(session)
            self.record = resolution.selection.record
            return Backend(session, resolution, Settings())
        if not (record := resolver.known(context)):
            if resolver.options.cached_only:
                differs = Records(resolver.store).explain_miss(context.key, context.model.name, True)
                self.why_not = f"no decision is cached ({differs})"
                log.caution(f"it runs as its caller asked, since {self.why_not}")
            return None
        try:
            selected = self.select(record)
            backend = selected and self.open(selected, pool)
        except Exception as error:
            log.caution(f"it opens as its caller asked, since its cached choice does not: {error}")
            self.stale = record
            self.report_fallback(record, "the cached choice does not open")
            return None
        if backend and backend.resolution:
            resolver.report_start(backend.resolution.selection)
        return backend

    def cached(self, sizes: Sequence[int]) -> Record | None:
        """Return what the cache has for such traffic by now, as from another worker."""
        record = self.resolver.known(context) if (context := self.build_context()) else None
        is_astray = record and record.trials and self.record and not traffic.covers(record, sizes)
        return None if is_astray else record

    def is_news(self, record: Record) -> bool:
        is_known = self.record and (record.edition == self.record.edition or not record.trials)
        return not (is_known or traffic.is_unfinished(record))  # a fallback would count against the release

    def is_content(self, sizes: Sequence[int]) -> bool:
        """Return whether measuring on traffic of these sizes would add nothing."""
        record, context = self.record, self.context
        if self.demand.is_given_up:
            return True
        if not (record and context) or record is self.stale:
            return False
        if not record.rejected and (are_threads_due(record) or (record.to_make and context.can_store_models)):
            return False
        return traffic.is_enough(record, is_due(context, record), sizes)

    def select(self, record: Record) -> Resolution | None:
        """Take up a record. Return None where the caller's own way should serve."""
        assert self.context
        self.record, self.why_not = record, None
        self.demand.note(record)
        if record.rejected is not None or self.context.plan.rule is None:
            return None
        resolution = self.resolver.select(self.request, self.context, record)
        return resolution if self._is_wanted(resolution) else None

    def open(self, selected: Resolution, pool: Pool) -> Backend | None:
        """Open the best choice that opens. If that is not the first, the record is measured again."""
        threads = changes_in(pool, selected.selection)
        attempt = selected._replace(
            selection=selected.selection._replace(spec=selected.selection.spec.adding(**asdict(threads)))
        )
        session, opened = read_unchanged(
            self._original.files, partial(selected.resolver.open_with_fallback, attempt)
        )
        if not differs_only_in_threads(opened.selection):
            self._original.hold()
        if opened is attempt:
            return Backend(session, selected, threads)
        self.stale = self.record
        return Backend(session, opened, Settings()) if self._is_wanted(opened) else None

    def amend(self, **changes: object) -> None:
        """Note in the cache what the traffic has shown of the record in force."""
        if self.record and self.record.trials:
            self.record = Records(self.resolver.store).amend(self.record, **changes)

    def reject(self, resolution: Resolution, reason: str) -> None:
        """Remember that traffic undid a choice."""
        decision, (request, context, record, *_), resolver = resolution
        self.record = record._replace(rejected=time.time())
        self.amend(rejected=time.time())
        log.caution(f"it switched back from {decision.candidate}: {reason}")
        cause = f"its traffic was slower or failed on {decision.candidate}"
        resolver.report_failure(request, context, record, cause, status="fallback")

    def report_fallback(self, record: Record, cause: str) -> None:
        if self.context:
            self.resolver.report_failure(self.request, self.context, record, cause, status="fallback")

    def _is_wanted(self, resolution: Resolution) -> bool:
        """Return whether a choice should serve in place of the caller's own session."""
        selection, asked = resolution.selection, self._original.asked
        if resolution.decision.source == "fallback" and asked.accelerators:
            self.report_fallback(selection.record, "no candidate passed")
            return False
        # Going back from a choice that fails would repeat a random model's draws.
        provider = selection.context.providers[selection.spec.candidate.provider].ort_name
        is_needed = selection.is_binding or selection.record.has_workaround or provider in asked.accelerators
        if selection.context.model.info.is_random and not (is_needed or differs_only_in_threads(selection)):
            self.why_not = (
                f"a random model runs as its caller asked, and not on {resolution.decision.candidate}"
            )
            log.info(self.why_not)
            return False
        return True
