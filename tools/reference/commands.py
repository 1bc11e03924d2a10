"""Every command's help."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click
import yaml

from policy_engine.cli.main import main

from .shared import table

_NOTES = yaml.safe_load(Path(__file__).with_name("command_notes.yaml").read_text(encoding="utf-8"))


def parts() -> Iterator[str]:
    found = dict(_below(main, ()))
    yield "# Commands"
    yield _NOTES[""].strip()
    yield table(
        ("Command", "Job"),
        (
            (f"[`{name}`](#{name.replace(' ', '-')})", next(_paragraphs(command.help)))
            for name, command in found.items()
        ),
    )
    for name, command in found.items():
        usage = " ".join(command.collect_usage_pieces(click.Context(command)))
        yield from (f"## {name}", f"`ort-policy {name} {usage}`")
        yield from _paragraphs(command.help)
        options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        if options:
            yield table(("Option", "Meaning"), map(_option, options))
        if name in _NOTES:
            yield _NOTES[name].strip()


def _below(group: click.Group, path: tuple[str, ...]) -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from _below(command, (*path, name))
        elif command:
            yield " ".join((*path, name)), command


def _paragraphs(text: str | None) -> Iterator[str]:
    for paragraph in filter(None, inspect.cleandoc(text or "").split("\n\n")):
        if paragraph.startswith("\b"):  # click's mark for lines that keep their layout
            yield "```text" + paragraph[1:] + "\n```"
        else:
            yield re.sub(r"^Example: (.*)", r"Example: `\1`", paragraph)


def _option(option: click.Option) -> tuple[str, str]:
    choices = "|".join(getattr(option.type, "choices", ()))
    value = "" if option.is_flag else option.metavar or choices or option.type.name.upper()
    notes = [
        option.help,
        option.required and "Required.",
        option.show_default and f"Default: {option.default}.",
    ]
    return f"`{' '.join(filter(None, [option.opts[0], value]))}`", " ".join(map(str, filter(None, notes)))
