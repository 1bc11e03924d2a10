"""The public names for plugin authors."""

from policy_engine.checks import DeviceCheck, Finding, PolicyCheck, Subject
from policy_engine.exporting import Export, Exporter
from policy_engine.hookspecs import hookimpl
from policy_engine.policy.declarations import (
    Blocker,
    Context,
    Estimate,
    Fact,
    Flag,
    Option,
    Provider,
    Settings,
    Wheel,
)
from policy_engine.probing.probe import Host, ModelInfo, ModelProbe, Probe

__all__ = [
    "Blocker",
    "Context",
    "DeviceCheck",
    "Estimate",
    "Export",
    "Exporter",
    "Fact",
    "Finding",
    "Flag",
    "Host",
    "ModelInfo",
    "ModelProbe",
    "Option",
    "PolicyCheck",
    "Probe",
    "Provider",
    "Settings",
    "Subject",
    "Wheel",
    "hookimpl",
]
