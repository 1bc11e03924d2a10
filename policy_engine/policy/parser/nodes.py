"""YAML or JSON as nodes that keep their text and their place. Types are applied later, by declaration."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from policy_engine.errors import Span
from policy_engine.policy.parser.scalars import comparison_mistake
from policy_engine.policy.problems import Invalid, quote

MAX_DEPTH = 32

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_HARMLESS_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")}
# Aliases may add this many nodes, and a multiple of what is written, up to a ceiling.
_FREE_ALIASED, _ALIASED_PER_WRITTEN, _MOST_ALIASED = 50_000, 20, 2_000_000
_CHARACTERS_PER_NODE = 64
_JSON_TOKEN = r'"[^"\\]*(?:\\.[^"\\]*)*+"|[\[\]{}]|[^\s,:\[\]{}]+'
_TOO_DEEP = f"this is nested more than {MAX_DEPTH} deep"
_FLATTEN = "flatten it, or check for a bracket that is not closed"
_QUOTE_IT = "put quotes around text that begins with a sign such as *, &, ! or %"
_FILL_IN = "a policy expands no variables, so fill it in before deploying"
_NEGATE = "to negate a test, put it under `not`; put quotes around text that does begin with !"


@dataclass(slots=True)
class Text:
    span: Span
    text: str
    plain: bool = False  # written without quotes

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in _NULLS


@dataclass(slots=True)
class Items:
    span: Span
    items: list["Node"] = field(default_factory=list)


@dataclass(slots=True)
class Table:
    span: Span
    entries: dict[str, tuple[Text, "Node"]] = field(default_factory=dict)  # by the key in lower case
    repeats: tuple[Text, ...] = ()  # keys written again, left out of `entries`


Node = Text | Items | Table


def parse(name: str, data: bytes) -> Node:
    """The file's one document. Raises Invalid, with a span, where it has none that can be used."""
    try:
        text = data.decode(json.detect_encoding(data))
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        fault = error
    except (UnicodeError, RecursionError):
        return _parse_yaml(name, data)  # which names these faults
    else:
        lines = re.split(r"\r\n?|\n", text)
        return _Builder(name, lines, _json_events(lines).__next__).document()
    try:
        return _parse_yaml(name, data)
    except Invalid as error:
        is_json = re.match(r"\s*[{\[]" if name.lower().endswith(".json") else r'\s*\{\s*"', text)
        if error.code not in ("yaml-syntax", "tab-indentation") or not is_json:
            raise
    span = Span(name, fault.lineno, fault.colno, 1, text.split("\n")[fault.lineno - 1].rstrip("\r"))
    help = "check the commas, brackets and quotes here and just above"
    raise Invalid("json-syntax", f"malformed JSON: {fault.msg.lower().removesuffix(' at')}", help, span)


def _parse_yaml(name: str, data: bytes) -> Node:
    try:
        text = yaml.reader.Reader(data).buffer
    except yaml.reader.ReaderError as error:
        span = Span(name, data.count(b"\n", 0, error.position) + 1, 1, 1, "")
        raise Invalid(
            "not-text", f"this is not a text file: {error.reason}", "save it as UTF-8", span
        ) from None
    builder = _Builder(
        name, text.removeprefix("\ufeff").removesuffix("\0").splitlines(), _LOADER(data).get_event
    )
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        raise builder.explain(error) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise Invalid(
            "yaml-syntax", f"malformed YAML: {error}", "save it as plain UTF-8 text", start_of(name)
        ) from None


def start_of(name: str) -> Span:
    return Span(name, 1, 1, 1, "")


def from_python(value: object, span: Span) -> Node:
    """Nodes for plain data that a plugin wrote in the policy's language."""
    if isinstance(value, Mapping):
        pairs = ((Text(span, str(key)), from_python(entry, span)) for key, entry in value.items())
        return Table(span, {key.text.lower(): (key, entry) for key, entry in pairs})
    if isinstance(value, list | tuple | set | frozenset):
        return Items(span, [from_python(item, span) for item in value])
    return Text(span, "", plain=True) if value is None else Text(span, str(value))


class _Builder:
    def __init__(self, name: str, lines: list[str], next_event: Callable[[], Any]) -> None:
        self._name = name
        self._lines = lines
        self._next = next_event
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # the node, its expanded size and its height
        self._written = 0
        self._aliased = 0
        self._deepest = 0

    def document(self) -> Node:
        self._next()
        if isinstance(self._next(), yaml.StreamEndEvent):
            raise Invalid(
                "empty-file",
                "the file is empty",
                "write its content, or check the command that made it",
                start_of(self._name),
            )
        root = self._node(self._next(), 0)
        self._next()
        if not isinstance(event := self._next(), yaml.StreamEndEvent):
            message = "a second YAML document begins here"
            raise Invalid(
                "several-documents", message, "remove the `---` line, or split the file", self._span(event)
            )
        return root

    def explain(self, error: yaml.MarkedYAMLError) -> Invalid:
        mark = error.problem_mark or error.context_mark
        line, column = (mark.line, mark.column) if mark else (0, 0)
        if line >= len(self._lines) and error.context_mark:  # the file ended inside something: show that
            line, column = error.context_mark.line, error.context_mark.column
        source = self._line(line)
        span = Span(self._name, line + 1, column + 1, 1, source)
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and can meet its own limit first
            return Invalid("too-deep", _TOO_DEEP, _FLATTEN, span)
        if source[column : column + 1] == "\t" or "\t" in source[: len(source) - len(source.lstrip())]:
            return Invalid("tab-indentation", "YAML does not allow a tab here", "use spaces instead", span)
        for index in (line, max(line - 1, 0)):  # YAML often stumbles a line later
            if found := re.search(r"(?:^ *-?|:)[\u00a0\u202f]", text := self._line(index)):
                place = Span(self._name, index + 1, found.end(), 1, text)
                return Invalid("yaml-syntax", "this is a no-break space", "type an ordinary space", place)
        for index, text in enumerate(self._lines[: line + 1]):
            if found := re.match(r"(```|//)", text):  # Markdown's fence, or JavaScript's comment
                place = Span(self._name, index + 1, 1, len(found[1]), text)
                return Invalid("yaml-syntax", "this line is neither YAML nor JSON", "remove it", place)
        # YAML takes `>` for the start of folded text, and stumbles up to two characters later.
        for start in range(column, max(column - 3, -1), -1):
            if mistake := comparison_mistake(source[start:]):
                mistake.span = span._replace(column=start + 1)
                return mistake
        context = f" ({error.context})" if error.context else ""
        sign = re.search(r"[*&!%@`]", source[max(column - 1, 0) : column + 1])
        help = _QUOTE_IT if sign else "check the brackets, quotes and indentation here and just above"
        if source[column : column + 1] == ":" and ": " in source[:column]:
            help = "put quotes around a value that has a colon, or give the second key its own line"
        return Invalid("yaml-syntax", f"malformed YAML: {error.problem}{context}", help, span)

    def _node(self, event: Any, depth: int) -> Node:
        span = self._span(event)
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event.anchor, span, depth)
        if event.tag is not None and event.tag not in _HARMLESS_TAGS:
            self._refuse_comparison(span)
            help = _NEGATE if event.tag.startswith("!") else _QUOTE_IT
            raise Invalid("yaml-tag", f"the YAML tag {quote(event.tag)} has no meaning here", help, span)
        if event.anchor is None:
            return self._content(event, span, depth)
        self._anchors.pop(event.anchor, None)
        size_before, deepest_before = self._written + self._aliased, self._deepest
        self._deepest = depth
        node = self._content(event, span, depth)
        self._anchors[event.anchor] = node, self._written + self._aliased - size_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _content(self, event: Any, span: Span, depth: int) -> Node:
        self._written += 1
        if type(event) is yaml.ScalarEvent:
            if event.style == ">" and not event.value:  # `>5` is valid YAML for empty text
                self._refuse_comparison(span)
            if not event.value.isprintable() and (found := re.search("[\0\ud800-\udfff]", event.value)):
                raise Invalid("not-text", f"{found[0]!r} is not a character of text", "remove it", span)
            self._written += len(event.value) // _CHARACTERS_PER_NODE
            return Text(span, event.value, not event.style and event.tag is None)
        self._reach(depth + 1, span)
        if type(event) is yaml.MappingStartEvent:
            return self._table(span, depth + 1)
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._node(event, depth + 1))
        return Items(span, items)

    def _table(self, span: Span, depth: int) -> Table:
        entries: dict[str, tuple[Text, Node]] = {}
        repeats: list[Text] = []
        merged: Node | None = None
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._node(event, depth)
            if not isinstance(key, Text):
                is_template = re.search(r"\{\{.*\}\}", key.span.source)
                help = _FILL_IN if is_template else "put quotes around it"
                raise Invalid("wrong-type", "a key must be text, not a list or a map", help, key.span)
            value = self._node(self._next(), depth)
            if key.text == "<<" and key.plain:
                if merged is not None:
                    raise Invalid("duplicate-key", "duplicate key '<<'", "write <<: [*a, *b]", key.span)
                merged = value
            elif key.text.lower() in entries:
                repeats.append(key)
            else:
                entries[key.text.lower()] = key, value
        if merged is not None:
            for base in merged.items if isinstance(merged, Items) else [merged]:
                if not isinstance(base, Table):
                    raise Invalid(
                        "wrong-type",
                        "only maps can be merged with <<",
                        "give it the alias of a map: <<: *name",
                        base.span,
                    )
                for name, entry in base.entries.items():
                    entries.setdefault(name, entry)
                repeats += base.repeats
        return Table(span, entries, tuple(repeats))

    def _alias(self, anchor: str, span: Span, depth: int) -> Node:
        if anchor not in self._anchors:
            message = f"YAML reads *{anchor} as an alias, and no anchor &{anchor} ends before it"
            raise Invalid("unknown-alias", message, _QUOTE_IT, span)
        node, size, height = self._anchors[anchor]
        self._reach(depth + height, span)
        self._aliased += size
        if self._aliased > min(_FREE_ALIASED + _ALIASED_PER_WRITTEN * self._written, _MOST_ALIASED):
            message = "aliases expand this file to many times its size"
            raise Invalid("alias-bomb", message, "use fewer aliases inside anchors", span)
        return node

    def _reach(self, depth: int, span: Span) -> None:
        if depth > MAX_DEPTH:
            raise Invalid("too-deep", _TOO_DEEP, _FLATTEN, span)
        if depth > self._deepest:
            self._deepest = depth

    def _refuse_comparison(self, span: Span) -> None:
        if mistake := comparison_mistake(span.source[span.column - 1 :]):
            mistake.span = span
            raise mistake

    def _span(self, event: Any) -> Span:
        start, end = event.start_mark, event.end_mark
        line, column = start.line, start.column
        source = self._line(line)
        length = (end.column if end.line == line else len(source)) - column
        return Span(self._name, line + 1, column + 1, length if length > 0 else 1, source)

    def _line(self, index: int) -> str:
        return self._lines[index] if index < len(self._lines) else ""


def _json_events(lines: list[str]) -> Iterator[Any]:
    """Yield valid JSON as the events of YAML's parser, which would itself refuse or misread some of it."""
    yield from (yaml.StreamStartEvent(), yaml.DocumentStartEvent())
    for number, line in enumerate(lines):
        for found in re.finditer(_JSON_TOKEN, line):
            start, end = (yaml.Mark("", 0, number, column, None, 0) for column in found.span())
            match token := found[0]:
                case "{":
                    yield yaml.MappingStartEvent(None, None, True, start, end)
                case "[":
                    yield yaml.SequenceStartEvent(None, None, True, start, end)
                case "}":
                    yield yaml.MappingEndEvent()
                case "]":
                    yield yaml.SequenceEndEvent()
                case _:
                    text, style = (json.loads(token), '"') if token[0] == '"' else (token, None)
                    yield yaml.ScalarEvent(None, None, (True, True), text, start, end, style)
    yield from (yaml.DocumentEndEvent(), yaml.StreamEndEvent())
