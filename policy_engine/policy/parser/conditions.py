"""Reads a `match`."""

import re
from functools import partial

from policy_engine.errors import Span
from policy_engine.policy.parser import scalars
from policy_engine.policy.parser.nodes import Items, Node, Table, Text
from policy_engine.policy.parser.reader import Reader
from policy_engine.policy.parser.scalars import Field
from policy_engine.policy.problems import CONTRACTED_NOT, quote, suggest
from policy_engine.policy.types import Condition, FactTest, Group
from policy_engine.policy.values import trim
from policy_engine.types.declarations import Fact, Scalar

_EVERY_DEVICE = ("*", "all", "any", "always", "default", "true")
_ORDERED = ("eq", "in", "lt", "lte", "gt", "gte", "exists")
OPERATORS = {
    "eq": Field("text", "Equal. Text compares without case."),
    "in": Field("scalars", "Equal to one of these."),
    "lt": Field("bound", "Less than."),
    "lte": Field("bound", "At most."),
    "gt": Field("bound", "Greater than."),
    "gte": Field("bound", "At least."),
    "exists": Field("bool", "Whether the device has this fact."),
    "glob": Field("text", "Text fits a pattern with *, ? and [...]."),
    "contains": Field("members", "A set has this member, or all of these."),
}
_OPERATORS_BY_TYPE = {
    "text": ("eq", "in", "glob", "exists"),
    "int": _ORDERED,
    "float": _ORDERED,
    "version": _ORDERED,
    "bool": ("eq", "in", "exists"),
    "set": ("contains", "exists"),
}
_OTHER_WORDS = {
    "eq": "= == is equal equals",
    "in": "any any_of one_of oneof",
    "lt": "< below under less less_than",
    "lte": "<= le leq max at_most",
    "gt": "> above over greater greater_than",
    "gte": ">= ge geq min at_least",
    "glob": "like match matches regex pattern prefix startswith starts_with endswith ends_with",
    "contains": "has include includes",
}
_NEGATED = rf"n(e|eq|in)$|!|<>|no|un(?!der)|mis|(is|does)_?not|{CONTRACTED_NOT}|exc(ept|lude)|without|lacks"
_JOINS = {"and": "all", "or": "any", "unless": "not", "except": "not", "exclude": "not"}
_BESIDE_MATCH = ("prefer", "measure", "require", "on_failure", "description", "providers", "reason", "source")
_KINDS = {"text": "text", "int": "a number", "float": "a number", "version": "a version"}
_KINDS |= {"bool": "true or false", "set": "a set"}


def read_match(reader: Reader, node: Node | None, owner: Span) -> tuple[Condition, bool]:
    """The condition, and whether it is damaged. Without a `match`, it always holds."""
    if node is None:
        return Group("all", (), owner), False
    if isinstance(node, Text) and (node.is_null or node.text.lower() in _EVERY_DEVICE):
        found = "nothing" if node.is_null else repr(node.text)
        help = "to match every device, leave `match` out"
        if node.is_null:
            help = "indent its facts under it; only an entry for every device has no `match`"
        reader.report("wrong-type", node.span, f"expected a map, found {found}", help)
        return Group("all", (), node.span), True
    before = len(reader.problems)
    return _condition(reader, node), len(reader.problems) > before


def _condition(reader: Reader, node: Node) -> Condition:
    parts: list[Condition] = []
    for name, (key, value) in reader.entries(node).items():
        if name == "not":
            parts.append(Group("not", (_condition(reader, value),), key.span))
        elif name in ("all", "any"):
            nested = tuple(_condition(reader, item) for item in reader.items(value, allow_empty=False))
            parts.append(Group("all" if name == "all" else "any", nested, key.span))
        elif fact := reader.fact(key, _misplaced(name, value)):
            parts += _tests(reader, fact, key, value)
    return parts[0] if len(parts) == 1 else Group("all", tuple(parts), node.span)


def _misplaced(name: str, value: Node) -> str | None:
    """Return the help for a key that is not meant as a fact."""
    if name in OPERATORS:
        return "indent it under its fact"
    if name in _BESIDE_MATCH:
        return "indent it as far as `match:`, and no further"
    if name in _JOINS:
        return f"use {_JOINS[name]!r}"
    if isinstance(value, Text) and value.is_null and "." not in name:  # as in {label.site: fra, ams}
        return "put a fact's several values in [brackets]"
    return None


def _operator_meant(fact: Fact, word: str) -> str | None:
    allowed = _OPERATORS_BY_TYPE[fact.type]
    if re.match(_NEGATED, word):
        return f"put the test under `not`, as in not: {{{fact.name}: ...}}"
    meant = next((name for name, words in _OTHER_WORDS.items() if word in words.split()), None)
    if meant is None:
        return suggest(word, allowed)
    return f"use {meant!r}" if meant in allowed else f"use {', '.join(allowed)}"


def _tests(reader: Reader, fact: Fact, key: Text, node: Node) -> list[FactTest]:
    if not isinstance(node, Table):
        return _apply(reader, fact, "in" if isinstance(node, Items) else "eq", node, key.span, implied=True)
    if not node.entries:
        reader.report(
            "missing-key",
            node.span,
            f"{fact.name} has no test",
            "write a value, or an operator such as {exists: true}",
        )
    tests = []
    for operator, (word, operand) in reader.entries(node).items():
        if operator in OPERATORS:
            tests += _apply(reader, fact, operator, operand, word.span, implied=False)
        else:
            message = f"unknown operator {quote(word.text)}"
            reader.report("unknown-operator", word.span, message, _operator_meant(fact, operator))
    return tests


def _apply(
    reader: Reader, fact: Fact, operator: str, node: Node, span: Span, implied: bool
) -> list[FactTest]:
    if operator not in _OPERATORS_BY_TYPE[fact.type]:
        message = f"{fact.name} is {_KINDS[fact.type]}, so it cannot be tested with {operator!r}"
        fix = "write {contains: <member>}" if fact.type == "set" else None
        if (fact.type, operator) == ("version", "glob"):
            fix = "write the leading numbers alone: 12 matches every 12.x"
        reader.report(
            "wrong-operator", span, message, fix or f"use {', '.join(_OPERATORS_BY_TYPE[fact.type])}"
        )
        return []
    parse = scalars.boolean if operator == "exists" else partial(_operand, fact, implied)
    several = operator == "in" or (operator == "contains" and isinstance(node, Items))
    items = reader.items(node, allow_empty=False) if several else [node]
    values = [value for item in items if (value := reader.scalar(item, parse)) is not None]
    if operator == "in":
        return [FactTest(fact, operator, tuple(values), span)] if values else []
    return [FactTest(fact, operator, value, span) for value in values]


def _operand(fact: Fact, implied: bool, text: str) -> Scalar:
    # An explicit `eq` is the way to match text that really looks like a comparison.
    literal = fact.type in ("text", "set") and not implied
    if (
        not literal
        and text.startswith(("<", ">", "=", "!"))
        and (mistake := scalars.comparison_mistake(text))
    ):
        raise mistake
    if fact.type == "version":
        return scalars.version(text, fact.aliases)
    if fact.name.startswith("label."):
        text = trim(text)
    return scalars.PARSERS.get("size" if fact.size else fact.type, str.lower)(text)
