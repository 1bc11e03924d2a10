"""Errors, warnings and JSON. None needs rich, so a script that asks for --json never imports it."""

import json
import sys
import unicodedata

import click

from policy_engine.errors import PolicyEngineError, Span

SOURCE_WIDTH = 70  # a longer line is shown around its span


def printable(text: object) -> str:
    """One line that a terminal shows and does not obey: control characters are spelt out."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in str(text).replace("\t", " ").replace("\n", " ")
    )


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_warning(message: str) -> None:
    _print_labelled("warning", "yellow", printable(message))


def print_error(error: PolicyEngineError) -> None:
    _print_labelled("error", "red", _paragraph(error.message))
    if error.span:
        _print_source(error.span)
    if error.help:
        _print_labelled("help", "cyan", _paragraph(error.help))


def _paragraph(text: str) -> str:
    return "\n  ".join(map(printable, text.split("\n")))


def _print_labelled(label: str, colour: str, text: str) -> None:
    # Naming the stream lets a spinner that has replaced sys.stderr keep the line above itself.
    click.echo(f"{click.style(label + ':', fg=colour, bold=True)} {text}", file=sys.stderr)


def _print_source(span: Span) -> None:
    start = max(0, span.column - 1)
    first = max(0, start - SOURCE_WIDTH // 2) if start + span.length > SOURCE_WIDTH else 0
    last = first + SOURCE_WIDTH
    before = ("..." if first else "") + printable(span.source[first:start])
    marked = printable(span.source[start : min(last, start + span.length)])
    rest = printable(span.source[start:last]) + ("..." if len(span.source) > last else "")
    underline = click.style("^" * max(1, _width(marked)), fg="red", bold=True)
    gutter = " " * len(str(span.line))
    click.echo(f"{gutter}--> {printable(span.file)}:{span.line}:{span.column}", err=True)
    click.echo(f"{span.line} | {before}{rest}", err=True)
    click.echo(f"{gutter} | {' ' * _width(before)}{underline}", err=True)


def _width(text: str) -> int:
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)
