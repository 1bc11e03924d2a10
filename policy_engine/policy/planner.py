"""Turns a policy and a device's facts into a plan. Pure: no I/O, no ORT."""

from dataclasses import replace

from policy_engine.errors import PolicyError
from policy_engine.policy.matcher import matches, why_not
from policy_engine.policy.parser.conditions import read_match
from policy_engine.policy.parser.nodes import from_python, start_of
from policy_engine.policy.parser.reader import Reader
from policy_engine.policy.problems import quote, suggest_runner
from policy_engine.policy.types import AUTO, Condition, FactTest, Group, Policy, Rule, tests_in
from policy_engine.types.declarations import CPU, Facts, Provider, Vocabulary
from policy_engine.types.plan import Candidate, Exclusion, Measure, Plan

INSTALLED = "ort.providers"

# Planning for a fleet asks again and again, and declarations cannot be hashed.
_requirements: dict[str, tuple[Provider, Vocabulary, Condition]] = {}


def make_plan(policy: Policy, facts: Facts, vocabulary: Vocabulary) -> Plan:
    """The plan that a policy gives a device."""
    return plan_for(policy, rule_for(policy, facts), facts, vocabulary)


def rule_for(policy: Policy, facts: Facts) -> Rule | None:
    """The first rule that matches a device."""
    return next((rule for rule in policy.rules if not rule.damaged and matches(rule.match, facts)), None)


def plan_for(policy: Policy, rule: Rule | None, facts: Facts, vocabulary: Vocabulary) -> Plan:
    """The plan that one rule gives a device."""
    device = _Device(policy, facts, vocabulary)
    named = {name.text for name in rule.prefer} if rule else {CPU}
    # `auto` passes over what is unavailable without a word.
    wanted = [
        candidate
        for candidate in preferred(policy, rule, vocabulary)
        if candidate.name in named or not device.lacks(candidate.name)
    ]
    return device.plan(terms_of(rule), wanted)


def terms_of(rule: Rule | None) -> Plan:
    """A rule's plan without candidates. With no rule the baseline is the answer, so nothing is measured."""
    if rule is None:
        return Plan(None, (), measure=Measure(enabled=False))
    return Plan(rule.id, (), (), rule.measure, rule.require, rule.on_failure)


def preferred(policy: Policy, rule: Rule | None, vocabulary: Vocabulary) -> list[Candidate]:
    """A rule's candidates before any is ruled out, with `auto` spelt out."""
    if rule is None:
        return [Candidate(CPU, CPU)]
    named = {name.text: _candidate(policy, name.text, vocabulary) for name in rule.prefer}
    taken = {candidate.provider for candidate in named.values() if candidate}
    candidates = []
    for name, candidate in named.items():
        if name == AUTO:
            candidates += [Candidate(other, other) for other in sorted(vocabulary.providers.keys() - taken)]
        elif candidate:
            candidates.append(candidate)
    return candidates


def names_in(plan: Plan) -> set[str]:
    """The names of a plan's candidates, the excluded ones too."""
    kept = {candidate.name for candidate in plan.candidates}
    return kept | {exclusion.candidate for exclusion in plan.excluded}


def unknown_names(policy: Policy, rule: Rule, vocabulary: Vocabulary) -> bool:
    """Whether a rule prefers something that could not be read."""
    return any(name.text != AUTO and not _candidate(policy, name.text, vocabulary) for name in rule.prefer)


def forced_plan(policy: Policy, name: str, facts: Facts, vocabulary: Vocabulary) -> Plan:
    """The operator's override: that one candidate, unless it is denied or unavailable."""
    candidate = _candidate(policy, name.strip().lower(), vocabulary)
    if candidate is None:
        help = suggest_runner(name, [*policy.candidates, *vocabulary.providers], vocabulary.providers)
        raise PolicyError(f"cannot force the unknown candidate {quote(name)}", help)
    return _Device(policy, facts, vocabulary).plan(Plan(None, (), on_failure="error"), [candidate])


def denied_providers(policy: Policy, facts: Facts) -> dict[str, str]:
    """The providers that are denied on a device, whichever rule it gets, each with the first reason."""
    denied: dict[str, str] = {}
    for deny in policy.denies:
        if not deny.damaged and matches(deny.match, facts):
            origin = f"{deny.id}, see {deny.source}" if deny.source else deny.id
            reason = f"{deny.reason} (deny {origin})" if deny.reason else f"denied by {origin}"
            for provider in deny.providers:
                denied.setdefault(provider.text, reason)
    return denied


def _candidate(policy: Policy, name: str, vocabulary: Vocabulary) -> Candidate | None:
    if name in policy.candidates:
        return policy.candidates[name].candidate
    return Candidate(name, name) if name in vocabulary.providers or name == CPU else None


class _Device:
    """What one device's facts rule out."""

    def __init__(self, policy: Policy, facts: Facts, vocabulary: Vocabulary) -> None:
        self._facts = facts
        self._vocabulary = vocabulary
        self._denied = denied_providers(policy, facts)

    def plan(self, terms: Plan, candidates: list[Candidate]) -> Plan:
        verdicts = [(candidate, self._exclusion(candidate)) for candidate in candidates]
        return terms._replace(
            candidates=tuple(candidate for candidate, exclusion in verdicts if exclusion is None),
            excluded=tuple(exclusion for _, exclusion in verdicts if exclusion is not None),
            cpu_denied=self._denied.get(CPU),
        )

    def lacks(self, name: str) -> str | None:
        """Why a provider is unavailable, if it is."""
        if name == CPU:
            return None
        provider = self._vocabulary.providers[name]
        required = requirement(provider, self._vocabulary)
        installed = self._facts.get(INSTALLED)
        # The device comes first: installing a provider would not help without it.
        if not matches(with_benefit_of_doubt(required) if installed is None else required, self._facts):
            return f"{name} needs {provider.needs or 'another device'} ({why_not(required, self._facts)})"
        if isinstance(installed, frozenset | set | list | tuple) and name not in installed:
            return f"{name} is not installed" + (f": {provider.install}" if provider.install else "")
        return None

    def _exclusion(self, candidate: Candidate) -> Exclusion | None:
        for status, objection in (("denied", self._denied.get), ("unavailable", self.lacks)):
            for link in candidate.chain:
                if reason := objection(link.provider):
                    prefix = "" if link is candidate else f"then {link.name}: "
                    return Exclusion(candidate.name, candidate.provider, status, prefix + reason)
        return None


def requirement(provider: Provider, vocabulary: Vocabulary) -> Condition:
    """The device that a provider needs. One that cannot be read is met, and the trial will tell."""
    if (read := _requirements.get(provider.name)) and read[0] is provider and read[1] is vocabulary:
        return read[2]
    span = start_of(f"provider:{provider.name}")
    condition, damaged = read_match(Reader(vocabulary), from_python(provider.requires or {}, span), span)
    _requirements[provider.name] = read = (
        provider,
        vocabulary,
        Group("all", (), span) if damaged else condition,
    )
    return read[2]


def with_benefit_of_doubt(condition: Condition, negated: bool = False) -> Condition:
    """The condition for a partial description of a device: no missing fact can make it fail."""
    if isinstance(condition, FactTest):
        exists = FactTest(condition.fact, "exists", negated, condition.span)
        return Group("all" if negated else "any", (condition, exists), condition.span)
    negated ^= condition.operator == "not"
    return replace(condition, parts=tuple(with_benefit_of_doubt(part, negated) for part in condition.parts))


def facts_used(policy: Policy, vocabulary: Vocabulary) -> set[str]:
    """The facts that a policy depends on: two devices that agree on these get the same plan."""
    conditions = [requirement(provider, vocabulary) for provider in vocabulary.providers.values()]
    conditions += policy.conditions
    return {INSTALLED} | {test.fact.name for condition in conditions for test in tests_in(condition)}
