"""A loaded policy. Every part keeps the place where it was written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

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
class AllOf:
    operator: ClassVar[str] = "all"
    parts: tuple["Condition", ...]  # with none, it always holds
    span: Span


@dataclass(frozen=True, slots=True)
class AnyOf:
    operator: ClassVar[str] = "any"
    parts: tuple["Condition", ...]  # with none, it never holds
    span: Span


@dataclass(frozen=True, slots=True)
class Not:
    operator: ClassVar[str] = "not"
    part: "Condition"
    span: Span

    @property
    def parts(self) -> tuple["Condition", ...]:
        return (self.part,)


Condition = FactTest | AllOf | AnyOf | Not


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
    id: str
    match: Condition
    providers: tuple[Name, ...]  # `all` is spelt out
    reason: str
    span: Span
    damaged: bool = False
    source: str = ""  # where the reason is documented


class Policy(NamedTuple):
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
        return [self.root, *(resolve_include(*each) for each in self.sources)]
