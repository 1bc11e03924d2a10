"""The changes that are worth measuring on a model, each with the lines that make it. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import yaml

from policy_engine.model.generation import decoder_of
from policy_engine.model.padding import attention_mask, outputs_by_token
from policy_engine.model.workload import Feed
from policy_engine.policy.matcher import matches
from policy_engine.policy.planner import INSTALLED, requirement
from policy_engine.runtime.context import Context
from policy_engine.tuning.figures import figures_of, items_of
from policy_engine.tuning.judge import EMBEDDING
from policy_engine.types.declarations import CPU, Vocabulary
from policy_engine.types.plan import Accuracy, Measure

_BOUNDS: Mapping[str, Sequence[Any]] = {  # the loosest first
    "min_cosine": (0.98, 0.99, 0.999),
    "min_rank_correlation": (0.97, 0.99),
    "min_agreement": ("80%", "90%"),
}
FIXED_SHAPES = "session = create_session(model, inputs=sample, fixed_shapes=True)  # tune --fixed-shapes\n"
UNLIST_WEIGHTS = """model = onnx.load("model.onnx")
weights = {tensor.name for tensor in model.graph.initializer}
for value in [value for value in model.graph.input if value.name in weights]:
    model.graph.input.remove(value)
onnx.save(model, "unlisted.onnx")
"""


class Idea(NamedTuple):
    """A change that may help."""

    kind: str
    title: str
    policy: str | None = None  # a whole one, in which `candidate` is the change
    candidate: str | None = None
    code: str | None = None  # where no policy can make it
    figure: str | None = None  # of accuracy, which it gives up some of


def padding_share(context: Context) -> float | None:
    """Return the share of the samples' positions that their attention mask hides."""
    mask, feeds = attention_mask(context.model.info), context.workload.feeds
    masks = [np.asarray(feed[mask.name]) for feed in feeds] if mask and feeds else []
    if not (total := sum(flags.size for flags in masks)) or not all(
        np.isin(one, (0, 1)).all() for one in masks
    ):
        return None
    return 1 - sum(int(np.count_nonzero(flags)) for flags in masks) / total


def skipping_padding(context: Context) -> Idea:
    own = {"provider": CPU, "accuracy": {"ignore_padding": True}}
    return _with_candidate("padding", "Skip the padding", "packed", own, context.plan.measure)


def quantizing(context: Context, transform: str, feed: Feed, outputs: Mapping[str, Any]) -> Iterator[Idea]:
    """Yield it under a few bounds that suit the model's outputs on a feed, the loosest first."""
    info = context.model.info
    figures = [figures_of([items_of(value, value, feed)], Accuracy()) for value in outputs.values()]
    if decoder_of(info):
        key = "min_agreement"
    elif any(found.has_scores and not found.cosines for found in figures) and not EMBEDDING.search(
        " ".join(outputs)
    ):
        key = "min_rank_correlation"
    else:
        key = "min_cosine"
    padding = {"ignore_padding": True} if outputs_by_token(info) and key != "min_agreement" else {}
    for limit in _BOUNDS[key]:
        own = {"provider": CPU, "transform": transform, "accuracy": {key: limit, **padding}}
        idea = _with_candidate(
            "quantize", f"Quantize, with {key} {limit}", "small", own, context.plan.measure
        )
        yield idea._replace(figure=key.removeprefix("min_"))


def missing_providers(context: Context, vocabulary: Vocabulary) -> Iterator[tuple[Idea, str]]:
    """Yield each provider that pip installs and that this device may suit, with what it needs."""
    installed = context.facts.get(INSTALLED)
    for name, provider in vocabulary.providers.items():
        is_missing = isinstance(installed, frozenset) and name not in installed
        may_suit = provider.requires and matches(requirement(provider, vocabulary), context.facts)
        is_emulated = provider.emulated_on == context.facts.get("cpu.arch")
        if is_missing and may_suit and not is_emulated and provider.install.startswith("pip "):
            policy = _policy({}, [CPU, name], context.plan.measure)
            idea = Idea("provider", f"Install {name}", policy, name, f"{provider.install}\n")
            yield idea, f"it is not installed, so it cannot be measured. It needs {provider.needs}"


def _with_candidate(kind: str, title: str, name: str, own: Mapping[str, Any], measure: Measure) -> Idea:
    return Idea(kind, title, _policy({name: own}, [CPU, name], measure), name)


def _policy(candidates: Mapping[str, Any], prefer: Sequence[str], measure: Measure) -> str:
    """Return a policy of one rule, which measures as the user's does."""
    terms = {
        key: f"{value:g}s" if key in ("timeout", "budget") else value
        for key, value in measure._asdict().items()
        if key not in ("enabled", "tolerance") and value != getattr(Measure(), key)
    }
    rule = {"id": "default", "prefer": list(prefer), "measure": terms}
    document = {"version": 1, "candidates": candidates, "rules": [_stated(rule)]}
    return yaml.safe_dump(_stated(document), sort_keys=False, default_flow_style=None)


def _stated(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value}
