"""A plan: what a policy asks for on one device, as plain data.

A start from the cache imports this module and not the loader, so it stays light.
Durations are seconds, sizes are bytes and shares are fractions of 1.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from policy_engine.types.declarations import CPU, Scalar

_NONE: Mapping[str, Any] = {}
BUDGET_KEYS = ("min_cosine", "min_agreement", "min_rank_correlation")


class Accuracy(NamedTuple):
    check: bool = True
    atol: float = 1e-4
    rtol: float = 1e-3
    min_cosine: float | None = None  # of each item
    min_agreement: float | None = None  # of labels, over all samples
    outputs: tuple[str, ...] = ()  # those that the bound is for; empty for all
    min_rank_correlation: float | None = None  # of each batch's scores
    metrics: tuple[tuple[str, float], ...] = ()  # limits on plugins' metrics, by their keys in a policy
    ignore_padding: bool = False

    @property
    def budget_keys(self) -> list[str]:
        """The keys that it sets in place of atol and rtol."""
        return [*(key for key in BUDGET_KEYS if getattr(self, key) is not None), *dict(self.metrics)]

    @property
    def is_budget(self) -> bool:
        """Whether it bounds figures over real samples, and not the distance of each value."""
        return self.check and bool(self.budget_keys)


class Measure(NamedTuple):
    enabled: bool = True
    objective: str = "latency"
    concurrency: int = 1
    tolerance: float = 0.05
    effort: str = "normal"
    timeout: float = 120.0
    budget: float = 300.0
    rewrite: bool = True


class Require(NamedTuple):
    accuracy: Accuracy = Accuracy()
    min_coverage: float = 0.25
    max_partitions: int | None = None
    max_latency: float | None = None
    max_p95: float | None = None
    max_memory: int | None = None
    max_startup: float | None = None
    min_speedup: float | None = None

    @property
    def limits_time(self) -> bool:
        return bool(self.max_latency or self.max_p95 or self.max_startup or self.min_speedup)


class Candidate(NamedTuple):
    """A named way to run. Enumerated `session` values are lower-case words: `all`, `sequential`."""

    name: str
    provider: str
    options: Mapping[str, Scalar] = _NONE
    flags: tuple[str, ...] = ()
    session: Mapping[str, Scalar] = _NONE
    config: Mapping[str, str] = _NONE  # spelt as ORT reads them: booleans are "0" and "1"
    then: tuple["Candidate", ...] = ()  # flat, without the CPU; only their options and flags count
    accuracy: Accuracy | None = None
    transform: str | None = None
    model: str | None = None  # a path from the original's folder, in which {stem} is the original's

    @property
    def is_lossy(self) -> bool:
        """Whether it runs another model than the original, or an exact rewrite of that."""
        return bool(self.transform or self.model)

    @property
    def is_baseline(self) -> bool:
        """Whether it is the CPU provider with nothing set."""
        return self._replace(name=BASELINE.name, accuracy=None) == BASELINE

    @property
    def chain(self) -> tuple["Candidate", ...]:
        return (self, *self.then)

    def to_dict(self) -> dict[str, Any]:
        return _stated(self) | {
            "options": dict(self.options),
            "flags": list(self.flags),
            "session": dict(self.session),
            "config": dict(self.config),
            "then": [follower.to_dict() for follower in self.then],
            "accuracy": _stated(self.accuracy) if self.accuracy else None,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Candidate":
        return cls(**data)._replace(
            flags=tuple(data["flags"]),
            then=tuple(map(cls.from_dict, data["then"])),
            accuracy=_accuracy_from(data["accuracy"]) if data["accuracy"] else None,
        )


BASELINE = Candidate(CPU, CPU)


class Exclusion(NamedTuple):
    """A candidate that is ruled out without a trial."""

    candidate: str
    provider: str
    status: str  # "denied" or "unavailable"
    reason: str


class Plan(NamedTuple):
    rule: str | None  # None where no rule matches
    candidates: tuple[Candidate, ...]  # left to try, in order of preference
    excluded: tuple[Exclusion, ...] = ()
    measure: Measure = Measure()
    require: Require = Require()
    on_failure: str = "fallback"
    cpu_denied: str | None = None  # the reason, where a deny names the CPU

    @property
    def providers(self) -> set[str]:
        return {link.provider for candidate in self.candidates for link in candidate.chain}

    @property
    def bounds(self) -> list[Accuracy]:
        return [candidate.accuracy or self.require.accuracy for candidate in self.candidates]

    def candidate(self, name: str) -> Candidate:
        return next(candidate for candidate in self.candidates if candidate.name == name)

    def work(self) -> dict[str, Any]:
        """The part that measurements depend on. Renaming a rule or rewording a deny leaves it alone."""
        return {
            "candidates": [candidate.to_dict() for candidate in self.candidates],
            "measure": _stated(self.measure),
            "require": _stated(self.require) | {"accuracy": _stated(self.require.accuracy)},
        }

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | self.work() | {"excluded": [entry._asdict() for entry in self.excluded]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Plan":
        return cls(**data)._replace(
            candidates=tuple(map(Candidate.from_dict, data["candidates"])),
            excluded=tuple(Exclusion(**entry) for entry in data["excluded"]),
            measure=Measure(**data["measure"]),
            require=Require(**data["require"])._replace(accuracy=_accuracy_from(data["require"]["accuracy"])),
        )


# The last field that each part had in format 1. New fields go after it.
_LAST_OF_FORMAT_1 = {Accuracy: "min_cosine", Measure: "budget", Require: "min_speedup", Candidate: "accuracy"}


def _accuracy_from(data: Mapping[str, Any]) -> Accuracy:
    metrics = tuple(map(tuple, data.get("metrics", ())))
    return Accuracy(**data)._replace(outputs=tuple(data.get("outputs", ())), metrics=metrics)


def _stated(part: Accuracy | Measure | Require | Candidate) -> dict[str, Any]:
    """Return its fields, less the newer ones at their defaults: a new key must not empty every cache."""
    newer = part._fields[part._fields.index(_LAST_OF_FORMAT_1[type(part)]) + 1 :]
    return {
        name: list(value) if type(value) is tuple else value
        for name, value in part._asdict().items()
        if name not in newer or value != part._field_defaults[name]
    }
