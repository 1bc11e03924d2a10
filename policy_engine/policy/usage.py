"""Which facts a policy depends on."""

from collections.abc import Iterator

from policy_engine.policy.planner import INSTALLED
from policy_engine.policy.requirements import requirement
from policy_engine.policy.types import Condition, FactTest, Policy
from policy_engine.types.declarations import Vocabulary


def tests_in(condition: Condition) -> Iterator[FactTest]:
    if isinstance(condition, FactTest):
        yield condition
    else:
        for part in condition.parts:
            yield from tests_in(part)


def facts_used(policy: Policy, vocabulary: Vocabulary) -> set[str]:
    """Two devices that agree on these get the same plan."""
    conditions = [rule.match for rule in policy.rules] + [deny.match for deny in policy.denies]
    conditions += [requirement(provider, vocabulary) for provider in vocabulary.providers.values()]
    return {INSTALLED} | {test.fact.name for condition in conditions for test in tests_in(condition)}
