"""What `lint` says of accuracy bounds that cannot work on a given model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from policy_engine.errors import Span
from policy_engine.facts.gather import model_facts
from policy_engine.model.generation import MOST_TEXTS, STEPS
from policy_engine.model.inspection import inspect_model
from policy_engine.model.padding import MASK_NAMES, attention_mask, outputs_by_token
from policy_engine.model.workload import NUMERIC
from policy_engine.policy.matcher import matches
from policy_engine.policy.planner import rule_for, with_benefit_of_doubt
from policy_engine.policy.types import Policy, Rule, tests_in
from policy_engine.registry.hooks import Finding
from policy_engine.registry.plugins import Registry
from policy_engine.tuning.figures import Figures, Item, figures_of
from policy_engine.tuning.judge import EMBEDDING, Judge
from policy_engine.tuning.objections import Standard, fewest_labels, to_output, why_unseen
from policy_engine.types.declarations import Facts
from policy_engine.types.model_info import ModelInfo, Tensor
from policy_engine.types.plan import Accuracy

_SOME = 3  # a size that stands for any larger or open one


def bound_findings(policy: Policy, facts: Facts | None, model: str, registry: Registry) -> Iterator[Finding]:
    info, bounds = inspect_model(model), dict[Span, Accuracy]()
    about_model = model_facts(registry, Path(model).stem, info).facts
    for rule in _rules_for(policy, about_model) if facts is None else filter(None, [rule_for(policy, facts)]):
        for name in rule.prefer if rule.measure.enabled else ():
            own = policy.candidates.get(name.text)
            if own and own.candidate.accuracy:
                bounds[own.spans["accuracy"]] = own.candidate.accuracy
            elif "require.accuracy" in rule.spans:
                bounds[rule.spans["require.accuracy"]] = rule.require.accuracy
    for span, bound in bounds.items():
        for message, help in _flaws(bound, info) if bound.check else ():
            yield Finding("unusable-bound", message, help, span=span)
        if bound.is_budget and not bound.ignore_padding and (names := outputs_by_token(info)):
            message = f"in a padded batch, the padding in {names[0]!r} counts against this bound"
            yield Finding("unusable-bound", message, "add `ignore_padding: true`", "note", span)


def _rules_for(policy: Policy, about_model: Facts) -> Iterator[Rule]:
    """Yield the rules that the model gets on some device."""
    for rule in policy.rules:
        if matches(with_benefit_of_doubt(rule.match), about_model):
            yield rule
            if all(test.fact.name in about_model for test in tests_in(rule.match)):
                return


def _flaws(bound: Accuracy, info: ModelInfo) -> Iterator[tuple[str, str]]:
    names, judge = [output.name for output in info.outputs], Judge(bound, info)
    for name in sorted({*bound.outputs} - {*names}):
        yield f"the model has no output {name!r}", f"its outputs are: {', '.join(names)}"
    if bound.ignore_padding and not attention_mask(info):
        message = "ignore_padding does nothing, since the model has no attention mask"
        yield message, f"that is an input of two dimensions named {', '.join(MASK_NAMES)}"
    if bound.metrics:  # which may see anything
        return
    caches = judge.decoder.caches if judge.decoder else {}
    otherwise = ", or leave it out of `outputs`" if len(names) > 1 else ""
    if caches and bound.min_agreement is not None and fewest_labels(bound.min_agreement) > MOST_TEXTS * STEPS:
        message = f"a generative model is judged on {MOST_TEXTS * STEPS:,} steps, too few for this share"
        yield message, "ask for 99% at most"
    for output in info.outputs if bound.is_budget else ():
        is_bounded = output.name in (bound.outputs or names) and output.name not in caches
        if not (is_bounded and (figures := _figures_that_apply(output))):
            continue
        if not to_output(bound, figures, Standard()):
            cause, remedy = why_unseen(bound, figures)
            yield f"on the output {output.name!r}, {cause}", remedy + otherwise
        elif bound.min_agreement is not None and figures.cosines and EMBEDDING.search(output.name):
            message = f"the output {output.name!r} is an embedding, so it has no labels for min_agreement"
            yield message, "use min_cosine" + otherwise


def _figures_that_apply(output: Tensor) -> Figures | None:
    """Return the figures of a made-up item, or None where only a run shows what an item is."""
    shape = output.shape
    if output.dtype not in NUMERIC or not shape:
        return None
    has_batch = shape[0] == 1 or not isinstance(shape[0], int)
    sizes = [min(size, _SOME) if isinstance(size, int) else _SOME for size in shape[has_batch:]]
    values = np.ones(sizes, output.dtype)
    return figures_of([[Item(values, values)]], Accuracy()) if values.size else None
