"""ort-policy lint"""

import gc
from collections import Counter
from collections.abc import Sequence

import click

from policy_engine.cli.facts import facts_of_model
from policy_engine.cli.main import PROBLEM_FOUND
from policy_engine.cli.messages import print_finding, print_json
from policy_engine.cli.options import shape_option
from policy_engine.model.pin import pinned_copy
from policy_engine.policy.parser.facts_file import load_facts
from policy_engine.registry.hooks import SEVERITIES, Finding
from policy_engine.registry.plugins import load_registry
from policy_engine.review.discovery import find_policies
from policy_engine.review.lint import formats, linter
from policy_engine.wording import plural


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--model", metavar="MODEL", help="Also check the accuracy bounds and estimate coverage for this model."
)
@shape_option
@click.option(
    "--facts",
    "facts_file",
    metavar="FILE",
    help="Check for the device in this facts file. Without it, estimates assume the newest device.",
)
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "sarif", "github"], False),
    default="text",
    help="Print the findings in this format. Default: text.",
)
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is a warning, too.")
@click.pass_context
def lint(
    context: click.Context,
    /,
    paths: tuple[str, ...],
    model: str | None,
    shapes: dict[str, tuple[int, ...]] | None,
    facts_file: str | None,
    style: str,
    strict: bool,
) -> None:
    """Find mistakes in policies.

    Each PATH is a policy file, a folder of policies, or builtin:NAME.
    The exit status is 1 if there is an error.
    """
    gc.set_threshold(100_000)  # a large policy is millions of objects, none of them garbage
    registry, roots = load_registry(), find_policies(paths)
    facts = None if facts_file is None else load_facts(facts_file, registry.vocabulary)
    model = context.with_resource(pinned_copy(model, shapes))
    about_model = facts_of_model(registry, model)
    facts = None if facts is None else facts | about_model
    findings = with_short_paths(linter.lint(roots, registry, facts, model))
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
        finding._replace(
            span=finding.span and finding.span._replace(file=formats.shown_path(finding.span.file))
        )
        for finding in findings
    ]


def _show(findings: Sequence[Finding], files: int) -> None:
    for finding in findings:
        print_finding(finding)
        click.echo()
    counts = Counter[str](finding.severity for finding in findings)
    summary = ", ".join(plural(counts[severity], severity) for severity in SEVERITIES if counts[severity])
    summary = summary if files else "the paths hold only facts or test cases"
    click.echo(f"Checked {plural(files, 'file')}: {summary or 'no findings'}.")
