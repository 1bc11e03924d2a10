"""ort-policy tune"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from policy_engine.cli import options
from policy_engine.cli.decision import gains_nothing, show_decision
from policy_engine.cli.display import progress_on_stderr
from policy_engine.cli.main import PROBLEM_FOUND
from policy_engine.cli.messages import print_error, print_json
from policy_engine.cli.outputs import PAGE, claim
from policy_engine.cli.tune_options import read_request, seeded_shape_option, settled_option, tune_options
from policy_engine.wording import SEE_PROFILE

if TYPE_CHECKING:
    from policy_engine.resolver.request import Request
    from policy_engine.resolver.resolver import Resolution


@click.command()
@click.argument("model")
@options.policy_option
@seeded_shape_option
@tune_options
@settled_option
@options.json_option
@click.option(
    "--html", metavar="FILE", type=click.Path(dir_okay=False), help="Also write the decision as a web page."
)
@click.pass_context
def tune(
    context: click.Context,
    /,
    model: str,
    require_settled: bool,
    as_json: bool,
    html: str | None,
    **given: Any,
) -> None:
    """Find the best way to run one model on this machine.

    It measures each candidate of the policy, caches the decision, and shows the comparison.

    Example: ort-policy tune model.onnx --inputs samples/
    """
    page = claim(html, PAGE)
    resolver, request = read_request(model, given)
    with progress_on_stderr() as progress:
        resolution = resolver.resolve(request, progress)
        if resolver.options.workers > 1 and resolution.decision.source == "measured":
            resolution = _under_load(resolution, request, progress)
    decision = resolution.decision
    if decision.source in ("forced", "rules"):  # no trial has shown that it opens
        decision = decision.create_session().decision
    try:
        if page:  # first, since a reader that leaves ends the command
            from policy_engine.pages.decision import decision_page

            page.write(decision_page(decision.to_dict()))
    finally:
        if as_json:
            print_json(decision.to_dict())
        else:
            show_decision(decision, *[SEE_PROFILE] if gains_nothing(decision) else [])
    if unsettled := require_settled and resolution.why_unsettled():
        print_error(unsettled)
    if unsettled or decision.source == "fallback":
        context.exit(PROBLEM_FOUND)


def _under_load(
    resolution: "Resolution", request: "Request", progress: Callable[[str], None]
) -> "Resolution":
    from policy_engine.live.under_load import with_speedup_under_load
    from policy_engine.model.workload import feeds_for_trials

    context = resolution.resolver.context(request)
    feed = feeds_for_trials(context.model.info, context.workload)[0]
    return with_speedup_under_load(resolution, feed, resolution.resolver.options.workers, progress)
