"""Makes the other models that trials open. Transforms run in a worker, where they may fail."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.staging import NoRoom, Staging
from policy_engine.cache.store import remove
from policy_engine.facts.cgroups import available_memory
from policy_engine.facts.hosts import LocalHost
from policy_engine.model.identity import Model
from policy_engine.model.workload import Feed
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.context import STORE_BYTES, applies
from policy_engine.tuning import builder_calls
from policy_engine.tuning.pool import WorkerPool
from policy_engine.tuning.spawning import CannotStart
from policy_engine.tuning.transform_order import apply_in_order
from policy_engine.tuning.worker import Worker, WorkerError
from policy_engine.tuning.worker_calls import Opening
from policy_engine.types.config import Config, TransformVersion
from policy_engine.types.declarations import Mix, Quantizer, Rewrite, Transform
from policy_engine.types.plan import Accuracy, Candidate
from policy_engine.types.trial import INCONCLUSIVE, Status

LEAST_TO_CALIBRATE = 8  # samples, half of which judge the result
_SHARE_FOR_A_SEARCH = 0.25  # of the time that is left, for a quantizer
_COPIES, _COPIES_OF_A_PROTO = 2, 5  # of the model, that transforming it may hold in memory
_LARGE = 2**29  # bytes of a model that is loaded only while it is transformed
_STAYS_IN_MEMORY = f"a model that is given as bytes is not written to disk without {STORE_BYTES}=1"


class NoModel(Exception):
    """A config's model cannot be had. `may_come` says that another try may end otherwise."""

    def __init__(
        self, status: Status, reason: str, may_come: bool = False, samples_needed: int | None = None
    ) -> None:
        super().__init__(reason)
        self.samples_needed = samples_needed
        self.status = status
        self.reason = reason
        self.may_come = may_come


class _Built(NamedTuple):
    model: Model
    applied: list[str]  # the transforms that changed it
    choices: Mapping[str, Any]
    mix: Mix | None = None


class ModelBuilder:
    """Transformed models, in staging folders of the cache."""

    def __init__(self, pool: WorkerPool, staging: Staging) -> None:
        self.notes: list[str] = []
        self.is_settled = True  # no rewrite was lost to a shortage or a crash
        self._pool = pool
        self._staging = staging
        self._transforms = load_registry().vocabulary.transforms
        self._worker: Worker | None = None
        self._opening: Opening | None = None  # of the model in that worker
        self._worker_folder = ""
        self._broken: set[str] = set()  # rewrites that failed
        self._unfit: set[object] = set()  # each a source and a lossy transform, with which no rewrite works
        self._built: dict[tuple[object, tuple[str, ...], Accuracy | None], _Built] = {}
        self._stored: dict[tuple[TransformVersion, ...], Model] = {}

    def __enter__(self) -> "ModelBuilder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close_worker()

    def close_worker(self) -> None:
        if self._worker:
            self._worker.close()
            remove(self._worker_folder)
        self._worker = self._opening = None

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Load the model meanwhile, where a core and memory are free. That saves a second or two."""
        context, worker = self._pool.context, None
        info, free = context.model.info, available_memory(LocalHost()) or 0
        fits = info.size < _LARGE and free > 4 * _LARGE
        if (
            self._pool.has_spare_core
            and fits
            and any(context.rewrites_for(own, info) for own in context.plan.candidates)
        ):
            with contextlib.suppress(NoModel, CannotStart):
                worker = self._start_loading(context.model)
        yield
        if worker:
            with contextlib.suppress(WorkerError):  # which closes it, so the fault is met again in its turn
                worker.receive(self._pool.trial_deadline())
                worker.silence()

    def reuse(self, config: Config, model: Model) -> None:
        """Take a model from the cache as the one that a config's transforms make."""
        self._stored[config.transforms] = model

    def model_of(self, config: Config) -> Model:
        """Return the model that a config opens. Raises NoModel."""
        return self._built_for(config).model

    def choices_of(self, config: Config) -> Mapping[str, Any]:
        """Return what a config's rewrites chose by measuring."""
        return self._built_for(config).choices

    def mix_of(self, config: Config) -> Mix | None:
        """Return the precisions that a config's quantizer chose."""
        return self._built_for(config).mix

    def rewrite(self, config: Config, names: Sequence[str] | None = None) -> list[str]:
        """Apply these rewrites, or all, to a config's model. Return those that work and change it."""
        context = self._pool.context
        candidate = context.candidate_of(config)
        base = self._base_of(candidate)
        # A quantizer's search is too long to spend on finding out what matches.
        lossy = [candidate.transform] if candidate.transform and not context.has_quantizer(candidate) else []
        names = context.rewrites_for(candidate, base.info) if names is None else names
        key, bound = (base.source, candidate.transform), context.bound(config)
        while key not in self._unfit and (names := [name for name in names if name not in self._broken]):
            try:
                return [name for name in self._build(base, [*names, *lossy], bound).applied if name in names]
            except NoModel as error:
                culprit = next((name for name in names if name in self._broken), None)
                if culprit and time.monotonic() < self._pool.deadline:
                    self.notes.append(f"The rewrite {culprit} was left out: {error.reason}.")
                else:
                    self.notes.append(f"No rewrite was tried on {candidate.name}: {error.reason}.")
                    self.is_settled &= not error.may_come
                    self._unfit.add(key)
        return []

    def keep(self, config: Config, choices: Mapping[str, Any] | None = None) -> Artifact | None:
        """Move a config's transformed model into the cache. With `choices`, it is made without measuring."""
        folder = _folder_of(self._built_for(config, choices).model)
        return self._staging.keep(folder, config.candidate, {}, self._pool.context.is_public)

    def discard(self, model: Model) -> None:
        """Delete a model, if it was made here. It is made again if a config asks for it."""
        keys = [key for key, built in self._built.items() if built.model is model and built.applied]
        for key in keys:
            del self._built[key]
        if keys:
            remove(_folder_of(model))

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

    def _base_of(self, candidate: Candidate) -> Model:
        """Return a candidate's model before any transform."""
        context = self._pool.context
        base = context.siblings.get(candidate.name, context.model)
        if isinstance(base, str):
            raise NoModel(Status.UNAVAILABLE, base)
        return base

    def _built_for(self, config: Config, choices: Mapping[str, Any] | None = None) -> _Built:
        if config.transforms in self._stored:
            return _Built(self._stored[config.transforms], config.transform_names, {})
        candidate = self._pool.context.candidate_of(config)
        base, name, bound = self._base_of(candidate), candidate.transform, self._pool.context.bound(config)
        if not name:
            return self._build(base, config.transform_names, bound, choices)
        transform, samples = self._transforms[name], len(self._pool.distinct)
        if base.info.ort_format:
            raise NoModel(Status.UNAVAILABLE, "an .ort model cannot be transformed")
        if fault := self._pool.judge(bound).verdict([], []).fault:  # one that needs no answers
            raise NoModel(Status.WRONG_OUTPUT, fault)
        if choices is not None and isinstance(transform, Quantizer):
            raise NoModel(Status.UNAVAILABLE, f"{name} measures as it goes, so it cannot make a model again")
        if transform.calibrates and samples < LEAST_TO_CALIBRATE:
            reason = f"too few samples: it needs {LEAST_TO_CALIBRATE} samples that differ, and has {samples}"
            raise NoModel(Status.SKIPPED, reason, samples_needed=2 * LEAST_TO_CALIBRATE)
        names = [*self._pool.context.rewrites_in(config), name]
        if (
            not applies(transform, base.info)
            or name not in (built := self._build(base, names, bound, choices)).applied
        ):
            raise NoModel(Status.UNAVAILABLE, f"{name} finds nothing to change in this model")
        return built

    def _build(
        self, base: Model, names: Sequence[str], bound: Accuracy, choices: Mapping[str, Any] | None = None
    ) -> _Built:
        if not names:
            return _Built(base, [], {})
        # Only a quantizer makes another model under another bound.
        own_bound = bound if isinstance(self._transforms[names[-1]], Quantizer) else None
        key = base.source, tuple(names), own_bound
        if key not in self._built:
            transforms, free = [self._transforms[name] for name in names], available_memory(LocalHost())
            copies = _COPIES if all(isinstance(one, Rewrite) for one in transforms) else _COPIES_OF_A_PROTO
            if free is not None and free < copies * base.info.size:
                raise NoModel(Status.UNAVAILABLE, "memory is too short to transform the model", may_come=True)
            self._pool.progress("rewriting the model" if transforms[-1].exact else f"applying {names[-1]}")
            worker = self._worker_with(base)
            try:
                worker.call(self._pool.trial_deadline(), builder_calls.begin, choices)
                applied = apply_in_order(transforms, partial(self._apply, worker, bound))
                same = base.source, tuple(applied), own_bound
                if same not in self._built:
                    self._built[same] = self._save(worker, base, applied) if applied else _Built(base, [], {})
            except WorkerError as error:
                raise _no_model(error) from None
            self._built[key] = self._built[same]
            worker.silence()
        if self._pool.one_at_a_time or base.info.size >= _LARGE:
            self.close_worker()
        return self._built[key]

    def _apply(self, worker: Worker, bound: Accuracy, transform: Transform) -> int:
        pool, name, registry = self._pool, transform.name, load_registry()
        samples = [pool.feeds[index] for index in pool.distinct[::2]] if transform.calibrates else []
        deadline, now = pool.trial_deadline(), time.monotonic()
        seconds = min((deadline.time - now) / 2, _SHARE_FOR_A_SEARCH * (pool.deadline - now))
        plugins = {registry.plugin_of_metric[metric.name] for metric in registry.metrics_in([bound])}
        plugins.add(registry.plugin_of_transform[name])
        terms = builder_calls.Terms(plugins, samples, bound, pool.context.model.info, seconds)
        try:
            matches: int = worker.call(deadline, builder_calls.apply, name, terms)
        except WorkerError as error:
            if not transform.exact:
                error.reason = f"{name}: {error.reason}"
            elif not error.is_out_of_memory:
                self._broken.add(name)
            raise
        log.debug(f"{name} matched {matches:d} times" if matches else f"{name} found nothing to change")
        return matches

    def _save(self, worker: Worker, base: Model, applied: list[str]) -> _Built:
        folder = self._new_folder(base)
        choices, mix = worker.call(self._pool.trial_deadline(), builder_calls.save, folder)
        return _Built(base.stored_in(folder), applied, choices, mix)

    def _worker_with(self, base: Model) -> Worker:
        """Return a worker that has loaded the model."""
        if self._worker and self._opening == self._opening_of(base) and not self._worker.is_closed:
            return self._worker
        worker = self._start_loading(base)
        try:
            worker.receive(self._pool.trial_deadline())
        except WorkerError as error:
            raise _no_model(error) from None
        return worker

    def _start_loading(self, base: Model) -> Worker:
        self.close_worker()
        self._worker_folder, self._opening = self._new_folder(base), self._opening_of(base)
        timed = [self._pool.feeds[index] for index in self._pool.timed.indices]
        self._worker = Worker()
        self._worker.send(
            builder_calls.load, self._opening, self._worker_folder, timed, self._pool.timed.weights
        )
        return self._worker

    def _opening_of(self, base: Model) -> Opening:
        context = self._pool.context
        spec = context.baseline_spec()._replace(pin=None)
        return self._pool.opening(base, spec if base is context.model else spec.for_derived_model())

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


def _folder_of(model: Model) -> str:
    return os.path.dirname(os.fsdecode(model.source))
