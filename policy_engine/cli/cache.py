"""ort-policy cache"""

import os
import time

import click

from policy_engine.cache import cleanup
from policy_engine.cache.store import Store
from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.messages import print_json
from policy_engine.cli.options import cache_dir_option, json_option, parse_size
from policy_engine.resolver.options import read_options
from policy_engine.wording import format_size, name_choice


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
        table = new_table("model", "id", "candidate", "measured", "last used", "size", right=("size",))
        for entry in entries:
            candidate = name_choice(entry.candidate, entry.rewritten)
            if marks := [mark for mark in ("seeded", "provisional") if getattr(entry, mark)]:
                candidate += f" ({', '.join(marks)})"
            dates = _date(entry.created), _date(entry.used)
            cells = (entry.model, entry.model_id, candidate, *dates, format_size(entry.size))
            table.add_row(*map(plain, cells))
        Screen().print(table)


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


def _date(epoch_seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(epoch_seconds))


def _report(freed: cleanup.Freed) -> None:
    noun = "entry" if freed.entries == 1 else "entries"
    click.echo(f"Removed {freed.entries} {noun} and freed {format_size(freed.size)}.")
