"""ort-policy doctor"""

import warnings

import click

from policy_engine.cli import options
from policy_engine.cli.display import Screen, new_table, plain, progress_on_stderr
from policy_engine.cli.facts import pick_host
from policy_engine.cli.main import PROBLEM_FOUND
from policy_engine.cli.messages import print_finding, print_json
from policy_engine.config import read_config
from policy_engine.doctor.examine import examine
from policy_engine.doctor.logcat import read_log
from policy_engine.doctor.report import Report
from policy_engine.policy.loading import load_policy
from policy_engine.policy.sources import locate
from policy_engine.probing.registry import load_registry

STYLES = {"usable": "bold green", "possible": "green", "unusable": "red", "denied": "yellow"}


@click.command()
@options.dump_option
@options.adb_option
@click.option("--logcat", metavar="FILE", help="Read the partition lines of ONNX Runtime in a log.")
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
    device: int | None,
    policy: str | None,
    as_json: bool,
) -> None:
    """Show each provider as usable, or why it is not and the repair."""
    config = read_config(policy=policy, device=device)
    with warnings.catch_warnings(action="ignore"):  # broken plugins are in the report
        registry = load_registry()
    loaded = load_policy(locate(config.policy), registry.vocabulary)
    partitions, logged = ([], []) if logcat is None else read_log(logcat)
    report = Report(None, {}, [], [])
    if logcat is None or (dump, adb) != (None, None):  # a log alone says nothing about this machine
        with progress_on_stderr() as progress:
            report = examine(pick_host(dump, adb, config.device), registry, loaded, progress)
    report.findings.extend(logged)
    if as_json:
        print_json(report.to_dict() | {"partitions": [each._asdict() for each in partitions]})
    else:
        if report.providers:
            _show_providers(report)
        for finding in report.findings:
            click.echo()
            print_finding(finding)
    context.exit(0 if report.is_healthy else PROBLEM_FOUND)


def _show_providers(report: Report) -> None:
    screen = Screen()
    if report.runtime:
        screen.print(plain(report.runtime, "bold"))
    screen.print(plain(f"plugins: {', '.join(report.plugins)}", "dim"), end="\n\n")
    table = new_table("provider", "status", "why")
    for each in report.providers:
        why = plain(each.reason)
        if each.repair:
            why.append("\n").append(plain(each.repair, "cyan"))
        table.add_row(plain(each.provider), plain(each.status, STYLES.get(each.status, "dim")), why)
    screen.print(table)
