"""Turns a policy and a device's facts into a plan. Pure: no I/O, no ORT."""

from collections.abc import Iterator

from policy_engine.errors import PolicyError
from policy_engine.policy.declarations import CPU, Facts, Vocabulary
from policy_engine.policy.matching import matches, why_not
from policy_engine.policy.plan import Candidate, Exclusion, Measure, Plan
from policy_engine.policy.problems import quote, suggest
from policy_engine.policy.requirements import requirement, with_benefit_of_doubt
from policy_engine.policy.types import AUTO, Policy, Rule

INSTALLED = "ort.providers"


def make_plan(policy: Policy, facts: Facts, vocabulary: Vocabulary) -> Plan:
    device = _Device(policy, facts, vocabulary)
    rule = next((rule for rule in policy.rules if not rule.damaged and matches(rule.match, facts)), None)
    if rule is None:  # the baseline is the answer, so there is nothing to measure
        return device.plan([Candidate(CPU, CPU)])._replace(measure=Measure(enabled=False))
    plan = device.plan(list(_preferred(policy, rule, vocabulary, device)))
    return plan._replace(rule=rule.id, measure=rule.measure, require=rule.require, on_failure=rule.on_failure)


def forced_plan(policy: Policy, name: str, facts: Facts, vocabulary: Vocabulary) -> Plan:
    """The operator's override: that one candidate, unless it is denied or unavailable."""
    candidate = _candidate(policy, name.strip().lower(), vocabulary)
    if candidate is None:
        known = [*policy.candidates, *vocabulary.providers]
        raise PolicyError(f"cannot force the unknown candidate {quote(name)}", suggest(name, known))
    return _Device(policy, facts, vocabulary).plan([candidate])._replace(on_failure="error")


def _candidate(policy: Policy, name: str, vocabulary: Vocabulary) -> Candidate | None:
    if name in policy.candidates:
        return policy.candidates[name].candidate
    return Candidate(name, name) if name in vocabulary.providers or name == CPU else None


def _preferred(policy: Policy, rule: Rule, vocabulary: Vocabulary, device: "_Device") -> Iterator[Candidate]:
    named = {name.text: _candidate(policy, name.text, vocabulary) for name in rule.prefer}
    taken = {candidate.provider for candidate in named.values() if candidate}
    for name, candidate in named.items():
        if name == AUTO:
            others = sorted(vocabulary.providers.keys() - taken)
            yield from (Candidate(other, other) for other in others if not device.lacks(other))
        elif candidate:
            yield candidate


class _Device:
    """What one device's facts rule out."""

    def __init__(self, policy: Policy, facts: Facts, vocabulary: Vocabulary) -> None:
        self._facts = facts
        self._vocabulary = vocabulary
        self._denied: dict[str, str] = {}
        for deny in policy.denies:
            if not deny.damaged and matches(deny.match, facts):
                origin = f"{deny.id}, see {deny.source}" if deny.source else deny.id
                reason = f"{deny.reason} (deny {origin})" if deny.reason else f"denied by {origin}"
                for provider in deny.providers:
                    self._denied.setdefault(provider.text, reason)

    def plan(self, candidates: list[Candidate]) -> Plan:
        verdicts = [(candidate, self._exclusion(candidate)) for candidate in candidates]
        return Plan(
            rule=None,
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
