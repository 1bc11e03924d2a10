"""Errors, warnings and JSON. None needs rich, so a script that asks for --json never imports it."""

import json
import sys
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING

import click

from policy_engine.errors import PolicyEngineError, Span

if TYPE_CHECKING:
    from policy_engine.registry.hooks import Finding

SOURCE_WIDTH = 70  # a longer line is shown around its span


def printable(text: object) -> str:
    """One line that a terminal shows and does not obey: control characters are spelt out."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in str(text).replace("\t", " ").replace("\n", " ")
    )


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def write_text(path: str, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8", errors="replace", newline="\n")


def print_warning(message: str) -> None:
    # Naming the stream lets a spinner that has replaced sys.stderr keep the line above itself.
    click.echo(_labelled("warning", printable(message)), file=sys.stderr)


def print_error(error: PolicyEngineError) -> None:
    click.echo(_diagnostic("error", error.message, error.span, error.help), file=sys.stderr)


def print_finding(finding: "Finding", err: bool = False) -> None:
    from policy_engine.types.declarations import facts_to_json  # here, so that `run` starts without it

    label = f"{finding.severity}[{printable(finding.code)}]"
    click.echo(_diagnostic(label, finding.message, finding.span, finding.help), err=err)
    if finding.example is not None:
        click.echo(_labelled("example", json.dumps(facts_to_json(finding.example))), err=err)


def _diagnostic(label: str, message: str, span: Span | None, help: str | None) -> str:
    lines = [_labelled(label, _paragraph(message)), *(_source(span) if span else ())]
    return "\n".join([*lines, _labelled("help", _paragraph(help))] if help else lines)


def _paragraph(text: str) -> str:
    return "\n  ".join(map(printable, text.split("\n")))


def _labelled(label: str, text: str) -> str:
    colour = {"error": "red", "warning": "yellow"}.get(label.partition("[")[0], "cyan")
    return f"{click.style(label + ':', fg=colour, bold=True)} {text}"


def _source(span: Span) -> list[str]:
    start = max(0, span.column - 1)
    first = max(0, start - SOURCE_WIDTH // 2) if start + span.length > SOURCE_WIDTH else 0
    last = first + SOURCE_WIDTH
    before = ("..." if first else "") + printable(span.source[first:start])
    marked = printable(span.source[start : min(last, start + span.length)])
    rest = printable(span.source[start:last]) + ("..." if len(span.source) > last else "")
    underline = click.style("^" * max(1, _width(marked)), fg="red", bold=True)
    gutter = " " * len(str(span.line))
    return [
        f"{gutter}--> {printable(span.file)}:{span.line}:{span.column}",
        f"{span.line} | {before}{rest}",
        f"{gutter} | {' ' * _width(before)}{underline}",
    ]


def _width(text: str) -> int:
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)
