"""Evaluates conditions against facts, and puts them into words."""

import operator
from fnmatch import fnmatchcase
from typing import Any

from policy_engine.policy.types import Condition, FactTest, Group
from policy_engine.policy.values import version_tuple
from policy_engine.types.declarations import Fact, Facts, FactValue

_COMPARE = {"eq": operator.eq, "lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_WORDS = {"eq": "is", "in": "is one of", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
_WORDS |= {"glob": "matches", "contains": "contains"}
_WANTED = {"eq": "", "in": "one of ", "lt": "below ", "lte": "at most ", "gt": "above ", "gte": "at least "}
_WANTED |= {"glob": "like "}


def matches(condition: Condition, facts: Facts) -> bool:
    """Whether a device's facts satisfy a condition."""
    if isinstance(condition, FactTest):
        return _passes(condition, facts.get(condition.fact.name))
    if condition.operator == "not":
        return not matches(condition.parts[0], facts)
    join = all if condition.operator == "all" else any
    return join(matches(part, facts) for part in condition.parts)


def why_not(condition: Condition, facts: Facts) -> str:
    """The first test that fails, with the actual value. Empty where the condition holds."""
    if matches(condition, facts):
        return ""
    if isinstance(condition, Group):
        if condition.operator == "not":
            return f"{_why(condition.parts[0], facts)}, which `not` rules out"
        if condition.operator == "all":
            return next(filter(None, (why_not(part, facts) for part in condition.parts)))
        reasons = list(dict.fromkeys(why_not(part, facts) for part in condition.parts))
        return "; ".join(reasons[:3]) + ("; ..." if len(reasons) > 3 else "") or "it can never match"
    actual = _actual(condition, facts)
    if condition.fact.name not in facts or condition.operator == "contains":
        return actual
    if condition.operator == "exists":
        return f"{actual}, but must be missing"
    return f"{actual}, not {_WANTED[condition.operator]}{_show(condition.fact, condition.value)}"


def describe(condition: Condition) -> str:
    """A condition in words."""
    if isinstance(condition, FactTest):
        if condition.operator == "exists":
            return f"{condition.fact.name} {'exists' if condition.value else 'is missing'}"
        return f"{condition.fact.name} {_WORDS[condition.operator]} {_show(condition.fact, condition.value)}"
    if condition.operator == "not":
        return f"not ({describe(condition.parts[0])})"
    joint, empty = (" and ", "always") if condition.operator == "all" else (" or ", "never")
    words = (
        f"({describe(part)})" if part.operator in ("all", "any") else describe(part)
        for part in condition.parts
    )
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
    if condition.operator == "not":
        return why_not(condition.parts[0], facts)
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
