"""ort-policy explain"""

import click
from rich.text import Text

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.explain_fleet import explain_fleet
from policy_engine.cli.facts import facts_of_model, local_facts
from policy_engine.cli.fleet.shared import timeout_option
from policy_engine.cli.messages import print_finding, print_json, print_warning
from policy_engine.cli.options import json_option, label_option, name_option, policy_option, shape_option
from policy_engine.errors import ModelError
from policy_engine.model.pin import pinned_copy
from policy_engine.policy.estimates import estimates_for, estimates_to_json
from policy_engine.policy.explanation import Explanation
from policy_engine.policy.explanation import explain as explain_policy
from policy_engine.policy.parser.facts_file import load_facts
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.sources import locate
from policy_engine.registry.plugins import load_registry
from policy_engine.resolver.options import read_options
from policy_engine.review.lint.coverage import coverage_findings
from policy_engine.review.lint.values import check_facts
from policy_engine.types.declarations import FactValue
from policy_engine.types.plan import Candidate, Plan
from policy_engine.wording import describe_bound

RULE_STYLES = {"matched": "bold green", "shadowed": "yellow", "not_matched": "dim"}


@click.command()
@policy_option
@click.option(
    "--facts", "facts_file", metavar="FILE", help="A device's facts, as JSON or YAML. Default: this machine."
)
@click.option(
    "--fleet", metavar="DIR|URL", help="Count each rule's hosts, from their reports or facts files."
)
@click.option("--model", metavar="MODEL", help="Add this model's facts, and estimate its coverage.")
@shape_option
@name_option
@label_option
@timeout_option
@json_option
def explain(
    policy: str | None,
    facts_file: str | None,
    fleet: str | None,
    model: str | None,
    shapes: dict[str, tuple[int, ...]] | None,
    name: str | None,
    labels: dict[str, str] | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Show which rule matches, and what would be tried.

    It also says why the other rules do not match. It runs no trial.
    """
    config, registry = read_options(policy=policy, labels=labels), load_registry()
    loaded = load_policy(locate(config.policy), registry.vocabulary)
    if fleet is not None and (facts_file is not None or shapes):
        raise click.UsageError(f"--fleet cannot be used with {'--shape' if shapes else '--facts'}")
    # ORT_POLICY_LABELS describes this machine, so another device gets only those of --label.
    facts: dict[str, FactValue] = dict(config.labels) if labels else {}
    if facts_file is not None:
        facts = {**load_facts(facts_file, registry.vocabulary), **facts}
        for hint in check_facts(facts, registry.vocabulary):
            print_finding(hint, err=True)
    elif fleet is None:
        facts = local_facts(registry, config)
        if config.force:
            print_warning(f"ORT_POLICY_FORCE={config.force} is set, so a real start here skips these rules")
    model = click.get_current_context().with_resource(pinned_copy(model, shapes))
    facts |= facts_of_model(registry, model)
    if name is not None:
        facts["model.name"] = name
    if fleet is not None:
        explain_fleet(loaded, registry.vocabulary, fleet, facts, timeout, as_json)
        return

    explanation = explain_policy(loaded, facts, registry.vocabulary)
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


def _show(explanation: Explanation) -> None:
    plan, about, screen = explanation.plan, explanation.descriptions, Screen()
    verdict = f"Rule {plan.rule} matches" if plan.rule else "No rule matches"
    screen.print(plain(f"{verdict} in {explanation.policy}", "bold"), end="\n\n", soft_wrap=True)

    rules = new_table("rule", "status", "why")
    for rule in explanation.rules:
        status = plain(rule.status.replace("_", " "), RULE_STYLES[rule.status])
        rules.add_row(plain(rule.id), status, _described(rule.reason, rule.description))
    candidates = new_table("candidate", "status", "detail")
    for candidate in plan.candidates:
        if candidate.is_lossy and not plan.measure.enabled:
            status, detail = plain("skipped", "red"), "another model has to be measured"
        else:
            status, detail = plain("to try", "green"), _settings(candidate)
        candidates.add_row(plain(candidate.name), status, _described(detail, about.get(candidate.name)))
    for excluded in plan.excluded:
        reason = _described(excluded.reason, about.get(excluded.candidate))
        candidates.add_row(plain(excluded.candidate), plain(excluded.status, "red"), reason)
    for why, providers in _other_denies(explanation).items():
        candidates.add_row(plain(", ".join(providers)), plain("denied", "red"), plain(why))
    for table in (rules, candidates):
        if table.row_count:
            screen.print(table)
            screen.line()
    for sentence in _procedure(plan):
        screen.print(plain(sentence))


def _other_denies(explanation: Explanation) -> dict[str, list[str]]:
    """Return, by reason, the denied providers that the rule does not ask for."""
    shown = {excluded.provider for excluded in explanation.plan.excluded}
    providers: dict[str, list[str]] = {}
    for provider, reason in explanation.denied.items():
        if provider not in shown:
            providers.setdefault(reason, []).append(provider)
    return providers


def _described(text: str, description: str | None) -> Text:
    return Text("\n").join([plain(text), plain(description, "dim")]) if description else plain(text)


def _settings(candidate: Candidate) -> str:
    entries = {**candidate.options, **candidate.session, **candidate.config}
    providers = " then ".join(link.provider for link in candidate.chain)
    words = [providers, *candidate.flags, *(f"{key}={value}" for key, value in entries.items())]
    words += [f"{key} {value}" for key in ("model", "transform") if (value := getattr(candidate, key))]
    if candidate.accuracy:
        words.append(f"accuracy {describe_bound(candidate.accuracy._asdict())}")
    return ", ".join(words)


def _procedure(plan: Plan) -> list[str]:
    falls_back = plan.on_failure == "fallback" and plan.cpu_denied is None
    failure = "the CPU baseline serves, with a warning" if falls_back else "the start fails"
    if not plan.candidates:
        return [f"Nothing is left to try, so {failure}."]
    if not plan.measure.enabled:
        return ["The first available candidate is taken, with no trial."]
    rewrites = "Exact rewrites of the model are tried too" if plan.measure.rewrite else "No rewrite is tried"
    tolerance = f"{plan.measure.tolerance * 100:g}%"
    return [
        f"{rewrites}.",
        f"Candidates are compared by {plan.measure.objective}. "
        f"The best wins, unless an earlier one is within {tolerance} of it.",
        f"If none passes, {failure}.",
    ]
