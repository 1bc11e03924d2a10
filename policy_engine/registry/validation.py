"""Checks what a plugin declares, so that its mistake is reported here and does not surface in the core."""

import re
from collections.abc import Collection, Mapping

from policy_engine.registry.hooks import ModelProbe, Probe
from policy_engine.types.declarations import Fact, Flag, Metric, Option, Provider, Rewrite, Transform, Wheel
from policy_engine.types.plan import BUDGET_KEYS

FACT_TYPES = ("text", "int", "float", "bool", "version", "set")
POLICY_KEYWORDS = ("auto", "all")


def provider_fault(provider: object, plugin_of: Mapping[str, str]) -> str | None:
    if not isinstance(provider, Provider):
        return f"returned {type(provider).__name__} in place of a Provider"
    if not (_is_name(provider.name) and _is_name(provider.ort_name)):
        return "returned a provider whose name or ort_name is not text"
    if provider.name in POLICY_KEYWORDS:
        return f"named a provider '{provider.name}', which is a keyword of policies"
    if provider.name in plugin_of:
        return f"declared provider '{provider.name}', which belongs to plugin '{plugin_of[provider.name]}'"
    well_typed = {
        "options": _maps_names_to(provider.options, Option),
        "flags": _maps_names_to(provider.flags, Flag),
        "session": isinstance(provider.session, Mapping),
        "conflicts": isinstance(provider.conflicts, list | tuple)
        and all(isinstance(pair, tuple) and len(pair) == 2 for pair in provider.conflicts),
        "wheel": isinstance(provider.wheel, Wheel | None),
        "requires": isinstance(provider.requires, Mapping | None),
    }
    for field, fine in well_typed.items():
        if not fine:
            return f"gave provider '{provider.name}' the wrong type of {field}"
    return None


def transform_fault(transform: object, plugin_of: Mapping[str, str]) -> str | None:
    if not isinstance(transform, Transform):
        return f"returned {type(transform).__name__} in place of a Transform"
    if not (isinstance(transform.name, str) and re.fullmatch("[a-z0-9][a-z0-9_.-]*", transform.name)):
        return f"named a transform {transform.name!r}; use lower-case letters, digits and dashes"
    if transform.name in plugin_of:
        return f"declared transform '{transform.name}', which belongs to plugin '{plugin_of[transform.name]}'"
    if not (callable(transform.applies) and callable(transform.apply)):
        return f"gave transform '{transform.name}' no function as `applies` or `apply`"
    if transform.exact and transform.calibrates:
        return f"called transform '{transform.name}' exact, though it depends on samples"
    if isinstance(transform, Rewrite) and not transform.exact:
        return f"called rewrite '{transform.name}' lossy; declare it as a Transform"
    return None


def metric_fault(metric: object, plugin_of: Mapping[str, str]) -> str | None:
    if not isinstance(metric, Metric):
        return f"returned {type(metric).__name__} in place of a Metric"
    if not (isinstance(metric.name, str) and re.fullmatch("[a-z][a-z0-9_]*", metric.name)):
        return f"named a metric {metric.name!r}; use lower-case letters, digits and underscores"
    if metric.name in plugin_of or f"min_{metric.name}" in BUDGET_KEYS:
        return f"declared metric '{metric.name}', a name that is taken"
    return None if callable(metric.measure) else f"gave metric '{metric.name}' no function as `measure`"


def probe_fault(probe: object, taken: Collection[str], facts: Mapping[str, Fact]) -> str | None:
    if not isinstance(probe, Probe | ModelProbe):
        return f"returned {type(probe).__name__} in place of a Probe or ModelProbe"
    if not (_is_name(probe.name) and callable(probe.read) and isinstance(probe.facts, list | tuple)):
        return "returned a probe without a name, a list of facts or a function to read them"
    if probe.name in taken:
        return f"declared probe '{probe.name}', a name that is taken"
    known = dict(facts)
    for fact in probe.facts:
        if not (isinstance(fact, Fact) and _is_name(fact.name) and fact.type in FACT_TYPES):
            return f"gave probe '{probe.name}' {fact!r}, not a Fact of type {', '.join(FACT_TYPES)}"
        if fact.name.startswith("label."):
            return f"declared '{fact.name}', but label.* facts are the user's own"
        if known.setdefault(fact.name, fact).type != fact.type:
            return f"declared '{fact.name}' as {fact.type}, but it is already {known[fact.name].type}"
    return None


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _maps_names_to(value: object, kind: type) -> bool:
    return isinstance(value, Mapping) and all(
        _is_name(name) and isinstance(item, kind) for name, item in value.items()
    )
