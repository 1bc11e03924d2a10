"""ort-policy cache"""

import os
import time

import click
from rich.table import Table

from policy_engine.cache import cleanup
from policy_engine.cache.store import Store
from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.messages import print_json
from policy_engine.cli.options import cache_dir_option, json_option, parse_size
from policy_engine.resolver.options import read_options
from policy_engine.wording import format_size, name_choice

_HEADINGS = ("  id", "candidate", "gain", "measured", "last used", "size")


@click.group()
def cache() -> None:
    """List, prune or clear the cached decisions."""


@cache.command("list")
@cache_dir_option
@json_option
def list_entries(cache_dirs: list[str] | None, as_json: bool) -> None:
    """Show the cached decisions."""
    entries = cleanup.list_decisions(_store(cache_dirs))
    if as_json:
        print_json([entry._asdict() | {"folder": os.fspath(entry.folder)} for entry in entries])
    elif not entries:
        click.echo("The cache is empty.")
    else:
        _show(entries)


@cache.command()
@cache_dir_option
@click.option(
    "--max-size",
    metavar="SIZE",
    callback=parse_size,
    help="A limit such as 2GiB. Default: ORT_POLICY_CACHE_SIZE, or 10GiB.",
)
def prune(cache_dirs: list[str] | None, max_size: int | None) -> None:
    """Remove leftover files, and shrink the cache to its limit."""
    _report(cleanup.prune(_store(cache_dirs), read_options().cache_size if max_size is None else max_size))


@cache.command()
@cache_dir_option
def clear(cache_dirs: list[str] | None) -> None:
    """Remove every decision and cached model."""
    _report(cleanup.clear(_store(cache_dirs)))


def _store(cache_dirs: list[str] | None) -> Store:
    return Store(read_options(cache_dir=cache_dirs).cache_dirs)


def _show(entries: list[cleanup.Listed]) -> None:
    """Print the rows under their model's name and path, which are too long for a column."""
    models: dict[tuple[str, str | None], list[tuple[str, ...]]] = {}
    for entry in entries:
        models.setdefault((entry.model, entry.path), []).append(_cells(entry))
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *map(_cells, entries), strict=True)]
    screen = Screen()
    excess = sum(width + 2 for width in widths) - 2 - screen.width
    widths[1] = max(widths[1] - max(excess, 0), len(_HEADINGS[1]))  # only the candidate wraps
    screen.print(_table([_HEADINGS], widths), style="dim")
    for (model, path), rows in models.items():
        screen.print(plain(model, "bold") + plain(f"  {path}" if path else "", "not bold"), soft_wrap=True)
        screen.print(_table(rows, widths))


def _table(rows: list[tuple[str, ...]], widths: list[int]) -> Table:
    table = new_table(*_HEADINGS, right=("gain", "size"), header=False)
    for column, width in zip(table.columns, widths, strict=True):
        column.width = width
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def _cells(entry: cleanup.Listed) -> tuple[str, ...]:
    candidate = name_choice(entry.candidate, entry.rewritten)
    if marks := [mark for mark in ("seeded", "provisional") if getattr(entry, mark)]:
        candidate += f" ({', '.join(marks)})"
    gain = f"{entry.speedup:.2f}x" if entry.speedup else "-"
    dates = _date(entry.created), _date(entry.used)
    return f"  {entry.model_id}", candidate, gain, *dates, format_size(entry.size)


def _date(epoch_seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(epoch_seconds))


def _report(freed: cleanup.Freed) -> None:
    noun = "entry" if freed.entries == 1 else "entries"
    click.echo(f"Removed {freed.entries} {noun} and freed {format_size(freed.size)}.")
