"""Runs every check on a set of policies. Those that need no reasoning about devices are here."""

from collections.abc import Iterator, Sequence

from policy_engine.policy.estimates import estimates_for
from policy_engine.policy.parser.loader import read_policy
from policy_engine.policy.parser.nodes import start_of
from policy_engine.policy.planner import make_plan, unknown_names
from policy_engine.policy.problems import Problem, is_silenced
from policy_engine.policy.sources import BUILTIN
from policy_engine.policy.types import Definition, Policy, Rule
from policy_engine.registry.hooks import Finding, PolicyCheck, Subject
from policy_engine.registry.plugins import Registry
from policy_engine.review.lint.coverage import coverage_findings
from policy_engine.review.lint.proofs import prove
from policy_engine.review.lint.values import impossible_values
from policy_engine.types.declarations import Facts, Vocabulary
from policy_engine.types.plan import Accuracy, Candidate

_USUAL_IN_AN_INCLUDE = ("hidden-rule", "unused-candidate")
_IMPRECISE_CONFIG = ("mlas.enable_gemm_fastmath_arm64_bfloat16", "optimization.enable_gelu_approximation")


def lint(
    roots: Sequence[str], registry: Registry, facts: Facts | None = None, model: str | None = None
) -> list[Finding]:
    """The findings in these policies. A file that another of them includes is checked as a part of it."""
    loaded = {root: read_policy(root, registry.vocabulary) for root in roots}
    reach = {root: set(policy.files[1:]) for root, (policy, _) in loaded.items()}
    findings: dict[object, Finding] = {}
    for root, (policy, problems) in loaded.items():
        is_part = any(root in reached and other not in reach[root] for other, reached in reach.items())
        if not is_part or root.startswith(BUILTIN):
            for finding in check_policy(policy, problems, registry, facts, model):
                findings.setdefault((finding.code, finding.span, finding.message), finding)
    return sorted(findings.values(), key=lambda finding: finding.span or ())


def check_policy(
    policy: Policy,
    problems: Sequence[Problem],
    registry: Registry,
    facts: Facts | None = None,
    model: str | None = None,
) -> list[Finding]:
    """The findings in one policy, with the problems that loading it gave."""
    vocabulary = registry.vocabulary
    found = [*_find_mistakes(policy, vocabulary), *prove(policy, vocabulary)]
    if not any(problem.severity == "error" for problem in problems):
        plan = None if facts is None else make_plan(policy, facts, vocabulary)
        found += registry.run_checks(PolicyCheck, Subject(policy, facts, plan, model))
        if model is not None:
            from policy_engine.review.lint.bounds import bound_findings  # which needs numpy and onnx

            found += bound_findings(policy, facts, model, registry)
            found += coverage_findings(estimates_for(policy, facts, model, vocabulary), vocabulary)
    findings = [
        Finding(problem.code, problem.message, problem.help, problem.severity, problem.span)
        for problem in problems
    ]
    for finding in found:
        span = finding.span or start_of(policy.root)
        is_shipped = span.file.startswith(BUILTIN) and span.file != policy.root  # the user cannot edit it
        if not (is_silenced(finding.code, span) or (is_shipped and finding.code in _USUAL_IN_AN_INCLUDE)):
            findings.append(finding._replace(span=span))
    return findings


def _find_mistakes(policy: Policy, vocabulary: Vocabulary) -> Iterator[Finding]:
    yield from _unused(policy, vocabulary)
    yield from impossible_values(policy, vocabulary)
    for definition in policy.candidates.values():
        yield from _idle_settings(definition)
    for rule in policy.rules:
        yield from _idle_terms(rule)
        for name in (name for name in rule.prefer if name.text in policy.candidates):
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
    return bound._replace(outputs=(), ignore_padding=False) == Accuracy()


def _imprecise(candidate: Candidate, vocabulary: Vocabulary) -> Iterator[str]:
    provider = vocabulary.providers[candidate.provider]
    for name, value in candidate.options.items():
        lowers = provider.options[name].lowers_precision
        if value in lowers if isinstance(lowers, tuple) else lowers and value:
            yield f"options.{name}"
    yield from (f"flags.{name}" for name in candidate.flags if provider.flags[name].lowers_precision)
    yield from (f"config.{key}" for key in _IMPRECISE_CONFIG if candidate.config.get(key) == "1")
