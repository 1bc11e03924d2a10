"""Takes nodes apart, noting each problem and carrying on, so that one pass finds them all."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from policy_engine.errors import Span
from policy_engine.policy.parser.nodes import Items, Node, Table, Text, parse, start_of
from policy_engine.policy.parser.scalars import SCALAR_TYPES, Field
from policy_engine.policy.problems import (
    MOST_NAMES_LISTED,
    Invalid,
    Mistakes,
    Problem,
    Severity,
    nearest,
    quote,
    suggest,
    suggest_runner,
)
from policy_engine.policy.sources import is_pipe, named_file, read_source
from policy_engine.policy.values import label_fact, trim
from policy_engine.types.declarations import Fact, Vocabulary

T = TypeVar("T")

# Names compared in search of suggestions. Without a bound, many mistakes among many names are quadratic.
_SUGGESTION_BUDGET = 200_000
_SAME_FACT = 0.8  # how alike two names of a fact must be
# What other tools call a key.
_SYNONYMS = {"name": "id", "when": "match", "if": "match", "providers": "prefer", "candidates": "prefer"}
_SYNONYMS |= {"provider": "winner", "labels": "facts", "device": "facts", "tests": "cases"}
_HOW_TO_WRITE = {
    "a map": "write `key: value` pairs, with a space after each colon",
    "a list": "begin each entry with `- `, or put the entries in [brackets]",
    "a single value": "write one value, in quotes if it has brackets or a colon",
}


class Reader:
    """Reads the nodes of a YAML file, and collects their problems."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.problems: list[Problem] = []
        self._facts = {name.lower(): fact for name, fact in vocabulary.facts.items()}
        self._suggestion_budget = _SUGGESTION_BUDGET

    def report(
        self, code: str, span: Span, message: str, help: str | None = None, severity: Severity = "error"
    ) -> None:
        self.problems.append(Problem(code, span, message, help, severity))

    def suggest(self, word: str, names: Collection[str]) -> str | None:
        self._suggestion_budget -= len(names)
        return suggest(word, names) if self._suggestion_budget > 0 else None

    def unknown(self, kind: str, word: str, span: Span, names: Collection[str]) -> None:
        self.report(f"unknown-{kind}", span, f"unknown {kind} {quote(word)}", self.suggest(word, names))

    def unknown_runner(self, kind: str, word: str, span: Span, names: Collection[str]) -> None:
        """An unknown provider or candidate, which is often a provider under ORT's name."""
        for provider in self.vocabulary.providers.values():
            if word.lower().removesuffix("executionprovider") in provider.replaces:
                message = f"ONNX Runtime has removed the provider {quote(word)}"
                self.report("removed-provider", span, message, f"use {provider.name}")
                return
            if provider.ort_name.lower() == word.lower():
                fix = f"use the short name {provider.name!r}"
                self.report(f"unknown-{kind}", span, f"unknown {kind} {quote(word)}", fix)
                return
        self._suggestion_budget -= len(names)
        help = suggest_runner(word, names, self.vocabulary.providers) if self._suggestion_budget > 0 else None
        self.report(f"unknown-{kind}", span, f"unknown {kind} {quote(word)}", help)

    def entries(self, node: Node | None) -> Mapping[str, tuple[Text, Node]]:
        """A map's entries, by their keys in lower case. Here and below, None is a key left out."""
        if not isinstance(node, Table):
            self._expected("a map", node)
            return {}
        for key in node.repeats:
            first = node.entries[key.text.lower()][0].span.line
            self.report(
                "duplicate-key",
                key.span,
                f"duplicate key {quote(key.text)}",
                f"remove this one, or the one on line {first}",
            )
        return node.entries

    def fields(
        self,
        node: Node | None,
        keys: Collection[str],
        required: Collection[str] = (),
        inner: Mapping[str, Collection[str]] = {},
    ) -> dict[str, Node]:
        """The values of a map whose keys are fixed. `inner` has the keys that belong under some of those."""
        found = {}
        strays = []
        for name, (key, value) in self.entries(node).items():
            if name in keys:
                found[name] = value
            elif home := self._home_of(name, keys, inner):
                fix = f"indent it under `{home}:`"
                self.report("unknown-key", key.span, f"{quote(key.text)} does not belong here", fix)
            elif (meant := _SYNONYMS.get(name, name)) in keys:
                self.report("unknown-key", key.span, f"unknown key {quote(key.text)}", f"use {meant!r}")
                strays.append(meant)
            else:
                self.unknown("key", key.text, key.span, keys)
                strays.append(name)
        for name in required:
            # A misspelt key is one mistake, not two.
            if name not in found and isinstance(node, Table) and not (strays and nearest(name, strays)):
                fix = (
                    "begin the file with `version: 1`"
                    if name == "version"
                    else f"add `{name}:` to this entry"
                )
                self.report("missing-key", node.span, f"the key {name!r} is missing", fix)
        return found

    def _home_of(self, name: str, keys: Collection[str], inner: Mapping[str, Collection[str]]) -> str | None:
        if name in self._facts or name.startswith("label."):
            return next((key for key in ("match", "facts") if key in keys), None)
        return next((key for key, names in inner.items() if name in names), None)

    def declared(
        self, node: Node | None, fields: Mapping[str, Field], inner: Mapping[str, Collection[str]] = {}
    ) -> dict[str, Node]:
        """The values of a map whose keys are declared."""
        return self.fields(node, fields, [key for key, field in fields.items() if field.required], inner)

    def values(self, written: Mapping[str, Node], fields: Mapping[str, Field]) -> dict[str, Any]:
        """The sound values of those keys that are declared as scalars."""
        keys = (key for key in written if key in fields and fields[key].type in SCALAR_TYPES)
        values = {key: self.scalar(written[key], fields[key].parse) for key in keys}
        return {key: value for key, value in values.items() if value is not None}

    def items(self, node: Node | None, allow_empty: bool = True) -> list[Node]:
        if not isinstance(node, Items):
            fix = f"write [{node.text[:80]}]" if isinstance(node, Text) else None
            self._expected("a list", node, fix)
            return []
        if not node.items and not allow_empty:
            self.report("empty-list", node.span, "this list is empty", "add an entry, or remove the key")
        return node.items

    def texts(self, node: Node | None, allow_empty: bool = True) -> list[Text]:
        return [text for item in self.items(node, allow_empty) if (text := self.text(item))]

    def is_text(self, node: Node) -> bool:
        return isinstance(node, Text)

    def text(self, node: Node | None) -> Text | None:
        if isinstance(node, Text) and not node.is_null:
            return node
        self._expected("a single value", node)
        return None

    def scalar(self, node: Node | None, parse: Callable[[str], T]) -> T | None:
        if (text := self.text(node)) is None:
            return None
        try:
            return parse(text.text)
        except Invalid as error:
            self.problems.append(error.at(text.span))
            return None

    def value(self, node: Node | None, type: str, **limits: Any) -> Any:
        """A scalar of one of SCALAR_TYPES, within `choices`, `low` and `high`; or None."""
        return self.scalar(node, Field(type, **limits).parse)

    def fact(self, key: Text, help: str | None = None) -> Fact | None:
        name = key.text.lower()
        if name in self._facts:
            return self._facts[name]
        if trim(name).startswith("label.") and (label := label_fact(name)) != "label.":
            return self._facts.setdefault(label, Fact(label, "text"))
        message = f"unknown fact {quote(key.text)}"
        self.report("unknown-fact", key.span, message, help or self._fact_meant(name))
        return None

    def _fact_meant(self, name: str) -> str:
        group, _, rest = name.partition(".")
        if group in ("label", "labels"):
            return f"write label.{rest[:80] or '<name>'}"
        facts = self.vocabulary.facts
        self._suggestion_budget -= len(facts)
        if self._suggestion_budget > 0:
            if meant := nearest(name, facts, _SAME_FACT):
                return f"did you mean {meant!r}?"
            # Facts of one group look alike, so the nearest of them is seldom the one that is meant.
            for part in name.replace("_", ".").split(".")[:4]:
                kin = sorted(known for known in facts if part in known.split("."))
                if 0 < len(kin) <= MOST_NAMES_LISTED:
                    return f"choose from: {', '.join(kin)}"
        return "`ort-policy facts` lists the facts; one of your own is written label.<name>"

    def _expected(self, wanted: str, node: Node | None, help: str | None = None) -> None:
        if node is None:
            return
        if isinstance(node, Text):
            found = "nothing" if node.is_null else quote(node.text)
            if node.is_null:
                fill = "indent its entries under it" if wanted == "a map" else "give it a value"
                help = f"{fill}, or remove the key"
        else:
            found = "a list" if isinstance(node, Items) else "a map"
        self.report(
            "wrong-type", node.span, f"expected {wanted}, found {found}", help or _HOW_TO_WRITE[wanted]
        )


@contextmanager
def read_document(
    path: str, vocabulary: Vocabulary, text: bytes | None = None
) -> Iterator[tuple[Reader, Node]]:
    """A reader and the root of a file, or of `text`. Leaving raises its problems, as a PolicyError."""
    try:
        root = parse(path, read_source(named_file(path) if is_pipe(path) else path) if text is None else text)
    except Invalid as error:
        raise error.at(start_of(path)).to_error() from None
    yield (reader := Reader(vocabulary)), root
    if reader.problems:
        first, *others = sorted(dict.fromkeys(reader.problems), key=lambda problem: problem.span)
        mistakes = Mistakes(first.message, first.help, first.span)
        mistakes.others = tuple(others)
        raise mistakes
