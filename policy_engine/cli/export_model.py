"""The model that `export` writes for an app to ship."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from policy_engine.cli.messages import print_warning, printable
from policy_engine.model.inspection import inspect_model
from policy_engine.policy.estimates import Estimated, estimates_for
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.sources import locate
from policy_engine.policy.types import Policy
from policy_engine.types.declarations import Estimate, Facts, Vocabulary


def export_model(
    model: str,
    target: Path,
    shapes: Mapping[str, Sequence[int]] | None,
    policy: Policy,
    facts: Facts | None,
    vocabulary: Vocabulary,
    inputs: Sequence[str] | None,
) -> None:
    """The policy's candidates judge each rewrite. Where none has an estimate, builtin:android's do."""
    from policy_engine.review.lint.coverage import headline, misses_limits
    from policy_engine.tuning.phone_model import prepare

    android = load_policy(locate("builtin:android"), vocabulary)

    def estimates(path: str) -> list[Estimated]:
        found = [entry for entry in estimates_for(policy, facts or None, path, vocabulary) if entry.estimate]
        return found or [entry for entry in estimates_for(android, None, path, vocabulary) if entry.estimate]

    def judge(path: str) -> list[tuple[Estimate, bool]]:
        return [
            (entry.estimate, misses_limits(entry, vocabulary)) for entry in estimates(path) if entry.estimate
        ]

    shipment = prepare(model, shapes, vocabulary, judge, inputs)
    target.write_bytes(shipment.data)
    if shipment.conversion:
        click.echo(printable(shipment.conversion), err=True)
    for name in shipment.kept:
        click.echo(printable(f"applied the rewrite {name}"), err=True)
    for name, reason in shipment.dropped.items():
        click.echo(printable(f"left out the rewrite {name}: {reason}"), err=True)
    for before, after in zip(estimates(model), estimates(str(target)), strict=True):
        click.echo(printable(f"before: {headline(before, vocabulary)}"), err=True)
        click.echo(printable(f"after:  {headline(after, vocabulary)}"), err=True)
    for name in (tensor.name for tensor in inspect_model(shipment.data).inputs if tensor.is_open):
        print_warning(
            f"the input {name} has open sizes, which NNAPI and QNN do not take: add --shape {name}=SIZES"
        )
