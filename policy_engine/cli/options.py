"""Options that several commands share, and the parsers of their values."""

import os
import re

import click

from policy_engine.policy import sources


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


def parse_labels(
    context: click.Context, option: click.Parameter, written: tuple[str, ...]
) -> dict[str, str] | None:
    if not written:
        return None
    from policy_engine.policy.values import label_fact  # here, so that `run` starts without it

    labels: dict[str, str] = {}
    for key, value in (parse_pairs(context, option, written) or {}).items():
        if not (name := label_fact(key).removeprefix("label.")):
            raise click.BadParameter(f"{f'{key}={value}'!r} is not {option.metavar}")
        if name in labels:
            raise click.BadParameter(f"{name!r} is given twice")
        labels[name] = value
    return labels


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
    from policy_engine.policy.parser import scalars
    from policy_engine.policy.problems import Invalid

    try:
        return None if written is None else scalars.size(written.strip())
    except Invalid as error:
        repair = error.help or "write it like 512MiB or 2GB"
        raise click.BadParameter(f"{written!r} is not a size with its unit; {repair}") from None


def _keep_readable(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    """Put a nameless file in place of a shell's pipe, since a command that `run` starts reads it again."""
    if name and sources.is_stream(name) and sources.is_pipe(name):
        import tempfile

        with tempfile.TemporaryFile() as file:
            file.write(sources.read_source(sources.named_file(name)))
            file.seek(0)
            os.dup2(file.fileno(), 0 if name == "/dev/stdin" else int(os.path.basename(name)))
    return name


policy_option = click.option(
    "--policy",
    metavar="POLICY",
    callback=_keep_readable,
    help="The policy: a file, a folder or builtin:NAME. Default: ORT_POLICY, or builtin:default.",
)
name_option = click.option(
    "--name", help="The model's name, which rules can match. Default: the file's stem."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option(
    "--device",
    type=click.IntRange(min=0),
    metavar="N",
    help="The index of the GPU to use, among those visible.",
)
workers_option = click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="How many processes share the CPU."
)
dump_option = click.option("--dump", metavar="DIR", help="Read a saved device in place of this machine.")
adb_option = click.option(
    "--adb", is_flag=False, flag_value="", metavar="[SERIAL]", help="Read an Android device through adb."
)
label_option = click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_labels,
    help="A fact of your own, which rules can match as label.KEY. Repeatable.",
)
cache_dir_option = click.option(
    "--cache-dir",
    "cache_dirs",
    multiple=True,
    metavar="DIR",
    callback=lambda _, __, folders: list(folders) or None,
    help="The cache folder. If you give several, all are read, and the first writable one is written.",
)
shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=SIZES",
    callback=parse_shapes,
    help="Pin an input of --model to this shape, as in x=1,3,48,192. Repeat it for each input.",
)
