"""ort-policy fleet status and check"""

import time
from collections.abc import Callable, Mapping
from typing import Any

import click

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.fleet import shared
from policy_engine.cli.main import INCONCLUSIVE, PROBLEM_FOUND
from policy_engine.cli.messages import print_json, print_warning, write_text
from policy_engine.cli.options import json_option
from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet import judging
from policy_engine.fleet.survey import Survey, take_survey
from policy_engine.policy.problems import suggest
from policy_engine.probing.registry import load_registry
from policy_engine.wording import plural

_STYLES = {"fine": "green", "regressed": "bold red"}
_by_option = click.option("--by", multiple=True, metavar="FACT", help="What makes a class. Repeatable.")
_age_option = shared.time_option("--max-age", "3d", "Older reports are stale.")


def _reports_option(required: bool) -> Callable[[Any], Any]:
    return click.option("--reports", required=required, metavar="URL", help="The hosts' --report-to.")


def _survey(
    store: str | None,
    trust: tuple[str, ...],
    reports: str | None,
    by: tuple[str, ...],
    max_age: float,
    timeout: float,
) -> Survey:
    from policy_engine.fleet.keys import load_trusted
    from policy_engine.fleet.publishing import fetch_manifest
    from policy_engine.fleet.storage import Storage

    if bool(store) != bool(trust) or not (store or reports):
        raise click.UsageError("give --store with --trust, or --reports, or all three")
    vocabulary, facts = load_registry().vocabulary, [name.lower() for name in by]
    for name in facts:
        if name not in vocabulary.facts and not name.startswith("label."):
            raise PolicyEngineError(f"unknown fact {name!r}", suggest(name, vocabulary.facts))
    try:
        manifest = fetch_manifest(Storage(store, timeout), load_trusted(trust))[0] if store else None
        found = shared.read_reports(reports, timeout, vocabulary) if reports else ()
        survey = take_survey(found, manifest, facts, time.time(), max_age)
    except FleetError as error:  # its exit status would read as a regression
        raise PolicyEngineError(error.message, error.help) from None
    if manifest and manifest.expires.timestamp() <= time.time():
        print_warning("the manifest has expired, so no host adopts anything: run `fleet renew`")
    if survey.malformed or survey.stale:
        print_warning(f"skipped reports: {survey.malformed} malformed, {survey.stale} stale")
    return survey


@click.command()
@shared.store_option(required=False)
@shared.trust_option(required=False)
@_reports_option(required=False)
@_by_option
@_age_option
@shared.timeout_option
@json_option
@click.option("--html", metavar="FILE", type=click.Path(dir_okay=False), help="Also write it as a page.")
def status(as_json: bool, html: str | None, **sources: Any) -> None:
    """Show adoption, providers and fallbacks by hardware class."""
    survey = _survey(**sources)
    data, manifest = survey.to_dict(), survey.manifest
    if html:
        from policy_engine.pages import render

        canary = manifest and manifest.canary and manifest.canary.release.name
        write_text(html, render("fleet.html", s=data, summary=str(manifest or ""), canary=canary))
    if as_json:
        print_json(data)
        return
    screen = Screen()
    if manifest:
        screen.print(plain(manifest, "bold"))
    if sources["reports"]:
        screen.print(plain(f"{plural(data['hosts'], 'host')}: {_counts(data['releases']) or 'no reports'}"))
    numbers = ("hosts", "fallbacks", "failures", "silent")
    table = new_table("class", "hosts", "releases", "providers", *numbers[1:], right=numbers)
    for each in data["classes"]:
        cells = each["class"], each["hosts"], _counts(each["releases"]), _counts(each["providers"])
        table.add_row(
            *map(plain, cells), *(plain(each[key], "red" if each[key] else "dim") for key in numbers[1:])
        )
    if table.row_count:
        screen.print("", table)


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


@click.command()
@shared.store_option()
@shared.trust_option()
@_reports_option(required=True)
@_by_option
@click.option("--tolerance", default="10%", callback=shared.parse_share, show_default=True, help="Slowdown.")
@click.option(
    "--min-reports", default=3, type=click.IntRange(min=1), show_default=True, help="In each class."
)
@click.option(
    "--may-skip",
    default="0%",
    callback=shared.parse_share,
    show_default=True,
    help="The share of hosts that may be in classes with too few reports.",
)
@_age_option
@shared.timeout_option
@json_option
@click.pass_context
def check(
    context: click.Context,
    /,
    tolerance: float,
    min_reports: int,
    may_skip: float,
    as_json: bool,
    **sources: Any,
) -> None:
    """Judge the canary. Exits with 0 to promote, 1 if it regressed, and 3 if it cannot tell yet."""
    survey = _survey(**sources)
    if not (survey.manifest and survey.manifest.canary):
        raise PolicyEngineError("there is no canary to check", "stage one with `fleet publish --canary`")
    judgement = judging.judge(survey, judging.Terms(tolerance, min_reports, may_skip))
    if as_json:
        print_json(judgement.to_dict())
    else:
        _show(judgement, f"{survey.manifest.canary.release.name} against {survey.manifest.stable.name}")
    context.exit({judging.PROMOTE: 0, judging.REGRESSED: PROBLEM_FOUND}.get(judgement.verdict, INCONCLUSIVE))


def _show(judgement: judging.Judgement, subject: str) -> None:
    screen, numbers = Screen(), ("canary", "stable", "time")
    hurt = ", ".join(each.name for each in judgement.classes if each.status == judging.REGRESSED)
    screen.print(plain(f"{subject}: {judgement.verdict}" + (f" on {hurt}" if hurt else ""), "bold"))
    table = new_table("class", "status", *numbers, "why", right=numbers)
    for each in judgement.classes:
        status = plain(each.status.replace("_", " "), _STYLES.get(each.status, "yellow"))
        cells = each.canaries, each.stable, "" if each.ratio is None else f"{each.ratio:.2f}", each.reason
        table.add_row(plain(each.name), status, *map(plain, cells))
    screen.print("", table if table.row_count else "No host has reported.")
