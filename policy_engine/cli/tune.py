"""ort-policy tune"""

from typing import Any

import click

from policy_engine.cli import options
from policy_engine.cli.comparison import show_decision
from policy_engine.cli.display import progress_on_stderr
from policy_engine.cli.main import PROBLEM_FOUND
from policy_engine.cli.messages import print_json, write_text

PAIRS: dict[str, Any] = {"multiple": True, "metavar": "KEY=VALUE", "callback": options.parse_pairs}


@click.command()
@click.argument("model")
@options.policy_option
@click.option("--inputs", metavar="F.npz", help="Real inputs, by name. Default: seeded ones.")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=SIZES",
    callback=options.parse_shapes,
    help="The shape of a seeded input, as in x=1,3,48,192.",
)
@click.option("--expected", metavar="F.npz", help="Reference outputs for --inputs.")
@options.name_option
@click.option("--fixed-shapes", is_flag=True, help="Promise to send only this shape.")
@click.option("--session", **PAIRS, help="A SessionOptions attribute that the application sets.")
@click.option("--config", **PAIRS, help="A session config entry that the application sets.")
@click.option("--custom-ops", multiple=True, metavar="LIBRARY", help="An operator library.")
@options.cache_dir_option
@options.workers_option
@options.device_option
@options.label_option
@click.option("--cached-only", is_flag=True, help="Never start a trial.")
@click.option("--refresh", is_flag=True, help="Measure again, whatever is cached.")
@options.json_option
@click.option(
    "--html", metavar="FILE", type=click.Path(dir_okay=False), help="Also write the decision as a page."
)
@click.pass_context
def tune(
    context: click.Context,
    /,
    *,
    model: str,
    policy: str | None,
    inputs: str | None,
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
    """Decide how to run MODEL here, cache the decision and show the comparison."""
    from policy_engine.engine import Engine
    from policy_engine.request import Request

    if refresh and cached_only:
        raise click.UsageError("--refresh starts trials, which --cached-only forbids")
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
        inputs=inputs,
        shapes=shapes,
        expected=expected,
        fixed_shapes=fixed_shapes,
        overrides=overrides or None,
        custom_ops=custom_ops,
    )
    with progress_on_stderr() as progress:
        decision = engine._decide(request, refresh=refresh, progress=progress, strict_inputs=True)
    if decision.source in ("forced", "rules"):  # no trial has shown that it opens
        decision = decision.create_session().decision
    if as_json:
        print_json(decision.to_dict())
    else:
        show_decision(decision)
    if html:
        from policy_engine.pages.decision import decision_page

        write_text(html, decision_page(decision.to_dict()))
    if decision.source == "fallback":
        context.exit(PROBLEM_FOUND)
