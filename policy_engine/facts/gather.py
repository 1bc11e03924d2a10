"""Runs the probes and merges their facts."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from policy_engine.errors import PolicyEngineError, PolicyEngineWarning
from policy_engine.policy.values import coerce_fact
from policy_engine.registry.guard import run_all_guarded
from policy_engine.registry.hooks import Host, ModelProbe, Probe
from policy_engine.registry.plugins import Registry
from policy_engine.types.declarations import FactValue
from policy_engine.types.model_info import ModelInfo

PROBE_TIME_LIMIT = 5.0
REMOTE_TIME_LIMIT = 60.0  # over adb, every file is a round trip
_STAGGER = 0.02  # most probes take less time than it takes to start a thread


class Gathered(NamedTuple):
    """The facts that probes found."""

    facts: dict[str, FactValue]
    failed: tuple[str, ...]  # the probes whose facts may be missing


def gather_facts(registry: Registry, host: Host, without: str = "") -> Gathered:
    """The facts of a device, from every probe but the one named by `without`."""
    probes = [probe for probe in registry.probes if isinstance(probe, Probe) and probe.name != without]
    limit = PROBE_TIME_LIMIT if host.local else REMOTE_TIME_LIMIT
    return _gather(probes, [partial(probe.read, host) for probe in probes], limit)


def model_facts(registry: Registry, name: str, info: ModelInfo) -> Gathered:
    """The facts of a model."""
    probes = [probe for probe in registry.probes if isinstance(probe, ModelProbe)]
    return _gather(probes, [partial(probe.read, name, info) for probe in probes], PROBE_TIME_LIMIT)


def _gather(
    probes: Sequence[Probe | ModelProbe], reads: Sequence[Callable[[], object]], limit: float
) -> Gathered:
    facts: dict[str, FactValue] = {}
    failed = []
    for probe, (reading, failure) in zip(probes, run_all_guarded(reads, limit, _STAGGER), strict=True):
        found, faults = ({}, [failure]) if failure else _checked(probe, reading)
        facts = found | facts  # the first to find a fact gives its value
        if faults:
            failed.append(probe.name)
            warnings.warn(f"probe '{probe.name}' {'; '.join(faults)}", PolicyEngineWarning, stacklevel=3)
    return Gathered(dict(sorted(facts.items())), tuple(failed))


def _checked(probe: Probe | ModelProbe, reading: object) -> tuple[dict[str, FactValue], list[str]]:
    """The sound facts of a reading, and what is wrong with the others."""
    if not isinstance(reading, Mapping):
        return {}, [f"returned {type(reading).__name__}, not a mapping of facts"]
    declared = {fact.name: fact for fact in probe.facts}
    found, faults = {}, []
    for name, value in reading.items():
        if name not in declared:
            faults.append(f"returned {name!r}, which it does not declare")
        elif value is not None:
            try:
                found[name] = coerce_fact(declared[name], value)
            except (ValueError, TypeError, PolicyEngineError):
                faults.append(f"returned {value!r} for '{name}', whose type is {declared[name].type}")
    return found, faults
