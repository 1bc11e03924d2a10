"""The hosts of a fleet, and how many of them each rule of a policy serves. Pure."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from cachetools import LRUCache, cached

from policy_engine.policy.matcher import matches
from policy_engine.policy.planner import facts_used
from policy_engine.policy.types import Policy
from policy_engine.types.declarations import Facts, Vocabulary

_KINDS_CACHED = 20_000
_NAME = "model.name"
_T = TypeVar("_T")


class Host(NamedTuple):
    """One machine or phone, as its report or its facts file describes it."""

    facts: Facts
    models: Sequence[str] = ()  # the names of those that it runs, where it says

    def facts_by_model(self, used: Sequence[str]) -> list[Facts]:
        """Its facts with each model's name, if the name is among the facts that a policy uses."""
        if _NAME in used and self.models:
            return [{**self.facts, _NAME: name} for name in self.models]
        return [self.facts]

    def untold(self, used: Sequence[str]) -> list[str]:
        """The facts of a model that a policy uses, and that this host does not give."""
        known = self.facts_by_model(used)[0]
        return [name for name in used if name.startswith("model.") and name not in known]


class Reach(NamedTuple):
    """How a policy's rules divide a fleet. A host counts for each rule that serves one of its models."""

    hosts: int
    served: Mapping[str | None, int]  # by rule, and under None the hosts that no rule matches
    shadowed: Mapping[str, int]  # by rule, the hosts that match it and get an earlier one
    untold: Mapping[str, int]


def cached_by_facts(used: Sequence[str]) -> Callable[[Callable[[Facts], _T]], Callable[[Facts], _T]]:
    """A decorator that computes once for all devices which agree on the used facts, as most hosts do."""
    return cached(LRUCache(_KINDS_CACHED), key=lambda facts: tuple(map(facts.get, used)))


def count_rules(policy: Policy, vocabulary: Vocabulary, hosts: Iterable[Host]) -> Reach:
    """Count the hosts that each rule serves."""
    used = sorted(facts_used(policy, vocabulary))

    @cached_by_facts(used)
    def matching(facts: Facts) -> list[str]:
        return [rule.id for rule in policy.rules if matches(rule.match, facts)]

    total = 0
    served: Counter[str | None] = Counter()
    shadowed: Counter[str] = Counter()
    untold: Counter[str] = Counter()
    for host in hosts:
        found = list(map(matching, host.facts_by_model(used)))
        winners = {rules[0] if rules else None for rules in found}
        total += 1
        served.update(winners)
        shadowed.update({rule for rules in found for rule in rules if rule not in winners})
        untold.update(host.untold(used))
    return Reach(total, served, shadowed, untold)
