"""Holds a model's answers to an accuracy bound, and says when the samples are too few to tell."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from policy_engine.model.generation import Decoder, decoder_of
from policy_engine.model.padding import shown_positions
from policy_engine.registry.guard import run_guarded
from policy_engine.tuning import confidence
from policy_engine.tuning.accuracy import Outputs, RightAnswer, compare
from policy_engine.tuning.confidence import SURE
from policy_engine.tuning.figures import Figures, Item, Labels, figures_of, items_of
from policy_engine.types.declarations import Metric
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import Accuracy
from policy_engine.wording import plural

ALL_LABELS = 0.999  # no samples can show 100%, so its confidence bound has to reach this
EMBEDDING = re.compile("hidden|embed|pool|feature|present", re.I)  # outputs whose argmax is no label
_LEAST_SCORES = 8
_LEAST_FOR_A_METRIC = 8  # samples
_METRIC_SECONDS = 60.0
_CAUTIOUS = 2 * SURE
_MOST_GROWTH = 4  # times the samples, to ask for at once where some have missed


class Verdict(NamedTuple):
    """Whether answers keep a bound, and their figures: each the worst of any output."""

    fault: str | None = None
    shortage: float = 0  # where the fault is too few samples: how many times as many are needed
    max_error: float = 0
    cosine: float | None = None
    agreement: float | None = None
    rank_correlation: float | None = None
    metrics: Mapping[str, float] = {}


class _Objection(NamedTuple):
    fault: str
    shortage: float = 0


class Judge(NamedTuple):
    """A bound, for one model."""

    bound: Accuracy
    info: ModelInfo
    metrics: Sequence[Metric] = ()  # those to measure, bounded or not
    is_cautious: bool = False  # it asks that other samples will keep the bound too, and never for more

    @property
    def decoder(self) -> Decoder | None:
        """How the model generates, where the bound is to be judged step by step."""
        decoder = decoder_of(self.info) if self.bound.is_budget else None
        return decoder if decoder and decoder.caches.keys().isdisjoint(self.bound.outputs) else None

    def verdict(self, rights: Sequence[RightAnswer], answers: Sequence[Outputs]) -> Verdict:
        bound, names = self.bound, [output.name for output in self.info.outputs]
        if unknown := [name for name in bound.outputs if bound.check and name not in names]:
            return Verdict(f"the bound is for the output {unknown[0]!r}, which the model does not have")
        answers = list(map(self.without_padding, rights, answers))
        # Under a budget, this checks only shapes, types and finiteness.
        form = compare(rights, answers, bound if bound.check else Accuracy(min_agreement=0))
        if form.is_malformed:
            return Verdict(form.fault if bound.check else None, max_error=form.max_error)
        figures = {name: figures_of(batches, bound) for name, batches in self.items(rights, answers).items()}
        values = {metric: _values_of(metric, rights, answers) for metric in self.metrics}
        objections = [_Objection(form.fault)] if form.fault else []
        if bound.is_budget:
            objections += self._objections(figures, values, rights, answers)
        # A miss is final, and a shortage is not.
        first = max(objections, key=lambda objection: objection.shortage or math.inf, default=None)
        labelled = [
            found.labels
            for name, found in figures.items()
            if found.labels and (bound.min_agreement is not None or not EMBEDDING.search(name))
        ]
        return Verdict(
            fault=first and first.fault,
            shortage=first.shortage if first else 0,
            max_error=form.max_error,
            cosine=min((one for found in figures.values() for one in found.cosines), default=None),
            agreement=min(map(confidence.share_of, labelled), default=None),
            rank_correlation=min(
                (one for found in figures.values() for one in found.correlations), default=None
            ),
            metrics={
                metric.name: fmean(some) for metric, some in values.items() if isinstance(some, list) and some
            },
        )

    def without_padding(self, right: RightAnswer, outputs: Outputs) -> Outputs:
        """Return the outputs with the right values at the positions that the bound ignores."""
        mended = dict(outputs)
        for name, shown in self._shown(right).items():
            wanted, got = right.outputs[name], outputs[name]
            if (np.shape(got), getattr(got, "dtype", None)) == (wanted.shape, wanted.dtype):
                mended[name] = np.where(shown.reshape(shown.shape + (1,) * (got.ndim - 2)), got, wanted)
        return mended

    def items(self, rights: Sequence[RightAnswer], answers: Sequence[Outputs]) -> dict[str, list[list[Item]]]:
        """Return the items of each sample, for each output that the bound is for."""
        items: dict[str, list[list[Item]]] = {}
        for right, outputs in zip(rights, answers, strict=True):
            shown = self._shown(right)
            for name, wanted in right.outputs.items():
                if name not in right.random and name in (self.bound.outputs or [name]):
                    batch = items_of(wanted, outputs[name], right.feed, shown.get(name))
                    items.setdefault(name, []).append(batch)
        return items

    def _shown(self, right: RightAnswer) -> Outputs:
        return shown_positions(self.info, right.feed, right.outputs) if self.bound.ignore_padding else {}

    def _objections(
        self,
        figures: Mapping[str, Figures],
        values: Mapping[Metric, list[float] | str],
        rights: Sequence[RightAnswer],
        answers: Sequence[Outputs],
    ) -> Iterator[_Objection]:
        """Answers within the default tolerance need no figure that sees them, and no more samples."""

        def distance(*names: str) -> str | None:
            return compare(rights, answers, Accuracy(outputs=names)).fault

        for name, found in figures.items():
            checks = list(self.checks(found))
            for fault, shortage in filter(None, checks):
                if not shortage or distance(name):
                    yield _Objection(f"output {name!r} {fault}", shortage)
            if not (checks or self.bound.metrics) and (gap := distance(name)):
                yield _Objection("{}, and {}: {}".format(gap, *why_unseen(self.bound, found)))
        limits = dict(self.bound.metrics)
        for metric, some in values.items():
            objection = metric.key in limits and self._check_metric(metric, some, limits[metric.key])
            if objection and distance(*self.bound.outputs):
                yield objection

    def checks(self, found: Figures) -> Iterator[_Objection | None]:
        """Yield the result of each part of the bound that can see this output."""
        bound = self.bound
        if bound.min_cosine is not None and found.cosines:
            yield self._check_least("cosine", found.cosines, bound.min_cosine)
        if bound.min_agreement is not None and found.labels:
            yield self._check_share(found.labels, bound.min_agreement)
        if bound.min_rank_correlation is not None and found.scores:
            if found.scores < _LEAST_SCORES or not found.correlations:
                few = f"has {plural(found.scores, 'score')}, and ranking needs {_LEAST_SCORES} that differ"
                yield _Objection(few, max(2, _LEAST_SCORES / found.scores))
            else:
                yield self._check_least("rank correlation", found.correlations, bound.min_rank_correlation)

    def _check_least(self, what: str, figures: Sequence[float], least: float) -> _Objection | None:
        if min(figures) < least:
            return _Objection(f"has {what} {min(figures):.6g}, under {least:.10g}")
        if self.is_cautious and confidence.likely_least(figures) < least:
            return _Objection(
                f"has {what} {min(figures):.6g}, too near {least:.10g} to hold on other samples"
            )
        return None

    def _check_share(self, labels: Sequence[Labels], least: float) -> _Objection | None:
        share, count = confidence.share_of(labels), confidence.independent_labels(labels)
        to_show = ALL_LABELS if least == 1 else least
        lowest = confidence.wilson_bound(share, count, -_CAUTIOUS if self.is_cautious else -SURE)
        if (share >= least and lowest >= to_show) or (self.is_cautious and share == 1):
            return None
        seen = f"agrees on {share:.2%} of {plural(sum(item.total for item in labels), 'label')}"
        fewest = confidence.labels_to_show(to_show, 1)
        may_be_luck = count < _MOST_GROWTH * fewest and confidence.wilson_bound(share, count, SURE) >= least
        if share < least and not (may_be_luck and least < 1):
            return _Objection(f"{seen}, under {least * 100:g}%")
        needed = min(confidence.labels_to_show(to_show, share), _MOST_GROWTH * max(fewest, count))
        return _Objection(f"{seen}, which shows only {lowest:.2%} and not {least * 100:g}%", needed / count)

    def _check_metric(self, metric: Metric, values: list[float] | str, limit: float) -> _Objection | None:
        if isinstance(values, str) or not values:
            return _Objection(f"the metric {metric.name} {values or 'gives no figure for this model'}")
        mean = fmean(values)
        room, seen = (
            (mean - limit if metric.higher_is_better else limit - mean),
            f"{metric.name} is {mean:.4g}",
        )
        if room < 0:
            return _Objection(f"{seen}, {'under' if metric.higher_is_better else 'over'} {limit:g}")
        few = f"{seen} on {plural(len(values), 'sample')}, which does not show {metric.key} {limit:g}"
        if len(values) < _LEAST_FOR_A_METRIC:
            return None if self.is_cautious else _Objection(few, _LEAST_FOR_A_METRIC / len(values))
        doubt = (_CAUTIOUS if self.is_cautious else SURE) * confidence.standard_error(values)
        return _Objection(few, min(_MOST_GROWTH, (doubt / (room or 1e-30)) ** 2)) if doubt > room else None


def why_unseen(bound: Accuracy, found: Figures) -> tuple[str, str]:
    """Return why no part of a bound can see damage in an output, and what can."""
    keys = " or ".join(bound.budget_keys)
    if found.scores and not found.cosines:
        return f"{keys} cannot see damage in a single score", "use min_rank_correlation, or atol and rtol"
    if found.cosines:
        return f"there are no {'scores' if found.labels else 'labels or scores'} for {keys}", "use min_cosine"
    return f"there are no floats for {keys}", "use min_agreement"


def _values_of(
    metric: Metric, rights: Sequence[RightAnswer], answers: Sequence[Outputs]
) -> list[float] | str:
    """Return a metric's value on each sample that it applies to, or how it failed."""
    result = run_guarded(partial(_measure, metric, rights, answers), _METRIC_SECONDS)
    return result.failure or result.value


def _measure(metric: Metric, rights: Sequence[RightAnswer], answers: Sequence[Outputs]) -> list[float]:
    pairs = ((right, outputs) for right, outputs in zip(rights, answers, strict=True) if right.outputs)
    found = (metric.measure(right.feed, right.outputs, outputs) for right, outputs in pairs)
    values = [float(value) for value in found if value is not None]
    if not all(map(math.isfinite, values)):
        raise ValueError("its figure is not finite")
    return values
