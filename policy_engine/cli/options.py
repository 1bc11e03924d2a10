"""Options that several commands share, and the parsers of their values."""

import re

import click

from policy_engine.policy import scalars
from policy_engine.policy.problems import Invalid


def parse_pairs(_: click.Context, option: click.Parameter, written: tuple[str, ...]) -> dict[str, str] | None:
    """None where the option is absent, so that its environment variable applies."""
    pairs: dict[str, str] = {}
    for pair in written:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not {option.metavar}")
        if key in pairs:
            raise click.BadParameter(f"{key!r} is given twice")
        pairs[key] = value
    return pairs or None


def parse_shapes(
    context: click.Context, option: click.Parameter, written: tuple[str, ...]
) -> dict[str, tuple[int, ...]] | None:
    shapes = {}
    for name, text in (parse_pairs(context, option, written) or {}).items():
        sizes = [size.strip() for size in text.split(",")] if text else []
        if not all(re.fullmatch(r"[0-9]{1,18}", size) for size in sizes):
            raise click.BadParameter(f"{text!r} is not a list of sizes, as in {name}=1,3,48,192")
        shapes[name] = tuple(map(int, sizes))
    return shapes or None


def parse_size(_: click.Context, __: click.Parameter, written: str | None) -> int | None:
    try:
        return None if written is None else scalars.size(written.strip())
    except Invalid:
        raise click.BadParameter(f"{written!r} is not a size with its unit, such as 500MB or 2GiB") from None


policy_option = click.option(
    "--policy", metavar="P", help="A file, a folder or builtin:NAME. Default: ORT_POLICY, or builtin:default."
)
name_option = click.option("--name", help="The fact model.name. Default: the file's stem.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option("--device", type=click.IntRange(min=0), metavar="N", help="Which visible GPU.")
workers_option = click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="Processes that share the CPU."
)
dump_option = click.option("--dump", metavar="DIR", help="Read a saved device in place of this machine.")
adb_option = click.option(
    "--adb", is_flag=False, flag_value="", metavar="[SERIAL]", help="Read an Android device through adb."
)
label_option = click.option(
    "--label", "labels", multiple=True, metavar="KEY=VALUE", callback=parse_pairs, help="The fact label.KEY."
)
cache_dir_option = click.option(
    "--cache-dir",
    "cache_dirs",
    multiple=True,
    metavar="DIR",
    callback=lambda _, __, folders: list(folders) or None,
    help="Repeatable: all are read, and the first writable one is written.",
)
