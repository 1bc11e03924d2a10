"""The state machine of one live session: when it samples, is tuned and switches, and when it looks next."""

import contextlib
import threading
import time
import weakref
from enum import StrEnum, auto
from typing import Any

from policy_engine import log
from policy_engine.cache.records import Record, wait_after
from policy_engine.live import checks, forks, pacing, policies, traffic
from policy_engine.live.background import Job, Tuned, tune_here
from policy_engine.live.decider import Decider
from policy_engine.live.opening import open_live_session
from policy_engine.live.original import Original
from policy_engine.live.reporting import TrafficReporter, orphans
from policy_engine.live.sample_demand import first_samples, most_samples, samples_to_collect
from policy_engine.live.sampler import Samples
from policy_engine.live.session_args import SessionArgs
from policy_engine.live.session_list import Entry
from policy_engine.live.switcher import Switcher
from policy_engine.resolver.lookup import is_evidence
from policy_engine.resolver.request import Request
from policy_engine.resolver.resolver import Resolution, Resolver
from policy_engine.resolver.select import causes_of
from policy_engine.runtime.heap import return_freed_memory
from policy_engine.runtime.interruption import Interrupted
from policy_engine.types.declarations import Settings
from policy_engine.types.trial import is_rewritten
from policy_engine.wording import name_choice

_MOST_INTERRUPTIONS = 3


class State(StrEnum):
    """Where a live session stands."""

    SAMPLING = auto()  # it wants to be measured on its traffic
    TUNING = auto()
    VALIDATING = auto()  # it has switched, and its traffic has yet to bear that out
    STABLE = auto()
    LEFT_ALONE = auto()  # the engine chooses nothing more for it


class Controller:
    """The slow side of a live session. One thread at a time is in it, and never a request's."""

    def __init__(self, asked: SessionArgs, resolver: Resolver | None) -> None:
        original = Original(asked)
        entry = Entry(original.label, original.path)
        leave = weakref.finalize(self, entry.leave)
        self.resolver = resolver and policies.newest_resolver(resolver)
        try:
            self.dispatcher, self.decider, self.neighbours = open_live_session(original, self.resolver, entry)
        except BaseException:
            leave()
            raise
        self._is_traffic_heard = self._was_settled = False  # as of the last look
        self._begin(is_inherited=False)

    def __del__(self) -> None:
        """Leave the last traffic to the scheduler.

        The garbage collector may call this under any lock. So it waits for none, and asks no plugin or file.
        """
        with contextlib.suppress(Exception):  # as where the session never opened
            if self.resolver and self._is_traffic_heard and self.lock.acquire(blocking=False):
                self._reporter.collect(self.dispatcher, self.resolver, self._was_settled)
                if self._reporter.has_news:
                    orphans.append(self._reporter)

    def _begin(self, is_inherited: bool) -> None:
        self.lock = threading.RLock()
        self.switcher, self._is_forked = Switcher(self.dispatcher, is_inherited), is_inherited
        self.tuning: Job | None = None
        self._reporter = TrafficReporter()
        self._has_given_back = False
        self._pending: Resolution | None = None
        self._attempts, self._next_attempt = 0, 0.0
        self._pace, self._interruptions = pacing.Pace(), 0
        self.dispatcher.next_look = 0

    @property
    def state(self) -> State:
        if self.dispatcher.why_left_alone:
            return State.LEFT_ALONE
        if self.tuning:
            return State.TUNING
        if self.dispatcher.observer or (self.dispatcher.samples is not None and not self.is_settled):
            return State.SAMPLING
        return State.VALIDATING if self._pending or self.switcher.is_validating else State.STABLE

    @property
    def may_tune(self) -> bool:
        dispatcher = self.dispatcher
        is_free = not (dispatcher.why_left_alone or dispatcher.observer)
        return is_free and self.decider is not None and self.decider.resolver.may_measure

    @property
    def is_settled(self) -> bool:
        """Whether the way that it runs now is what its policy comes to."""
        return not (self.may_tune and self.decider) or self.decider.is_content(self._sizes())

    @property
    def wants_tuning(self) -> bool:
        samples = self.dispatcher.samples
        are_enough = samples and samples.are_enough and samples.needed >= self._samples_needed
        return bool(are_enough) and self._is_due and self.neighbours.leave_time_to_tune

    def tick(self) -> None:
        """Look at the traffic, the other workers, the policy and the cache, and act on them."""
        dispatcher = self.dispatcher
        self.switcher.validate()
        while dispatcher.failed and self.decider:
            self.decider.reject(*dispatcher.failed.pop())
        if dispatcher.why_left_alone or not self.decider:
            self._give_back_share()
            self._pending = None
            self.cancel_tuning()
            return
        self._look_at_neighbours(self.decider)
        if self.tuning and self.tuning.is_over:
            self._finish_tuning()
        if not dispatcher.observer:
            self.decider.demand.look_at(dispatcher.samples)
            if (newest := policies.newest_resolver(self.decider.resolver)) is not self.decider.resolver:
                self._follow(newest)
            if not self.decider.is_content(self._sizes()):
                self.consider(self.decider.cached(self._sizes()))
        self.switch()
        self._obey(self.decider)
        if not dispatcher.why_left_alone:
            self.switcher.adjust_threads(self.decider)

    def report(self, now: bool = False) -> None:
        """Count the runs since the last look, and tell the plugins and the fleet."""
        if self.resolver:
            runs = self._reporter.collect(self.dispatcher, self.resolver, self.is_settled)
            self.switcher.recent.extend(runs)
            self._reporter.tell(now)

    def plan_ahead(self) -> float | None:
        """Keep only what it still needs. Return the seconds until a look that no run has to ask for."""
        dispatcher = self.dispatcher
        if dispatcher.drop_spares():
            return_freed_memory()
        is_due = self._is_due and not self.neighbours.are_busy
        if dispatcher.why_left_alone or not (is_due or self.tuning or dispatcher.observer):
            dispatcher.samples = None
        elif dispatcher.samples is None or dispatcher.samples.needed < self._samples_needed:
            dispatcher.samples = Samples(dispatcher.original.label, self._samples_needed)
        is_sampling = dispatcher.samples is not None and self.may_tune
        is_in_fleet = bool(self.resolver and self.resolver.release)
        has_listener = bool(self.resolver and self.resolver.registry.is_heard("ort_policy_on_traffic"))
        self._is_traffic_heard, self._was_settled = is_in_fleet or has_listener, self.is_settled
        self._pace.is_eager = is_sampling or self._is_traffic_heard
        dispatcher.times_every_run = (
            self._pace.is_eager or dispatcher.samples is not None or self.switcher.is_validating
        )
        self._pace.has_workers = dispatcher.pool.workers > 1
        dispatcher.next_look = self._pace.next_look()
        self._show()
        is_changing = self.tuning or self._pending or self.switcher.is_validating or dispatcher.failed
        has_leftovers = any(spare.is_in_use for spare in dispatcher.retired)
        if is_changing or has_leftovers or (is_sampling and dispatcher.samples):
            return self._pace.tick
        return pacing.LONGEST_WAIT if is_in_fleet else None  # a rollout waits for idle hosts too

    def when_to_look(self) -> float | None:
        """On a request's thread: return the seconds until the look that a run asks for, or None for none."""
        delay = self._pace.delay()
        if delay is None:
            self.dispatcher.next_look = self._pace.next_look()
        return 0.0 if self.dispatcher.failed or self.dispatcher.retired else delay

    def request(self) -> Request:
        """Return the request to measure the traffic so far."""
        assert self.decider
        samples = self.dispatcher.samples
        least = self.decider.demand.count or first_samples(self.decider.plan)
        feeds, weights = samples.pick(least) if samples else (None, None)
        return self.decider.request._replace(inputs=feeds, weights=weights)

    def start_tuning(self, timeout: float | None = None, background: bool = True) -> None:
        decider, original = self.decider, self.dispatcher.original
        assert decider
        self.cancel_tuning()
        if background:
            self._attempts += 1
            self._next_attempt = time.monotonic() + wait_after(self._attempts)
        if not original.is_as_identified():
            self.dispatcher.leave_alone(checks.CHANGED)
        elif checks.has_memory_to_tune(original):
            log.info("tuning it on its traffic")
            seconds = decider.plan.measure.budget if timeout is None else timeout
            request = self.request()._replace(background=background)
            arguments = decider.resolver, request, self._sizes(), seconds, decider.stale
            self.tuning = Job(decider.resolver.store, seconds, background, tune_here, *arguments)

    def tune_now(self, timeout: float | None) -> None:
        if self.decider and self.decider.resolver.may_measure and not self.dispatcher.why_left_alone:
            self.start_tuning(timeout, background=False)
            if self.tuning:
                self._finish_tuning()
            self._pending = self._pending or self.switcher.held_back
            self.switch(is_awaited=True)

    def cancel_tuning(self) -> None:
        tuning, self.tuning = self.tuning, None
        if tuning:
            tuning.cancel()

    def consider(self, record: Record | None) -> None:
        """Take up a record that was just measured, here or by another worker."""
        decider, original = self.decider, self.dispatcher.original
        if record and decider and decider.is_news(record) and (context := decider.build_context()):
            if original.is_intact(context.model):
                original.learn_from(context.model)
                self._pending, self.switcher.held_back = decider.select(record), None
            else:
                self.dispatcher.leave_alone(checks.CHANGED)

    def switch(self, is_awaited: bool = False) -> None:
        """Put the decision that it has taken up in force. After an interruption, that is still to do."""
        pending, self._pending = self._pending, None
        if pending and self.decider and not self.dispatcher.why_left_alone:
            try:
                self.switcher.take_up(self.decider, pending, is_awaited)
            except Interrupted:
                self._pending = pending
                raise

    def set_providers(self, providers: Any, provider_options: Any) -> None:
        """Open the model again as ORT does, on those of these providers that are allowed."""
        dispatcher, original = self.dispatcher, self.dispatcher.original
        if dispatcher.backend.is_binding:
            log.info("it ignores set_providers, since it may not run on plain ORT")
            return
        asked = original.given._replace(providers=providers, provider_options=provider_options)
        asked = asked.without(policies.denied_providers(self.resolver, asked) if self.resolver else ())
        dispatcher.replace(asked.open(), "its caller set its providers")

    def interrupted(self) -> None:
        """Note that a fork called off a switch. Each such fork has to wait a little."""
        self._interruptions += 1
        if self._interruptions >= _MOST_INTERRUPTIONS:
            self.dispatcher.leave_alone("its program keeps forking while it switches")

    def forked(self) -> None:
        """Start afresh in a forked child, which has none of its parent's threads, and no tuning process."""
        if self.tuning:
            self.tuning.disown()
        forks.carry_on(self.dispatcher, self.decider)
        self.neighbours.forked()
        self._begin(is_inherited=True)
        if self.dispatcher.samples is not None:
            self.dispatcher.samples = Samples(self.dispatcher.original.label, self._samples_needed)

    @property
    def _is_due(self) -> bool:
        return time.monotonic() >= self._next_attempt and not self.tuning and not self.is_settled

    @property
    def _samples_needed(self) -> int:
        """Under `learn` there is no second chance to collect."""
        if self.decider and self.dispatcher.observer:
            return most_samples(self.decider.plan)
        return self.decider.demand.count if self.decider else 0

    def _give_back_share(self) -> None:
        """Try that once, since nothing watches the load of a session that is left alone."""
        if not (self._has_given_back or self.switcher.is_inherited):
            self._has_given_back = True
            self.dispatcher.give_back_share()

    def _look_at_neighbours(self, decider: Decider) -> None:
        dispatcher, neighbours = self.dispatcher, self.neighbours
        neighbours.look(dispatcher.entry.listed)
        if decider.resolver.may_measure and decider.plan.measure.enabled and self.switcher.is_spinning:
            neighbours.look_at_program(dispatcher.entry.listed)
        dispatcher.pool = neighbours.pool
        if neighbours.pool.stops_spinning and decider.record and not decider.record.stops_spinning:
            decider.amend(stops_spinning=True)
        if dispatcher.observer and neighbours.most_running > 1:
            dispatcher.observer.note("workers", neighbours.most_running)
        if dispatcher.observer and neighbours.pool.stops_spinning:
            dispatcher.observer.note("stops_spinning", True)

    def _finish_tuning(self) -> None:
        tuning, self.tuning, decider = self.tuning, None, self.decider
        assert tuning and decider
        tuned: Tuned = tuning.result()
        tuned.deliver(decider.resolver)
        record = tuned.record
        decider.demand.note(record)
        if samples_to_collect(record):  # which is no setback
            self._attempts, self._next_attempt = 0, 0.0
        if record.trials and not record.winner and not record.has_workaround:
            log.caution(f"it keeps its session, since no candidate passed: {causes_of(record.trials)}")
            if not traffic.is_unfinished(record):
                decider.report_fallback(record, "no candidate passed")
            if not (self.dispatcher.backend.decision and is_evidence(record)):
                return
        self.consider(record)
        if not record.setbacks and self._attempts == 1:
            self._next_attempt = 0.0

    def _follow(self, resolver: Resolver) -> None:
        """Take up a new release of the policy."""
        assert self.decider
        dispatcher, original = self.dispatcher, self.dispatcher.original
        self.cancel_tuning()
        self.switcher.end_validation()
        self.switcher.has_new_policy, self.switcher.held_back = True, None
        self.resolver, self.decider = resolver, Decider(resolver, self.decider.request, original)
        self._pending, self._attempts, self._next_attempt = None, 0, 0.0
        given = original.asked._replace(
            providers=original.given.providers, provider_options=original.given.provider_options
        )
        denied = policies.denied_providers(resolver, given, dispatcher.backend.session)
        original.asked = given.without(denied)
        for backend in (*dispatcher.retired, dispatcher.backend):
            backend.is_denied = bool(denied & {*backend.session.get_providers()})

    def _obey(self, decider: Decider) -> None:
        """Leave a provider that a new release denies, and a choice for which it has no rule."""
        backend, context = self.dispatcher.backend, decider.context
        has_no_rule = context and context.plan.rule is None and not decider.resolver.options.force
        if backend.is_denied or (has_no_rule and backend.decision):
            self.dispatcher.switch(self.dispatcher.as_asked())

    def _sizes(self) -> list[int]:
        """Return those of the last feeds, once there are enough to tell anything."""
        sizes = [run.size for run in list(self.switcher.recent)[-2 * traffic.LEAST_RUNS :]]
        return sizes if len(sizes) >= traffic.LEAST_RUNS else []

    def _show(self) -> None:
        dispatcher, resolution = self.dispatcher, self.dispatcher.backend.resolution
        selection, has_room = resolution and resolution.selection, dispatcher.backend.threads != Settings()
        reasons = [
            self.switcher.why_not,
            self.decider.why_not if self.decider else None,
            self.decider.demand.reason if self.decider else None,
            dispatcher.pool.reason if has_room else None,
            "it is tuned later" if self.state is State.STABLE and not self.is_settled else None,
        ]
        speedup = None
        if selection and not self._is_forked:  # after a fork, plain ORT has one thread, and was not timed so
            speedup = traffic.speedup(selection, has_share=dispatcher.pool.share is not None)
        dispatcher.entry.show(
            model_id=dispatcher.original.model_id,
            state=self.state,
            reason=dispatcher.why_left_alone or "; ".join(filter(None, reasons)) or None,
            choice=selection and name_choice(selection.spec.candidate.name, is_rewritten(selection.winner)),
            speedup=speedup,
        )
