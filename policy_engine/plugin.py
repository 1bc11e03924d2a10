"""The public names for plugin authors."""

from policy_engine.facts.cgroups import cpu_quota, memory_limit
from policy_engine.model.inspection import parse as parse_model
from policy_engine.policy.types import Condition, FactTest, Rule
from policy_engine.policy.values import version_tuple
from policy_engine.registry.checks import DeviceCheck, Finding, PolicyCheck, Subject
from policy_engine.registry.exporters import Export, Exporter
from policy_engine.registry.hookspecs import hookimpl
from policy_engine.registry.plugins import declared_providers
from policy_engine.registry.probe import Host, ModelProbe, Probe
from policy_engine.registry.traffic import Traffic
from policy_engine.runtime.options import spell_options
from policy_engine.runtime.ort import built_in_providers, import_ort
from policy_engine.types.declarations import (
    Blocker,
    Context,
    Estimate,
    Fact,
    Facts,
    Flag,
    Option,
    Provider,
    Scalar,
    Settings,
    Transform,
    Wheel,
)
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import Candidate

__all__ = [
    "Blocker",
    "Candidate",
    "Condition",
    "Context",
    "DeviceCheck",
    "Estimate",
    "Export",
    "Exporter",
    "Fact",
    "FactTest",
    "Facts",
    "Finding",
    "Flag",
    "Host",
    "ModelInfo",
    "ModelProbe",
    "Option",
    "PolicyCheck",
    "Probe",
    "Provider",
    "Rule",
    "Scalar",
    "Settings",
    "Subject",
    "Traffic",
    "Transform",
    "Wheel",
    "built_in_providers",
    "cpu_quota",
    "declared_providers",
    "hookimpl",
    "import_ort",
    "memory_limit",
    "parse_model",
    "spell_options",
    "version_tuple",
]
