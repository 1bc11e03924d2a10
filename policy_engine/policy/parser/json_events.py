"""JSON as the events of YAML's parser, which would itself refuse or misread some of it."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

_TOKEN = r'"[^"\\]*(?:\\.[^"\\]*)*+"|[\[\]{}]|[^\s,:\[\]{}]+'


def json_events(lines: list[str]) -> Iterator[Any]:
    """Yield the events of a text that is known to be valid JSON."""
    yield from (yaml.StreamStartEvent(), yaml.DocumentStartEvent())
    for number, line in enumerate(lines):
        for found in re.finditer(_TOKEN, line):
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
