"""ort-policy doctor"""

import json
import warnings
from typing import Any

import click

from policy_engine.cli import options
from policy_engine.cli.display import Screen, new_table, plain, progress_on_stderr
from policy_engine.cli.facts import pick_host
from policy_engine.cli.main import PROBLEM_FOUND
from policy_engine.cli.messages import print_finding, print_json, printable, write_text
from policy_engine.doctor.examine import examine
from policy_engine.doctor.logcat import read_log
from policy_engine.doctor.report import Report
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.sources import locate
from policy_engine.registry.plugins import Registry, load_registry
from policy_engine.resolver.options import read_options
from policy_engine.types.declarations import facts_to_json

STYLES = {"usable": "bold green", "possible": "green", "unusable": "red", "denied": "yellow"}


@click.command()
@options.dump_option
@options.adb_option
@click.option("--logcat", metavar="FILE", help="Read the partition lines of ONNX Runtime in a log.")
@click.option(
    "--report",
    "report_file",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Also measure three small models, and write a JSON file to share. It holds no private data.",
)
@options.device_option
@options.policy_option
@options.json_option
@click.pass_context
def doctor(
    context: click.Context,
    /,
    dump: str | None,
    adb: str | None,
    logcat: str | None,
    report_file: str | None,
    device: int | None,
    policy: str | None,
    as_json: bool,
) -> None:
    """Show which providers work here, and how to repair the others."""
    config = read_options(policy=policy, device=device)
    with warnings.catch_warnings(action="ignore"):  # broken plugins are in the report
        registry = load_registry()
    # A report is shared, and a policy's reasons and sources are its owner's.
    shared = report_file is not None and policy is None
    loaded = load_policy(locate("builtin:default" if shared else config.policy), registry.vocabulary)
    partitions, logged = ([], []) if logcat is None else read_log(logcat)
    report = Report(None, {}, [], [], {})
    if logcat is None or (dump, adb) != (None, None):  # a log alone says nothing about this machine
        with progress_on_stderr() as progress:
            report = examine(pick_host(dump, adb, config.device), registry, loaded, progress)
    report.findings.extend(logged)
    checks = report.to_dict() | {"partitions": [partition._asdict() for partition in partitions]}
    if report_file is not None:
        _write_evidence(report_file, report, checks, config.device, registry, adb or "")
    if as_json:
        print_json(checks)
    else:
        if report.providers:
            _show_providers(report)
        for finding in report.findings:
            click.echo()
            print_finding(finding)
    context.exit(0 if report.is_healthy else PROBLEM_FOUND)


def _write_evidence(
    path: str, report: Report, checks: dict[str, Any], device: int, registry: Registry, serial: str
) -> None:
    from policy_engine.doctor.evidence import evidence, try_small_models

    can_run = any(standing.status == "usable" for standing in report.providers)
    with progress_on_stderr() as progress:
        models = list(try_small_models(device, progress)) if can_run else []
    content = evidence(checks, facts_to_json(report.facts), models, registry, serial)
    write_text(path, json.dumps(content, indent=1))
    click.echo(f"Wrote {printable(path)}. Read it before you send it.", err=True)


def _show_providers(report: Report) -> None:
    screen = Screen()
    if report.runtime:
        screen.print(plain(report.runtime, "bold"))
    screen.print(plain(f"plugins: {', '.join(report.plugins)}", "dim"), end="\n\n")
    table = new_table("provider", "status", "why")
    for standing in report.providers:
        why = plain(standing.reason)
        if standing.repair:
            why.append("\n").append(plain(standing.repair, "cyan"))
        table.add_row(
            plain(standing.provider), plain(standing.status, STYLES.get(standing.status, "dim")), why
        )
    screen.print(table)
