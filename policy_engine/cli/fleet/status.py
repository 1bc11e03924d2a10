"""ort-policy fleet status"""

import time
from collections.abc import Mapping
from typing import Any

import click
from rich.table import Table

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.fleet import shared, survey_options
from policy_engine.cli.messages import print_json, write_text
from policy_engine.cli.options import json_option
from policy_engine.fleet.survey import Survey
from policy_engine.wording import format_figure, plural

_HISTORY_ON_THE_PAGE = 20


@click.command()
@shared.store_option(required=False)
@shared.trust_option(required=False)
@survey_options.reports_option(required=False)
@survey_options.by_option
@survey_options.age_option
@click.option("--hosts", "list_all", is_flag=True, help="Also list each host, with its errors.")
@shared.timeout_option
@json_option
@click.option("--html", metavar="FILE", type=click.Path(dir_okay=False), help="Also write a web page.")
def status(
    store: str | None, trust: tuple[str, ...], as_json: bool, html: str | None, **reading: Any
) -> None:
    """Show releases, latency and faults by hardware class."""
    if bool(store) != bool(trust) or not (store or reading["reports"]):
        raise click.UsageError("give --store with --trust, or --reports, or all three")
    with survey_options.never_a_verdict():
        manifest = survey_options.current_manifest(store, trust, reading["timeout"]) if store else None
        survey = survey_options.survey_reports(manifest, **reading)
        data = survey.to_dict()
        if html:
            _write_page(html, survey, data, _history(store, trust, reading["timeout"]) if store else [])
    if as_json:
        listed = {"host_list": [each.to_dict() for each in survey.listed]} if reading["list_all"] else {}
        print_json(data | listed)
        return
    screen = Screen()
    if manifest:
        screen.print(plain(manifest, "bold"))
    if reading["reports"]:
        screen.print(plain(f"{plural(data['hosts'], 'host')}: {_counts(data['releases']) or 'no reports'}"))
    for table in (_classes(data), _latencies(data), *([_hosts(survey)] if reading["list_all"] else [])):
        if table.row_count:
            screen.print("", table)
    if survey.listed and not reading["list_all"]:
        screen.print("", plain(f"--hosts lists the {plural(len(survey.listed), 'host')} with errors.", "dim"))


def _history(store: str, trust: tuple[str, ...], timeout: float) -> list[dict[str, Any]]:
    from policy_engine.fleet.history import read_history
    from policy_engine.fleet.keys import load_trusted
    from policy_engine.fleet.storage import Storage

    entries = read_history(Storage(store, timeout), load_trusted(trust), _HISTORY_ON_THE_PAGE)
    return [each.to_dict() for each in entries]


def _write_page(path: str, survey: Survey, data: Mapping[str, Any], history: list[dict[str, Any]]) -> None:
    from policy_engine.pages import render

    manifest = survey.manifest
    page = render(
        "fleet.html",
        s=data,
        summary=str(manifest or ""),
        is_expired=manifest and manifest.expires.timestamp() <= time.time(),
        canary=manifest and manifest.canary and manifest.canary.release.name,
        faulty=[each for each in survey.listed if each.errors],
        history=history,
    )
    write_text(path, page)


def _classes(data: Mapping[str, Any]) -> Table:
    numbers = ("hosts", "fallbacks", "failures", "silent")
    table = new_table("class", "hosts", "releases", "providers", *numbers[1:], right=numbers)
    for each in data["classes"]:
        cells = each["class"], each["hosts"], _counts(each["releases"]), _counts(each["providers"])
        table.add_row(
            *map(plain, cells), *(plain(each[key], "red" if each[key] else "dim") for key in numbers[1:])
        )
    return table


def _latencies(data: Mapping[str, Any]) -> Table:
    table = new_table("class", "model", "release", "hosts", "ms", "from", right=("hosts", "ms"))
    for each in data["classes"]:
        for row in each["latencies"]:
            cells = row["model"], row["release"], row["hosts"], format_figure(row["ms"]), row["source"]
            table.add_row(*map(plain, (each["class"], *cells)))
    return table


def _hosts(survey: Survey) -> Table:
    table = new_table("host", "class", "release", "providers", "errors")
    for each in survey.listed:
        cells = each.host or "unnamed", each.hardware, each.release or "none", ", ".join(each.providers)
        table.add_row(*map(plain, cells), plain("; ".join(each.errors), "red"))
    return table


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
