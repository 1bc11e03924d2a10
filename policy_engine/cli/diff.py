"""ort-policy diff"""

import json
from collections.abc import Iterator

import click

from policy_engine.cli.fleet.shared import need_extra, read_reports
from policy_engine.cli.main import INCONCLUSIVE, PROBLEM_FOUND
from policy_engine.cli.messages import print_json, print_warning, printable
from policy_engine.cli.options import json_option
from policy_engine.errors import FleetError, PolicyError
from policy_engine.fleet import reports
from policy_engine.lint import diffing
from policy_engine.lint.discovery import YAML, files_under
from policy_engine.lint.population import count_hosts
from policy_engine.policy.declarations import Facts, Vocabulary
from policy_engine.policy.facts_file import load_facts
from policy_engine.policy.loading import load_policy
from policy_engine.policy.sources import locate, read_source
from policy_engine.probing.registry import load_registry
from policy_engine.wording import plural

MOST_WARNINGS = 5
REQUEST_TIME_LIMIT = 20.0


@click.command()
@click.argument("old")
@click.argument("new")
@click.option(
    "--fleet", metavar="DIR|URL", help="Count the hosts behind each change: facts files or reports."
)
@json_option
@click.pass_context
def diff(context: click.Context, /, old: str, new: str, fleet: str | None, as_json: bool) -> None:
    """Show which devices two policies treat differently."""
    vocabulary = load_registry().vocabulary
    before, after = (load_policy(locate(name), vocabulary) for name in (old, new))
    changes, undecided = diffing.diff(before, after, vocabulary)
    census = (
        None if fleet is None else count_hosts(before, after, vocabulary, _hosts(fleet, vocabulary), changes)
    )
    ordered = sorted(changes.values(), key=lambda change: -(change.hosts or 0))
    for question in undecided[:MOST_WARNINGS]:
        print_warning(f"cannot tell whether {question}")
    if as_json:
        print_json([change.to_dict() for change in ordered])
    else:
        for change in ordered:
            _show(change)
        verdict = plural(len(changes), "change") if changes or undecided else "The policies are equivalent"
        click.echo(verdict + (f", and {len(undecided)} undecided." if undecided else "."))
    if census:
        summary = f"{census.changed} of {plural(census.hosts, 'host')} would be treated differently"
        click.echo(f"{summary}; {census.measure_again} would measure again.", err=as_json)
    context.exit(PROBLEM_FOUND if changes else INCONCLUSIVE if undecided else 0)


def _show(change: diffing.Change) -> None:
    entry = change.to_dict()
    counts = f": {plural(change.hosts or 0, 'host')}, of which {change.measure_again} would measure again"
    click.echo(click.style(printable(entry["message"]), bold=True) + counts * (change.hosts is not None))
    for line in entry["differences"]:
        click.echo(f"  {printable(line)}")
    click.echo(f"  {click.style('example:', fg='cyan')} {json.dumps(entry['example'])}\n")


def _hosts(source: str, vocabulary: Vocabulary) -> Iterator[Facts]:
    read = skipped = 0
    for facts in _reported(source, vocabulary) if "://" in source else _in_folder(source, vocabulary):
        if not isinstance(facts, str):
            read += 1
            yield facts
        elif (skipped := skipped + 1) <= MOST_WARNINGS:
            print_warning(f"skipping a host: {facts}")
    if skipped:
        print_warning(f"{plural(skipped, 'file')} could not be read, and the counts leave them out")
    if not read:
        raise PolicyError(f"there are no facts or reports in {source}")


def _reported(url: str, vocabulary: Vocabulary) -> Iterator[Facts | str]:
    need_extra()
    try:
        for report in read_reports(url, REQUEST_TIME_LIMIT, vocabulary):
            yield report.facts if report else "its report is malformed"
    except FleetError as error:  # its exit status would read as a difference
        raise PolicyError(error.message, error.help) from None


def _in_folder(folder: str, vocabulary: Vocabulary) -> Iterator[Facts | str]:
    """Each host's facts, or why there are none."""
    for path in files_under(folder, (".json", *YAML)):
        try:
            if path.endswith(reports.SUFFIX):
                report = reports.parse_report(read_source(path), vocabulary)
                yield report.facts if report else f"{path} is malformed"
            else:
                yield load_facts(path, vocabulary)
        except PolicyError as error:
            yield str(error)
