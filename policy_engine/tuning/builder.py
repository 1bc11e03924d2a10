"""Makes the other models that a task's trials open. Transforms run in a child, where they may fail."""

import contextlib
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from policy_engine import log
from policy_engine.cache import artifacts
from policy_engine.facts.cgroups import available_memory
from policy_engine.facts.hosts import LocalHost
from policy_engine.model.onnx_files import MODEL_FILE
from policy_engine.registry.guard import run_guarded
from policy_engine.registry.plugins import PLUGIN_TIME_LIMIT, load_registry
from policy_engine.tuning.task import Form, Task
from policy_engine.tuning.worker import Child, TrialFault
from policy_engine.types.declarations import Transform
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import Candidate
from policy_engine.types.trial import INCONCLUSIVE, Status

_LEAST_TO_CALIBRATE = 8  # samples, half of which judge the result
_COPIES = 5  # of the model, that transforming it may hold in memory


class Unfit(Exception):
    """A candidate's model cannot be had."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class _Bench(NamedTuple):
    child: Child
    base: Form  # the model that it has loaded, or is loading


class Workshop:
    """A task's transformed models, in cache folders that are removed on leaving unless they are kept."""

    def __init__(self, task: Task) -> None:
        self.notes: list[str] = []
        self.settled = True
        self._task = task
        self._registry = load_registry()
        self._stack = contextlib.ExitStack()
        self._bench: _Bench | None = None
        self._is_loading = False
        self._broken: set[str] = set()  # transforms
        self._unfit: set[object] = set()  # the sources of models that cannot be loaded or saved
        self._made: dict[tuple[object, tuple[str, ...]], Form] = {}

    def __enter__(self) -> "Workshop":
        return self

    def __exit__(self, *_: object) -> None:
        self.close_child()
        self._stack.close()

    def start_early(self) -> None:
        """With a core to spare, load the original while the baseline does. `pause` has to follow."""
        task = self._task
        if task.environment.threads > 1 and self.rewrites_for(task.original):
            with contextlib.suppress(Unfit):
                self._start_loading(task.original)

    def pause(self, task: Task) -> None:
        """Keep the child off the cores, so that something can be timed. `task` has the final correction."""
        if task.environment.correction != self._task.environment.correction:
            self.close_child()
        self._task = task
        if self._bench:
            with contextlib.suppress(TrialFault):  # it is tried again, and reported, when it is needed
                self._finish_loading().silence()

    def close_child(self) -> None:
        if self._bench:
            self._bench.child.close()
        self._bench = None

    def form_of(self, candidate: Candidate) -> Form:
        """Return the model that the candidate names. Raises Unfit."""
        task = self._task
        if not candidate.is_lossy:
            return task.original
        sibling = task.siblings.get(candidate.name)
        if isinstance(sibling, str):
            raise Unfit(Status.UNAVAILABLE, sibling)
        if task.seeded:
            raise Unfit(Status.SKIPPED, "another model is judged on real inputs only")
        base = (
            Form(sibling.source, sibling.info, sibling.files, is_original=False) if sibling else task.original
        )
        if not candidate.transform:
            return base
        transform = self._registry.vocabulary.transforms[candidate.transform]
        if base.info.ort_format:
            raise Unfit(Status.UNAVAILABLE, "an .ort model cannot be transformed")
        if transform.calibrates and len(task.feeds) < _LEAST_TO_CALIBRATE:
            raise Unfit(Status.SKIPPED, f"it needs {_LEAST_TO_CALIBRATE} samples, and has {len(task.feeds)}")
        try:
            made = self._make(base, [transform.name]) if self._applies(transform, base.info) else None
        except TrialFault as fault:
            raise Unfit(fault.status, f"{transform.name}: {task.explain(fault)}") from None
        if made is None:
            raise Unfit(Status.UNAVAILABLE, f"{transform.name} finds nothing to change in this model")
        return made

    def rewrites_for(self, base: Form) -> list[str]:
        """Return the exact rewrites that may fit a model."""
        transforms = self._registry.vocabulary.transforms.values() if self._task.plan.measure.rewrite else ()
        return [each.name for each in transforms if each.exact and self._applies(each, base.info)]

    def rewrite(self, base: Form, names: Sequence[str]) -> Form | None:
        """Return the model after those of the rewrites that work, or None if none changes it."""
        while (
            names := [name for name in names if name not in self._broken]
        ) and base.source not in self._unfit:
            try:
                return self._make(base, names)
            except (TrialFault, Unfit) as fault:
                reason = self._task.explain(fault) if isinstance(fault, TrialFault) else str(fault)
                culprit = next((name for name in names if name in self._broken), None)
                if culprit and time.monotonic() < self._task.deadline:
                    self.notes.append(f"The rewrite {culprit} was left out: {reason}.")
                else:
                    self.notes.append(f"No rewrite was tried: {reason}.")
                    self.settled &= fault.status not in INCONCLUSIVE
                    self._unfit.add(base.source)
        return None

    def _applies(self, transform: Transform, info: ModelInfo) -> bool:
        if info.ort_format or transform.name in self._broken:
            return False
        result = run_guarded(lambda: transform.applies(info), PLUGIN_TIME_LIMIT)
        if result.failure:
            log.warn(f"transform '{transform.name}' {result.failure}")
            self._broken.add(transform.name)
        return bool(result.value)

    def _make(self, base: Form, names: Sequence[str]) -> Form | None:
        task, transforms = self._task, self._registry.vocabulary.transforms
        if known := self._made.get((base.source, tuple(names))):
            return known
        task.progress(f"applying {', '.join(names)}")
        if not self._bench or self._bench.base is not base:
            self._start_loading(base)
        try:
            child, applied = self._finish_loading(), []
            child.call(task.trial_deadline(), "begin_transforms")
            for name in names:
                samples = task.feeds[::2] if transforms[name].calibrates else ()
                plugin = self._registry.plugin_of_transform[name]
                try:
                    applied += [name] * child.call(
                        task.trial_deadline(), "apply_transform", plugin, name, samples
                    )
                except TrialFault:
                    self._broken.update([name] * transforms[name].exact)
                    raise
            if idle := [name for name in names if name not in applied]:
                log.debug(f"{', '.join(idle)} found nothing to change")
            key = base.source, tuple(applied)
            if applied and key not in self._made:
                folder = self._new_folder()
                child.call(task.trial_deadline(), "save_transformed", folder)
                path, steps = os.path.join(folder, MODEL_FILE), (*base.transforms, *applied)
                self._made[key] = Form(path, base.info, transforms=steps, is_original=False)
        except TrialFault:
            self.close_child()
            raise
        child.silence()
        return self._made.get(key)

    def _start_loading(self, base: Form) -> None:
        self.close_child()
        task, free = self._task, available_memory(LocalHost())
        if free is not None and free < _COPIES * base.info.size:
            raise Unfit(Status.UNAVAILABLE, "memory is too short to transform the model")
        launch, folder = base.launch(task.unpinned().baseline), self._new_folder()
        self._bench, self._is_loading = _Bench(Child(), base), True
        self._bench.child.send("load_for_transforms", base.source, launch, task.plugins, base.files, folder)

    def _finish_loading(self) -> Child:
        assert self._bench is not None
        child = self._bench.child
        if self._is_loading:
            self._is_loading = False
            try:
                child.receive(self._task.trial_deadline())
            except TrialFault:
                self._bench = None
                raise
        return child

    def _new_folder(self) -> str:
        folder = self._stack.enter_context(artifacts.staging(self._task.store))
        if folder is None:
            raise Unfit(Status.UNAVAILABLE, "no cache folder can take a transformed model")
        return folder
