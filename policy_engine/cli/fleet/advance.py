"""ort-policy fleet advance"""

import time
from typing import TYPE_CHECKING, Any

import click

from policy_engine.cli.fleet import shared, survey_options
from policy_engine.cli.fleet.judge import judge_canary, judging_options, show_judgement
from policy_engine.cli.fleet.publish import audience_options, message_option, open_publisher, signing_options
from policy_engine.cli.main import INCONCLUSIVE, PROBLEM_FOUND
from policy_engine.cli.messages import print_json, print_warning, printable
from policy_engine.fleet.manifest import Canary
from policy_engine.fleet.next_move import Move, next_move

if TYPE_CHECKING:
    from policy_engine.fleet.publisher import Publisher

_STATUSES = {"withdraw": PROBLEM_FOUND, "wait": INCONCLUSIVE}


def _parse_steps(context: click.Context, option: click.Parameter, written: str) -> list[float]:
    steps = [shared.parse_share(context, option, each.strip()) or 0.0 for each in written.split(",")]
    if steps != sorted(set(steps)) or not steps[0]:
        raise click.BadParameter(f"{written!r} must rise from above 0, as 1%,10%,50% does")
    return steps


@click.command()
@signing_options
@click.option(
    "--steps",
    default="1%,10%,50%",
    metavar="SHARES",
    callback=_parse_steps,
    show_default=True,
    help="The shares of hosts that a canary goes through before it is promoted.",
)
@shared.time_option("--bake", "1h", "The least time that a canary stays at each step.")
@judging_options
@audience_options
@message_option
@click.pass_context
def advance(
    context: click.Context,
    /,
    steps: list[float],
    bake: float,
    matches: list[str],
    within: list[str],
    message: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Take the next step of a rollout.

    It judges the canary, and then widens it, promotes it, withdraws it or waits. Run it on a timer.

    Exits with 0 if it moved on or had nothing to do, 1 if it withdrew the canary, and 3 if it is waiting.
    """
    signing = {name: options.pop(name) for name in ("store", "key", "trust", "expires")}
    with survey_options.never_a_verdict():
        publisher = open_publisher(**signing, timeout=options["timeout"])
        manifest = publisher.current
        survey_options.warn_if_expired(manifest)
        if not (canary := manifest.canary):
            reason = f"{manifest.stable.name} is stable, and there is no canary"
            _tell(as_json, None, Move("none", reason), {"version": 1, "verdict": None, "classes": []})
            return
        judgement = judge_canary(manifest, **options)
        baking = canary.since.timestamp() + bake - time.time() if canary.since else bake
        move = next_move(judgement, canary.share, steps, baking)
        move = _carry_out(publisher, canary, move, matches, within, message)
    _tell(as_json, canary.release.name, move, judgement.to_dict())
    if not as_json:
        show_judgement(judgement, f"{canary.release.name} against {manifest.stable.name}")
    context.exit(_STATUSES.get(move.action, 0))


def _carry_out(
    publisher: "Publisher",
    canary: Canary,
    move: Move,
    matches: list[str],
    within: list[str],
    message: str | None,
) -> Move:
    """Return the move that was made."""
    from policy_engine.fleet.storage import Conflict

    name, why = canary.release.name, "; ".join(filter(None, (message, move.reason)))
    try:
        if move.action == "withdraw":
            publisher.rollback(from_=name, message=why)
        elif move.action == "promote":
            publisher.promote(name, message=why)
        elif move.action == "widen":
            if within and canary.share and not canary.within:  # a refusal would stall it at every run
                print_warning(f"--canary-within is left out, since {name} has a share of all hosts already")
                within = []
            publisher.promote(name, move.share, matches, within, why)
        elif not canary.since:  # an older publisher staged it, so its time starts now
            publisher.promote(name, canary.share, message=why)
    except Conflict:
        return Move("wait", "another publisher changed the store first")
    return move


def _tell(as_json: bool, release: str | None, move: Move, judgement: dict[str, Any]) -> None:
    if as_json:
        print_json(judgement | {"release": release, **move._asdict()})
        return
    deeds = {
        "none": "Nothing to do",
        "wait": f"{release} waits",
        "widen": f"Widened {release} to {100 * (move.share or 0):g}% of hosts",
        "promote": f"Promoted {release} to every host",
        "withdraw": f"Withdrew {release}",
    }
    click.echo(printable(f"{deeds[move.action]}: {move.reason}."))
