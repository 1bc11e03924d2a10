"""The trial processes of one task."""

import contextlib
from typing import Any, NamedTuple

from policy_engine.facts.cgroups import available_memory
from policy_engine.facts.hosts import LocalHost
from policy_engine.runtime.options import Launch
from policy_engine.tuning.spawning import CannotStart
from policy_engine.tuning.task import Form, Task
from policy_engine.tuning.timer import Runner
from policy_engine.tuning.worker import Child, TrialFault
from policy_engine.tuning.worker_calls import DeviceMemory, Opened

_MEMORY_MARGIN = 1.5  # another provider may need more than the baseline did


class Loaded(NamedTuple):
    """A session in a child, with its first answer to each feed."""

    runner: Runner
    opened: Opened
    answers: list[dict[str, Any]]
    first_run: float


class Children:
    """Starts a task's trial processes, loads the model in them, and ends them all on leaving."""

    def __init__(self, task: Task) -> None:
        self.one_at_a_time = False  # memory does not allow two sessions
        self.device_is_full = False  # the GPU's does not
        self._task = task
        self._started: list[Child] = []
        self._spare: Child | None = None

    def __enter__(self) -> "Children":
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._started:
            child.close()

    def take(self) -> Child:
        """Return a new process. With a core to spare, the next one starts up while this one works."""
        child, self._spare = self._spare or self._start(), None
        task = self._task
        if task.environment.threads > 1 and not self.one_at_a_time and task.plan.require.max_startup is None:
            with contextlib.suppress(CannotStart):
                self._spare = self._start()
        return child

    def load(self, launch: Launch, deadline: float | None = None, form: Form | None = None) -> Loaded:
        """Open a model in a new process, run every feed, and leave it silent. Raises TrialFault."""
        child, deadline = self.take(), deadline or self._task.trial_deadline()
        loaded = self.warm_up(child, self.open(child, launch, deadline, form), deadline)
        child.silence()
        return loaded

    def answers(self, launch: Launch, form: Form | None = None) -> list[dict[str, Any]]:
        """Return a launch's answers, from a process that ends with that. Raises TrialFault."""
        loaded = self.load(launch, form=form)
        loaded.runner.child.close()
        return loaded.answers

    def open(self, child: Child, launch: Launch, deadline: float, form: Form | None = None) -> Opened:
        task, form = self._task, form or self._task.original
        opened: Opened = child.call(
            deadline, "open_model", form.source, form.launch(launch), task.plugins, form.files
        )
        try:
            if self._spare:  # it must be idle before anything is timed
                self._spare.call(deadline, "get_ready", task.plugins)
        except TrialFault:
            self._spare = None
        return opened

    def warm_up(self, child: Child, opened: Opened, deadline: float) -> Loaded:
        answers, seconds = child.call(deadline, "answer", self._task.feeds)
        return Loaded(
            Runner(child, sum(seconds[index] for index in self._task.timed.indices)),
            opened,
            answers,
            seconds[0],
        )

    def size_up(self, child: Child, deadline: float) -> None:
        """Find out, from a loaded baseline, whether a second session fits."""
        needed, free = child.call(deadline, "peak_memory"), available_memory(LocalHost())
        self.one_at_a_time = free is not None and free < _MEMORY_MARGIN * needed

    def size_up_device(self, child: Child, deadline: float) -> int | None:
        """Return the GPU memory that a loaded session takes, and find out whether a second one fits."""
        memory: DeviceMemory | None = child.call(deadline, "device_memory")
        if memory and memory.free < _MEMORY_MARGIN * memory.used:
            self.device_is_full = True
        return memory.used if memory else None

    def _start(self) -> Child:
        self._started.append(Child())
        return self._started[-1]
