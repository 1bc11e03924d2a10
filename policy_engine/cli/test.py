"""ort-policy test"""

import os
from collections import defaultdict

import click

from policy_engine.cli.lint import with_short_paths
from policy_engine.cli.main import PROBLEM_FOUND
from policy_engine.cli.messages import print_finding, printable, write_text
from policy_engine.lint.cases import Result, run_suite, to_junit, unreached
from policy_engine.lint.discovery import policies_under
from policy_engine.lint.formats import shown_path
from policy_engine.lint.read_cases import find_suites, load_suite
from policy_engine.policy.sources import locate
from policy_engine.probing.registry import load_registry
from policy_engine.wording import plural


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--junit", metavar="FILE", help="Also write the results as JUnit XML.")
@click.pass_context
def test(context: click.Context, /, paths: tuple[str, ...], junit: str | None) -> None:
    """Run the cases in NAME.test.yaml, and show which rules none reaches."""
    registry = load_registry()
    suites = [load_suite(path, registry) for path in find_suites(paths)]
    results = {shown_path(suite.path): run_suite(suite, registry.vocabulary) for suite in suites}
    by_policy: dict[str, list[Result]] = defaultdict(list)
    for suite, cases in zip(suites, results.values(), strict=True):
        by_policy[suite.policy.root] += cases
    for root, policy in {suite.policy.root: suite.policy for suite in suites}.items():
        cases = by_policy[root]
        for failure in with_short_paths([failure for case in cases for failure in case.failures]):
            print_finding(failure)
            click.echo()
        missed, rules = unreached(policy, cases)
        files = ", ".join(shown_path(suite.path) for suite in suites if suite.policy.root == root)
        passed = sum(not case.failures for case in cases)
        click.echo(
            f"{printable(files)}: {passed} of {plural(len(cases), 'case')} passed; "
            f"{rules - len(missed)} of {plural(rules, 'rule')} reached"
        )
        for rule in missed:
            click.echo(
                printable(f"  no case reaches {rule.id} ({shown_path(rule.span.file)}:{rule.span.line})")
            )
    tested = {os.path.splitext(suite.path)[0].removesuffix(".test") for suite in suites}
    covered = {name for suite in suites for name in suite.policy.files}
    for path in (locate(each) for folder in paths for each in policies_under(folder)):
        if path not in covered and os.path.splitext(path)[0] not in tested:
            click.echo(f"{printable(shown_path(path))}: no cases")
    if junit:
        write_text(junit, to_junit(results))
    context.exit(PROBLEM_FOUND if any(case.failures for each in results.values() for case in each) else 0)
