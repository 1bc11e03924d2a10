"""The hooks that a plugin may implement.

A plugin is a module named by an entry point in the group `ort_policy`:

    [project.entry-points.ort_policy]
    acme = "acme_ort_policy"

Every start imports every plugin, so import heavy libraries inside the functions that need them.
A plugin that fails to import, raises or hangs costs its own contribution and a warning.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from policy_engine.registry.checks import DeviceCheck, PolicyCheck
    from policy_engine.registry.exporters import Exporter
    from policy_engine.registry.probe import ModelProbe, Probe
    from policy_engine.registry.traffic import Traffic
    from policy_engine.types.decision import Decision
    from policy_engine.types.declarations import Provider, Transform

PROJECT = "ort_policy"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def ort_policy_probes() -> "Sequence[Probe | ModelProbe]":
    """Return probes. The facts that they declare become valid in every policy.

    Several probes may declare one fact, with one type. The first to find it gives its value: other
    people's plugins come before the built-in ones, and each group is in order of name.
    """
    raise NotImplementedError


@hookspec
def ort_policy_providers() -> "Sequence[Provider]":
    """Return providers, whether or not they are installed here: a policy names other devices' too.

    Trial processes load the plugin again, so it must declare the same there.
    """
    raise NotImplementedError


@hookspec
def ort_policy_transforms() -> "Sequence[Transform]":
    """Return transforms. Rewrites are applied in the order of their plugins' names, the built-in ones first.

    A trial process loads the plugin again to run one, so it must declare the same there.
    """
    raise NotImplementedError


@hookspec
def ort_policy_checks() -> "Sequence[DeviceCheck | PolicyCheck]":
    """Return checks for `doctor` and `lint`. A service's start never calls this."""
    raise NotImplementedError


@hookspec
def ort_policy_exporters() -> "Sequence[Exporter]":
    """Return formats for `export`. A service's start never calls this."""
    raise NotImplementedError


@hookspec
def ort_policy_on_decision(decision: "Decision") -> None:
    """Observe a decision, in the process that asked for it, whatever its source."""


@hookspec
def ort_policy_on_traffic(traffic: "Traffic") -> None:
    """Observe a live session's runs, twice a second while there are any, on a thread of the engine's."""
