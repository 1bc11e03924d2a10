"""How two plans differ, in words. Pure."""

from collections.abc import Iterator, Mapping
from typing import Any

from policy_engine.types.plan import Accuracy, Candidate, Plan
from policy_engine.wording import describe_bound

_SECONDS = ("timeout", "budget", "max_latency", "max_p95", "max_startup")
_SHARES = ("tolerance", "min_coverage")


def treatment(plan: Plan) -> object:
    """What a device gets, without the names of rules and the wording of reasons."""
    return plan.candidates, plan.measure, plan.require, plan.on_failure, plan.cpu_denied is None


def measures_again(old: Plan, new: Plan) -> bool:
    return new.measure.enabled and bool(new.candidates) and old.work() != new.work()


def describe_differences(old: Plan, new: Plan) -> list[str]:
    before, after = ({each.name: each for each in plan.candidates} for plan in (old, new))
    lines = list(_changed({"candidates": list(before)}, {"candidates": list(after)}))
    for name in filter(after.__contains__, before):
        lines += (f"{name}: {line}" for line in _changed(_settings(before[name]), _settings(after[name])))
    return lines + list(_changed(_terms(old), _terms(new)))


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            yield f"{key}: {show_value(key, old.get(key))} -> {show_value(key, new.get(key))}"


def _settings(candidate: Candidate) -> dict[str, Any]:
    settings = {
        "provider": candidate.provider,
        "transform": candidate.transform,
        "model": candidate.model,
        "flags": list(candidate.flags),
        "accuracy": candidate.accuracy,
        "then": [link.name for link in candidate.then],
    }
    for section in ("options", "session", "config"):
        settings |= {f"{section}.{key}": value for key, value in getattr(candidate, section).items()}
    for link in candidate.then:
        settings |= {f"{link.name}.{key}": value for key, value in _settings(link).items() if value != []}
    return settings


def _terms(plan: Plan) -> dict[str, Any]:
    terms = {
        f"measure.{key}".removesuffix(".enabled"): value for key, value in plan.measure._asdict().items()
    }
    terms |= {f"require.{key}": value for key, value in plan.require._asdict().items()}
    return terms | {"on_failure": plan.on_failure, "the CPU is denied": plan.cpu_denied is not None}


def show_value(key: str, value: Any) -> str:
    name = key.rpartition(".")[2]
    if value is None:
        return "unset"
    if isinstance(value, Accuracy):
        return describe_bound(value._asdict())
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    if name in _SECONDS:
        return f"{value * 1e3:g}ms" if value < 1 else f"{value:g}s"
    if name in _SHARES:
        return f"{value * 100:g}%"
    if name == "max_memory":
        return f"{value}B" if value % 2**20 else f"{value // 2**20}MiB"
    return str(value).lower() if isinstance(value, bool) else str(value)
