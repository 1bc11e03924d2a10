"""ort-policy test"""

import math
import os
from collections import defaultdict

import click

from policy_engine.cli.lint import with_short_paths
from policy_engine.cli.main import PROBLEM_FOUND
from policy_engine.cli.messages import print_error, print_finding, printable, write_text
from policy_engine.errors import PolicyError
from policy_engine.policy.parser import scalars
from policy_engine.policy.problems import Invalid, Mistakes
from policy_engine.policy.sources import locate
from policy_engine.registry.plugins import load_registry
from policy_engine.review.cases import Result, find_suites, load_suite, run_suite, to_junit, unreached
from policy_engine.review.discovery import policies_under
from policy_engine.review.lint.formats import shown_path
from policy_engine.wording import plural


def _parse_percent(_: click.Context, __: click.Parameter, written: str) -> float:
    try:
        return scalars.number(written.strip().removesuffix("%").strip(), 0, 100)
    except Invalid:
        raise click.BadParameter(
            f"{written!r} is not a percentage from 0 to 100, such as 80 or 80%"
        ) from None


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--junit", metavar="FILE", help="Also write the results as JUnit XML.")
@click.option(
    "--fail-under",
    metavar="PERCENT",
    default="0",
    callback=_parse_percent,
    help="Fail if the cases reach a smaller share of a policy's rules.",
)
@click.pass_context
def test(context: click.Context, /, paths: tuple[str, ...], junit: str | None, fail_under: float) -> None:
    """Run a policy's test cases.

    Each PATH is a policy, a file of cases, or a folder. The cases of NAME.yaml lie beside it, in
    NAME.test.yaml. The output also names each rule that no case reaches.
    """
    registry = load_registry()
    try:
        suites = [load_suite(path, registry) for path in find_suites(paths)]
    except Mistakes as error:
        *earlier, last = error, *(problem.to_error() for problem in error.others)
        for mistake in earlier:
            print_error(mistake)
            click.echo(err=True)
        raise last from None
    results = {shown_path(suite.path): run_suite(suite, registry.vocabulary) for suite in suites}
    if junit:  # first, since a reader that leaves ends the command
        write_text(junit, to_junit(results))
    by_policy: dict[str, list[Result]] = defaultdict(list)
    for suite, cases in zip(suites, results.values(), strict=True):
        by_policy[suite.policy.root] += cases
    reached: dict[str, float] = {}  # the percentage of each policy's rules
    for root, policy in {suite.policy.root: suite.policy for suite in suites}.items():
        cases = by_policy[root]
        own = [suite for suite in suites if suite.policy.root == root]
        hints = dict.fromkeys(hint for suite in own for case in suite.cases for hint in case.hints)
        for finding in with_short_paths([*hints, *(failure for case in cases for failure in case.failures)]):
            print_finding(finding)
            click.echo()
        missed, rules = unreached(policy, cases)
        files = ", ".join(shown_path(suite.path) for suite in own)
        reached[root] = 100 * (rules - len(missed)) / rules if rules else 100
        passed = sum(not case.failures for case in cases)
        click.echo(
            f"{printable(files)}: {passed:,} of {plural(len(cases), 'case')} passed; "
            f"{rules - len(missed):,} of {plural(rules, 'rule')} reached"
        )
        for rule in missed:
            place = f"{shown_path(rule.span.file)}:{rule.span.line}"
            purpose = f": {rule.description}" if rule.description else ""
            click.echo(printable(f"  no case reaches {rule.id} ({place}){purpose}"))
    tested = {os.path.splitext(suite.path)[0].removesuffix(".test") for suite in suites}
    covered = {name for suite in suites for name in suite.policy.files}
    for path in (locate(found) for folder in paths for found in policies_under(folder)):
        if path not in covered and os.path.splitext(path)[0] not in tested:
            click.echo(f"{printable(shown_path(path))}: no cases")
            reached[path] = 0
    short = {root: percent for root, percent in reached.items() if percent < fail_under}
    for root, percent in short.items():
        message = f"cases reach {math.floor(percent * 10) / 10:g}% of the rules of {shown_path(root)}"
        print_error(
            PolicyError(
                f"{message}, and --fail-under asks for {fail_under:g}%",
                "add a case for each rule that none reaches",
            )
        )
    failed = any(case.failures for cases in results.values() for case in cases)
    context.exit(PROBLEM_FOUND if failed or short else 0)
