"""The device that a provider requires, as a condition."""

from policy_engine.policy.parser.conditions import read_match
from policy_engine.policy.parser.nodes import from_python, start_of
from policy_engine.policy.parser.reader import Reader
from policy_engine.policy.types import AllOf, AnyOf, Condition, FactTest, Not
from policy_engine.types.declarations import Provider, Vocabulary

# Planning for a fleet asks again and again, and declarations cannot be hashed.
_read: dict[str, tuple[Provider, Vocabulary, Condition]] = {}


def requirement(provider: Provider, vocabulary: Vocabulary) -> Condition:
    """Where it cannot be read, as when the plugin behind a fact broke, it is met: the trial will tell."""
    if (read := _read.get(provider.name)) and read[0] is provider and read[1] is vocabulary:
        return read[2]
    span = start_of(f"provider:{provider.name}")
    condition, damaged = read_match(Reader(vocabulary), from_python(provider.requires or {}, span), span)
    _read[provider.name] = read = provider, vocabulary, AllOf((), span) if damaged else condition
    return read[2]


def with_benefit_of_doubt(condition: Condition, negated: bool = False) -> Condition:
    """The condition for a partial description of a device: no missing fact can make it fail."""
    span = condition.span
    if isinstance(condition, FactTest):
        if negated:
            return AllOf((condition, FactTest(condition.fact, "exists", True, span)), span)
        return AnyOf((condition, FactTest(condition.fact, "exists", False, span)), span)
    if isinstance(condition, Not):
        return Not(with_benefit_of_doubt(condition.part, not negated), span)
    return type(condition)(tuple(with_benefit_of_doubt(part, negated) for part in condition.parts), span)
