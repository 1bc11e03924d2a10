"""The options with which `tune`, `profile` and `export` ask for one model's decision."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from policy_engine.cli import options

if TYPE_CHECKING:
    from policy_engine.resolver.request import Request
    from policy_engine.resolver.resolver import Resolver

_PAIRS: dict[str, Any] = {"multiple": True, "metavar": "KEY=VALUE", "callback": options.parse_pairs}

custom_ops_option = click.option(
    "--custom-ops", multiple=True, metavar="LIBRARY", help="A library of custom operators. Repeatable."
)
seeded_shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=SIZES",
    callback=options.parse_shapes,
    help="The shape of a random input, as in x=1,3,48,192. Repeatable.",
)
settled_option = click.option(
    "--require-settled", is_flag=True, help="Fail if a decision is provisional, or is not in the cache."
)
_OPTIONS = (
    click.option(
        "--inputs",
        multiple=True,
        metavar="PATH",
        help="Real inputs: an .npz file, or a folder of them. Repeatable. Default: random values.",
    ),
    click.option(
        "--expected",
        metavar="PATH",
        help="The right outputs for --inputs: an .npz file, or a folder in the same order.",
    ),
    options.name_option,
    click.option("--fixed-shapes", is_flag=True, help="Pin the model to this one input shape."),
    click.option("--session", **_PAIRS, help="A SessionOptions attribute that the application sets."),
    click.option("--config", **_PAIRS, help="A session config entry that the application sets."),
    custom_ops_option,
    options.cache_dir_option,
    options.workers_option,
    options.device_option,
    options.label_option,
    click.option("--cached-only", is_flag=True, help="Use cached decisions, and measure nothing."),
    click.option("--refresh", is_flag=True, help="Measure again, whatever is cached."),
)


def tune_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add all of them but `--policy` and `--shape`, which `export` has anyway."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def read_request(model: str, given: Mapping[str, Any]) -> tuple["Resolver", "Request"]:
    """Return what the options ask, and of whom."""
    from policy_engine.api import Engine
    from policy_engine.resolver.request import Request

    if given["refresh"] and given["cached_only"]:
        raise click.UsageError("give --refresh or --cached-only, not both")
    engine = Engine(
        given["policy"],
        cache_dir=given["cache_dirs"],
        workers=given["workers"],
        device=given["device"],
        labels=given["labels"],
        cached_only=given["cached_only"] or None,  # None leaves it to the environment
    )
    return engine.resolver, Request(
        model=model,
        inputs=given["inputs"] or None,
        overrides={kind: given[kind] for kind in ("session", "config") if given[kind]} or None,
        from_command=True,
        **{
            key: given[key] for key in ("name", "shapes", "expected", "fixed_shapes", "custom_ops", "refresh")
        },
    )
