"""Planning, restated as formulas. Property tests hold it to the planner."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from policy_engine.policy.parser.nodes import start_of
from policy_engine.policy.planner import INSTALLED, requirement, with_benefit_of_doubt
from policy_engine.policy.types import Condition, FactTest, Policy
from policy_engine.review.analysis.formulas import ALWAYS, NEVER, Formula, all_of, any_of, negate
from policy_engine.review.analysis.index import Index
from policy_engine.review.analysis.space import Answer, Space
from policy_engine.types.declarations import CPU, Fact, Scalar, Vocabulary
from policy_engine.types.plan import Candidate


def space_of(policies: Sequence[Policy], vocabulary: Vocabulary, more: Iterable[Condition] = ()) -> Space:
    """The devices that these policies, the providers' needs and any further conditions can tell apart."""
    conditions = [condition for policy in policies for condition in policy.conditions]
    for name, provider in vocabulary.providers.items():
        conditions += [requirement(provider, vocabulary), _of_installed("contains", name)]
    return Space([*conditions, *more])


class Logic:
    """One policy. The position after its last rule stands for the devices that no rule matches."""

    def __init__(self, policy: Policy, vocabulary: Vocabulary, space: Space) -> None:
        self.policy = policy
        self.space = space
        self.rules = (*policy.rules, None)
        self._vocabulary = vocabulary
        self.matches = Index(
            [*(NEVER if rule.damaged else space.formula(rule.match) for rule in policy.rules), ALWAYS]
        )
        self.denies = [(deny, space.formula(deny.match)) for deny in policy.denies if not deny.damaged]
        denying = defaultdict(list)
        for deny, formula in self.denies:
            for provider in deny.providers:
                denying[provider.text].append(formula)
        self._denied = {provider: any_of(formulas) for provider, formulas in denying.items()}
        self._runs = cache(self._can_run)
        self._misfit = cache(self._contradicts)

    def find(self, position: int, *goals: Formula) -> Answer:
        """A device that gets this rule."""
        return self.space.find([*goals, self.matches.formulas[position]], (self.matches, position))

    def denied(self, provider: str) -> Formula:
        return self._denied.get(provider, NEVER)

    def usable(self, candidate: Candidate) -> Formula:
        """Where a plan keeps it."""
        return all_of(self._runs(link.provider) for link in candidate.chain)

    def ruled_out(self, candidate: Candidate) -> Formula:
        """By a deny or by a fact that the device states, whatever is installed."""
        providers = [link.provider for link in candidate.chain]
        return any_of([*map(self._misfit, providers), *map(self.denied, providers)])

    def _contradicts(self, provider: str) -> Formula:
        return negate(self.space.formula(with_benefit_of_doubt(self._required(provider))))

    def _can_run(self, provider: str) -> Formula:
        if provider == CPU:
            return negate(self.denied(CPU))
        unlisted = [self.space.formula(_of_installed("exists", False)), negate(self._misfit(provider))]
        listed = map(self.space.formula, [_of_installed("contains", provider), self._required(provider)])
        return all_of([negate(self.denied(provider)), any_of([all_of(unlisted), all_of(listed)])])

    def _required(self, provider: str) -> Condition:
        return requirement(self._vocabulary.providers[provider], self._vocabulary)


def _of_installed(operator: str, value: Scalar) -> FactTest:
    return FactTest(Fact(INSTALLED, "set"), operator, value, start_of(INSTALLED))
