"""ort-policy fleet check"""

from collections.abc import Callable
from typing import Any

import click

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.fleet import shared, survey_options
from policy_engine.cli.main import INCONCLUSIVE, PROBLEM_FOUND
from policy_engine.cli.messages import print_json
from policy_engine.cli.options import json_option
from policy_engine.errors import PolicyEngineError
from policy_engine.fleet.judgement import PROMOTE, REGRESSED, Judgement, Terms, judge
from policy_engine.fleet.manifest import Manifest

_STYLES = {"fine": "green", "regressed": "bold red"}


def _share_option(name: str, default: str, help: str) -> Callable[[Any], Any]:
    return click.option(
        name, default=default, metavar="SHARE", callback=shared.parse_share, show_default=True, help=help
    )


judging_options = shared.with_options(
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
@judging_options
@shared.timeout_option
@click.pass_context
def check(context: click.Context, /, store: str, trust: tuple[str, ...], as_json: bool, **terms: Any) -> None:
    """Compare the canary with the stable release.

    Exits with 0 if it can be promoted, 1 if it regressed, and 3 if it is too early to tell.
    """
    with survey_options.never_a_verdict():
        manifest = survey_options.current_manifest(store, trust, terms["timeout"])
        if not manifest.canary:
            raise PolicyEngineError("there is no canary to check", "stage one with `fleet publish --canary`")
        judgement = judge_canary(manifest, **terms)
    if as_json:
        print_json(judgement.to_dict() | {"release": manifest.canary.release.name})
    else:
        show_judgement(judgement, f"{manifest.canary.release.name} against {manifest.stable.name}")
    context.exit({PROMOTE: 0, REGRESSED: PROBLEM_FOUND}.get(judgement.verdict, INCONCLUSIVE))


def show_judgement(judgement: Judgement, subject: str) -> None:
    screen, numbers = Screen(), ("canary", "stable", "time")
    hurt = ", ".join(each.name for each in judgement.classes if each.status == REGRESSED)
    screen.print(plain(f"{subject}: {judgement.verdict}" + (f" on {hurt}" if hurt else ""), "bold"))
    table = new_table("class", "status", *numbers, "why", right=numbers)
    for each in judgement.classes:
        status = plain(each.status.replace("_", " "), _STYLES.get(each.status, "yellow"))
        cells = each.canaries, each.stable, "" if each.ratio is None else f"{each.ratio:.2f}", each.reason
        table.add_row(plain(each.name), status, *map(plain, cells))
    screen.print("", table if table.row_count else "No host has reported.")
