"""Finds the values that no device can have, and their right spelling. Pure."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import product

from policy_engine.errors import Span
from policy_engine.policy.parser.nodes import Node, Table, start_of
from policy_engine.policy.parser.reader import Reader
from policy_engine.policy.planner import INSTALLED
from policy_engine.policy.problems import quote, suggest
from policy_engine.policy.types import FactTest, Policy, tests_in
from policy_engine.policy.values import trim
from policy_engine.registry.hooks import Finding
from policy_engine.review.analysis.domains import WILDCARD, operands
from policy_engine.review.lint.slips import slip_in, slip_of_typing
from policy_engine.types.declarations import Fact, Facts, Vocabulary

_LONGEST_VALUE = 200  # of those that are looked into
_SHORTEST_MISSPELT = 5  # shorter names lie a letter apart by chance: sme, sve, sse
_SHORTEST_NAME = 4  # a shorter word is part of a name, as in "tensor g3"
_MOST_SAMPLES = 256


def impossible_values(policy: Policy, vocabulary: Vocabulary) -> Iterator[Finding]:
    for condition in policy.conditions:
        for test in tests_in(condition):
            yield from check_test(test, vocabulary)


def check_test(test: FactTest, vocabulary: Vocabulary) -> Iterator[Finding]:
    """Yield a finding for each of a test's values that no device has."""
    fact, span, is_glob = test.fact, test.span, test.operator == "glob"
    if slip := slip_of_typing(fact.name.removeprefix("label.")[:_LONGEST_VALUE].rstrip()):
        message = f"no device has {quote(fact.name)}, since {slip.cause}"
        yield Finding("impossible-value", message, slip.help, span=span)
    for value in map(str, operands(test)) if test.operator != "exists" else ():
        if value in fact.values:
            continue
        if len(value) <= _LONGEST_VALUE and (slip := slip_in(fact.name, value, is_glob)):
            message = f"{fact.name} will not match {quote(value)}, since {slip.cause}"
            yield Finding("impossible-value", message, slip.help, span=span)
        elif is_glob and re.search(WILDCARD, value):
            yield from _check_glob(fact, value, span)
        elif re.search(r"[*?]", value):
            yield _literal_wildcard(fact, value, span)
        else:
            yield from check_value(fact, value, span, vocabulary)


def check_facts(facts: Facts, vocabulary: Vocabulary, node: Node | None = None) -> Iterator[Finding]:
    """Yield a finding for each value that no device has. `node` is where the facts were written."""
    for name, value in facts.items():
        entry = node.entries.get(name) if isinstance(node, Table) else None
        if fact := vocabulary.facts.get(name):
            span = entry[1].span if entry else node.span if node else start_of(name)
            for text in sorted(value) if isinstance(value, frozenset) else [str(value).lower()]:
                for finding in check_value(fact, text, span, vocabulary):
                    yield finding if node else finding._replace(span=None)


def check_value(fact: Fact, value: str, span: Span, vocabulary: Vocabulary) -> Iterator[Finding]:
    """Yield a finding if no device has this value, or this member of a set. It is in lower case."""
    if fact.name == INSTALLED and value not in vocabulary.providers:
        (reader := Reader(vocabulary)).unknown_runner("provider", value, span, vocabulary.providers)
        yield from (
            Finding(problem.code, problem.message, problem.help, span=span) for problem in reader.problems
        )
    elif not is_possible(fact, value):
        never = "never contains" if fact.type == "set" else "is never"
        message = f"{fact.name} {never} {quote(value)} on a real device"
        yield Finding("impossible-value", message, _repair(fact, value), span=span)


def is_possible(fact: Fact, value: str) -> bool:
    if value in fact.values:
        return True
    if not fact.form:
        return not fact.values and value not in fact.aliases
    return bool(re.fullmatch(fact.form, value[:_LONGEST_VALUE])) and not _meant(fact, value)


def _literal_wildcard(fact: Fact, value: str, span: Span) -> Finding:
    message = f"{quote(value)} is compared letter by letter: * and ? are wildcards only under `glob`"
    help = f"write {fact.name}: {{glob: {quote(value)}}}"
    if fact.type == "set":
        fitting = ", ".join(known for known in fact.values if fnmatchcase(known, value))
        help = "a set takes no glob, so list its members under `any`" + (f": {fitting}" if fitting else "")
    return Finding("literal-wildcard", message, help, span=span)


def _check_glob(fact: Fact, glob: str, span: Span) -> Iterator[Finding]:
    if not _may_fit(fact, glob):
        tidied = re.sub(r"(?<!\*)\s|\.", "", glob)  # a dot is often meant as in a regular expression
        help = f"did you mean {tidied!r}?" if _may_fit(fact, tidied) else _repair(fact, glob.strip("*"))
        yield Finding(
            "impossible-value", f"{fact.name} never fits {quote(glob)} on a real device", help, span=span
        )


def _may_fit(fact: Fact, glob: str) -> bool:
    if len(glob) > _LONGEST_VALUE or any(fnmatchcase(known, glob) for known in fact.values):
        return True
    if not fact.form:
        return not fact.values
    if fact.values and _meant(fact, glob.strip("*")):
        return False
    samples = map("".join, product(*map(_fillings, re.split(f"({WILDCARD})", glob))))
    return any(
        count > _MOST_SAMPLES or re.fullmatch(fact.form, sample) for count, sample in enumerate(samples)
    )


def _fillings(piece: str) -> list[str]:
    """Return some texts that fit one piece of a glob."""
    if not re.fullmatch(WILDCARD, piece):
        return [piece]
    return [text for text in ("", "a", "0", "a0", *piece.strip("*?[!]")) if fnmatchcase(text, piece)] or ["z"]


def _repair(fact: Fact, value: str) -> str:
    value = trim(value[:_LONGEST_VALUE])
    tidied = []
    if fact.form and not fact.values:  # without its spaces, and then without its suffix
        joined = "".join(value.split())
        tidied = [joined, *re.findall(r"^[a-z]+\d+", joined)]
    words = re.findall(r"[\w+]+", value)
    if not _meant(fact, value) and (members := _as_list(fact, words)):
        return f"write [{', '.join(members)}]"
    guesses = [_meant(fact, value), *tidied, *(_meant(fact, word) for word in words)]
    guesses += (_meant(fact, "".join(words[first:])) for first in range(1, len(words)))
    if right := next((guess for guess in guesses if guess and is_possible(fact, guess)), None):
        return f"did you mean {right!r}?" + (
            f" This is {fact.doc}" if fact.type == "int" and fact.doc else ""
        )
    if not fact.form and (suggestion := suggest(value, fact.values)):
        return suggestion
    advice = "`ort-policy facts` shows a device's values"
    return f"{fact.name} holds {fact.doc}; {advice}" if fact.doc else advice


def _as_list(fact: Fact, words: list[str]) -> list[str]:
    """Return the words as values, where several of them each name one."""
    members = list(dict.fromkeys(_meant(fact, word) or word for word in words))
    # Among a text's known values, a strange word is more likely part of a name: "nvidia corporation".
    takes_strangers = fact.type == "set" or not fact.values
    named = [
        member
        for member in members
        if member in fact.values
        or (takes_strangers and len(member) >= _SHORTEST_NAME and is_possible(fact, member))
    ]
    return members if len(named) > 1 else []


def _meant(fact: Fact, value: str) -> str | None:
    """Return the value that this is another name or a slip for."""
    if value in fact.aliases or fact.type not in ("text", "set"):
        return fact.aliases.get(value)
    letters = _letters(value)
    spellings = {_letters(name): right for name, right in fact.aliases.items()} if fact.aliases else {}
    spellings |= {_letters(known): known for known in fact.values}
    slips = (known for known in fact.values if _is_slip(letters, _letters(known)))
    return spellings.get(letters) or next(slips, None)


@lru_cache(4096)
def _letters(text: str) -> str:
    return re.sub(r"[^\w+]|_", "", text)


def _is_slip(typed: str, right: str) -> bool:
    """Whether one letter is lost, added or changed, or two are swapped. Other digits name another thing."""
    if len(right) < _SHORTEST_MISSPELT or abs(len(typed) - len(right)) > 1:
        return False
    if sorted(filter(str.isdigit, typed)) != sorted(filter(str.isdigit, right)):
        return False
    same = next((at for at, letter in enumerate(typed) if letter != right[at : at + 1]), len(typed))
    one, other = typed[same:], right[same:]
    return one[1:] in (other, other[1:]) or one in (other[1:], other[1::-1] + other[2:])
