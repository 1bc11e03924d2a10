"""Tables and progress. Text reaches rich only through `plain`, so it is never read as markup."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from policy_engine.cli.messages import printable

_UNFOLDED = 100_000  # columns


class Screen(Console):
    """The output. A pipe gets whole lines for `grep`, unless COLUMNS asks for a width."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)
        if not (self.file.isatty() or os.environ.get("COLUMNS")):
            self.width = _UNFOLDED

    def print(self, *objects: Any, **options: Any) -> None:
        """Print as rich does, but send a pipe no padding at the ends of lines."""
        if self.is_terminal:
            super().print(*objects, **options)
            return
        with self.capture() as padded:
            super().print(*objects, **options)
        self.file.write("\n".join(line.rstrip(" ") for line in padded.get().split("\n")))
        self.file.flush()

    def on_broken_pipe(self) -> None:
        """Leave it to the one error handler; rich would exit with 1, which means that problems were found."""
        raise BrokenPipeError(errno.EPIPE, "the reader has gone")


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style=style)


def new_table(*headings: str, right: tuple[str, ...] = (), header: bool = True) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=header)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    return table


@contextmanager
def progress_on_stderr() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, and plain lines in a log."""
    screen = Screen(stderr=True)
    if screen.is_interactive:
        with screen.status(plain("starting")) as spinner:
            yield lambda step: spinner.update(plain(step))
    else:
        yield lambda step: click.echo(printable(step), err=True)
