"""ort-policy explain"""

import click

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.facts import facts_of_model, local_facts
from policy_engine.cli.messages import print_finding, print_json, print_warning
from policy_engine.cli.options import json_option, label_option, name_option, policy_option
from policy_engine.config import read_config
from policy_engine.errors import ModelError
from policy_engine.lint.coverage import coverage_findings, estimates_for, estimates_to_json
from policy_engine.policy import explaining
from policy_engine.policy.facts_file import load_facts
from policy_engine.policy.loading import load_policy
from policy_engine.policy.plan import Candidate, Plan
from policy_engine.policy.sources import locate
from policy_engine.probing.registry import load_registry

RULE_STYLES = {"matched": "bold green", "shadowed": "yellow", "not_matched": "dim"}


@click.command()
@policy_option
@click.option("--facts", "facts_file", metavar="FILE", help="Another device's facts, as JSON or YAML.")
@click.option("--model", metavar="MODEL", help="Add this model's facts, and estimate its coverage.")
@name_option
@label_option
@json_option
def explain(
    policy: str | None,
    facts_file: str | None,
    model: str | None,
    name: str | None,
    labels: dict[str, str] | None,
    as_json: bool,
) -> None:
    """Show which rule matches, why the others don't, and what would be tried."""
    config, registry = read_config(policy=policy, labels=labels), load_registry()
    loaded = load_policy(locate(config.policy), registry.vocabulary)
    if facts_file is None:
        facts = local_facts(registry, config)
        if config.force:
            print_warning(f"ORT_POLICY_FORCE={config.force} is set, so a real start here skips these rules")
    else:  # ORT_POLICY_LABELS describes this machine and not that one
        facts = {**load_facts(facts_file, registry.vocabulary), **(config.labels if labels else {})}
    facts |= facts_of_model(registry, model)
    if name is not None:
        facts["model.name"] = name

    explanation = explaining.explain(loaded, facts, registry.vocabulary)
    try:
        estimates = [] if model is None else estimates_for(loaded, facts, model, registry.vocabulary)
    except ModelError as error:
        estimates = []
        print_warning(error.message)
    if as_json:
        print_json(explanation.to_dict() | {"estimates": estimates_to_json(estimates)})
        return
    _show(explanation)
    for finding in coverage_findings(estimates, registry.vocabulary):
        click.echo()
        print_finding(finding._replace(span=None))


def _show(explanation: explaining.Explanation) -> None:
    plan, screen = explanation.plan, Screen()
    verdict = f"Rule {plan.rule} matches" if plan.rule else "No rule matches"
    screen.print(plain(f"{verdict} in {explanation.policy}", "bold"), end="\n\n", soft_wrap=True)

    rules = new_table("rule", "status", "why")
    for rule in explanation.rules:
        status = plain(rule.status.replace("_", " "), RULE_STYLES[rule.status])
        rules.add_row(plain(rule.id), status, plain(rule.reason))
    candidates = new_table("candidate", "status", "detail")
    for candidate in plan.candidates:
        candidates.add_row(plain(candidate.name), plain("to try", "green"), plain(_settings(candidate)))
    for excluded in plan.excluded:
        candidates.add_row(plain(excluded.candidate), plain(excluded.status, "red"), plain(excluded.reason))
    for table in (rules, candidates):
        if table.row_count:
            screen.print(table)
            screen.line()
    screen.print(plain(_procedure(plan)))


def _settings(candidate: Candidate) -> str:
    entries = {**candidate.options, **candidate.session, **candidate.config}
    providers = " then ".join(link.provider for link in candidate.chain)
    return ", ".join([providers, *candidate.flags, *(f"{key}={value}" for key, value in entries.items())])


def _procedure(plan: Plan) -> str:
    falls_back = plan.on_failure == "fallback" and plan.cpu_denied is None
    failure = "the CPU baseline serves, with a warning" if falls_back else "the start fails"
    if not plan.candidates:
        return f"Nothing is left to try, so {failure}."
    if not plan.measure.enabled:
        return "The first available candidate is taken, with no trial."
    return (
        f"The earliest within {plan.measure.tolerance * 100:g}% of the best {plan.measure.objective} wins. "
        f"If none passes, {failure}."
    )
