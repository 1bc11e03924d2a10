"""Reads a scalar's text by its declared type. Each function raises Invalid on text that doesn't fit."""

import math
import re
from collections.abc import Collection, Mapping

from policy_engine.policy.problems import Invalid, quote, suggest

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1

# Left to re's own cache, so that importing this module compiles nothing.
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_COMPARISON = r"(>=|<=|==|!=|>|<)\s*([0-9][\w.]*)"
_OPERATORS = {">=": "gte", "<=": "lte", ">": "gt", "<": "lt", "==": "eq"}
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_BYTES = {"B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_LONGEST_DURATION = 7 * 24 * 3600


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise Invalid("wrong-type", f"expected true or false, not {quote(text)}")
    return _BOOLEANS[text.lower()]


def integer(text: str, low: int = -INT64_MAX, high: int = INT64_MAX) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,100}", text):
        raise Invalid("wrong-type", f"expected a whole number, not {quote(text)}")
    _check_range(text, int(text), low, high)
    return int(text)


def number(text: str, low: float = -math.inf, high: float = math.inf) -> float:
    if not re.fullmatch(_NUMBER, text) or not math.isfinite(float(text)):
        raise Invalid("wrong-type", f"expected a finite number, not {quote(text)}")
    _check_range(text, float(text), low, high)
    return float(text)


def version(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,18}(?:\.[0-9]{1,18})*", text):
        raise Invalid("wrong-type", f"expected a version, not {quote(text)}", "write numbers and dots: 12.4")
    return text


def choice(text: str, choices: Collection[str]) -> str:
    for spelling in choices:
        if spelling.lower() == text.lower():
            return spelling
    raise Invalid("unknown-choice", f"{quote(text)} is not one of the choices", suggest(text, choices))


def duration(text: str) -> float:
    seconds = round(_quantity(text, "duration", _SECONDS, "40ms or 2m"), 9)
    if not 0 < seconds <= _LONGEST_DURATION:
        raise Invalid("out-of-range", f"{quote(text)} must be longer than zero and at most a week")
    return seconds


def size(text: str) -> int:
    count = _quantity(text, "size", _BYTES, "512MiB or 2GB")
    _check_range(text, count, 0, INT64_MAX)
    return round(count)


def share(text: str, most_percent: int = 100) -> float:
    percent = _quantity(text, "share", {"%": 1}, "25%")
    if percent > most_percent:
        raise Invalid("out-of-range", f"{quote(text)} must be at most {most_percent}%")
    return percent / 100


def comparison_mistake(text: str) -> Invalid | None:
    """The error for text that begins like `>=29`, which people carry over from other languages."""
    found = re.match(_COMPARISON, text)
    if not found:
        return None
    sign, operand = found.groups()
    fix = f"not: {{<fact>: {operand}}}" if sign == "!=" else f"{{{_OPERATORS[sign]}: {operand}}}"
    message = f"{quote(found[0])} is not how a policy writes a comparison"
    return Invalid("inline-comparison", message, f"write {fix}")


def _quantity(text: str, kind: str, units: Mapping[str, float], example: str) -> float:
    found = re.fullmatch(rf"({_NUMBER}) *([A-Za-z%]*)", text)
    if not found:
        raise Invalid("wrong-type", f"expected a {kind}, not {quote(text)}", f"write it like {example}")
    amount = number(found[1])
    if amount < 0:
        raise Invalid("out-of-range", f"a {kind} cannot be negative: {quote(text)}")
    if not found[2]:
        raise Invalid("missing-unit", f"the {kind} {quote(text)} needs a unit", f"write it like {example}")
    for unit, factor in units.items():
        if unit.lower() == found[2].lower():
            return amount * factor
    raise Invalid("unknown-unit", f"{quote(found[2])} is not a unit of {kind}", f"use {', '.join(units)}")


def _check_range(text: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        bound = f"at least {low}" if value < low else f"at most {high}"
        raise Invalid("out-of-range", f"{quote(text)} must be {bound}")
