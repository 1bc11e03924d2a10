"""Runs every check on a set of policies."""

from collections.abc import Sequence

from policy_engine.policy.estimates import estimates_for
from policy_engine.policy.parser.loader import read_policy
from policy_engine.policy.parser.nodes import start_of
from policy_engine.policy.planner import make_plan
from policy_engine.policy.problems import Problem, is_silenced
from policy_engine.policy.sources import BUILTIN
from policy_engine.policy.types import Policy
from policy_engine.registry.checks import Finding, PolicyCheck, Subject
from policy_engine.registry.plugins import Registry
from policy_engine.review.lint.coverage import coverage_findings
from policy_engine.review.lint.mistakes import find_mistakes
from policy_engine.review.lint.proofs import prove
from policy_engine.types.declarations import Facts

_USUAL_IN_AN_INCLUDE = ("hidden-rule", "unused-candidate")


def lint(
    roots: Sequence[str], registry: Registry, facts: Facts | None = None, model: str | None = None
) -> list[Finding]:
    """A file that another of them includes is checked as a part of that one."""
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
    vocabulary = registry.vocabulary
    found = [*find_mistakes(policy, vocabulary), *prove(policy, vocabulary)]
    if not any(problem.severity == "error" for problem in problems):
        plan = None if facts is None else make_plan(policy, facts, vocabulary)
        found += registry.run_checks(PolicyCheck, Subject(policy, facts, plan, model))
        if model is not None:
            found += coverage_findings(estimates_for(policy, facts, model, vocabulary), vocabulary)
    findings = [Finding(each.code, each.message, each.help, each.severity, each.span) for each in problems]
    for finding in found:
        span = finding.span or start_of(policy.root)
        is_shipped = span.file.startswith(BUILTIN) and span.file != policy.root  # the user cannot edit it
        if not (is_silenced(finding.code, span) or (is_shipped and finding.code in _USUAL_IN_AN_INCLUDE)):
            findings.append(finding._replace(span=span))
    return findings
