"""Makes the other models that trials open. Transforms run in a worker, where they may fail."""

import os
import time
from collections.abc import Sequence

from policy_engine import log
from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.staging import NoRoom, Staging
from policy_engine.facts.cgroups import available_memory
from policy_engine.facts.hosts import LocalHost
from policy_engine.model.identity import Model
from policy_engine.model.workload import Feed
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.context import STORE_BYTES, applies
from policy_engine.tuning import builder_calls
from policy_engine.tuning.pool import WorkerPool
from policy_engine.tuning.worker import Worker, WorkerError
from policy_engine.types.config import Config
from policy_engine.types.plan import Candidate
from policy_engine.types.trial import INCONCLUSIVE, Status

_LEAST_TO_CALIBRATE = 8  # samples, half of which judge the result
_COPIES = 5  # of the model, that transforming it may hold in memory
_STAYS_IN_MEMORY = f"a model that is given as bytes is not written to disk without {STORE_BYTES}=1"


class NoModel(Exception):
    """A config's model cannot be had. `may_come` says that another try may end otherwise."""

    def __init__(self, status: Status, reason: str, may_come: bool = False) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.may_come = may_come


class ModelBuilder:
    """Transformed models, in staging folders of the cache."""

    def __init__(self, pool: WorkerPool, staging: Staging) -> None:
        self.notes: list[str] = []
        self.is_settled = True  # no rewrite was lost to a shortage or a crash
        self._pool = pool
        self._staging = staging
        self._transforms = load_registry().vocabulary.transforms
        self._worker: Worker | None = None
        self._loaded: Model | None = None  # the one in that worker
        self._broken: set[str] = set()  # rewrites that failed
        self._unfit: set[object] = set()  # the sources of models that cannot be loaded or saved
        self._made: dict[tuple[object, tuple[str, ...]], tuple[Model, list[str]]] = {}

    def __enter__(self) -> "ModelBuilder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close_worker()

    def close_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = self._loaded = None

    def model_of(self, config: Config) -> Model:
        """Return the model that a config opens. Raises NoModel."""
        context = self._pool.context
        base, rewrites = self._named_by(context.candidate_of(config)), context.rewrites_in(config)
        return self._make(base, rewrites)[0] if rewrites else base

    def rewrite(self, config: Config, names: Sequence[str] | None = None) -> list[str]:
        """Apply these rewrites, or all, to a config's model. Return those that work and change it."""
        context = self._pool.context
        base = self._named_by(context.candidate_of(config))
        if names is None:
            exact = (self._transforms[name] for name in context.transforms if self._transforms[name].exact)
            names = [rewrite.name for rewrite in exact if applies(rewrite, base.info)]
        while (
            names := [name for name in names if name not in self._broken]
        ) and base.source not in self._unfit:
            try:
                return self._make(base, names)[1]
            except NoModel as error:
                culprit = next((name for name in names if name in self._broken), None)
                if culprit and time.monotonic() < self._pool.deadline:
                    self.notes.append(f"The rewrite {culprit} was left out: {error.reason}.")
                else:
                    self.notes.append(f"No rewrite was tried: {error.reason}.")
                    self.is_settled &= not error.may_come
                    self._unfit.add(base.source)
        return []

    def keep(self, config: Config) -> Artifact | None:
        """Move a config's transformed model into the cache."""
        folder = os.path.dirname(os.fsdecode(self.model_of(config).source))
        return self._staging.keep(folder, config.candidate, {}, self._pool.context.is_public)

    def check_replaced_nodes(self, rewritten: Model, feeds: Sequence[Feed]) -> str | None:
        """Return how a rewrite's new nodes differ from the original's, on the values that reach them."""
        try:
            worker, deadline = self._worker_with(self._pool.context.model), self._pool.trial_deadline()
            fault: str | None = worker.call(
                deadline, builder_calls.check_replaced_nodes, rewritten.source, feeds
            )
        except (WorkerError, NoModel) as error:
            return f"they cannot be checked: {error.reason}"
        worker.silence()
        return fault

    def _named_by(self, candidate: Candidate) -> Model:
        """Return a candidate's model before any rewrite."""
        context, name = self._pool.context, candidate.transform
        base = context.siblings.get(candidate.name, context.model)
        if isinstance(base, str):
            raise NoModel(Status.UNAVAILABLE, base)
        if not name:
            return base
        transform, samples = self._transforms[name], len(self._pool.feeds)
        if base.info.ort_format:
            raise NoModel(Status.UNAVAILABLE, "an .ort model cannot be transformed")
        if transform.calibrates and samples < _LEAST_TO_CALIBRATE:
            raise NoModel(Status.SKIPPED, f"it needs {_LEAST_TO_CALIBRATE} samples, and has {samples}")
        model, applied = self._make(base, [name]) if applies(transform, base.info) else (base, [])
        if not applied:
            raise NoModel(Status.UNAVAILABLE, f"{name} finds nothing to change in this model")
        return model

    def _make(self, base: Model, names: Sequence[str]) -> tuple[Model, list[str]]:
        """Return the model after these transforms, and those of them that changed it."""
        key = base.source, tuple(names)
        if key not in self._made:
            self._pool.progress(f"applying {', '.join(names)}")
            worker = self._worker_with(base)
            try:
                applied = self._apply(worker, names)
                same = base.source, tuple(applied)
                if same not in self._made:
                    self._made[same] = self._save(worker, base) if applied else base, applied
            except WorkerError as error:
                raise _no_model(error) from None
            self._made[key] = self._made[same]
            worker.silence()
        if self._pool.one_at_a_time:
            self.close_worker()
        return self._made[key]

    def _apply(self, worker: Worker, names: Sequence[str]) -> list[str]:
        pool, applied = self._pool, []
        worker.call(pool.trial_deadline(), builder_calls.begin)
        for name in names:
            transform, plugin = self._transforms[name], load_registry().plugin_of_transform[name]
            samples = pool.feeds[::2] if transform.calibrates else ()
            try:
                if worker.call(pool.trial_deadline(), builder_calls.apply, plugin, name, samples):
                    applied.append(name)
                else:
                    log.debug(f"{name} found nothing to change")
            except WorkerError as error:
                if not transform.exact:
                    error.reason = f"{name}: {error.reason}"
                elif not error.is_out_of_memory:
                    self._broken.add(name)
                raise
        return applied

    def _save(self, worker: Worker, base: Model) -> Model:
        folder = self._new_folder(base)
        worker.call(self._pool.trial_deadline(), builder_calls.save, folder)
        return base.stored_in(folder)

    def _worker_with(self, base: Model) -> Worker:
        """Return a worker that has loaded the model."""
        if self._worker and self._loaded is base and not self._worker.is_closed:
            return self._worker
        self.close_worker()
        pool, folder, free = self._pool, self._new_folder(base), available_memory(LocalHost())
        if free is not None and free < _COPIES * base.info.size:
            raise NoModel(Status.UNAVAILABLE, "memory is too short to transform the model", may_come=True)
        spec = pool.context.baseline_spec()._replace(pin=None)
        opening = pool.opening(base, spec if base is pool.context.model else spec.for_derived_model())
        self._worker, self._loaded = Worker(), base
        try:
            self._worker.call(pool.trial_deadline(), builder_calls.load, opening, folder)
        except WorkerError as error:
            raise _no_model(error) from None
        return self._worker

    def _new_folder(self, base: Model) -> str:
        context = self._pool.context
        if not context.may_store_model:
            raise NoModel(Status.UNAVAILABLE, _STAYS_IN_MEMORY)
        try:
            return self._staging.new_folder(base.info.size)
        except NoRoom as error:
            raise NoModel(Status.UNAVAILABLE, str(error), may_come=context.can_store_models) from None


def _no_model(error: WorkerError) -> NoModel:
    return NoModel(error.status, error.reason, error.status in INCONCLUSIVE or error.is_out_of_memory)
