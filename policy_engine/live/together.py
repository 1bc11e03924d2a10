"""Has the models of a live process measured together, once each is tuned."""

import time
import weakref
from collections.abc import Sequence

from policy_engine.live.background import Job
from policy_engine.live.controller import Controller, State
from policy_engine.live.multi_model import BUDGET, Member, is_worth_measuring, measure_together

_PATIENCE = 60.0  # seconds for each model to get a feed


class Together:
    """One such measurement after another: it borrows a feed from each session, and then runs a job."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self._members: weakref.WeakSet[Controller] = weakref.WeakSet()
        self._considered: weakref.WeakSet[Controller] = weakref.WeakSet()
        self._lending_ends: float | None = None

    @property
    def is_at_work(self) -> bool:
        return bool(self.job or self._lending_ends)

    def advance(self, living: Sequence[Controller]) -> list[Controller]:
        """Take the next step, if there is one. Return the sessions that should look at themselves."""
        if self.job:
            return self._finish(self.job) if self.job.is_over else []
        if any(controller.tuning for controller in living):
            return []
        if self._lending_ends:
            return self._start(has_to=time.monotonic() > self._lending_ends)
        return self._borrow([own for own in living if own.may_tune and own.dispatcher.entry.listed.runs])

    def _borrow(self, in_use: Sequence[Controller]) -> list[Controller]:
        if all(controller in self._considered for controller in in_use):
            return []
        if any(controller.state is not State.STABLE for controller in in_use):
            return []
        self._considered.update(in_use)
        spinning = {
            controller: resolution.selection
            for controller in in_use
            if (resolution := controller.dispatcher.backend.resolution)
            and resolution.selection.may_stop_spinning
            and controller.dispatcher.pool.workers == 1
        }
        if not is_worth_measuring(list(spinning.values())):
            return []
        self._members, self._lending_ends = weakref.WeakSet(spinning), time.monotonic() + _PATIENCE
        return self._lend(True)

    def _start(self, has_to: bool) -> list[Controller]:
        members: list[Member] = [
            (resolution.selection, samples.pick()[0][0])
            for controller in self._members
            if (resolution := controller.dispatcher.backend.resolution)
            and (samples := controller.dispatcher.samples)
        ]
        if len(members) < len(self._members) and not has_to:
            return []
        self._lending_ends, lenders = None, self._lend(False)
        if is_worth_measuring([selection for selection, _ in members]):
            self.job = Job(members[0][0].context.store, BUDGET, True, measure_together, members, True)
        return lenders

    def _finish(self, job: Job) -> list[Controller]:
        self.job = None
        for record in job.result():
            for controller in self._members:
                resolution = controller.dispatcher.backend.resolution
                if resolution and resolution.selection.record.key == record.key:
                    with controller.dispatcher.logging():
                        controller.consider(record)
        return list(self._members)

    def _lend(self, lends_feeds: bool) -> list[Controller]:
        for controller in self._members:
            controller.lends_feeds = lends_feeds
        return list(self._members)
