"""Reads a scalar's text by its declared type. Each function raises Invalid on text that doesn't fit."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from policy_engine.policy.problems import Invalid, quote, suggest
from policy_engine.types.declarations import Scalar

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1

# Left to re's own cache, so that importing this module compiles nothing.
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_VERSION = r"[0-9]{1,18}(?:\.[0-9]{1,18})*"
_COMPARISON = r"(>=|<=|==|!=|>|<)\s*([0-9][\w.]*)"
_OPERATORS = {">=": "gte", "<=": "lte", ">": "gt", "<": "lt", "==": "eq"}
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_BYTES = {"B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_UNIT_WORDS = {"byte": "B", "msec": "ms", "millisecond": "ms", "sec": "s", "second": "s"}
_UNIT_WORDS |= {"min": "m", "minute": "m", "hr": "h", "hour": "h"}
_LONGEST_DURATION = 7 * 24 * 3600


class Field(NamedTuple):
    """What a key of a YAML map takes. The reader and the JSON schema both follow it."""

    type: str  # one of SCALAR_TYPES, or a structure that tools/schema.py defines
    doc: str = ""
    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = math.inf  # for a share, in percent
    required: bool = False

    def parse(self, text: str) -> Any:
        """The value that a scalar's text stands for. Raises Invalid if it does not fit."""
        parsers: dict[str, Callable[[str], Any]] = {
            "bool": boolean,
            "duration": duration,
            "size": size,
            "int": lambda text: integer(text, int(self.low), int(min(self.high, INT64_MAX))),
            "number": lambda text: number(text, self.low, self.high),
            "choice": lambda text: choice(text, self.choices),
            "share": lambda text: share(text, self.high),
        }
        return parsers.get(self.type, str)(text)


SCALAR_TYPES = ("bool", "int", "number", "choice", "text", "path", "duration", "size", "share")


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise Invalid("wrong-type", f"expected true or false, not {quote(text)}")
    return _BOOLEANS[text.lower()]


def integer(text: str, low: int = -INT64_MAX, high: int = INT64_MAX) -> int:
    if re.fullmatch(r"[-+]?[0-9]{1,100}", text):
        value = int(text)
    elif is_number(text) and float(text).is_integer():  # JSON writers give 8.0 and 1e3
        value = int(float(text))
    else:
        raise Invalid("wrong-type", f"expected a whole number, not {quote(text)}")
    _check_range(text, value, low, high)
    return value


def is_number(text: str) -> bool:
    return bool(re.fullmatch(_NUMBER, text))


def number(text: str, low: float = -math.inf, high: float = math.inf) -> float:
    if not is_number(text) or not math.isfinite(float(text)):
        help = "write digits only, such as 1.5"
        raise Invalid("wrong-type", f"expected a finite number, not {quote(text)}", help)
    _check_range(text, float(text), low, high)
    return float(text)


def version(text: str, aliases: Mapping[str, str] | None = None) -> str:
    if re.fullmatch(_VERSION, text):
        return text
    help = "write numbers and dots: 12.4"
    if found := re.fullmatch(rf"[A-Za-z_ ]*({_VERSION})(\.?[*xX])?", text):  # sm_80, v12.4, 535.*
        meant = (aliases or {}).get(found[1], found[1])
        help = f"write {meant}, which matches every {meant}.x" if found[2] else f"write {meant}"
    raise Invalid("wrong-type", f"expected a version, not {quote(text)}", help)


def choice(text: str, choices: Collection[str]) -> str:
    for spelling in choices:
        if spelling.lower() == text.lower():
            return spelling
    raise Invalid("unknown-choice", f"{quote(text)} is not one of the choices", suggest(text, choices))


def duration(text: str) -> float:
    seconds = round(_quantity(text, "duration", _SECONDS, "40ms or 2m"), 9)
    if not 0 < seconds <= _LONGEST_DURATION:
        raise Invalid("out-of-range", f"the duration {quote(text)} must be above zero, and at most a week")
    return seconds


def size(text: str) -> int:
    count = _quantity(text, "size", _BYTES, "512MiB or 2GB")
    _check_range(text, count, 0, INT64_MAX)
    return round(count)


def share(text: str, most_percent: float = 100) -> float:
    percent = _quantity(text, "share", {"%": 1}, "25%")
    if percent > most_percent:
        raise Invalid("out-of-range", f"{quote(text)} must be at most {most_percent}%")
    return percent / 100


# By the type of a fact or an option. The other types are text.
PARSERS: dict[str, Callable[[str], Scalar]] = {"int": integer, "float": number, "bool": boolean, "size": size}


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
        help = f"write {_with_unit(found[1][:40], amount, kind)}"
        raise Invalid("missing-unit", f"the {kind} {quote(text)} needs a unit", help)
    for unit, factor in units.items():
        if unit.lower() == found[2].lower():
            return amount * factor
    meant = [f"{found[1]}{unit}" for unit in _units_like(found[2].lower(), units)]
    help = f"write {' or '.join(meant)}" if meant else f"use one of {', '.join(units)}"
    raise Invalid("unknown-unit", f"{quote(found[2])} is not a unit of {kind}", help)


def _with_unit(written: str, amount: float, kind: str) -> str:
    """Return what a bare number may stand for. ORT takes sizes in bytes, and a share is often a fraction."""
    if kind == "share":
        return f"{amount * 100:g}% or {written}%" if 0 < amount <= 1 else f"{written}%"
    if kind == "duration":
        return f"{written}ms or {written}s"
    whole = (unit for unit in ("GiB", "MiB") if amount and amount % _BYTES[unit] == 0)
    if unit := next(whole, None):
        return f"{amount / _BYTES[unit]:.15g}{unit}"
    return f"{written}MiB or {written}GiB" if 0 < amount < _BYTES["MB"] else f"{written}B"


def _units_like(word: str, units: Collection[str]) -> list[str]:
    """Return the units that a word may stand for. M is MB to Kubernetes and MiB to Docker."""
    if found := re.fullmatch(r"([kmgt])(i?)(?:bs|bytes?|ilobytes?|egabytes?|igabytes?|gs?)?", word):
        meant = [found[1].upper() + suffix for suffix in (["iB"] if found[2] else ["iB", "B"])]
    else:
        meant = [_UNIT_WORDS.get(word.removesuffix("s"), "")]
    return [unit for unit in meant if unit in units]


def _check_range(text: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        bound = f"at least {low}" if value < low else f"at most {high}"
        raise Invalid("out-of-range", f"{quote(text)} must be {bound}")
