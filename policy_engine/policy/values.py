"""Fact values on their way in from probes and out to JSON. A start from the cache imports this."""

import math
import re

from policy_engine.types.declarations import Fact, FactValue

_VERSION = re.compile(r"[0-9]{1,18}(?:\.[0-9]{1,18})*")


def version_tuple(text: str) -> tuple[int, ...]:
    """The leading numbers: (6, 8, 0) for "6.8.0-45-generic", and () where there are none."""
    found = _VERSION.match(text)
    return tuple(map(int, found[0].split("."))) if found else ()


def trim(text: str) -> str:
    """Return a label's name or value without the spaces around it, no-break and zero-width ones included."""
    return text.strip("".join(filter(str.isspace, set(text))) + "\u200b\u2060\ufeff")


def label_fact(name: str) -> str:
    """Return the fact that a label's name stands for, written with its prefix or without."""
    return "label." + trim(trim(name).lower().removeprefix("label."))


def coerce_fact(fact: Fact, value: object) -> FactValue:
    """What a probe returned, in the form that matching expects. Raises ValueError where it doesn't fit."""
    match fact.type, value:
        case "bool", bool(truth):
            return truth
        case _, bool():
            pass  # Python counts it as an int
        case "text", str(text):
            return text
        case "int", int(count) if count >= 0 or not fact.size:
            return count
        case "float", int(amount) | float(amount) if math.isfinite(amount):
            return float(amount)
        # Never a float, which has already turned 1.10 into 1.1.
        case "version", str() | int() if "0" <= str(value)[:1] <= "9":
            return str(value)
        case "set", set(members) | frozenset(members) | list(members) | tuple(members):
            if all(isinstance(member, str) for member in members):
                return frozenset(member.lower() for member in members)
    raise ValueError(f"{fact.name} is declared as {fact.type}, which {value!r} is not")
