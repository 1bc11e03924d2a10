"""Decides for one live session: what it opens with, when it is tuned, and when it switches."""

import threading
import time
from collections import deque

from policy_engine import log
from policy_engine.api import Engine
from policy_engine.cache.digests import digest, short_id
from policy_engine.cache.records import Record, Records, wait_after
from policy_engine.errors import NoCandidateError
from policy_engine.live import memory, traffic
from policy_engine.live.background import Job, Tuned, tune_here
from policy_engine.live.counting import TrafficCounter
from policy_engine.live.dispatcher import Backend, Server
from policy_engine.live.multi_model import without_spinning
from policy_engine.live.policies import denied_providers, newest_engine, plan_before_inspection
from policy_engine.live.sampler import Samples, size_class
from policy_engine.live.session_args import Asked, NotReproducible
from policy_engine.live.traffic import Run
from policy_engine.model.identity import NotInspected, absolute, stem_of
from policy_engine.model.watched_files import has_changed
from policy_engine.resolver.context import Problem
from policy_engine.resolver.finding import strongest_record
from policy_engine.resolver.lookup import is_evidence
from policy_engine.resolver.open import DoesNotOpen, open_decision
from policy_engine.resolver.request import Request
from policy_engine.runtime.fork import allow_after_fork
from policy_engine.types.decision import Decision
from policy_engine.types.plan import Plan
from policy_engine.types.trial import is_rewritten, winner_of
from policy_engine.wording import name_choice

_WINDOW = 256  # runs that are remembered, to compare with those after a switch
_PROBATION = 600.0  # seconds after a switch for which it may be undone for being slow


class Governor:
    """The slow side of a live session. One thread at a time is in it, and never a request's."""

    def __init__(self, asked: Asked, engine: Engine | None) -> None:
        self.engine = engine
        self.model_id = ""
        self.tuning: Job | None = None
        self.has_forked = False
        self.lock = threading.RLock()
        self.counter = TrafficCounter()
        self._original = asked
        self._request: Request | None = None
        self._problem: Problem | None = None  # None until some process has inspected the model
        self._plan = Plan(None, ())
        self._uninspected: NotInspected | None = None
        self._record: Record | None = None  # the last one that was put in force, or turned down
        self._stale: Record | None = None  # one whose winner does not open
        self._recent: deque[Run] = deque(maxlen=_WINDOW)
        self._probation: tuple[Backend, list[Run]] | None = None  # the backend before a switch, with its runs
        self._probation_ends = 0.0
        self._resampled_for: Record | None = None
        self._attempts, self._next_attempt = 0, 0.0
        self.server = self._open(asked)

    def tick(self) -> None:
        """Look at the traffic, the policy and the cache."""
        self.server.drop_spares(keeping=self._probation[0] if self._probation else None)
        self._judge()
        is_template = self.has_forked and not self.server.samples  # as in a server's master process
        if self.server.is_fixed or self.engine is None or is_template or self.server.observer:
            return
        if self.tuning and self.tuning.is_over:
            self._finish_tuning()
        if (newest := newest_engine(self.engine)) is not self.engine:
            self._follow(newest)
        if not self.is_content():
            self.look()

    def note_runs(self, backend: Backend, runs: list[Run]) -> None:
        self.server.samples.traffic.update(size_class(run.size) for run in runs)
        if backend is self.server.backend:
            self._recent.extend(runs)

    @property
    def wants_tuning(self) -> bool:
        may = self.engine and self.engine._may_measure and not self.server.is_fixed and not self.tuning
        if not may or time.monotonic() < self._next_attempt or self.is_content():
            return False
        return self.server.samples.are_enough and not self.server.observer

    def request(self) -> Request:
        """Return the request to measure the traffic so far."""
        assert self._request is not None
        feeds, weights = self.server.samples.pick(
            everything=any(each.is_lossy for each in self._plan.candidates)
        )
        return self._request._replace(inputs=feeds or None, weights=weights or None)

    def start_tuning(self, timeout: float | None = None, background: bool = True) -> None:
        assert self.engine is not None
        self.cancel_tuning()
        self._attempts += 1
        self._next_attempt = time.monotonic() + wait_after(self._attempts)
        if has_changed(self.server.files):
            self.server.fix("its file has changed, or is gone")
        elif memory.has_memory_to_tune(self.server.name, self.server.asked.model, self._problem):
            budget = self._plan.measure.budget
            request = self.request()._replace(background=background)
            log.info(f"tuning {self.server.name} on its traffic")
            seconds = budget if timeout is None else timeout
            self.tuning = Job(
                seconds, background, tune_here, self.engine, request, self._sizes(), seconds, self._stale
            )

    def tune_now(self, timeout: float | None) -> None:
        if self.engine and self.engine._may_measure and not self.server.is_fixed:
            self.start_tuning(timeout, background=False)
            if self.tuning:
                self._finish_tuning()

    def cancel_tuning(self) -> None:
        tuning, self.tuning = self.tuning, None
        if tuning:
            tuning.cancel()

    def forked(self) -> None:
        """Forget the parent's threads and its tuning process."""
        self.lock, self.tuning, self._probation = threading.RLock(), None, None
        self._attempts, self._next_attempt, self.has_forked = 0, 0.0, False
        self.counter = TrafficCounter()
        self._recent.clear()

    def reopen(self) -> None:
        """Give a forked child a session with threads of its own."""
        server, decision = self.server, self.server.backend.decision
        if not server.is_fixed and not has_changed(server.files):
            server.backend = _backend_of(decision) if decision else Backend(server.asked.open())

    def _open(self, asked: Asked) -> Server:
        name, backend, obstacle = stem_of(asked.model), None, "there is no policy to follow"
        try:
            if self.engine:
                self.engine = newest_engine(self.engine)
                asked = asked.without(denied_providers(self.engine, asked))
                self._request = asked.request()._replace(model=absolute(asked.model))
                backend, obstacle = self._open_decided(asked), ""
        except NoCandidateError:  # the policy forbids what the caller asked for
            raise
        except NotReproducible as error:
            obstacle = f"a trial cannot be given {error}"
        except Exception as error:
            obstacle = str(error)
        server = Server(asked, backend or Backend(asked.open()), name)
        if obstacle or not self._request:
            server.fix(obstacle)
        else:
            server.asked = asked.for_later(self._request)
            server.files = (
                model.files if (model := self._problem.model if self._problem else self._uninspected) else ()
            )
        return server

    def _open_decided(self, asked: Asked) -> Backend | None:
        """Return the session of a decision that needs no trial, where there is one."""
        engine, request = self.engine, self._request
        assert engine and request
        self._plan = plan = plan_before_inspection(engine, stem_of(asked.model))
        is_urgent = not (engine._may_measure and plan.measure.enabled) or plan.cpu_denied is not None
        if not (problem := self._pose(may_inspect=is_urgent)):
            return None
        must_be_proven = problem.config.cached_only and problem.plan.on_failure == "error"
        if problem.plan.cpu_denied is not None or must_be_proven or problem.config.force:
            session = engine._decide(request).create_session()
            allow_after_fork(session)
            self._record = session.decision._record
            return Backend(session, session.decision)
        record = strongest_record(problem)
        if record is None or not asked.is_fully_known:
            return None
        self._record = record
        try:
            decision = self._decide(record, asked)
            if decision is None:
                return None
            backend = _backend_of(decision)
            engine._reporter.started(decision)
            return backend
        except Exception as error:
            log.caution(
                f"{problem.model.name} opens as its caller asked, since its cached choice does not: {error}"
            )
            self._stale = record
            self._note_fallback(record, "the cached choice does not open")
            return None

    def _pose(self, may_inspect: bool = False) -> Problem | None:
        """Return the problem, unless the model has to be parsed first: that would hold up the application."""
        assert self.engine and self._request
        is_known = self._uninspected is None or self.engine._store.recall(self._uninspected.memo_key)
        if self._problem is None and (is_known or may_inspect):
            try:
                self._problem = self.engine._pose(self._request, may_inspect)
                self._plan, self.model_id = self._problem.plan, short_id(self._problem.model.digest)
                self.engine._store.save_memos()
            except NotInspected as error:
                self._uninspected = error.with_traceback(None)
                self.model_id = short_id(digest(error.graph, []))
        return self._problem

    def _decide(self, record: Record, asked: Asked) -> Decision | None:
        """Return the decision to put in force, or None where the caller's own way should serve."""
        assert self.engine and self._problem
        if traffic.is_rejected(record, time.time()) or self._problem.plan.rule is None:
            return None
        Records(self._problem.store).mark_used(record)
        decision = self.engine._choose(self._problem, record, {}, time.monotonic())
        if record.stops_spinning:
            decision = without_spinning(decision)
        if decision.source == "fallback" and asked.accelerators:
            self._note_fallback(record, "no candidate passed")
            return None
        return decision

    def is_content(self) -> bool:
        sizes = self._sizes() if len(self._recent) >= traffic.LEAST_RUNS else []
        record = self._record
        if record is self._stale or (record and record.to_make and not record.rejected):
            return False
        return traffic.is_enough(record, self._plan, sizes, time.time())

    def is_settled(self) -> bool:
        """Return whether the way that it runs now is what its policy comes to."""
        return self.server.is_fixed or not (self.engine and self.engine._may_measure) or self.is_content()

    def _sizes(self) -> list[int]:
        return [run.size for run in self._recent][-2 * traffic.LEAST_RUNS :]

    def look(self, record: Record | None = None) -> None:
        """Switch to a record that was just measured, here or by another worker."""
        server, problem = self.server, self._pose()
        if problem is None:
            return
        if record is None:
            record = strongest_record(problem)
            if record is None or (
                record.trials and self._record and not traffic.covers(record, self._sizes())
            ):
                return
        if self._record and (record.edition == self._record.edition or not record.trials):
            return
        if traffic.is_unfinished(record):  # a fallback would count against the release
            return
        if has_changed(server.files) or problem.model.is_outdated():
            server.fix("its file has changed, or is gone")
            return
        feeds = server.samples.pick()[0]
        needs_proof = not server.asked.is_fully_known or bool(
            self._uninspected and problem.model.info.external_files
        )
        if needs_proof and not feeds:
            return
        self._record = record
        try:
            if decision := self._decide(record, server.asked):
                self._switch(decision, feeds, needs_proof)
        except DoesNotOpen:
            self._stale = record
            self._note_fallback(record, "the choice does not open")
            raise

    def _note_fallback(self, record: Record, cause: str) -> None:
        if self.engine and self._problem:
            self.engine._reporter.failed(self._problem, record, cause, status="fallback")

    def _switch(self, decision: Decision, feeds: list[dict[str, object]], needs_proof: bool) -> None:
        server, old = self.server, self.server.backend
        if old.decision and memory.opens_the_same(old.decision, decision):
            if server.switch(Backend(old.session, decision)):
                decision._engine._reporter.started(decision)
            return
        if not memory.has_memory_to_open(decision):
            return
        new = _backend_of(decision)
        if needs_proof and (fault := memory.difference(old.session, new.session, decision, feeds)):
            server.fix(f"with its options as far as they can be read, {fault}")
            return
        for feed in feeds[:1]:  # the first run is slow, and should not be a request's
            new.session.run(None, feed)
        if server.switch(new):
            choice = name_choice(decision.candidate, is_rewritten(winner_of(decision.trials)))
            log.info(f"{server.name} switched to {choice}")
            decision._engine._reporter.started(decision)
            is_same_policy = old.decision is None or old.decision._engine is decision._engine
            self._probation = (old, list(self._recent)) if is_same_policy and self._recent else None
            self._probation_ends = time.monotonic() + _PROBATION
            self._recent.clear()

    def _finish_tuning(self) -> None:
        tuning, self.tuning = self.tuning, None
        assert tuning and self.engine
        tuned: Tuned = tuning.result()
        tuned.deliver(self.engine)
        record = tuned.record
        if record.trials and not winner_of(record.trials) and not any((record.correction or {}).values()):
            causes = "; ".join(f"{each.candidate} is {each.status} ({each.reason})" for each in record.trials)
            log.caution(f"{self.server.name} keeps its session, since no candidate passed: {causes}")
            if not traffic.is_unfinished(record):
                self._note_fallback(record, "no candidate passed")
            if not (self.server.backend.decision and is_evidence(record)):
                return
        self.look(record)
        if not record.setbacks and self._attempts == 1:
            self._next_attempt = 0.0

    def _follow(self, engine: Engine) -> None:
        """Take up a new release of the policy."""
        self.cancel_tuning()
        self.engine, self._problem, self._record, self._probation = engine, None, None, None
        self._attempts, self._next_attempt = 0, 0.0
        server = self.server
        original = self._original._replace(model=server.asked.model, options=server.asked.options)
        denied = denied_providers(engine, original, server.backend.session)
        server.asked = original.without(denied)
        for spare in (*server.retired, server.backend):
            spare.is_denied = bool(denied & {*spare.session.get_providers()})
        self.look()
        has_no_rule = self._problem and self._problem.plan.rule is None and server.backend.decision
        if server.backend.is_denied or has_no_rule:
            server.switch(server.as_asked())

    def _judge(self) -> None:
        """Go back on a switch that traffic shows to be worse, and remember that."""
        server, decision = self.server, self.server.backend.decision
        if self._probation and decision:
            old, before = self._probation
            ratio = traffic.slowdown(before, list(self._recent))
            if ratio and ratio > memory.tolerated_slowdown(decision) and server.switch(old):
                server.failed.append((decision, f"its runs took {ratio:.1f} times as long"))
                self._recent.clear()
            if ratio or time.monotonic() > self._probation_ends:
                self._probation = None
        while server.failed:
            failed, reason = server.failed.pop()
            self._record, self._probation = failed._record._replace(rejected=time.time()), None
            if self._record.trials:
                Records(failed._problem.store).save(self._record)
            log.caution(f"{server.name} switched back from {failed.candidate}: {reason}")
            cause = f"its traffic was slower or failed on {failed.candidate}"
            failed._engine._reporter.failed(failed._problem, failed._record, cause, status="fallback")
        is_astray = self._record and self._record.trials and not traffic.covers(self._record, self._sizes())
        if is_astray and len(self._recent) >= traffic.LEAST_RUNS and self._resampled_for is not self._record:
            self._resampled_for, server.samples = self._record, Samples(server.name)


def _backend_of(decision: Decision) -> Backend:
    session = open_decision(decision)
    allow_after_fork(session)
    return Backend(session, decision)
