"""What a decision depends on. Pure. A key has no path or host name, so it serves identical machines."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from policy_engine.cache.digests import digest
from policy_engine.types.declarations import Fact, Facts, Settings
from policy_engine.types.plan import Plan

Key = Mapping[str, Any]
WORKLOAD = ("input shapes", "expected outputs", "weights")


def decision_key(
    *,
    model: str,
    plan: Plan,
    shapes: Sequence[Mapping[str, Sequence[int]]],
    weights: Sequence[float] | None,
    expected: str | None,
    fixed_shapes: bool,
    threads: int,
    overrides: Settings,
    custom_ops: Sequence[str],
    siblings: Mapping[str, str | None],
    versions: Mapping[str, str],
    facts: Facts,
    declared: Mapping[str, Fact],
) -> Key:
    """Return the key. `model`, `expected`, `custom_ops` and the values of `siblings` are digests."""
    return {
        "model": model,
        "plan": digest(plan.work()),
        "input shapes": [{name: list(shape) for name, shape in feed.items()} for feed in shapes],
        "expected outputs": expected,
        "fixed_shapes": fixed_shapes,
        "CPU budget": threads,
        "overrides": digest(asdict(overrides)),
        "custom_ops": list(custom_ops),
        **({"weights": list(weights)} if weights else {}),
        **{f"model of {name}": each for name, each in siblings.items()},
        **{f"version of {name}": version for name, version in versions.items()},
        **{name: _plain(facts.get(name)) for name, fact in declared.items() if fact.keyed},
    }


def differences(stored: Key, wanted: Key, any_workload: bool) -> list[str]:
    """A part that only one side knows is no difference, so that new probes leave old caches valid."""
    stored, wanted = ({"weights": None, **key} for key in (stored, wanted))
    ignored = WORKLOAD if any_workload else ()
    return [name for name in wanted if name not in ignored and stored.get(name, wanted[name]) != wanted[name]]


def _plain(value: object) -> object:
    return digest(value) if isinstance(value, frozenset) else value
