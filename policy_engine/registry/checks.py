"""What `lint` and `doctor` report, and the checks that plugins add to them."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from policy_engine.errors import Span
from policy_engine.policy.types import Policy
from policy_engine.registry.probe import Host
from policy_engine.types.declarations import Facts
from policy_engine.types.plan import Plan

SEVERITIES = ("error", "warning", "note")


class Finding(NamedTuple):
    code: str  # stable, in kebab case
    message: str
    help: str | None = None
    severity: Literal["error", "warning", "note"] = "warning"
    span: Span | None = None
    example: Facts | None = None  # a device that shows it


class DeviceCheck(NamedTuple):
    """Run by `doctor`, on this machine, a dump or a phone. It must not import ONNX Runtime."""

    name: str
    run: Callable[[Host, Facts], Iterable[Finding]]


class Subject(NamedTuple):
    """What `lint` was given."""

    policy: Policy
    facts: Facts | None  # of --facts
    plan: Plan | None  # for those facts
    model: str | None  # the path of --model


class PolicyCheck(NamedTuple):
    """Run by `lint`, on a policy that loads."""

    name: str
    run: Callable[[Subject], Iterable[Finding]]
