"""Holds a model's answers to an accuracy bound, and says when the samples are too few to tell."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from policy_engine.model.generation import Decoder, Text, decoder_of
from policy_engine.model.padding import shown_positions
from policy_engine.tuning import objections
from policy_engine.tuning.accuracy import Outputs, RightAnswer, compare
from policy_engine.tuning.confidence import share_of
from policy_engine.tuning.figures import Figures, Item, figures_of, items_of
from policy_engine.tuning.metrics import Measured, measure
from policy_engine.tuning.objections import Objection, Standard
from policy_engine.types.declarations import Metric
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import Accuracy

Distance = Callable[[tuple[str, ...]], str | None]  # how these outputs, or all, miss the default tolerance
EMBEDDING = re.compile("hidden|embed|pool|feature|present", re.I)  # outputs whose argmax is no label
_FORM_ONLY = Accuracy(min_agreement=0)  # under it, `compare` looks at shapes, types and finiteness alone


class Verdict(NamedTuple):
    """Whether answers keep a bound, and their figures: each the worst of any output."""

    fault: str | None = None
    shortage: float = 0  # where the fault is too few samples: how many times as many are needed
    max_error: float = 0
    cosine: float | None = None
    agreement: float | None = None
    rank_correlation: float | None = None
    metrics: Mapping[str, float] = {}


class Judge(NamedTuple):
    """A bound, for one model."""

    bound: Accuracy
    info: ModelInfo
    metrics: Sequence[Metric] = ()  # those to measure, bounded or not
    standard: Standard = Standard()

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
        form = compare(rights, answers, bound if bound.check else _FORM_ONLY)
        if form.is_malformed:
            return Verdict(form.fault if bound.check else None, max_error=form.max_error)
        figures = {name: figures_of(batches, bound) for name, batches in self.items(rights, answers).items()}
        measured = {metric: measure(metric, rights, answers) for metric in self.metrics}
        raised = [Objection(form.fault)] if form.fault else []
        if bound.is_budget:
            raised += self._objections(
                figures, measured, lambda names: compare(rights, answers, Accuracy(outputs=names)).fault
            )
        # A miss is final, and a shortage is not.
        first = max(raised, key=lambda objection: objection.shortage or math.inf, default=None)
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
            agreement=min(map(share_of, labelled), default=None),
            rank_correlation=min(
                (one for found in figures.values() for one in found.correlations), default=None
            ),
            metrics={metric.name: fmean(found.values) for metric, found in measured.items() if found.values},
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
        self, figures: Mapping[str, Figures], measured: Mapping[Metric, Measured], distance: Distance
    ) -> Iterator[Objection]:
        """Answers within the default tolerance need no figure that sees them, and no more samples."""
        limits, read = dict(self.bound.metrics), set[str]()
        for metric, (values, names, failure) in measured.items():
            if metric.key in limits:
                read |= names
                objection = (
                    objections.to_metric(metric, values, limits[metric.key], self.standard)
                    if values
                    else Objection(f"the metric {metric.name} {failure}")
                )
                if objection and distance(self.bound.outputs):
                    yield objection
        for name, found in figures.items():
            results = objections.to_output(self.bound, found, self.standard)
            for objection in filter(None, results):
                if objection.outweighs_tolerance or distance((name,)):
                    yield objection._replace(fault=f"output {name!r} {objection.fault}")
            if not results and name not in read and (gap := distance((name,))):
                cause, remedy = objections.why_unseen(self.bound, found)
                yield Objection(f"{gap}, and {cause}: {remedy}")


def right_answer_to(text: Text, outputs: Outputs) -> RightAnswer:
    """Return the original's outputs on a text. Its mask is left out, since it is not about the steps."""
    return RightAnswer(outputs, {}, {name: value for name, value in text.feed.items() if "mask" not in name})
