"""Measures each idea: it is tuned as a user would tune it, and then timed beside the present choice."""

import math
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from policy_engine.errors import PolicyEngineError
from policy_engine.model.inspection import parse
from policy_engine.model.onnx_files import MODEL_FILE, save_whole
from policy_engine.model.padding import outputs_by_token
from policy_engine.model.pin import load_pinned
from policy_engine.profiling import ideas
from policy_engine.profiling.ideas import Idea
from policy_engine.resolver.open import runnable_of
from policy_engine.resolver.request import Request
from policy_engine.resolver.resolver import Resolution, Resolver
from policy_engine.runtime.context import applies
from policy_engine.tuning.accuracy import right_answer
from policy_engine.tuning.builder import LEAST_TO_CALIBRATE
from policy_engine.tuning.pairs import time_in_pairs
from policy_engine.tuning.pool import Progress, WorkerPool
from policy_engine.tuning.worker import WorkerError
from policy_engine.types.plan import Accuracy
from policy_engine.types.trial import PASSING, Trial
from policy_engine.wording import plural

_LEAST_GAIN = 1.05
_FIGURES = ("cosine", "agreement", "rank_correlation", "max_error")
_DEFAULTS_SINCE = 4  # the IR version from which a weight that is listed as an input is no constant


def advise(request: Request, present: Resolution, progress: Progress) -> dict[str, Any]:
    """Return a profile's `advice` and `rejected`. `request` has the present choice's samples."""
    with (
        WorkerPool(present.with_samples(request), math.inf, progress) as pool,
        tempfile.TemporaryDirectory(prefix="ort-policy-") as folder,
    ):
        adviser = _Adviser(pool, request, present, folder)
        adviser.try_everything()
    return {"advice": adviser.advice, "rejected": adviser.rejected}


class _Adviser:
    """Collects the ideas that gain, and those that do not, or could not be measured."""

    def __init__(self, pool: WorkerPool, request: Request, present: Resolution, folder: str) -> None:
        self.advice: list[dict[str, Any]] = []
        self.rejected: list[dict[str, Any]] = []
        self._pool = pool
        self._context = pool.context
        self._request = request
        self._present = present
        self._vocabulary = present.resolver.registry.vocabulary
        self._folder = folder

    def try_everything(self) -> None:
        context, info = self._context, self._context.model.info
        winner = self._present.selection.winner
        bound = context.bound(context.config_of(winner)) if winner else Accuracy()
        if ideas.padding_share(context) and outputs_by_token(info) and not bound.ignore_padding:
            self._try(ideas.skipping_padding(context), self._under_its_policy)
        if any(tensor.is_open for tensor in info.inputs) and not self._request.fixed_shapes:
            self._try_fixed_shapes()
        if (
            info.optional_inputs
            and not info.ort_format
            and parse(context.model.source).ir_version >= _DEFAULTS_SINCE
        ):
            title = f"Stop listing {plural(len(info.optional_inputs), 'weight')} as inputs"
            self._try(Idea("weights-as-inputs", title, code=ideas.UNLIST_WEIGHTS), self._unlisted)
        if applies(self._vocabulary.transforms["quantize"], info) and not info.is_quantized:
            self._try_quantizing()
        for idea, reason in ideas.missing_providers(context, self._vocabulary):
            self._reject(idea, reason)
        self.advice.sort(key=lambda item: -item["gain"])

    def _try_fixed_shapes(self) -> None:
        idea, workload = (
            Idea("fixed-shapes", "Fix the input shapes", code=ideas.FIXED_SHAPES),
            self._context.workload,
        )
        if workload.guessed:
            self._reject(idea, "it needs the real shapes: give --inputs or --shape")
        elif any(shapes != workload.shapes[0] for shapes in workload.shapes):
            self._reject(idea, "the samples have several shapes")
        else:
            self._try(idea, lambda _: (self._present.resolver, self._request._replace(fixed_shapes=True)))

    def _try_quantizing(self) -> None:
        pool, whole = self._pool, Idea("quantize", "Quantize")
        if not self._context.workload.feeds:
            self._reject(whole, "its cost in accuracy shows only on real samples: give --inputs")
            return
        outputs = pool.answers(self._context.baseline_spec())[0]
        if len(pool.distinct) < LEAST_TO_CALIBRATE:
            needs = f"it needs {LEAST_TO_CALIBRATE} samples that differ, and has {len(pool.distinct)}"
            self._reject(whole._replace(title="Quantize layer by layer"), needs)
            if applies(self._vocabulary.transforms["int8"], self._context.model.info):
                self._try(
                    next(ideas.quantizing(self._context, "int8", pool.feeds[0], outputs)),
                    self._under_its_policy,
                )
            return
        for idea in ideas.quantizing(self._context, "quantize", pool.feeds[0], outputs):
            # What a looser bound does not gain, a stricter one cannot.
            if not self._try(idea, self._under_its_policy):
                break

    def _try(self, idea: Idea, prepare: Callable[[Idea], tuple[Resolver, Request]]) -> bool:
        """Measure an idea, and return whether it gains."""
        pool = self._pool
        try:
            resolver, request = prepare(idea)
            if not (resolver.may_measure or resolver.known(resolver.context(request))):
                return self._reject(idea, "it is not cached, and nothing may be measured")
            selection = resolver.resolve(
                request, lambda step: pool.progress(f"{idea.title}: {step}")
            ).selection
            own = next((trial for trial in selection.trials if trial.candidate == idea.candidate), None)
            if not (winner := selection.winner) or (own and own is not winner):
                return self._reject(idea, _why_it_lost(own))
            if idea.kind == "fixed-shapes" and not selection.spec.pin:
                return self._reject(idea, "the model could not be pinned")
            pool.progress(f"{idea.title}: timing it beside the present choice")
            paired = time_in_pairs(pool, runnable_of(selection), runnable_of(self._present.selection))
        except (PolicyEngineError, WorkerError) as error:
            return self._reject(idea, error.reason if isinstance(error, WorkerError) else error.message)
        if paired.cost is None:
            return self._reject(idea, "the machine was busy")
        if not paired.is_gain or paired.cost * _LEAST_GAIN > 1:
            return self._reject(
                idea, f"no gain: it costs {paired.cost:.2f} times as much as the present choice"
            )
        accuracy = accuracy_of(winner)
        if idea.kind == "weights-as-inputs":  # its trials had the changed model as their reference
            rights = [right_answer([outputs]) for outputs in paired.other_answers]
            verdict = pool.judge(selection.context.bound(selection.context.config_of(winner))).verdict(
                rights, paired.answers
            )
            if verdict.fault:
                return self._reject(idea, verdict.fault)
            accuracy |= {"max_error": verdict.max_error}
        self.advice.append(
            {**_lines(idea), "gain": 1 / paired.cost, "accuracy": accuracy, "figure": idea.figure}
        )
        return True

    def _reject(self, idea: Idea, reason: str) -> bool:
        self.rejected.append({**_lines(idea), "reason": reason})
        return False

    def _under_its_policy(self, idea: Idea) -> tuple[Resolver, Request]:
        path = Path(self._folder, "policy.yaml")
        path.write_text(idea.policy or "", encoding="utf-8")
        return Resolver(self._present.resolver.options._replace(policy=str(path))), self._request

    def _unlisted(self, _: Idea) -> tuple[Resolver, Request]:
        """Its model is a temporary one, so its cache is too."""
        model, resolver = load_pinned(os.fsdecode(self._context.model.source), None), self._present.resolver
        weights = {tensor.name for tensor in self._context.model.info.optional_inputs}
        for value in [value for value in model.graph.input if value.name in weights]:
            model.graph.input.remove(value)
        save_whole(model, self._folder)
        options = resolver.options._replace(cache_dirs=(self._folder,))
        request = self._request._replace(
            model=os.path.join(self._folder, MODEL_FILE), name=self._context.model.name
        )
        return Resolver(options, resolver.planner.root, resolver.planner.texts), request


def accuracy_of(trial: Trial) -> dict[str, float | None]:
    return {name: getattr(trial, name) for name in _FIGURES}


def _lines(idea: Idea) -> Mapping[str, str | None]:
    return {"kind": idea.kind, "title": idea.title, "policy": idea.policy, "code": idea.code}


def _why_it_lost(trial: Trial | None) -> str:
    if not trial:
        return "no candidate passed"
    return f"no gain: {trial.reason}" if trial.status in PASSING else trial.reason
