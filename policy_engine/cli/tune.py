"""ort-policy tune"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from policy_engine.cli import options
from policy_engine.cli.comparison import show_decision
from policy_engine.cli.display import progress_on_stderr
from policy_engine.cli.main import PROBLEM_FOUND
from policy_engine.cli.messages import print_json, write_text

PAIRS: dict[str, Any] = {"multiple": True, "metavar": "KEY=VALUE", "callback": options.parse_pairs}

if TYPE_CHECKING:
    from policy_engine.resolver.request import Request
    from policy_engine.resolver.resolver import Resolution


@click.command()
@click.argument("model")
@options.policy_option
@click.option(
    "--inputs",
    multiple=True,
    metavar="PATH",
    help="Real inputs: an .npz file, or a folder of them. Repeatable. Default: random values.",
)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=SIZES",
    callback=options.parse_shapes,
    help="The shape of a random input, as in x=1,3,48,192. Repeatable.",
)
@click.option(
    "--expected",
    metavar="PATH",
    help="The right outputs for --inputs: an .npz file, or a folder in the same order.",
)
@options.name_option
@click.option("--fixed-shapes", is_flag=True, help="Pin the model to this one input shape.")
@click.option("--session", **PAIRS, help="A SessionOptions attribute that the application sets.")
@click.option("--config", **PAIRS, help="A session config entry that the application sets.")
@click.option(
    "--custom-ops", multiple=True, metavar="LIBRARY", help="A library of custom operators. Repeatable."
)
@options.cache_dir_option
@options.workers_option
@options.device_option
@options.label_option
@click.option("--cached-only", is_flag=True, help="Use cached decisions, and measure nothing.")
@click.option("--refresh", is_flag=True, help="Measure again, whatever is cached.")
@options.json_option
@click.option(
    "--html", metavar="FILE", type=click.Path(dir_okay=False), help="Also write the decision as a web page."
)
@click.pass_context
def tune(
    context: click.Context,
    /,
    *,
    model: str,
    policy: str | None,
    inputs: tuple[str, ...],
    shapes: dict[str, tuple[int, ...]] | None,
    expected: str | None,
    name: str | None,
    fixed_shapes: bool,
    session: dict[str, str] | None,
    config: dict[str, str] | None,
    custom_ops: tuple[str, ...],
    cache_dirs: list[str] | None,
    workers: int | None,
    device: int | None,
    labels: dict[str, str] | None,
    cached_only: bool,
    refresh: bool,
    as_json: bool,
    html: str | None,
) -> None:
    """Find the best way to run one model on this machine.

    It measures each candidate of the policy, caches the decision, and shows the comparison.

    Example: ort-policy tune model.onnx --inputs samples/
    """
    from policy_engine.api import Engine
    from policy_engine.resolver.request import Request

    if refresh and cached_only:
        raise click.UsageError("give --refresh or --cached-only, not both")
    engine = Engine(
        policy,
        cache_dir=cache_dirs,
        workers=workers,
        device=device,
        labels=labels,
        cached_only=cached_only or None,  # None leaves it to the environment
    )
    overrides = {kind: entries for kind, entries in (("session", session), ("config", config)) if entries}
    request = Request(
        model=model,
        name=name,
        inputs=inputs or None,
        shapes=shapes,
        expected=expected,
        fixed_shapes=fixed_shapes,
        overrides=overrides or None,
        custom_ops=custom_ops,
        refresh=refresh,
        from_command=True,
    )
    with progress_on_stderr() as progress:
        resolution = engine.resolver.resolve(request, progress)
        if engine.resolver.options.workers > 1 and resolution.decision.source == "measured":
            resolution = _under_load(resolution, request, progress)
    decision = resolution.decision
    if decision.source in ("forced", "rules"):  # no trial has shown that it opens
        decision = decision.create_session().decision
    try:
        if html:  # first, since a reader that leaves ends the command
            from policy_engine.pages.decision import decision_page

            write_text(html, decision_page(decision.to_dict()))
    finally:
        if as_json:
            print_json(decision.to_dict())
        else:
            show_decision(decision)
    if decision.source == "fallback":
        context.exit(PROBLEM_FOUND)


def _under_load(
    resolution: "Resolution", request: "Request", progress: Callable[[str], None]
) -> "Resolution":
    from policy_engine.live.under_load import with_speedup_under_load
    from policy_engine.model.workload import feeds_for_trials

    context = resolution.resolver.context(request)
    feed = feeds_for_trials(context.model.info, context.workload)[0]
    return with_speedup_under_load(resolution, feed, resolution.resolver.options.workers, progress)
