"""Why a policy gives a device the plan that it does. Pure: no I/O, no ORT."""

from typing import Any, NamedTuple

from policy_engine.policy.matcher import describe, matches, why_not
from policy_engine.policy.planner import denied_providers, make_plan, names_in
from policy_engine.policy.types import Policy, Rule
from policy_engine.types.declarations import Facts, Vocabulary
from policy_engine.types.plan import Plan


class RuleVerdict(NamedTuple):
    """Whether one rule matches a device, and why."""

    id: str
    status: str  # "matched", "not_matched", or "shadowed" where it matches after the winner
    reason: str
    file: str
    line: int
    description: str


class Explanation(NamedTuple):
    """A device's plan, with the verdict on every rule."""

    policy: str
    rules: tuple[RuleVerdict, ...]
    plan: Plan
    descriptions: dict[str, str]  # of the plan's candidates that have one, the excluded too
    denied: dict[str, str]  # the reason for each provider that is denied here, preferred or not

    def to_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy,
            "rule": self.plan.rule,
            "candidates": [candidate.name for candidate in self.plan.candidates],
            "descriptions": self.descriptions,
            "denied": self.denied,
            "rules": [verdict._asdict() for verdict in self.rules],
            "plan": self.plan.to_dict(),
        }


def explain(policy: Policy, facts: Facts, vocabulary: Vocabulary) -> Explanation:
    plan = make_plan(policy, facts, vocabulary)
    names = names_in(plan)
    described = {
        name: definition.description
        for name, definition in policy.candidates.items()
        if name in names and definition.description
    }
    verdicts = tuple(_verdict(rule, facts, plan.rule) for rule in policy.rules)
    return Explanation(policy.root, verdicts, plan, described, denied_providers(policy, facts))


def _verdict(rule: Rule, facts: Facts, winner: str | None) -> RuleVerdict:
    if rule.id == winner:
        status, reason = "matched", describe(rule.match)
    elif matches(rule.match, facts):
        status, reason = "shadowed", f"it matches too, but {winner} comes first"
    else:
        status, reason = "not_matched", why_not(rule.match, facts)
    return RuleVerdict(rule.id, status, reason, rule.span.file, rule.span.line, rule.description)
