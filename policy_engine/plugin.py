"""The public names for plugin authors."""

from typing import TYPE_CHECKING

from policy_engine.facts.cgroups import cpu_quota, memory_limit
from policy_engine.policy.values import version_tuple
from policy_engine.registry.hooks import (
    DeviceCheck,
    Export,
    Exporter,
    Finding,
    Host,
    ModelProbe,
    PolicyCheck,
    Probe,
    Subject,
    Traffic,
    hookimpl,
)
from policy_engine.registry.installed import installed_version
from policy_engine.registry.plugins import declared_providers
from policy_engine.runtime.options import spell_options
from policy_engine.runtime.ort import built_in_providers, import_ort
from policy_engine.types.declarations import (
    PHONE,
    Blocker,
    Context,
    Estimate,
    Fact,
    Facts,
    Flag,
    Metric,
    Mix,
    Option,
    Provider,
    Quantizer,
    Rewrite,
    Scalar,
    Settings,
    Target,
    Transform,
    Wheel,
)
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import Candidate

if TYPE_CHECKING:
    from policy_engine.model.graphs import constant_of
    from policy_engine.model.inspection import parse as parse_model
    from policy_engine.model.shapes import infer_shapes
    from policy_engine.policy.types import Condition, FactTest, Rule
    from policy_engine.tuning.budget import Budget
    from policy_engine.tuning.profiler import Profiler
else:
    # Every start imports this module, and only checks, exporters and rewrites need these names.
    _LAZY = {
        "Budget": "tuning.budget:Budget",
        "Condition": "policy.types:Condition",
        "FactTest": "policy.types:FactTest",
        "Profiler": "tuning.profiler:Profiler",
        "Rule": "policy.types:Rule",
        "constant_of": "model.graphs:constant_of",
        "infer_shapes": "model.shapes:infer_shapes",
        "parse_model": "model.inspection:parse",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import pkgutil

        return pkgutil.resolve_name(f"policy_engine.{_LAZY[name]}")


__all__ = [
    "PHONE",
    "Blocker",
    "Budget",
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
    "Metric",
    "Mix",
    "ModelInfo",
    "ModelProbe",
    "Option",
    "PolicyCheck",
    "Probe",
    "Profiler",
    "Provider",
    "Quantizer",
    "Rewrite",
    "Rule",
    "Scalar",
    "Settings",
    "Subject",
    "Target",
    "Traffic",
    "Transform",
    "Wheel",
    "built_in_providers",
    "constant_of",
    "cpu_quota",
    "declared_providers",
    "hookimpl",
    "import_ort",
    "infer_shapes",
    "installed_version",
    "memory_limit",
    "parse_model",
    "spell_options",
    "version_tuple",
]
