"""Estimates of how much of a model each candidate takes, from the providers that can make one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from policy_engine.policy.planner import INSTALLED, names_in, plan_for, preferred, rule_for
from policy_engine.policy.types import Policy, Rule, tests_in
from policy_engine.types.declarations import Estimate, Facts, Vocabulary
from policy_engine.types.plan import Candidate


class Estimated(NamedTuple):
    """A candidate's estimate, and the rule whose limits judge it."""

    candidate: Candidate
    rule: Rule
    estimate: Estimate | None  # None for a provider that needs pinned shapes and has no estimator


def estimates_for(policy: Policy, facts: Facts | None, model: str, vocabulary: Vocabulary) -> list[Estimated]:
    """The estimates for a device's rule. Without facts, those of every rule on the newest device."""
    wanted: dict[str, tuple[Candidate, Rule]] = {}
    # A candidate is judged by the first rule that names it. One that needs a special build of ORT is rare.
    usual_first = sorted(
        policy.rules, key=lambda rule: any(test.fact.name == INSTALLED for test in tests_in(rule.match))
    )
    for rule in usual_first if facts is None else filter(None, [rule_for(policy, facts)]):
        names = {name.text for name in rule.prefer}
        if facts is not None:
            names |= names_in(plan_for(policy, rule, facts, vocabulary))
        for candidate in preferred(policy, rule, vocabulary):
            if candidate.name in names and not candidate.is_lossy:  # which runs another graph
                wanted.setdefault(candidate.name, (candidate, rule))
    return [
        Estimated(
            candidate, rule, provider.estimate(model, candidate, facts or {}) if provider.estimate else None
        )
        for candidate, rule in wanted.values()
        if (provider := vocabulary.providers[candidate.provider]).estimate or provider.static_shapes
    ]


def estimates_to_json(estimates: Sequence[Estimated]) -> list[dict[str, Any]]:
    return [
        {
            "candidate": candidate.name,
            "provider": candidate.provider,
            **estimate._asdict(),
            "blockers": [blocker._asdict() for blocker in estimate.blockers],
        }
        for candidate, _, estimate in estimates
        if estimate
    ]
