"""ort-policy fleet check and advance"""

import time
from typing import TYPE_CHECKING, Any

import click

from policy_engine.cli.fleet import shared, survey_options
from policy_engine.cli.fleet.publish import audience_options, message_option, open_publisher, signing_options
from policy_engine.cli.fleet.verdict import show_verdict
from policy_engine.cli.main import INCONCLUSIVE, PROBLEM_FOUND
from policy_engine.cli.messages import print_json, print_warning, printable
from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet.judgement import PROMOTE, REGRESSED, Move, next_move
from policy_engine.fleet.manifest import Canary

if TYPE_CHECKING:
    from policy_engine.fleet.publisher import Publisher


@click.command()
@shared.store_option()
@shared.trust_option()
@survey_options.reports_option()
@survey_options.judging_options
@shared.timeout_option
@click.pass_context
def check(context: click.Context, /, store: str, trust: tuple[str, ...], as_json: bool, **terms: Any) -> None:
    """Compare the canary with the stable release.

    Exits with 0 if it can be promoted, 1 if it regressed, and 3 if it is too early to tell.
    """
    with survey_options.never_a_verdict():
        manifest = shared.open_store(store, trust, terms["timeout"]).current().manifest
        survey_options.warn_about(manifest)
        if not manifest.canary:
            raise PolicyEngineError("there is no canary to check", "stage one with `fleet publish --canary`")
        survey, judgement = survey_options.survey_and_judge(manifest, **terms)
    if as_json:
        print_json(judgement.to_dict() | {"release": manifest.canary.release.name})
    else:
        show_verdict(survey, judgement)
    context.exit({PROMOTE: 0, REGRESSED: PROBLEM_FOUND}.get(judgement.verdict, INCONCLUSIVE))


def _parse_steps(context: click.Context, option: click.Parameter, written: str) -> list[float]:
    steps = [shared.parse_share(context, option, step.strip()) or 0.0 for step in written.split(",")]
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
@survey_options.reports_option()
@survey_options.judging_options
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

    It judges the canary, and then widens it, promotes it, withdraws it or waits. It also renews a manifest
    that is halfway to its expiry. Run it on a timer.

    Exits with 0 if it moved on or had nothing to do, 1 if it withdrew the canary, and 3 if it is waiting.
    """
    signing = {name: options.pop(name) for name in ("store", "key", "trust", "expires")}
    with survey_options.never_a_verdict():
        publisher = open_publisher(**signing, timeout=options["timeout"])
        manifest, canary = publisher.current, publisher.current.canary
        survey_options.warn_about(manifest)
        move = Move("none", f"{manifest.stable.name} is stable, and there is no canary")
        if canary:
            try:
                survey, judgement = survey_options.survey_and_judge(manifest, **options)
            except FleetError:  # the reports may be away for longer than the manifest lasts
                if publisher.is_due_for_renewal and not manifest.has_expired:
                    publisher.renew()
                raise
            began = publisher.step_began
            baking = began + bake - time.time() if began else bake
            move = next_move(judgement, canary.share, steps, baking, manifest.paused)
        if move.action != "withdraw":
            _refuse_bad_times(publisher)
        move, is_renewed = _carry_out(publisher, move, matches, within, message)
    name = canary.release.name if canary else None
    if as_json:
        judged = judgement.to_dict() if canary else {"version": 1, "verdict": None, "classes": []}
        print_json(judged | {"release": name, **move._asdict(), "renewed": is_renewed})
    else:
        _tell(name, move, is_renewed)
        if canary:
            show_verdict(survey, judgement)
    context.exit({"withdraw": PROBLEM_FOUND, "wait": INCONCLUSIVE}.get(move.action, 0))


def _refuse_bad_times(publisher: "Publisher") -> None:
    """Fail the timer's unit where the manifest has expired, or a step cannot be timed."""
    if publisher.current.has_expired:  # it may be a replay, so only a person signs it again
        help = (
            publisher.clock_fault or "check `fleet history` and the publisher's clock, then run `fleet renew`"
        )
        raise FleetError("`advance` does not renew an expired manifest", help)
    if publisher.current.canary and publisher.clock_fault:
        if publisher.is_due_for_renewal:
            publisher.renew()
        raise FleetError(f"{publisher.clock_fault}, so no step can be timed", "set the clock that is wrong")


def _carry_out(
    publisher: "Publisher", move: Move, matches: list[str], within: list[str], message: str | None
) -> tuple[Move, bool]:
    """Return the move that was made, and whether the manifest was renewed in place of one."""
    from policy_engine.fleet.storage import Conflict

    try:
        if canary := publisher.current.canary:
            why = "; ".join(filter(None, (message, move.reason)))
            _move_canary(publisher, canary, move, matches, within, why)
        if is_due := publisher.is_due_for_renewal and not publisher.has_written:
            publisher.renew(message)
    except Conflict:
        return Move("wait", "another publisher changed the store first"), False
    return move, is_due


def _move_canary(
    publisher: "Publisher", canary: Canary, move: Move, matches: list[str], within: list[str], why: str
) -> None:
    name = canary.release.name
    if move.action == "withdraw":
        publisher.rollback(from_=name, message=why)
    elif move.action == "promote":
        publisher.promote(name, message=why)
    elif move.action == "widen":
        if within and canary.share and not canary.within:  # a refusal would stall it at every run
            print_warning(f"--canary-within is left out, since {name} has a share of all hosts already")
            within = []
        publisher.promote(name, move.share, matches, within, why)
    elif not publisher.step_began:  # so its time starts now
        publisher.promote(name, canary.share, message=why)


def _tell(release: str | None, move: Move, is_renewed: bool) -> None:
    deeds = {
        "none": "Nothing to do",
        "wait": f"{release or 'The renewal'} waits",
        "widen": f"Widened {release} to {100 * (move.share or 0):g}% of hosts",
        "promote": f"Promoted {release} to every host",
        "withdraw": f"Withdrew {release}",
    }
    if is_renewed:
        click.echo("Renewed the manifest.")
    click.echo(printable(f"{deeds[move.action]}: {move.reason}."))
