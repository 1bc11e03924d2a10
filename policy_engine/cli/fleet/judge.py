"""ort-policy fleet check and advance"""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.fleet import shared, survey_options
from policy_engine.cli.fleet.publish import audience_options, message_option, open_publisher, signing_options
from policy_engine.cli.main import INCONCLUSIVE, PROBLEM_FOUND
from policy_engine.cli.messages import print_json, print_warning, printable
from policy_engine.cli.options import json_option
from policy_engine.errors import PolicyEngineError
from policy_engine.fleet.judgement import PROMOTE, REGRESSED, Judgement, Move, Terms, judge, next_move
from policy_engine.fleet.manifest import Canary, Manifest

if TYPE_CHECKING:
    from policy_engine.fleet.publisher import Publisher

_STYLES = {"fine": "green", "regressed": "bold red"}


def _share_option(name: str, default: str, help: str) -> Callable[[Any], Any]:
    return click.option(
        name, default=default, metavar="SHARE", callback=shared.parse_share, show_default=True, help=help
    )


_judging_options = shared.with_options(
    survey_options.reports_option(),
    survey_options.by_option,
    _share_option("--tolerance", "10%", "How much slower the canary may be."),
    click.option(
        "--min-reports",
        default=3,
        type=click.IntRange(min=1),
        show_default=True,
        metavar="N",
        help="How many canary hosts each hardware class needs.",
    ),
    _share_option(
        "--may-skip", "0%", "Pass classes with too few canary hosts, up to this share of the fleet."
    ),
    survey_options.age_option,
    json_option,
)


def judge_canary(
    manifest: Manifest, tolerance: float, min_reports: int, may_skip: float, **reading: Any
) -> Judgement:
    survey = survey_options.survey_reports(manifest, **reading)
    return judge(survey, Terms(tolerance, min_reports, may_skip))


@click.command()
@shared.store_option()
@shared.trust_option()
@_judging_options
@shared.timeout_option
@click.pass_context
def check(context: click.Context, /, store: str, trust: tuple[str, ...], as_json: bool, **terms: Any) -> None:
    """Compare the canary with the stable release.

    Exits with 0 if it can be promoted, 1 if it regressed, and 3 if it is too early to tell.
    """
    with survey_options.never_a_verdict():
        manifest = shared.open_store(store, trust, terms["timeout"]).current().manifest
        survey_options.warn_if_expired(manifest)
        if not manifest.canary:
            raise PolicyEngineError("there is no canary to check", "stage one with `fleet publish --canary`")
        judgement = judge_canary(manifest, **terms)
    if as_json:
        print_json(judgement.to_dict() | {"release": manifest.canary.release.name})
    else:
        _show(judgement, f"{manifest.canary.release.name} against {manifest.stable.name}")
    context.exit({PROMOTE: 0, REGRESSED: PROBLEM_FOUND}.get(judgement.verdict, INCONCLUSIVE))


def _show(judgement: Judgement, subject: str) -> None:
    screen, numbers = Screen(), ("canary", "stable", "time")
    hurt = ", ".join(verdict.name for verdict in judgement.classes if verdict.status == REGRESSED)
    screen.print(plain(f"{subject}: {judgement.verdict}" + (f" on {hurt}" if hurt else ""), "bold"))
    table = new_table("class", "status", *numbers, "why", right=numbers)
    for verdict in judgement.classes:
        status = plain(verdict.status.replace("_", " "), _STYLES.get(verdict.status, "yellow"))
        ratio = "" if verdict.ratio is None else f"{verdict.ratio:.2f}"
        cells = verdict.canaries, verdict.stable, ratio, verdict.reason
        table.add_row(plain(verdict.name), status, *map(plain, cells))
    screen.print("", table if table.row_count else "No host has reported.")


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
@_judging_options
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
        _show(judgement, f"{canary.release.name} against {manifest.stable.name}")
    context.exit({"withdraw": PROBLEM_FOUND, "wait": INCONCLUSIVE}.get(move.action, 0))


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
        elif not canary.since:  # the manifest does not say when it was staged, so its time starts now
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
