"""ort-policy lint"""

import gc
from collections import Counter
from collections.abc import Sequence

import click

from policy_engine.checks import SEVERITIES, Finding
from policy_engine.cli.facts import facts_of_model
from policy_engine.cli.main import PROBLEM_FOUND
from policy_engine.cli.messages import print_finding, print_json
from policy_engine.lint import formats, linting
from policy_engine.lint.discovery import find_policies
from policy_engine.policy.facts_file import load_facts
from policy_engine.probing.registry import load_registry
from policy_engine.wording import plural


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--model", metavar="MODEL", help="Also estimate how much of this model each candidate takes.")
@click.option("--facts", "facts_file", metavar="FILE", help="The device to estimate for.")
@click.option(
    "--format", "style", type=click.Choice(["text", "json", "sarif", "github"], False), default="text"
)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.pass_context
def lint(
    context: click.Context,
    /,
    paths: tuple[str, ...],
    model: str | None,
    facts_file: str | None,
    style: str,
    strict: bool,
) -> None:
    """Find mistakes in policies: files, folders or builtin:NAME."""
    gc.set_threshold(100_000)  # a large policy is millions of objects, none of them garbage
    registry, roots = load_registry(), find_policies(paths)
    facts = None if facts_file is None else load_facts(facts_file, registry.vocabulary)
    about_model = facts_of_model(registry, model)
    facts = None if facts is None else facts | about_model
    findings = with_short_paths(linting.lint(roots, registry, facts, model))
    if style == "text":
        _show(findings, len(roots))
    elif style == "github":
        for finding in findings:
            click.echo(formats.to_github(finding))
    else:
        print_json(formats.to_json(findings) if style == "json" else formats.to_sarif(findings))
    failing = ("error", "warning") if strict else ("error",)
    context.exit(PROBLEM_FOUND if any(finding.severity in failing for finding in findings) else 0)


def with_short_paths(findings: Sequence[Finding]) -> list[Finding]:
    return [
        each._replace(span=each.span and each.span._replace(file=formats.shown_path(each.span.file)))
        for each in findings
    ]


def _show(findings: Sequence[Finding], files: int) -> None:
    for finding in findings:
        print_finding(finding)
        click.echo()
    counts = Counter[str](finding.severity for finding in findings)
    summary = ", ".join(plural(counts[severity], severity) for severity in SEVERITIES if counts[severity])
    click.echo(f"Checked {plural(files, 'file')}: {summary or 'no findings'}.")
