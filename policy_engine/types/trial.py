"""The result of trying one candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from typing import Any

from policy_engine.types.plan import Candidate


class Status(StrEnum):
    """How a candidate fared. Each member equals its name in lower case."""

    PASSED = "passed"  # every check so far; choosing turns it into one of the next three
    CHOSEN = "chosen"
    SLOWER = "slower"
    NOT_PREFERRED = "not_preferred"
    SKIPPED = "skipped"
    UNAVAILABLE = "unavailable"
    DENIED = "denied"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    WRONG_OUTPUT = "wrong_output"
    LOW_COVERAGE = "low_coverage"
    OVER_LIMIT = "over_limit"

    def __repr__(self) -> str:
        return repr(self.value)


PASSING = (Status.PASSED, Status.CHOSEN, Status.SLOWER, Status.NOT_PREFERRED)
INCONCLUSIVE = (Status.SKIPPED, Status.CRASHED, Status.TIMED_OUT)  # another try may end otherwise
MENDABLE = (Status.WRONG_OUTPUT, Status.LOW_COVERAGE, Status.FAILED)  # another form may pass
_SUMMARY = (
    *("status", "reason", "variant", "settings", "transforms", "cost", "speedup"),
    *("latency_ms", "p95_ms", "startup_ms", "memory_bytes", "device_memory_bytes"),
)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What was measured of a candidate, in its best variant. A figure that it did not reach is None."""

    candidate: str
    provider: str
    status: Status
    reason: str = ""
    variant: str = ""  # what tuning changed
    cost: float | None = None  # the objective, with the baseline as 1
    speedup: float | None = None  # the baseline's latency over this one's
    latency_ms: float | None = None  # times are those of one run: the mean of `by_shape`, by weight
    p95_ms: float | None = None
    cpu_time_ms: float | None = None
    startup_ms: float | None = None
    memory_bytes: int | None = None  # on the host and on the GPU
    device_memory_bytes: int | None = None  # the GPU's part of that, where its provider can tell
    coverage: float | None = None
    partitions: int | None = None
    max_error: float | None = None
    quantiles_ms: Sequence[float] = field(default_factory=list)  # evenly spaced, of single passes
    # By operator: how many nodes are off the CPU provider, and how many on it.
    placement: Mapping[str, Sequence[int]] = field(default_factory=dict)
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # those the engine chose
    variants: Mapping[str, float | None] = field(default_factory=dict)  # the cost of each; None if rejected
    transforms: Sequence[str] = field(default_factory=list)  # those that made its model, in order
    unrewritten: Mapping[str, Any] | None = None  # where rewrites won: its main figures without them
    cosine: float | None = None  # the least, of any item
    agreement: float | None = None  # the least share of an output's labels that match
    rank_correlation: float | None = None  # the least, of any batch's scores
    metrics: Mapping[str, float] = field(default_factory=dict)  # the mean of each of the plugins' own
    samples_needed: int | None = None  # where there were too few to judge it: about how many would do
    layers: Mapping[str, Sequence[str]] = field(
        default_factory=dict
    )  # by the precision that `quantize` chose
    # For each feed that was timed: its `shapes`, its `latency_ms`, and the `weight` that this has.
    by_shape: Sequence[Mapping[str, Any]] = field(default_factory=list)

    @classmethod
    def untried(cls, candidate: Candidate, status: Status, reason: str = "") -> "Trial":
        """Return a trial that has no figures."""
        return cls(candidate=candidate.name, provider=candidate.provider, status=status, reason=reason)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Trial":
        """Return a stored trial, without the keys that a later release added."""
        known = {field.name: data[field.name] for field in fields(cls) if field.name in data}
        known["status"] = Status(data["status"])
        return cls(**known)

    def summary(self) -> dict[str, Any]:
        """Return the fields that `unrewritten` keeps."""
        return {name: value for name, value in self.to_dict().items() if name in _SUMMARY}

    def without_rewrites(self) -> "Trial":
        """Return the candidate's best variant that needs no rewrite."""
        if not self.unrewritten:
            return self
        shared = {"candidate": self.candidate, "provider": self.provider, "variants": self.variants}
        return Trial.from_dict({**shared, **self.unrewritten})

    def to_dict(self) -> dict[str, Any]:
        """Return the trial as plain data, as it stands in `Decision.to_dict()`."""
        return asdict(self) | {"status": str(self.status)}


def winner_of(trials: Sequence[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.status == Status.CHOSEN), None)


def is_rewritten(trial: Trial | None) -> bool:
    """Return whether exact rewrites made the model that a trial ran."""
    return trial is not None and trial.unrewritten is not None
