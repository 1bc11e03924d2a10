"""Mistakes in a policy that loads, and that show without reasoning about devices. Pure."""

from collections.abc import Iterator

from policy_engine.policy.planner import unknown_names
from policy_engine.policy.types import Definition, Policy, Rule
from policy_engine.registry.checks import Finding
from policy_engine.review.lint.values import impossible_values
from policy_engine.types.declarations import Vocabulary
from policy_engine.types.plan import Accuracy, Candidate

_IMPRECISE_CONFIG = ("mlas.enable_gemm_fastmath_arm64_bfloat16", "optimization.enable_gelu_approximation")


def find_mistakes(policy: Policy, vocabulary: Vocabulary) -> Iterator[Finding]:
    yield from _unused(policy, vocabulary)
    yield from impossible_values(policy, vocabulary)
    for definition in policy.candidates.values():
        yield from _idle_settings(definition)
    for rule in policy.rules:
        yield from _idle_terms(rule)
        for name in (each for each in rule.prefer if each.text in policy.candidates):
            definition = policy.candidates[name.text]
            if rule.measure.enabled:
                yield from _lowered_precision(policy, definition, rule, vocabulary)
            elif definition.candidate.is_lossy:
                message = f"{name.text} runs another model, which needs a trial, and rule {rule.id} has none"
                yield Finding(
                    "unmeasured-candidate",
                    message,
                    f"remove {name.text} from `prefer`, or remove `measure: false`",
                    span=name.span,
                )


def _unused(policy: Policy, vocabulary: Vocabulary) -> Iterator[Finding]:
    if not policy.complete or any(
        not rule.prefer or unknown_names(policy, rule, vocabulary) for rule in policy.rules
    ):
        return  # its use may be what could not be read
    used = {name.text for rule in policy.rules for name in rule.prefer} & policy.candidates.keys()
    used |= {link.name for name in used for link in policy.candidates[name].candidate.then}
    for name, definition in policy.candidates.items():
        if name not in used:
            message = f"no rule prefers the candidate {name}"
            yield Finding(
                "unused-candidate", message, "add it to a `prefer`, or remove it", span=definition.span
            )


def _idle_settings(definition: Definition) -> Iterator[Finding]:
    session, config = definition.candidate.session, definition.candidate.config
    if session.get("inter_op_num_threads", 0) not in (0, 1) and session.get("execution_mode") != "parallel":
        message = "inter_op_num_threads does nothing without execution_mode: parallel"
        span = definition.spans["session.inter_op_num_threads"]
        yield Finding("ignored-setting", message, "did you mean intra_op_num_threads?", span=span)
    for pool in ("intra_op", "inter_op"):
        duration = f"session.{pool}.spin_duration_us"
        if duration in config and config.get(f"session.{pool}.allow_spinning") == "0":
            message = f"{duration} does nothing while spinning is off"
            yield Finding(
                "ignored-setting",
                message,
                "remove it, or allow spinning",
                span=definition.spans[f"config.{duration}"],
            )


def _idle_terms(rule: Rule) -> Iterator[Finding]:
    if not rule.measure.enabled and "require" in rule.own_keys:
        message = f"rule {rule.id} measures nothing, so `require` is never checked"
        yield Finding(
            "ignored-setting",
            message,
            "remove `require`, or remove `measure: false`",
            span=rule.spans["require"],
        )
    if rule.measure.concurrency > 1 and rule.measure.objective != "throughput" and "measure" in rule.own_keys:
        span = rule.spans["measure.concurrency"]
        if span >= rule.spans["measure"]:  # not inherited from `defaults`, where it may serve other rules
            message = "concurrency does nothing without objective: throughput"
            yield Finding(
                "ignored-setting", message, "add `objective: throughput`, or remove `concurrency`", span=span
            )


def _lowered_precision(
    policy: Policy, definition: Definition, rule: Rule, vocabulary: Vocabulary
) -> Iterator[Finding]:
    head = definition.candidate
    settings = []
    if head.accuracy is None and _is_default(rule.require.accuracy):
        settings = [(link, setting) for link in head.chain for setting in _imprecise(link, vocabulary)]
    elif head.transform and head.accuracy and _is_default(head.accuracy):
        settings = [(head, "transform")]
    for link, setting in settings:
        yield Finding(
            "lowered-precision",
            f"{setting.partition('.')[2] or head.transform} lowers precision, so {head.name} is likely "
            "to miss the default accuracy bound",
            f"give {head.name} a bound of its own, such as accuracy: {{min_cosine: 0.999}}",
            span=policy.candidates[link.name].spans[setting],
        )


def _is_default(bound: Accuracy) -> bool:
    return bound._replace(outputs=()) == Accuracy()


def _imprecise(candidate: Candidate, vocabulary: Vocabulary) -> Iterator[str]:
    provider = vocabulary.providers[candidate.provider]
    for name, value in candidate.options.items():
        lowers = provider.options[name].lowers_precision
        if value in lowers if isinstance(lowers, tuple) else lowers and value:
            yield f"options.{name}"
    yield from (f"flags.{name}" for name in candidate.flags if provider.flags[name].lowers_precision)
    yield from (f"config.{key}" for key in _IMPRECISE_CONFIG if candidate.config.get(key) == "1")
