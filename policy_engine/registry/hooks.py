"""The hooks that a plugin may implement, and the types that they take and return.

A plugin is a module named by an entry point in the group `ort_policy`:

    [project.entry-points.ort_policy]
    acme = "acme_ort_policy"

Every start imports every plugin, so import heavy libraries inside the functions that need them.
A plugin that fails to import, raises or hangs costs its own contribution and a warning.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import pluggy

from policy_engine.errors import PolicyEngineError, Span
from policy_engine.types.declarations import Fact, Facts, Metric, Provider, Transform, Vocabulary
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import Candidate, Plan

if TYPE_CHECKING:
    from policy_engine.policy.parser.nodes import Node
    from policy_engine.policy.parser.reader import Reader
    from policy_engine.policy.types import Condition, Policy, Rule
    from policy_engine.types.decision import Decision

PROJECT = "ort_policy"
SEVERITIES = ("error", "warning", "note")

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


class Host(Protocol):
    """A device as a probe sees it. Whatever is absent or unreadable is None or empty.

    A command that hangs, or a device that goes away, raises. Let it pass: it costs the probe a warning.
    """

    local: bool  # it is this machine, so a probe may also call libraries and the operating system
    device: int  # which visible GPU the facts should describe

    def read(self, path: str) -> str | None:
        """The text of the file at an absolute path."""

    def listdir(self, path: str) -> list[str]:
        """The names in a folder, sorted."""

    def run(self, command: str) -> str | None:
        """The output of a command such as `service list`, without a shell. A dump has service_list.txt."""


@dataclass(frozen=True, kw_only=True)
class Probe:
    """A reader of facts about a device. A fact that it cannot find is left out, or None."""

    name: str
    facts: Sequence[Fact]
    read: Callable[[Host], Mapping[str, object]]


@dataclass(frozen=True, kw_only=True)
class ModelProbe:
    """A reader of facts about a model, from its name and its graph."""

    name: str
    facts: Sequence[Fact]
    read: Callable[[str, ModelInfo], Mapping[str, object]]


class Finding(NamedTuple):
    """One thing that `lint` or `doctor` reports."""

    code: str  # stable, in kebab case
    message: str
    help: str | None = None
    severity: Literal["error", "warning", "note"] = "warning"
    span: Span | None = None
    example: Facts | None = None  # a device that shows it


class DeviceCheck(NamedTuple):
    """A check that `doctor` runs on this machine, a dump or a phone. It must not import ONNX Runtime."""

    name: str
    run: Callable[[Host, Facts], Iterable[Finding]]


class Subject(NamedTuple):
    """What `lint` was given.

    `policy.rules` has each `Rule`. `policy.candidates` has, by name, each `span` and `candidate`.
    `policy.denies` has each `id`, `span`, `reason` and `providers`. A plan has a `rule` and `candidates`.
    """

    policy: "Policy"
    facts: Facts | None  # of --facts
    plan: Plan | None  # for those facts
    model: str | None  # the path of --model


class PolicyCheck(NamedTuple):
    """A check that `lint` runs on a policy that loads."""

    name: str
    run: Callable[[Subject], Iterable[Finding]]


class Export(NamedTuple):
    """What `export` was given. An exporter raises `PolicyEngineError` to refuse it."""

    # Every start imports this class, so its methods import what they need.

    policy: "Policy"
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

    def preferred(self, rule: "Rule") -> list[Candidate]:
        """A rule's candidates before any is ruled out, with `auto` spelt out."""
        from policy_engine.policy import planner

        return planner.preferred(self.policy, rule, self.vocabulary)

    def requirement(self, provider: str, lenient: bool = False) -> "Condition":
        """The device that a provider needs. A missing fact cannot fail a `lenient` condition."""
        from policy_engine.policy import planner

        needs = planner.requirement(self.vocabulary.providers[provider], self.vocabulary)
        return planner.with_benefit_of_doubt(needs) if lenient else needs

    def read_yaml(self, path: str) -> AbstractContextManager[tuple["Reader", "Node"]]:
        """A reader and the root of a YAML file. Leaving the block raises the first problem, with its line.

        The reader has `fields(node, keys, required)`, `texts(node)`, `text(node)`, `is_text(node)`,
        `report(code, node.span, message, help)` and `value(node, type, choices=..., low=..., high=...)`.
        A type is bool, int, number, choice, text, duration, size or share.
        """
        from policy_engine.policy.parser.reader import read_document

        return read_document(os.path.abspath(path), self.vocabulary)


class Exporter(NamedTuple):
    """A format of `export`."""

    name: str  # of the format
    run: Callable[[Export], Mapping[str, str | bytes]]  # gives texts or bytes by relative path
    settings: Sequence[str] = ()  # the keys that --set may have


class Traffic(NamedTuple):
    """The runs of one live session, under one choice, since the last report."""

    model: str  # its name
    model_id: str  # the start of its hash, which tells models of one name apart
    candidate: str | None  # None while it runs as its caller asked
    release: str | None  # the fleet release of the policy
    seconds: Sequence[float]  # of each run that succeeded
    errors: int  # runs that raised


@hookspec
def ort_policy_probes() -> Sequence[Probe | ModelProbe]:
    """Return probes. The facts that they declare become valid in every policy.

    Several probes may declare one fact, with one type. The first to find it gives its value: other
    people's plugins come before the built-in ones, and each group is in order of name.
    """
    raise NotImplementedError


@hookspec
def ort_policy_providers() -> Sequence[Provider]:
    """Return providers, whether or not they are installed here: a policy names other devices' too.

    Trial processes load the plugin again, so it must declare the same there.
    """
    raise NotImplementedError


@hookspec
def ort_policy_transforms() -> Sequence[Transform]:
    """Return transforms. Rewrites are applied in the order of their plugins' names, the built-in ones first.

    A trial process loads the plugin again to run one, so it must declare the same there.
    """
    raise NotImplementedError


@hookspec
def ort_policy_accuracy_metrics() -> Sequence[Metric]:
    """Return figures of accuracy. Every lossy trial shows them, and a policy's `accuracy` may bound them.

    A trial process loads the plugin again, so it must declare the same there.
    """
    raise NotImplementedError


@hookspec
def ort_policy_checks() -> Sequence[DeviceCheck | PolicyCheck]:
    """Return checks for `doctor` and `lint`. A service's start never calls this."""
    raise NotImplementedError


@hookspec
def ort_policy_exporters() -> Sequence[Exporter]:
    """Return formats for `export`. A service's start never calls this."""
    raise NotImplementedError


@hookspec
def ort_policy_on_decision(decision: "Decision") -> None:
    """Observe a decision, in the process that asked for it, whatever its source."""


@hookspec
def ort_policy_on_traffic(traffic: Traffic) -> None:
    """Observe a live session's runs, twice a second while there are any, on a thread of the engine's."""
