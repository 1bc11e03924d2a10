"""Evaluates conditions against facts, and puts them into words."""

import operator
from fnmatch import fnmatchcase
from typing import Any

from policy_engine.policy.types import AllOf, AnyOf, Condition, FactTest, Not
from policy_engine.policy.values import version_tuple
from policy_engine.types.declarations import Fact, Facts, FactValue

_COMPARE = {"eq": operator.eq, "lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_WORDS = {"eq": "is", "in": "is one of", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
_WORDS |= {"glob": "matches", "contains": "contains"}
_WANTED = {"eq": "", "in": "one of ", "lt": "below ", "lte": "at most ", "gt": "above ", "gte": "at least "}
_WANTED |= {"glob": "like "}


def matches(condition: Condition, facts: Facts) -> bool:
    if isinstance(condition, FactTest):
        return _passes(condition, facts.get(condition.fact.name))
    if isinstance(condition, Not):
        return not matches(condition.part, facts)
    join = all if isinstance(condition, AllOf) else any
    return join(matches(part, facts) for part in condition.parts)


def why_not(condition: Condition, facts: Facts) -> str:
    """Names the first test that fails, and the actual value. Empty where the condition holds."""
    if matches(condition, facts):
        return ""
    if isinstance(condition, AllOf):
        return next(filter(None, (why_not(part, facts) for part in condition.parts)))
    if isinstance(condition, AnyOf):
        reasons = list(dict.fromkeys(why_not(part, facts) for part in condition.parts))
        return "; ".join(reasons[:3]) + ("; ..." if len(reasons) > 3 else "") or "it can never match"
    if isinstance(condition, Not):
        return f"{_why(condition.part, facts)}, which `not` rules out"
    actual = _actual(condition, facts)
    if condition.fact.name not in facts or condition.operator == "contains":
        return actual
    if condition.operator == "exists":
        return f"{actual}, but must be missing"
    return f"{actual}, not {_WANTED[condition.operator]}{_show(condition.fact, condition.value)}"


def describe(condition: Condition) -> str:
    if isinstance(condition, FactTest):
        if condition.operator == "exists":
            return f"{condition.fact.name} {'exists' if condition.value else 'is missing'}"
        return f"{condition.fact.name} {_WORDS[condition.operator]} {_show(condition.fact, condition.value)}"
    if isinstance(condition, Not):
        return f"not ({describe(condition.part)})"
    joint, empty = (" and ", "always") if isinstance(condition, AllOf) else (" or ", "never")
    words = (f"({describe(p)})" if isinstance(p, AllOf | AnyOf) else describe(p) for p in condition.parts)
    return joint.join(words) or empty


def _passes(test: FactTest, actual: FactValue | None) -> bool:
    if test.operator == "exists":
        return (actual is not None) == test.value
    if actual is None:
        return False
    if test.operator == "contains":
        return isinstance(actual, frozenset | set | list | tuple) and test.value in actual
    if test.operator == "glob":
        return fnmatchcase(str(actual).lower(), str(test.value))
    if isinstance(test.value, tuple):
        return any(_compare(test.fact, "eq", actual, wanted) for wanted in test.value)
    return _compare(test.fact, test.operator, actual, test.value)


def _compare(fact: Fact, relation: str, actual: Any, wanted: Any) -> bool:
    if fact.type == "text":
        actual = str(actual).lower()
    elif fact.type == "version":
        actual, wanted = version_tuple(str(actual)), version_tuple(wanted)
        if not actual:
            return False
        # Only the segments that the policy wrote count, so `lte: 580` includes 580.65.
        actual = (actual + (0,) * len(wanted))[: len(wanted)]
    return bool(_COMPARE[relation](actual, wanted))


def _why(condition: Condition, facts: Facts) -> str:
    """The facts that make a condition hold."""
    if isinstance(condition, FactTest):
        return _actual(condition, facts)
    if isinstance(condition, Not):
        return why_not(condition.part, facts)
    reasons = (_why(part, facts) for part in condition.parts if matches(part, facts))
    return " and ".join(dict.fromkeys(reasons)) or "an empty match always holds"


def _actual(test: FactTest, facts: Facts) -> str:
    name = test.fact.name
    if name not in facts:
        return f"{name} is missing"
    if test.operator == "contains":
        return f"{name} {'contains' if matches(test, facts) else 'does not contain'} {test.value}"
    return f"{name} is {_show(test.fact, facts[name])}"


def _show(fact: Fact, value: object) -> str:
    if isinstance(value, tuple | frozenset):
        members = [_show(fact, member) for member in (value if isinstance(value, tuple) else sorted(value))]
        return f"[{', '.join(members)}]"
    if isinstance(value, bool):
        return str(value).lower()
    if fact.size and isinstance(value, int):
        for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1)):
            if value >= factor:
                return f"{value / factor:g}{unit}"
    return str(value) or '""'
