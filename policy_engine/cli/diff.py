"""ort-policy diff"""

import json
import os
import re
from collections.abc import Sequence

import click

from policy_engine.cli.fleet.shared import need_extra, open_store, store_option, timeout_option, trust_option
from policy_engine.cli.hosts import MOST_WARNINGS, read_hosts, warn_of_untold
from policy_engine.cli.main import INCONCLUSIVE, PROBLEM_FOUND
from policy_engine.cli.messages import print_json, print_warning, printable
from policy_engine.cli.options import json_option
from policy_engine.errors import FleetError, PolicyError
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.sources import locate
from policy_engine.policy.types import Policy
from policy_engine.registry.plugins import load_registry
from policy_engine.review.diff import Change, count_hosts
from policy_engine.review.diff import diff as compare
from policy_engine.types.declarations import Vocabulary
from policy_engine.wording import plural


@click.command()
@click.argument("old")
@click.argument("new")
@click.option(
    "--fleet",
    metavar="DIR|URL",
    help="Count the hosts behind each change, from their reports or facts files.",
)
@store_option(required=False)
@trust_option(required=False)
@timeout_option
@json_option
@click.pass_context
def diff(
    context: click.Context,
    /,
    old: str,
    new: str,
    fleet: str | None,
    store: str | None,
    trust: tuple[str, ...],
    timeout: float,
    as_json: bool,
) -> None:
    """Show which devices two policies treat differently.

    With --store and --trust, OLD and NEW may be published releases: stable, canary, or one such as r3.
    """
    vocabulary = load_registry().vocabulary
    released = _released((old, new), store, trust, timeout, vocabulary)
    before, after = (released.get(name) or load_policy(locate(name), vocabulary) for name in (old, new))
    changes, undecided = compare(before, after, vocabulary)
    hosts = None if fleet is None else read_hosts(fleet, timeout, vocabulary)
    census = None if hosts is None else count_hosts(before, after, vocabulary, hosts, changes)
    ordered = sorted(changes.values(), key=lambda change: -(change.hosts or 0))
    for question in undecided[:MOST_WARNINGS]:
        print_warning(f"cannot tell whether {question}")
    if census and changes:
        warn_of_untold(census.untold, "the policies match")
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


def _released(
    sides: Sequence[str], store: str | None, trust: Sequence[str], timeout: float, vocabulary: Vocabulary
) -> dict[str, Policy]:
    """The policies of the sides that name a release."""
    names = [name for name in sides if re.fullmatch(r"(?i)stable|canary|r[0-9]+", name)]
    if store is None and not trust:
        for name in (name for name in names if not os.path.exists(name)):
            raise PolicyError(f"there is no file {name}", "for a published release, add --store and --trust")
        return {}
    if store is None or not trust:
        raise click.UsageError("--store and --trust need each other")
    if not names:
        raise click.UsageError("with --store, one side has to be stable, canary or a release such as r3")
    need_extra()
    try:
        return open_store(store, trust, timeout).policies(names, vocabulary)
    except FleetError as error:  # its exit status would read as a difference
        raise PolicyError(error.message, error.help) from None


def _show(change: Change) -> None:
    entry = change.to_dict()
    heading = click.style(printable(entry["message"]), bold=True)
    if change.hosts is not None:
        heading += f": {plural(change.hosts, 'host')}, of which {change.measure_again} would measure again"
    click.echo(heading)
    for line in entry["differences"]:
        click.echo(f"  {printable(line)}")
    click.echo(f"  {click.style('example:', fg='cyan')} {json.dumps(entry['example'])}\n")
