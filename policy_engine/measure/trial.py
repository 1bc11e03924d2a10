"""The result of trying one candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from policy_engine.policy.plan import Candidate

# Statuses of a candidate that met every requirement.
PASSED = ("chosen", "slower", "not_preferred")


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A candidate, as its best variant. A figure is None where the trial did not get that far."""

    candidate: str
    provider: str
    status: str
    reason: str = ""
    variant: str = ""  # what tuning changed
    cost: float | None = None  # the objective, with the baseline as 1
    speedup: float | None = None  # the baseline's latency over this one's
    latency_ms: float | None = None  # times are summed over the feeds
    p95_ms: float | None = None
    cpu_time_ms: float | None = None
    startup_ms: float | None = None
    memory_bytes: int | None = None
    coverage: float | None = None
    partitions: int | None = None
    max_error: float | None = None
    quantiles_ms: Sequence[float] = field(default_factory=list)  # evenly spaced, of single passes
    placement: Mapping[str, Sequence[int]] = field(
        default_factory=dict
    )  # by operator: off the CPU, and on it
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # those the engine chose
    variants: Mapping[str, float | None] = field(default_factory=dict)  # the cost of each; None if rejected

    @classmethod
    def untried(cls, candidate: Candidate, status: str, reason: str) -> "Trial":
        return cls(candidate=candidate.name, provider=candidate.provider, status=status, reason=reason)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def read_trials(entries: Sequence[Mapping[str, Any]]) -> tuple[Trial, ...]:
    """Keys that a later release added are passed over."""
    known = {each.name for each in fields(Trial)}
    return tuple(Trial(**{key: value for key, value in entry.items() if key in known}) for entry in entries)
