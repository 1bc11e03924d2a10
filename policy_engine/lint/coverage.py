"""Estimates of how much of a model each candidate takes, from the providers that can make one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from policy_engine.checks import Finding
from policy_engine.measure.choice import coverage_fault
from policy_engine.measure.trial import Trial
from policy_engine.policy.declarations import Estimate, Facts, Vocabulary
from policy_engine.policy.plan import Candidate
from policy_engine.policy.planning import plan_for, preferred, rule_for
from policy_engine.policy.types import AUTO, Policy, Rule
from policy_engine.wording import plural

_MOST_BLOCKERS = 3


class Estimated(NamedTuple):
    candidate: Candidate
    rule: Rule
    estimate: Estimate


def estimates_for(policy: Policy, facts: Facts | None, model: str, vocabulary: Vocabulary) -> list[Estimated]:
    """For a device's rule, or without facts for each candidate that a rule names, on the newest device."""
    wanted: dict[str, tuple[Candidate, Rule]] = {}
    for rule in policy.rules if facts is None else filter(None, [rule_for(policy, facts)]):
        names = {name.text for name in rule.prefer}
        if facts is not None:
            plan = plan_for(policy, rule, facts, vocabulary)
            names |= {each.name for each in plan.candidates} | {each.candidate for each in plan.excluded}
        for candidate in preferred(policy, rule, vocabulary):
            if candidate.name in names:
                wanted.setdefault(candidate.name, (candidate, rule))
    return [
        Estimated(candidate, rule, estimate(model, candidate, facts or {}))
        for candidate, rule in wanted.values()
        if (estimate := vocabulary.providers[candidate.provider].estimate)
    ]


def estimates_to_json(estimates: Sequence[Estimated]) -> list[dict[str, Any]]:
    return [
        {
            "candidate": candidate.name,
            "provider": candidate.provider,
            **estimate._asdict(),
            "blockers": [blocker._asdict() for blocker in estimate.blockers],
        }
        for candidate, _, estimate in estimates
    ]


def coverage_findings(estimates: Sequence[Estimated], vocabulary: Vocabulary) -> Iterator[Finding]:
    for candidate, rule, estimate in estimates:
        places = {name.text: name.span for name in rule.prefer}
        trial = Trial.untried(candidate, "chosen", "")
        trial = replace(trial, coverage=estimate.coverage, partitions=estimate.partitions)
        exempt = estimate.taken and vocabulary.providers[candidate.provider].on_cpu
        fatal = next((each for each in estimate.blockers if each.is_fatal), None)
        fault = None if exempt else coverage_fault(trial, rule.require)
        blockers = estimate.blockers[:_MOST_BLOCKERS]
        headline = (
            f"by an estimate, {candidate.name} takes {estimate.taken} of {plural(estimate.nodes, 'node')} "
            f"({estimate.coverage:.0%}) in {plural(estimate.partitions, 'partition')}"
        )
        lines = [headline + f", which rule {rule.id} rejects" * bool(fault and rule.measure.enabled)]
        lines += (f"{plural(each.nodes, 'node')}: {each.cause}" for each in blockers)
        yield Finding(
            fatal.code if fatal else "low-coverage" if fault else "coverage-estimate",
            "\n".join(lines),
            "\n".join(dict.fromkeys(each.repair for each in blockers)) or None,
            # `auto` asks for whatever happens to fit.
            "warning" if (fatal or fault) and candidate.name in places else "note",
            places.get(candidate.name) or places[AUTO],
        )
