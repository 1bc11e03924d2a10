"""What plugins add to `export`. Every start imports this, so the methods import what they need."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from policy_engine.errors import PolicyEngineError
from policy_engine.policy.types import Condition, Policy, Rule
from policy_engine.types.declarations import Facts, Vocabulary
from policy_engine.types.plan import Candidate, Plan

if TYPE_CHECKING:
    from policy_engine.policy.parser.nodes import Node
    from policy_engine.policy.parser.reader import Reader


class Export(NamedTuple):
    """What `export` was given."""

    policy: Policy
    vocabulary: Vocabulary
    device: Callable[[], Facts]  # those of --facts, or else this machine's; with the model's
    model: str | None
    model_facts: Facts
    settings: Mapping[str, str]  # of --set
    shapes: Mapping[str, Sequence[int]] | None = None  # of --shape, where they pin an open size
    pinned: str | None = None  # a temporary copy of the model with those shapes
    ship: Callable[[], tuple[str, Facts]] | None = None  # see for_shipping

    def for_shipping(self) -> "Export":
        """The same request, about a temporary model that is pinned, rewritten for phones and checked."""
        if self.ship is None:
            raise PolicyEngineError("this format needs a model", "add --model MODEL")
        model, facts = self.ship()
        return self._replace(model=model, model_facts=facts, shapes=None, pinned=None)

    def plan(self) -> Plan:
        """The policy's plan for the device."""
        from policy_engine.policy import planner

        return planner.make_plan(self.policy, self.device(), self.vocabulary)

    def estimates(self) -> list[dict[str, Any]]:
        """How much of the model each of the device's candidates would take, as data for JSON."""
        from policy_engine.policy import estimates

        if not self.model:
            return []
        found = estimates.estimates_for(
            self.policy, self.device(), self.pinned or self.model, self.vocabulary
        )
        return estimates.estimates_to_json(found)

    def preferred(self, rule: Rule) -> list[Candidate]:
        """A rule's candidates before any is ruled out, with `auto` spelt out."""
        from policy_engine.policy import planner

        return planner.preferred(self.policy, rule, self.vocabulary)

    def requirement(self, provider: str, lenient: bool = False) -> Condition:
        """The device that a provider needs. A missing fact cannot fail a `lenient` condition."""
        from policy_engine.policy import requirements

        needs = requirements.requirement(self.vocabulary.providers[provider], self.vocabulary)
        return requirements.with_benefit_of_doubt(needs) if lenient else needs

    def read_yaml(self, path: str) -> AbstractContextManager[tuple["Reader", "Node"]]:
        """A reader and the root of a YAML file. Leaving the block raises the first problem, with its line."""
        from policy_engine.policy.parser.reader import read_document

        return read_document(os.path.abspath(path), self.vocabulary)


class Exporter(NamedTuple):
    """A format of `export`."""

    name: str  # of the format
    run: Callable[[Export], Mapping[str, str | bytes]]  # gives texts or bytes by relative path
    settings: Sequence[str] = ()  # the keys that --set may have
