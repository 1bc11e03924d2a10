"""ort-policy fleet status and history"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click
from rich.table import Table

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.fleet import shared, survey_options
from policy_engine.cli.fleet.verdict import show_verdict
from policy_engine.cli.messages import print_json, printable
from policy_engine.cli.options import json_option
from policy_engine.cli.outputs import PAGE, claim
from policy_engine.fleet.host_list import Host
from policy_engine.fleet.manifest import Change
from policy_engine.wording import format_figure, plural

if TYPE_CHECKING:
    from policy_engine.fleet.release_store import HistoryEntry

_HISTORY_ON_THE_PAGE = 20


@click.command()
@shared.store_option(required=False)
@shared.trust_option(required=False)
@survey_options.reports_option(required=False)
@survey_options.judging_options
@click.option("--hosts", "list_all", is_flag=True, help="Also list each host, with its errors.")
@shared.timeout_option
@click.option("--html", metavar="FILE", type=click.Path(dir_okay=False), help="Also write a web page.")
def status(
    store: str | None, trust: tuple[str, ...], as_json: bool, html: str | None, **reading: Any
) -> None:
    """Show the verdict on the canary, and how each class does."""
    if bool(store) != bool(trust) or not (store or reading["reports"]):
        raise click.UsageError("give --store with --trust, or --reports, or all three")
    with survey_options.never_a_verdict():
        page = claim(html, PAGE)
        releases = shared.open_store(store, trust, reading["timeout"]) if store else None
        if manifest := releases.current().manifest if releases else None:
            survey_options.warn_about(manifest)
        survey, judged = survey_options.survey_and_judge(manifest, **reading)
        judgement = judged if manifest and manifest.canary and reading["reports"] else None
        data = survey.to_dict()
        if page:
            from policy_engine.cli.fleet.page import fleet_page

            changes = releases.history(_HISTORY_ON_THE_PAGE) if releases else []
            page.write(fleet_page(survey, judgement, changes))
    if as_json:
        listed = {"host_list": [host.to_dict() for host in survey.listed]} if reading["list_all"] else {}
        print_json(data | {"judgement": judgement and judgement.to_dict()} | listed)
        return
    show_verdict(survey, judgement)
    screen = Screen()
    screen.print()
    if manifest:
        screen.print(plain(manifest))
    if reading["reports"]:
        screen.print(plain(f"{plural(data['hosts'], 'host')}: {_counts(data['releases']) or 'no reports'}"))
    for table in (_classes(data), _latencies(data)):
        if table.row_count:
            screen.print("", table)
    if survey.listed and reading["list_all"]:
        screen.print()
        for host in survey.listed:
            _show_host(host)
    elif survey.listed:
        screen.print(f"\n--hosts lists the {plural(len(survey.listed), 'host')} with errors.", style="dim")


def _classes(data: Mapping[str, Any]) -> Table:
    faults = ("fallbacks", "failures", "silent", "unusable")
    table = new_table("class", "hosts", "releases", "providers", *faults, right=("hosts", *faults))
    for kind in data["classes"]:
        cells = kind["class"], kind["hosts"], _counts(kind["releases"]), _counts(kind["providers"])
        counts = *(kind[key] for key in faults[:-1]), sum(kind["unusable"].values())
        table.add_row(*map(plain, cells), *(plain(count, "red" if count else "dim") for count in counts))
    return table


def _latencies(data: Mapping[str, Any]) -> Table:
    table = new_table("class", "model", "release", "hosts", "ms", "from", right=("hosts", "ms"))
    for kind in data["classes"]:
        for row in kind["latencies"]:
            cells = row["model"], row["release"], row["hosts"], format_figure(row["ms"]), row["source"]
            table.add_row(*map(plain, (kind["class"], *cells)))
    return table


def _show_host(host: Host) -> None:
    """Print lines, since a table would cut names that `retire` needs, and leave no room for the errors."""
    keys = " and ".join(key[:8] for key in host.key_ids)
    version = host.time and f"ort-policy {host.product_version or 'before 0.2.0'}"
    about = host.hardware, host.release, *host.providers, version, keys and f"trusts {keys}"
    click.echo(printable(f"{host.name}: {', '.join(filter(None, about))}"))
    for error in host.errors:
        click.secho(printable(f"    {error}"), fg="red")


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


@click.command()
@shared.store_option()
@shared.trust_option()
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=50,
    metavar="N",
    show_default=True,
    help="How many of the newest changes to show.",
)
@shared.timeout_option
@json_option
def history(store: str, trust: tuple[str, ...], limit: int, timeout: float, as_json: bool) -> None:
    """Show who changed the store, when and why."""
    releases = shared.open_store(store, trust, timeout)
    if not (entries := releases.history(limit)):
        releases.current()  # which says that there is no manifest
    if as_json:
        print_json({"version": 1, "history": [entry.to_dict() for entry in entries]})
        return
    for entry in entries:
        heading, *details = map(printable, _lines(entry))
        click.secho(heading, bold=True, fg="red" if entry.fault else None)
        click.echo("".join(f"    {line}\n" for line in details), nl=False)


def _lines(entry: "HistoryEntry") -> list[str]:
    name = f"Sequence {entry.sequence}" if entry.sequence else "manifest.json"
    if not (manifest := entry.manifest):
        return [f"{name}: not verified", entry.fault or ""]
    change = entry.change or Change("a change")
    when = f"{change.time:%Y-%m-%d %H:%M:%S} UTC" if change.time else None
    keys = " and ".join(key[:8] for key in entry.keys)
    return [
        f"{name}: {change.action} {change.release or ''}".strip(),
        ", ".join(filter(None, [when, change.user and f"by {change.user}", f"signed with {keys}"])),
        manifest.summary,
        *(f"> {line}" for line in (change.message or "").splitlines()),
    ]
