"""A loaded policy. Every part keeps the place where it was written."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from policy_engine.errors import Span
from policy_engine.policy.sources import resolve_include
from policy_engine.types.declarations import Fact, Scalar
from policy_engine.types.plan import Candidate, Measure, Require

AUTO = "auto"


@dataclass(frozen=True, slots=True)
class FactTest:
    """One operator on one fact. Text is in lower case, a version is its text, and `in` holds a tuple."""

    fact: Fact
    operator: str  # eq, in, lt, lte, gt, gte, glob, exists or contains
    value: Scalar | tuple[Scalar, ...]
    span: Span


@dataclass(frozen=True, slots=True)
class Group:
    """Conditions under `all`, `any` or `not`. An empty `all` always holds, and an empty `any` never."""

    operator: Literal["all", "any", "not"]
    parts: tuple["Condition", ...]  # `not` has one
    span: Span


Condition = FactTest | Group


def tests_in(condition: Condition) -> Iterator[FactTest]:
    """Yield a condition's tests, at any depth."""
    if isinstance(condition, FactTest):
        yield condition
    else:
        for part in condition.parts:
            yield from tests_in(part)


class Name(NamedTuple):
    """A mention of something, in its canonical spelling."""

    text: str
    span: Span


class Definition(NamedTuple):
    """An entry of `candidates`."""

    candidate: Candidate
    span: Span
    then: tuple[Name, ...]  # as written; the candidate holds the flattened chain
    # By canonical key: "provider", "accuracy", "options.x", "flags.X", "session.x" and "config.x".
    spans: Mapping[str, Span]
    description: str = ""  # kept out of the candidate, and so out of cache keys


class Rule(NamedTuple):
    """An entry of `rules`."""

    id: str
    match: Condition
    prefer: tuple[Name, ...]  # candidates, providers and `auto`
    measure: Measure
    require: Require
    on_failure: str
    span: Span
    # What the rule or its file's defaults set: "on_failure", "measure.effort", "require.accuracy"...
    spans: Mapping[str, Span]
    damaged: bool = False  # `match` is only the part that could be read, so conclude nothing from it
    own_keys: tuple[str, ...] = ()  # those written in the rule itself
    description: str = ""


class Deny(NamedTuple):
    """An entry of `deny`."""

    id: str
    match: Condition
    providers: tuple[Name, ...]  # `all` is spelt out
    reason: str
    span: Span
    damaged: bool = False
    source: str = ""  # where the reason is documented


class Policy(NamedTuple):
    """A root file and all that it includes."""

    root: str
    candidates: Mapping[str, Definition]
    rules: tuple[Rule, ...]
    denies: tuple[Deny, ...]  # those in force
    waived: tuple[Deny, ...]
    sources: tuple[tuple[str, str], ...]  # each include followed: (including name, text as written)
    complete: bool = True  # false where a file or a section could not be read

    @property
    def files(self) -> list[str]:
        """The root, then what it includes."""
        return [self.root, *(resolve_include(*source) for source in self.sources)]

    @property
    def conditions(self) -> list[Condition]:
        """The `match` of every rule, and of every deny in force."""
        return [rule.match for rule in self.rules] + [deny.match for deny in self.denies]
