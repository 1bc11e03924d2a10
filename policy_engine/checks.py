"""What `lint` and `doctor` report, and the checks that plugins add to them."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from policy_engine.errors import Span
from policy_engine.policy.declarations import Facts
from policy_engine.probing.probe import Host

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
