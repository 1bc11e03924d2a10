"""Decides for one live session: what it opens with, when it is tuned, and when it switches."""

import threading
import time
from collections import deque
from enum import StrEnum, auto
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.digests import digest, short_id
from policy_engine.cache.records import Record, Records, wait_after
from policy_engine.errors import NoCandidateError, PolicyError
from policy_engine.live import checks, policies, traffic
from policy_engine.live.background import Job, Tuned, tune_here
from policy_engine.live.counting import TrafficCounter
from policy_engine.live.dispatcher import Backend, Dispatcher
from policy_engine.live.sampler import Samples, size_class
from policy_engine.live.session_args import NotReproducible, SessionArgs
from policy_engine.live.traffic import Run
from policy_engine.model.identity import NotInspected, absolute, stem_of
from policy_engine.model.watched_files import has_changed
from policy_engine.model.workload import Feed
from policy_engine.resolver.cached import is_due
from policy_engine.resolver.lookup import is_evidence
from policy_engine.resolver.request import Request
from policy_engine.resolver.resolver import Resolution, Resolver
from policy_engine.resolver.select import causes_of
from policy_engine.runtime.context import Context
from policy_engine.runtime.fork import allow_after_fork
from policy_engine.types.plan import Plan
from policy_engine.types.trial import is_rewritten
from policy_engine.wording import name_choice

_WINDOW = 256  # runs that are remembered, to compare with those after a switch
_VALIDATION = 600.0  # seconds after a switch for which it may be undone for being slow
_CHANGED = "its file has changed, or is gone"


class State(StrEnum):
    """Where a live session stands."""

    SAMPLING = auto()  # it wants to be measured on its traffic
    TUNING = auto()
    VALIDATING = auto()  # it has switched, and its traffic has yet to bear that out
    STABLE = auto()
    LEFT_ALONE = auto()  # it never switches again


class _Validation(NamedTuple):
    backend: Backend  # the one before the switch
    runs: list[Run]  # its last
    ends: float


class Controller:
    """The slow side of a live session. One thread at a time is in it, and never a request's."""

    def __init__(self, asked: SessionArgs, resolver: Resolver | None) -> None:
        self.resolver = resolver
        self.model_id = ""
        self.tuning: Job | None = None
        self.has_forked = False
        self.lock = threading.RLock()
        self.counter = TrafficCounter()
        self._original = asked
        self._request = Request(asked.model)
        self._context: Context | None = None  # None until some process has inspected the model
        self._plan = Plan(None, ())
        self._uninspected: NotInspected | None = None
        self._record: Record | None = None  # the last one that was put in force, or turned down
        self._stale: Record | None = None  # one whose winner does not open
        self._recent: deque[Run] = deque(maxlen=_WINDOW)
        self._validation: _Validation | None = None
        self._resampled_for: Record | None = None
        self._attempts, self._next_attempt = 0, 0.0
        self.dispatcher = self._open(asked)

    @property
    def state(self) -> State:
        if self.dispatcher.is_left_alone:
            return State.LEFT_ALONE
        if self.tuning:
            return State.TUNING
        if not self._is_content():
            return State.SAMPLING
        return State.VALIDATING if self._validation else State.STABLE

    @property
    def may_tune(self) -> bool:
        dispatcher = self.dispatcher
        return bool(self.resolver and self.resolver.may_measure) and not (
            dispatcher.is_left_alone or dispatcher.observer
        )

    @property
    def wants_tuning(self) -> bool:
        is_ready = (
            self.may_tune and self.dispatcher.samples.are_enough and time.monotonic() >= self._next_attempt
        )
        return is_ready and self.state is State.SAMPLING

    @property
    def is_settled(self) -> bool:
        """Whether the way that it runs now is what its policy comes to."""
        return not self.may_tune or self._is_content()

    def tick(self) -> None:
        """Look at the traffic, the policy and the cache."""
        dispatcher = self.dispatcher
        dispatcher.drop_spares(keeping=self._validation.backend if self._validation else None)
        self._validate()
        if dispatcher.is_left_alone:
            self.cancel_tuning()
        is_template = self.has_forked and not dispatcher.samples  # as in a server's master process
        if dispatcher.is_left_alone or self.resolver is None or is_template or dispatcher.observer:
            return
        if self.tuning and self.tuning.is_over:
            self._finish_tuning()
        if (newest := policies.newest_resolver(self.resolver)) is not self.resolver:
            self._follow(newest)
        if not self._is_content():
            self.look()

    def note_runs(self, backend: Backend, runs: list[Run]) -> None:
        self.dispatcher.samples.traffic.update(size_class(run.size) for run in runs)
        if backend is self.dispatcher.backend:
            self._recent.extend(runs)

    def request(self) -> Request:
        """Return the request to measure the traffic so far."""
        has_lossy = any(candidate.is_lossy for candidate in self._plan.candidates)
        feeds, weights = self.dispatcher.samples.pick(everything=has_lossy)
        return self._request._replace(inputs=feeds or None, weights=weights or None)

    def start_tuning(self, timeout: float | None = None, background: bool = True) -> None:
        assert self.resolver is not None
        dispatcher = self.dispatcher
        self.cancel_tuning()
        self._attempts += 1
        self._next_attempt = time.monotonic() + wait_after(self._attempts)
        if has_changed(dispatcher.files):
            dispatcher.leave_alone(_CHANGED)
        elif checks.has_memory_to_tune(dispatcher.name, dispatcher.asked.model, self._context):
            log.info(f"tuning {dispatcher.name} on its traffic")
            seconds = self._plan.measure.budget if timeout is None else timeout
            arguments = (
                self.resolver,
                self.request()._replace(background=background),
                self._sizes(),
                seconds,
                self._stale,
            )
            self.tuning = Job(self.resolver.store, seconds, background, tune_here, *arguments)

    def tune_now(self, timeout: float | None) -> None:
        if self.resolver and self.resolver.may_measure and not self.dispatcher.is_left_alone:
            self.start_tuning(timeout, background=False)
            if self.tuning:
                self._finish_tuning()

    def cancel_tuning(self) -> None:
        tuning, self.tuning = self.tuning, None
        if tuning:
            tuning.cancel()

    def look(self, record: Record | None = None) -> None:
        """Switch to a record that was just measured, here or by another worker."""
        dispatcher, context = self.dispatcher, self._build_context()
        if context is None or self.resolver is None:
            return
        if record is None:
            record = self.resolver.known(context)
            if record is None or (
                record.trials and self._record and not traffic.covers(record, self._sizes())
            ):
                return
        is_known = self._record and (record.edition == self._record.edition or not record.trials)
        if is_known or traffic.is_unfinished(record):  # a fallback would count against the release
            return
        if has_changed(dispatcher.files) or context.model.is_outdated():
            dispatcher.leave_alone(_CHANGED)
            return
        feeds = dispatcher.samples.pick()[0]
        needs_proof = not dispatcher.asked.is_fully_known or bool(
            self._uninspected and context.model.info.external_files
        )
        if (feeds or not needs_proof) and (resolution := self._select(record, dispatcher.asked)):
            self._switch(resolution, feeds, needs_proof)

    def set_providers(self, providers: Any, provider_options: Any) -> None:
        """Open the model again on these providers, as far as the policy and the operator allow."""
        dispatcher = self.dispatcher
        if dispatcher.backend.is_binding:
            log.info(f"{dispatcher.name} ignores set_providers, since it may not run on plain ORT")
            return
        asked = dispatcher.asked._replace(providers=providers, provider_options=provider_options)
        dispatcher.reopen_with(
            asked.without(policies.denied_providers(self.resolver, asked) if self.resolver else ())
        )

    def forked(self) -> None:
        """Forget the parent's threads and its tuning process."""
        self.lock, self.tuning, self._validation = threading.RLock(), None, None
        self._attempts, self._next_attempt, self.has_forked = 0, 0.0, False
        self.counter = TrafficCounter()
        self._recent.clear()

    def reopen(self) -> None:
        """Give a forked child a session with threads of its own."""
        dispatcher, resolution = self.dispatcher, self.dispatcher.backend.resolution
        if not dispatcher.is_left_alone and not has_changed(dispatcher.files):
            backend = resolution and self._backend_of(resolution, dispatcher.asked)
            dispatcher.backend = backend or Backend(dispatcher.asked.open())

    def _open(self, asked: SessionArgs) -> Dispatcher:
        backend, obstacle = None, "there is no policy to follow"
        try:
            if self.resolver:
                self.resolver = policies.newest_resolver(self.resolver)
                asked = asked.without(policies.denied_providers(self.resolver, asked))
                self._request = asked.request()._replace(model=absolute(asked.model))
                backend, obstacle = self._open_resolved(self.resolver, asked), ""
        except (
            NoCandidateError,
            PolicyError,
        ):  # the policy or the operator forbids what the caller asked for
            raise
        except NotReproducible as error:
            obstacle = f"a trial cannot be given {error}"
        except Exception as error:
            obstacle = str(error) or repr(error)
        dispatcher = Dispatcher(asked, backend or Backend(asked.open()), stem_of(asked.model))
        if obstacle:
            if self.resolver:
                policies.refuse_forbidden(self.resolver, asked, dispatcher.backend.session, obstacle)
            dispatcher.leave_alone(obstacle)
        elif model := self._context.model if self._context else self._uninspected:
            dispatcher.asked, dispatcher.files = asked.for_later(self._request), model.files
        return dispatcher

    def _open_resolved(self, resolver: Resolver, asked: SessionArgs) -> Backend | None:
        """Return the session of a decision that needs no trial, or that the policy insists on."""
        self._plan = policies.plan_before_inspection(resolver, stem_of(asked.model))
        will_tune = resolver.may_measure and self._plan.measure.enabled
        is_urgent = not will_tune or policies.may_forbid_the_cpu(resolver, stem_of(asked.model))
        if not (context := self._build_context(may_inspect=is_urgent)):
            return None
        must_be_proven = resolver.options.cached_only and context.plan.on_failure == "error"
        if context.plan.cpu_denied is not None or must_be_proven or resolver.options.force:
            session, resolution = resolver.open(resolver.resolve(self._request))
            allow_after_fork(session)
            self._record = resolution.selection.record
            return Backend(session, resolution)
        if not asked.is_fully_known or not (record := resolver.known(context)):
            return None
        try:
            selected = self._select(record, asked)
            backend = selected and self._backend_of(selected, asked)
        except Exception as error:
            log.caution(
                f"{context.model.name} opens as its caller asked, since its cached choice does not: {error}"
            )
            self._stale = record
            self._report_fallback(record, "the cached choice does not open")
            return None
        if backend and backend.resolution:
            resolver.report_start(backend.resolution.selection)
        return backend

    def _build_context(self, may_inspect: bool = False) -> Context | None:
        """Return the context, unless the model has to be parsed first: that would hold up the application."""
        assert self.resolver is not None
        is_known = self._uninspected is None or self.resolver.store.get(self._uninspected.cache_key)
        if self._context is None and (is_known or may_inspect):
            try:
                self._context = self.resolver.context(self._request, may_inspect)
                self._plan, self.model_id = self._context.plan, short_id(self._context.model.digest)
                self.resolver.store.flush()
            except NotInspected as error:
                self._uninspected = error.with_traceback(None)
                self.model_id = short_id(digest(error.graph, []))
        return self._context

    def _select(self, record: Record, asked: SessionArgs) -> Resolution | None:
        """Take up a record. Return None where the caller's own way should serve."""
        assert self.resolver and self._context
        self._record = record
        if record.rejected is not None or self._context.plan.rule is None:
            return None
        resolution = self.resolver.select(self._request, self._context, record)
        return resolution if self._is_wanted(resolution, asked) else None

    def _backend_of(self, selected: Resolution, asked: SessionArgs) -> Backend | None:
        """Open the best choice that opens. If that is not the first, the record is measured again."""
        session, opened = selected.resolver.open_with_fallback(selected)
        if opened is not selected:
            self._stale = self._record
        return Backend(session, opened) if self._is_wanted(opened, asked) else None

    def _is_wanted(self, resolution: Resolution, asked: SessionArgs) -> bool:
        """The fallback to the CPU is no reason to leave the accelerator that the caller asked for."""
        if resolution.decision.source == "fallback" and asked.accelerators:
            self._report_fallback(resolution.selection.record, "no candidate passed")
            return False
        return True

    def _switch(self, resolution: Resolution, feeds: list[Feed], needs_proof: bool) -> None:
        dispatcher, old, selection = self.dispatcher, self.dispatcher.backend, resolution.selection
        if old.resolution and checks.opens_the_same(old.resolution.selection, selection):
            if dispatcher.switch(Backend(old.session, resolution)):
                resolution.resolver.report_start(selection)
            return
        if selection.context.model.info.is_random:  # a new session would draw the same numbers again
            log.info(f"{dispatcher.name} is random, so it takes up its decision at its next start")
            return
        if not checks.has_memory_to_open(selection) or not (
            new := self._backend_of(resolution, dispatcher.asked)
        ):
            return
        decision, selection, resolver = new.resolution or resolution
        if needs_proof and (fault := checks.difference(old.session, new.session, selection, feeds)):
            dispatcher.leave_alone(f"with its options as far as they can be read, {fault}")
            return
        for feed in feeds[:1]:  # the first run is slow, and should not be a request's
            new.session.run(None, feed)
        if dispatcher.switch(new):
            choice = name_choice(decision.candidate, is_rewritten(selection.winner))
            log.info(f"{dispatcher.name} switched to {choice}")
            resolver.report_start(selection)
            is_comparable = self._recent and (old.resolution is None or old.resolution.resolver is resolver)
            ends = time.monotonic() + _VALIDATION
            self._validation = _Validation(old, list(self._recent), ends) if is_comparable else None
            self._recent.clear()

    def _finish_tuning(self) -> None:
        tuning, self.tuning = self.tuning, None
        assert tuning and self.resolver
        tuned: Tuned = tuning.result()
        tuned.deliver(self.resolver)
        record = tuned.record
        if record.trials and not record.winner and not record.has_workaround:
            causes = causes_of(record.trials)
            log.caution(f"{self.dispatcher.name} keeps its session, since no candidate passed: {causes}")
            if not traffic.is_unfinished(record):
                self._report_fallback(record, "no candidate passed")
            if not (self.dispatcher.backend.decision and is_evidence(record)):
                return
        self.look(record)
        if not record.setbacks and self._attempts == 1:
            self._next_attempt = 0.0

    def _follow(self, resolver: Resolver) -> None:
        """Take up a new release of the policy."""
        self.cancel_tuning()
        self.resolver, self._context, self._record, self._validation = resolver, None, None, None
        self._attempts, self._next_attempt = 0, 0.0
        dispatcher = self.dispatcher
        original = self._original._replace(model=dispatcher.asked.model, options=dispatcher.asked.options)
        denied = policies.denied_providers(resolver, original, dispatcher.backend.session)
        dispatcher.asked = original.without(denied)
        for backend in (*dispatcher.retired, dispatcher.backend):
            backend.is_denied = bool(denied & {*backend.session.get_providers()})
        self.look()
        has_no_rule = self._context and self._context.plan.rule is None and not resolver.options.force
        if dispatcher.backend.is_denied or (has_no_rule and dispatcher.backend.decision):
            dispatcher.switch(dispatcher.as_asked())

    def _validate(self) -> None:
        """Go back on a switch that traffic shows to be worse, and remember that."""
        dispatcher, resolution = self.dispatcher, self.dispatcher.backend.resolution
        if self._validation and resolution:
            old, before, ends = self._validation
            ratio = traffic.slowdown(before, list(self._recent))
            if ratio and ratio > checks.tolerated_slowdown(resolution.selection) and dispatcher.switch(old):
                dispatcher.failed.append((resolution, f"its runs took {ratio:.1f} times as long"))
                self._recent.clear()
            if ratio or time.monotonic() > ends:
                self._validation = None
        while dispatcher.failed:
            self._reject(*dispatcher.failed.pop())
        record = self._record
        is_astray = record and record.trials and not traffic.covers(record, self._sizes())
        if is_astray and len(self._recent) >= traffic.LEAST_RUNS and self._resampled_for is not record:
            self._resampled_for, dispatcher.samples = record, Samples(dispatcher.name)

    def _reject(self, resolution: Resolution, reason: str) -> None:
        decision, (request, context, record, *_), resolver = resolution
        self._record, self._validation = record._replace(rejected=time.time()), None
        if record.trials:
            self._record = Records(context.store).amend(record, rejected=time.time())
        log.caution(f"{self.dispatcher.name} switched back from {decision.candidate}: {reason}")
        cause = f"its traffic was slower or failed on {decision.candidate}"
        resolver.report_failure(request, context, record, cause, status="fallback")

    def _report_fallback(self, record: Record, cause: str) -> None:
        if self.resolver and self._context:
            self.resolver.report_failure(self._request, self._context, record, cause, status="fallback")

    def _is_content(self) -> bool:
        """Return whether measuring on its traffic would add nothing."""
        record, context = self._record, self._context
        if not (record and context) or record is self._stale:
            return False
        if record.to_make and not record.rejected and context.can_store_models:
            return False
        sizes = self._sizes() if len(self._recent) >= traffic.LEAST_RUNS else []
        return traffic.is_enough(record, is_due(context, record), sizes)

    def _sizes(self) -> list[int]:
        return [run.size for run in self._recent][-2 * traffic.LEAST_RUNS :]
