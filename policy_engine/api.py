"""The library's entry: an engine holds a policy and a cache, and decides for any number of models."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from policy_engine import log
from policy_engine.cache.crashes import Crashes
from policy_engine.cache.records import Record
from policy_engine.cache.store import Store
from policy_engine.errors import ModelError, PolicyEngineError
from policy_engine.facts.gather import Gathered, gather_facts
from policy_engine.facts.hosts import LocalHost
from policy_engine.model.watched_files import ModelChanged
from policy_engine.policy import sources
from policy_engine.registry.plugins import load_registry
from policy_engine.resolver.context import Problem, pose
from policy_engine.resolver.finding import find, may_measure
from policy_engine.resolver.lookup import Step
from policy_engine.resolver.open import DoesNotOpen, open_decision, standing_crashes
from policy_engine.resolver.options import Config, PathArgument, read_config
from policy_engine.resolver.planner import Planner
from policy_engine.resolver.reporter import Reporter
from policy_engine.resolver.request import Expected, Inputs, Request
from policy_engine.resolver.select import choose
from policy_engine.runtime.ort import import_ort
from policy_engine.types.decision import Decision, Failures
from policy_engine.types.declarations import CPU

if TYPE_CHECKING:
    import onnxruntime

_MOST_CHANGES = 3  # of the model's files, before a start stops following them
_KEEPS_CHANGING = "the model keeps changing on disk"


class ModelOptions(TypedDict, total=False):
    """The keywords of `Engine.decide`."""

    name: str | None
    inputs: Inputs | None
    shapes: Mapping[str, Sequence[int]] | None
    expected: Expected | None
    fixed_shapes: bool
    overrides: Mapping[str, Mapping[str, Any]] | None
    custom_ops: PathArgument | Sequence[PathArgument] | None
    weights: Sequence[float] | None


class Engine:
    """Decides how ONNX Runtime should run models on this machine, under one policy and with one cache.

        engine = Engine("policy.yaml", workers=4)
        decision = engine.decide("model.onnx", inputs={"x": batch})  # safe before a fork
        session = decision.create_session()

    Threads may share an engine, and it can be pickled. An argument that is left out comes from its
    ORT_POLICY_* variable.

    Args:
        policy: A file, a folder that holds policy.yaml, or `builtin:<name>`. It is read once, here.
        cache_dir: One folder or several. All are read, and the first writable one is written.
        workers: How many processes share the CPU.
        device: Which visible GPU to use.
        labels: Facts of your own, which a policy matches as `label.<name>`.
        cached_only: Never start a trial. A miss follows the rule's `on_failure`.
        default_policy: The policy to use where neither `policy` nor ORT_POLICY names one.
    """

    def __init__(
        self,
        policy: PathArgument | None = None,
        *,
        cache_dir: PathArgument | Sequence[PathArgument] | None = None,
        workers: int | None = None,
        device: int | None = None,
        labels: Mapping[str, object] | None = None,
        cached_only: bool | None = None,
        default_policy: PathArgument | None = None,
    ) -> None:
        config = read_config(policy, cache_dir, workers, device, labels, cached_only, default_policy)
        self.__setstate__((config, sources.locate(config.policy), {}))

    def __getstate__(self) -> tuple[Config, str, dict[str, bytes]]:
        return self._config, self._planner.root, self._planner.texts

    def __setstate__(self, state: tuple[Config, str, dict[str, bytes]]) -> None:
        config, root, texts = state
        is_path = not root.startswith(sources.BUILTIN)
        self._config = config._replace(policy=os.path.abspath(config.policy)) if is_path else config
        self._registry, self._store = load_registry(), Store(self._config.cache_dirs)
        if CPU not in self._registry.vocabulary.providers:
            raise PolicyEngineError(
                "the built-in plugins were not found",
                "install ort-policy with pip; a frozen application needs its metadata",
            )
        self._planner = Planner(root, self._registry.vocabulary, self._store, texts)
        self._reporter = Reporter(self._store, root)
        self._probed: tuple[int, Gathered] | None = None

    def decide(
        self,
        model: PathArgument | bytes,
        *,
        name: str | None = None,
        inputs: Inputs | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        expected: Expected | None = None,
        fixed_shapes: bool = False,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        custom_ops: PathArgument | Sequence[PathArgument] | None = None,
        weights: Sequence[float] | None = None,
    ) -> Decision:
        """Choose how a model runs here. Unless the cache knows, this measures in child processes, and blocks.

        Args:
            model: An ONNX or .ort model, as a path or bytes.
            name: The fact `model.name`. By default the file's stem.
            inputs: Real inputs: a feed dict, an .npz file, a folder of such files, or a list of these.
            shapes: Without `inputs`, the shape of each seeded input. Open sizes are guessed otherwise.
            expected: The right outputs for `inputs`, in place of the CPU provider's.
            fixed_shapes: A promise to send only this one shape, so that the model may be pinned to it.
            overrides: The application's own settings, as `{"session": {...}, "config": {...}}`.
            custom_ops: The path of an operator library, or several.
            weights: Each feed's share of the traffic, in any unit.

        Raises:
            ModelError: The model or its inputs are wrong.
            NoCandidateError: Nothing that the policy allows can run here.
        """
        return self._decide(
            Request(model, name, inputs, shapes, expected, fixed_shapes, overrides, custom_ops, weights)
        )

    def create_session(
        self, model: PathArgument | bytes, **keywords: Unpack[ModelOptions]
    ) -> "onnxruntime.InferenceSession":
        """Decide as `decide` does, and open the session. Its attribute `decision` says what was chosen."""
        return self.decide(model, **keywords).create_session()

    def patch(self) -> AbstractContextManager[None]:
        """Return a context in which every `onnxruntime.InferenceSession` opens as a live session.

            with Engine().patch():
                ocr = RapidOCR()

        It holds for all threads. The sessions stay live after it ends.
        """
        from policy_engine.live.patch import patched

        return patched(self)

    @property
    def _may_measure(self) -> bool:
        return may_measure(self._config)

    @property
    def _release(self) -> str | None:
        return self._planner.release and self._planner.release.partition("-")[0]

    def _reread(self) -> "Engine":
        """Return an engine like this one, with the policy that its path leads to now."""
        engine = object.__new__(type(self))
        engine.__setstate__((self._config, sources.locate(self._config.policy), {}))
        return engine

    def _decide(
        self, request: Request, progress: Callable[[str], None] = log.info, stale: Record | None = None
    ) -> Decision:
        started = time.monotonic()
        problem, record = self._record_for(request, progress, stale)
        if request.refresh:
            Crashes(self._store, problem.key).forget()
        return self._choose(problem, record, {}, started)

    def _record_for(
        self, request: Request, progress: Callable[[str], None], stale: Record | None, limit: float = math.inf
    ) -> tuple[Problem, Record]:
        """Look the request up, and tune if that is needed, for `limit` seconds or the budget."""
        started, problem = time.monotonic(), None
        for _ in range(_MOST_CHANGES):
            try:
                problem = self._pose(request)
                step, record = find(problem, stale)
                if step is not Step.USE or record is None:
                    from policy_engine.resolver.refresh import tune

                    deadline = started + min(limit, problem.plan.measure.budget)
                    record = tune(problem, record, stale, deadline, progress)
                break
            except ModelChanged as change:
                log.info(change.message)
        else:
            if problem is None:
                raise ModelError(_KEEPS_CHANGING)
            record = problem.untried(_KEEPS_CHANGING)
        if not self._config.force:
            self._store.save_memos()
        return problem, record

    def _pose(self, request: Request, may_inspect: bool = True) -> Problem:
        return pose(
            request, self._config, self._registry, self._planner, self._store, self._host(), may_inspect
        )

    def _host(self) -> Gathered:
        import_ort()
        # A forked worker may have been given other cores than its parent.
        if self._probed is None or self._probed[0] != os.getpid() or self._probed[1].failed:
            self._probed = os.getpid(), gather_facts(self._registry, LocalHost(self._config.device))
        return self._probed[1]

    def _choose(self, problem: Problem, record: Record, failures: Failures, started: float) -> Decision:
        """Choose, and tell the log, the plugins and the fleet."""
        try:
            decision = choose(problem, record, failures, standing_crashes(problem))
        except PolicyEngineError as error:
            self._reporter.failed(problem, record, type(error).__name__)
            raise
        decision._engine, decision.seconds = self, time.monotonic() - started
        self._reporter.decided(decision)
        log.info(decision.explain())
        self._registry.call("ort_policy_on_decision", decision=decision)
        for warning in decision._warnings:
            log.warn(warning)
        return decision

    def _open(self, decision: Decision) -> Any:
        """Open the decision's session. Each failure goes back to choosing, and the first to measuring."""
        started, changes, measured_again = time.monotonic(), 0, False
        request = decision._problem.request._replace(refresh=False)
        if any(model.is_outdated() for model in decision._problem.models):
            decision = self._decide(request)
        elif standing_crashes(decision._problem) != decision._crashes:
            decision = self._choose(decision._problem, decision._record, decision._failures, started)
        while True:  # each turn uses up a change, the one measurement, a pin, a transform or a candidate
            problem, record, failures = decision._problem, decision._record, decision._failures
            try:
                session = open_decision(decision)
                self._reporter.started(decision)
                return session
            except ModelChanged:
                if (changes := changes + 1) < _MOST_CHANGES:
                    decision = self._decide(request)
                    continue
                record = problem.untried(_KEEPS_CHANGING)
            except ModelError:
                self._reporter.failed(problem, record, "the model does not open")
                raise
            except DoesNotOpen as failure:
                log.info(f"{decision.candidate} does not open {decision.model}: {failure}")
                if decision.source == "cache" and not measured_again:
                    decision, measured_again = self._decide(request, stale=record), True
                    continue
                if record.pinned and not record.trials:  # no trial has shown that the model can be pinned
                    record = record._replace(pinned=False)
                elif record.transformed and record.transformed.candidate == decision.candidate:
                    record = record._replace(transformed=None, compiled=None)
                else:
                    failures = {**failures, decision.candidate: (failure.status, str(failure))}
            decision = self._choose(problem, record, failures, started)


def create_session(
    model: PathArgument | bytes,
    policy: PathArgument | None = None,
    *,
    cache_dir: PathArgument | Sequence[PathArgument] | None = None,
    workers: int | None = None,
    device: int | None = None,
    labels: Mapping[str, object] | None = None,
    cached_only: bool | None = None,
    default_policy: PathArgument | None = None,
    **keywords: Unpack[ModelOptions],
) -> "onnxruntime.InferenceSession":
    """Open a model in the best way that the policy allows here. Its attribute `decision` says which.

    This is `Engine(policy, ...).create_session(model, ...)`, and takes the keywords of `Engine` and `decide`.
    """
    engine = Engine(
        policy,
        cache_dir=cache_dir,
        workers=workers,
        device=device,
        labels=labels,
        cached_only=cached_only,
        default_policy=default_policy,
    )
    return engine.create_session(model, **keywords)
