"""The workers of one tuning, and the sessions in them."""

import contextlib
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from policy_engine.facts.cgroups import available_memory
from policy_engine.facts.hosts import LocalHost
from policy_engine.model.identity import Model
from policy_engine.model.timed_feeds import Timed, pick_timed
from policy_engine.model.workload import Feed, feeds_for_trials, fingerprint
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.context import Context
from policy_engine.runtime.options import SessionSpec
from policy_engine.tuning import worker_calls
from policy_engine.tuning.accuracy import Outputs
from policy_engine.tuning.judge import Judge
from policy_engine.tuning.spawning import CannotStart
from policy_engine.tuning.timer import Runner
from policy_engine.tuning.worker import Deadline, Worker, WorkerError
from policy_engine.tuning.worker_calls import Opened, Opening
from policy_engine.types.declarations import CPU
from policy_engine.types.plan import Accuracy

Progress = Callable[[str], None]
MEMORY_MARGIN = 1.5  # another config may need more than this one did


class RemoteSession:
    """A session in a worker. Its calls raise WorkerError."""

    def __init__(self, worker: Worker, model: Model, opened: Opened, deadline: Deadline) -> None:
        self.worker = worker
        self.model = model
        self.opened = opened
        self.deadline = deadline
        self.answers: list[Outputs] = []  # the first to each feed
        self.first_runs: list[float] = []  # their seconds

    def __enter__(self) -> "RemoteSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.worker.close()

    @property
    def startup(self) -> float:
        return self.opened.seconds + self.first_runs[0]

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function of `worker_calls`, and keep the session's threads off the cores afterwards."""
        result = self.worker.call(self.deadline, function, *arguments)
        self.worker.silence()
        return result

    def warm_up(self, feeds: Sequence[Feed]) -> "RemoteSession":
        """Run each feed once, and make them the ones that are timed."""
        self.answers, self.first_runs = self.call(worker_calls.warm_up, feeds)
        return self

    def runner(self, timed: Timed) -> Runner:
        """Return it as a timer takes it, once it is warm."""
        return Runner(self.worker, sum(self.first_runs[index] for index in timed.indices), self.deadline)


class WorkerPool:
    """Opens sessions in new workers, within the time and memory that there is. Leaving ends them all.

    Making one raises UnusableInputs where there is nothing to run the model on.
    """

    def __init__(self, context: Context, deadline: float, progress: Progress) -> None:
        self.context = context  # it gains a workaround where the model needs one
        self.deadline = deadline
        self.progress = progress
        self.feeds = feeds_for_trials(context.model.info, context.workload)
        self.timed = pick_timed(context.workload.shapes, context.workload.weights)
        self.one_at_a_time = False  # memory does not allow two sessions
        self._plugins = {load_registry().plugin_of[name] for name in (CPU, *context.plan.providers)}
        self._workers: list[Worker] = []
        self._spare: Worker | None = None

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close_sessions()
        self._close_spare()

    @property
    def has_spare_core(self) -> bool:
        """Whether a worker may get ready while another opens a session."""
        times_startup = self.context.plan.require.max_startup is not None
        return self.context.threads > 1 and not (self.one_at_a_time or times_startup)

    def trial_deadline(self) -> Deadline:
        """Return when a trial that starts now has to end."""
        measure = self.context.plan.measure
        return min(
            Deadline(self.deadline, f"the budget of {measure.budget:g} s ran out"),
            Deadline(
                time.monotonic() + measure.timeout, f"no result within the timeout of {measure.timeout:g} s"
            ),
        )

    def judge(self, bound: Accuracy, with_all_metrics: bool = False) -> Judge:
        registry = load_registry()
        metrics = registry.vocabulary.metrics.values() if with_all_metrics else registry.metrics_in([bound])
        return Judge(bound, self.context.model.info, list(metrics))

    @cached_property
    def distinct(self) -> list[int]:
        """The indices of the feeds, less those of repeats, which are no further evidence."""
        return sorted(
            {fingerprint(feed): index for index, feed in reversed(list(enumerate(self.feeds)))}.values()
        )

    def opening(self, model: Model, spec: SessionSpec) -> Opening:
        return Opening(model.source, spec, self._plugins, model.files)

    def open(
        self,
        model: Model,
        spec: SessionSpec,
        how: Callable[..., Opened] = worker_calls.open_model,
        *more: Any,
    ) -> RemoteSession:
        """Open a session in a new worker. Where memory allows only one, that ends the others."""
        if self.one_at_a_time:
            self.close_sessions()
        deadline, worker = self.trial_deadline(), self._take()
        opened = worker.call(deadline, how, self.opening(model, spec), *more)
        try:
            if self._spare:  # it must be idle before anything is timed
                self._spare.call(deadline, worker_calls.get_ready, self._plugins)
        except WorkerError:
            self._spare = None
        return RemoteSession(worker, model, opened, deadline)

    def open_baseline(self) -> RemoteSession:
        return self.open(self.context.model, self.context.baseline_spec())

    def answers(self, spec: SessionSpec) -> list[Outputs]:
        """Return the original model's answers to the feeds, from a worker that ends with that."""
        with self.open(self.context.model, spec) as session:
            return session.warm_up(self.feeds).answers

    def size_up(self, session: RemoteSession) -> None:
        """Find out, from a session that has run, whether a second one fits."""
        needed, free = session.call(worker_calls.peak_memory), available_memory(LocalHost())
        if free is not None and free < MEMORY_MARGIN * needed:
            self.one_at_a_time = True
            self._close_spare()

    def close_sessions(self, keeping: RemoteSession | None = None) -> None:
        for worker in self._workers:
            if not keeping or worker is not keeping.worker:
                worker.close()

    def _take(self) -> Worker:
        """Return a new worker. With a core to spare, the next one starts up while this one works."""
        worker, self._spare = self._spare or Worker(), None
        self._workers.append(worker)
        if self.has_spare_core:
            with contextlib.suppress(CannotStart):
                self._spare = Worker()
        return worker

    def _close_spare(self) -> None:
        if self._spare:
            self._spare.close()
        self._spare = None
