"""The resolver: from a request to a decision, and from that to a session.

A cold `create_session` goes through `resolve` and then `open`. A live session takes the same steps singly,
and has `record_for` run in the background.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from policy_engine import log
from policy_engine.cache.crashes import Crashes
from policy_engine.cache.digests import short_id
from policy_engine.cache.records import Record, Records
from policy_engine.cache.store import Store
from policy_engine.errors import ModelError, NoCandidateError, PolicyEngineError
from policy_engine.facts.gather import Gathered, gather_facts
from policy_engine.facts.hosts import LocalHost
from policy_engine.model.watched_files import ModelChanged
from policy_engine.policy import sources
from policy_engine.registry.installed import use_cache
from policy_engine.registry.plugins import load_registry
from policy_engine.resolver.cached import Cached
from policy_engine.resolver.context import build_context, on_shapes_of, pinned, without_samples
from policy_engine.resolver.lookup import Step
from policy_engine.resolver.open import DoesNotOpen, open_selection, standing_crashes
from policy_engine.resolver.options import Options
from policy_engine.resolver.planner import Planner
from policy_engine.resolver.request import Request
from policy_engine.resolver.select import Failures, Selection, as_it_stands, by_rules, causes_of, select
from policy_engine.runtime.context import Context
from policy_engine.runtime.fork import refuse_after_fork
from policy_engine.runtime.options import SessionSpec, providers_argument, session_options
from policy_engine.runtime.ort import import_ort
from policy_engine.types.decision import Decision
from policy_engine.types.declarations import CPU
from policy_engine.types.trial import PASSING, Status

if TYPE_CHECKING:
    from policy_engine.resolver.reporter import Reporter

Progress = Callable[[str], None]
_MOST_CHANGES = 3  # of the model's files, before a start stops following them
_KEEPS_CHANGING = "the model keeps changing on disk"


class Resolution(NamedTuple):
    """A decision, with the selection that it describes and the resolver that made it."""

    decision: Decision
    selection: Selection
    resolver: "Resolver"

    def with_samples(self, request: Request) -> Context:
        """Return its context with something to run: its own request's samples, or seeded ones."""
        record = self.selection.record
        context = self.resolver.context(request).with_workaround(record.workaround)
        return context if context.workload.given else on_shapes_of(record, context)

    def why_unsettled(self) -> PolicyEngineError | None:
        """Return why a host that gets this cache would not simply use the decision."""
        record, name = self.selection.record, self.decision.model
        if self.decision.provisional:
            causes = [
                trial for trial in self.decision.trials if trial.status not in (*PASSING, Status.DENIED)
            ]
            why = "; ".join(filter(None, [causes_of(causes), *(note.rstrip(".") for note in record.notes)]))
            return PolicyEngineError(
                f"the decision for {name} is provisional: {why or 'a trial did not finish'}",
                "run this again with --refresh on an idle machine, or raise the policy's `budget`",
            )
        if record.threads_due is not None:
            return PolicyEngineError(
                f"the threads of {name} are not tuned here", "give --inputs, on an idle machine"
            )
        if record.trials and not Records(self.resolver.store).has(record):
            return PolicyEngineError(f"the decision for {name} is in no cache", "give a writable --cache-dir")
        return None


class Opened(NamedTuple):
    """A session, and the resolution that it runs on."""

    session: Any
    resolution: Resolution


class Resolver:
    """Decides for any number of models, under one policy and with one cache. It can be pickled."""

    def __init__(
        self, options: Options, root: str | None = None, texts: Mapping[str, bytes] | None = None
    ) -> None:
        """`root` and `texts` are the policy as another resolver read it."""
        root = root or sources.locate(options.policy)
        is_path = not root.startswith(sources.BUILTIN)
        self.options = options._replace(policy=os.path.abspath(options.policy)) if is_path else options
        self.store = Store(options.cache_dirs)
        use_cache(self.store.get, self.store.put)
        self.registry = load_registry()
        if CPU not in self.registry.vocabulary.providers:
            raise PolicyEngineError(
                "the built-in plugins were not found",
                "install ort-policy with pip; a frozen application needs its metadata",
            )
        self.planner = Planner(root, self.registry.vocabulary, self.store, dict(texts or {}))
        self.release = self.planner.release and self.planner.release.partition("-")[0]  # its number
        self.reporter: Reporter | None = None
        self._cached = Cached(None)
        self._probed: tuple[int, Gathered] | None = None
        if folder := self.planner.release:
            from policy_engine.resolver import reporter

            self.reporter = reporter.Reporter(self.store, root, folder)
            self._cached = Cached(os.path.dirname(root))

    def __reduce__(self) -> tuple[Any, ...]:
        return Resolver, (self.options, self.planner.root, self.planner.texts)

    @property
    def may_measure(self) -> bool:
        return _has_python() and not self.options.cached_only

    def resolve(
        self, request: Request, progress: Progress = log.info, stale: Record | None = None
    ) -> Resolution:
        """Look a request up, tune if that is needed, and select. `stale` is a record whose winner failed."""
        started = time.monotonic()
        context, record = self.record_for(request, progress, stale)
        if request.refresh:
            Crashes(self.store, context.key).forget()
        return self.select(request, context, record, started=started)

    def record_for(
        self, request: Request, progress: Progress, stale: Record | None, limit: float = math.inf
    ) -> tuple[Context, Record]:
        """Return a request's context and record. Tuning takes `limit` seconds or the budget at most."""
        started, context = time.monotonic(), None
        for _ in range(_MOST_CHANGES):
            try:
                context = self.context(request)
                step, record = self._look_up(context, request.refresh, stale)
                if step is not Step.USE or record is None:
                    deadline = started + min(limit, context.plan.measure.budget)
                    record = self.refresh(request, context, record, deadline, progress, stale)
                break
            except ModelChanged as change:
                log.info(change.message)
        else:
            if context is None:
                raise ModelError(_KEEPS_CHANGING)
            record = context.untried(_KEEPS_CHANGING)
        if not self.options.force:
            self.store.flush()
        return context, record

    def context(self, request: Request, may_inspect: bool = True) -> Context:
        return build_context(request, self.options, self.planner, self.store, self.host(), may_inspect)

    def host(self) -> Gathered:
        import_ort()
        # A forked worker may have been given other cores than its parent.
        if self._probed is None or self._probed[0] != os.getpid() or self._probed[1].failed:
            self._probed = os.getpid(), gather_facts(self.registry, LocalHost(self.options.device))
        return self._probed[1]

    def known(self, context: Context, any_workload: bool = False) -> Record | None:
        """Return the record that serves a context with no trial, if there is one."""
        plan = context.plan
        if self.options.force or plan.rule is None or not plan.measure.enabled or not plan.candidates:
            return by_rules(pinned(context), is_forced=bool(self.options.force))
        record = self._cached.best(context, any_workload or not context.workload.given)
        return None if record and _has_unproven_limits(context, record) else record

    def refresh(
        self,
        request: Request,
        context: Context,
        held: Record | None,
        deadline: float,
        progress: Progress,
        stale: Record | None = None,
    ) -> Record:
        """Verify or tune in child processes, and save the record."""
        from policy_engine.resolver.refresh import Refresh
        from policy_engine.tuning.tuner import Tuner

        tuner = Tuner(deadline, progress, request.background)
        refresh = Refresh(context, self._cached, tuner, self.options.cache_size, request.refresh, stale)
        if _has_unproven_limits(context, record := refresh.run(held)):
            return context.untried("the rule's limits on time could not be checked on these cores")
        return record

    def select(
        self,
        request: Request,
        context: Context,
        record: Record,
        failures: Failures | None = None,
        started: float | None = None,
    ) -> Resolution:
        """Select from a record, and tell the log, the plugins and the fleet."""
        request, context = without_samples(request, context)
        try:
            selection = select(request, context, record, failures or {}, standing_crashes(context, record))
        except PolicyEngineError as error:
            self.report_failure(request, context, record, type(error).__name__)
            raise
        if record.trials:
            Records(self.store).mark_used(record)
        decision = self._describe(selection, time.monotonic() - started if started else 0.0)
        if self.reporter:
            self.reporter.selected(selection, is_open=False)
        log.info(decision.explain())
        self.registry.call("ort_policy_on_decision", decision=decision)
        for warning in selection.warnings:
            log.warn(warning)
        return Resolution(decision, selection, self)

    def open(self, resolution: Resolution, request: Request | None = None) -> Opened:
        """Open a decision's session, or a new decision's where the model has changed or does not open.

        `request` is the decision's own, if the caller still has the samples that were in it.
        """
        _, selection, _ = resolution
        request, context, record = request or selection.request, selection.context, selection.record
        if any(model.is_outdated() for model in context.models):
            resolution = self.resolve(request)
        elif standing_crashes(context, record) != selection.crashes:
            resolution = self.select(request, context, record, selection.failures)
        for changes in range(1, _MOST_CHANGES + 2):
            try:
                session, resolution = self.open_with_fallback(resolution, retune=request)
                break
            except ModelChanged:
                context = resolution.selection.context
                if changes < _MOST_CHANGES:
                    resolution = self.resolve(request)
                else:
                    resolution = self.select(request, context, context.untried(_KEEPS_CHANGING))
        session.decision = resolution.decision
        refuse_after_fork(session, resolution.selection.spec)
        self.report_start(resolution.selection)
        return Opened(session, resolution)

    def open_with_fallback(self, resolution: Resolution, retune: Request | None = None) -> Opened:
        """Open the best selection that opens. With `retune`, a cached one that fails is tuned again."""
        while True:  # each turn uses up the one measurement, a pin, a transformed model or a candidate
            decision, selection, _ = resolution
            request, context, record, failures = selection[:4]
            try:
                return Opened(open_selection(selection), resolution)
            except ModelError:
                self.report_failure(request, context, record, "the model does not open")
                raise
            except DoesNotOpen as failure:
                log.info(f"{decision.candidate} does not open {decision.model}: {failure}")
                if retune and decision.source == "cache":
                    resolution, retune = self.resolve(retune, stale=record), None
                    continue
                if record.pinned and not record.trials:  # no trial has shown that the model can be pinned
                    record = record._replace(pinned=False)
                elif selection.transformed:
                    record = record._replace(transformed=None, compiled=None)
                else:
                    failures = {**failures, decision.candidate: (failure.status, str(failure))}
            resolution = self.select(request, context, record, failures)

    def report_start(self, selection: Selection) -> None:
        if self.reporter:
            self.reporter.selected(selection, is_open=True)

    def report_failure(
        self, request: Request, context: Context, record: Record, error: str, status: str = "failed"
    ) -> None:
        if self.reporter:
            self.reporter.failed(request, context, record, error, status)

    def _look_up(self, context: Context, refresh: bool, stale: Record | None) -> tuple[Step, Record | None]:
        """Return the next step, and the record to take it with."""
        name = context.model.name
        if held := self.known(context):
            if not (held.trials and self.may_measure):
                return Step.USE, as_it_stands(context, held)
            return Step.TUNE if refresh else self._cached.next_step(context, held, stale), held
        miss = Records(self.store).explain_miss(context.key, name, any_workload=not context.workload.given)
        log.info(f"{name} has no cached decision: {miss}")
        if self.options.cached_only:
            return Step.USE, context.untried(
                "cached_only", f"No decision is cached ({miss}), and cached_only forbids trials."
            )
        if not self.may_measure:
            return Step.USE, by_rules(
                pinned(context), because="There is no Python interpreter to start trials with"
            )
        return Step.TUNE, None

    def _describe(self, selection: Selection, seconds: float) -> Decision:
        context, candidate = selection.context, selection.spec.candidate
        return Decision(
            model=context.model.name,
            model_id=short_id(context.model.digest),
            candidate=candidate.name,
            provider=candidate.provider,
            rule=context.plan.rule,
            release=self.release,
            source=selection.source,
            trials=selection.trials,
            baseline=selection.record.baseline,
            notes=selection.notes,
            provisional=selection.is_provisional,
            facts=context.facts,
            seconds=seconds,
            _settings=candidate,
            _plan=context.plan,
            _opener=_Opener(selection, self),
        )


class _Opener(NamedTuple):
    """What a decision's methods call."""

    selection: Selection
    resolver: Resolver

    def create_session(self, decision: Decision) -> Any:
        return self.resolver.open(Resolution(decision, self.selection, self.resolver)).session

    def session_options(self) -> Any:
        return session_options(self._original_spec(True), self.selection.context.providers)

    def providers(self) -> list[Any]:
        return providers_argument(self._original_spec(False), self.selection.context.providers)

    def _original_spec(self, can_pin_by_name: bool) -> SessionSpec:
        context, spec = self.selection.context, self.selection.original_spec
        if spec is None:
            name = context.model.name
            raise NoCandidateError(
                f"only another model passed in place of {name}, and the policy allows no fallback",
                "call decision.create_session()",
            )
        provider = context.providers[spec.candidate.provider]
        if spec.pin and provider.static_shapes and not (can_pin_by_name and spec.pin.by_name):
            raise PolicyEngineError(
                f"{provider.name} would take no node of the original model, whose shapes are open",
                "call decision.create_session(), which pins them",
            )
        self.resolver.report_start(
            self.selection
        )  # the caller opens the session, so this is the last sign of it
        return spec


def _has_unproven_limits(context: Context, record: Record) -> bool:
    return record.threads_due is not None and context.plan.require.limits_time


def _has_python() -> bool:
    # In a frozen application, or one embedded in a server, sys.executable would start the application again.
    program = os.path.basename(sys.executable or "").lower()
    is_python = program.startswith(("python", "pypy", "platform-python"))
    return is_python and not getattr(sys, "frozen", False) and os.access(sys.executable, os.X_OK)
