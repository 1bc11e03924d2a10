"""Probes, and the two things that they read: a host or a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from policy_engine.types.declarations import Fact
from policy_engine.types.model_info import ModelInfo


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
        """The output of a command such as `service list`. No shell interprets it."""


@dataclass(frozen=True, kw_only=True)
class Probe:
    """Reads facts about a device. A fact that it cannot find is left out, or None."""

    name: str
    facts: Sequence[Fact]
    read: Callable[[Host], Mapping[str, object]]


@dataclass(frozen=True, kw_only=True)
class ModelProbe:
    """Reads facts about a model, from its name and its graph."""

    name: str
    facts: Sequence[Fact]
    read: Callable[[str, ModelInfo], Mapping[str, object]]
