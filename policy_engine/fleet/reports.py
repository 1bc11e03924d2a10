"""Reports: what a host says about itself. Whoever reads one cannot trust it. Pure."""

import json
import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from policy_engine.cache.traffic_stats import TrafficStats
from policy_engine.fleet.manifest import sha256
from policy_engine.policy.values import coerce_fact
from policy_engine.types.declarations import Fact, Vocabulary, facts_to_json

FORMAT = 1
SUFFIX = ".report.json"
MAX_BYTES = 64 * 2**10
MOST_MODELS = 50
LEAST_RUNS = 20  # of one size, before their time is reported
ERROR_SHARES = (0.01, 0.2)  # two, so that a service that always fails a few runs can still get worse
_MOST_SIZES = 3
_LONGEST_TEXT = 300
_IDENTIFYING = r"serial|uuid|imei|hostname|(^|[._])(mac|ip)($|[._])"
_LISTS = ("decisions", "previous_decisions", "traffic", "previous_traffic")

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[float, Meta(gt=0, le=1e300)]


class _Clipped(Struct):
    """A structure whose texts are cut to a length that a table can show."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if isinstance(text := getattr(self, name), str):
                setattr(self, name, text[:_LONGEST_TEXT])


class Outcome(_Clipped):
    """What one model got."""

    model: str
    workload: str  # a digest of the model, its shapes and its threads; only like ones are compared
    status: Literal["passed", "fallback", "failed"]
    candidate: str | None = None
    provider: str | None = None
    latency_ms: Positive | None = None  # in its trial
    by_service: bool = True  # False where it was only decided, as by `--verify`
    settings: str | None = None  # a digest of the way that it runs
    measurement: str | None = None  # the same on every host that shares the trial
    error: str | None = None


class Served(_Clipped):
    """One model's real traffic."""

    model: str
    model_id: str
    runs: Annotated[int, Meta(ge=1, le=2**63 - 1)]
    errors: Count
    # Geometric means, by size class. The one with the most time is first.
    latency_ms: Annotated[dict[str, Positive], Meta(max_length=_MOST_SIZES)]

    @property
    def error_share(self) -> float:
        """The share of runs that fail, less what bad luck explains. Below 1% it is 0."""
        share = (self.errors - 2 * math.sqrt(self.errors)) / self.runs
        return share if share >= ERROR_SHARES[0] else 0.0


class Report(_Clipped):
    """One host's state. Fields with a default may be absent from its file."""

    time: Positive
    facts: dict[str, Any]
    release: str | None  # in force
    decisions: tuple[Outcome, ...]
    adopting: str | None = None  # it is about to try this one
    refused: str | None = None  # it tried this one, and kept its own
    cause: str | None = None
    previous_release: str | None = None
    previous_decisions: tuple[Outcome, ...] = ()
    host: str | None = None
    sequence: Count | None = None  # of the newest manifest that it has seen
    traffic: tuple[Served, ...] = ()
    previous_traffic: tuple[Served, ...] = ()
    epoch: Count = 0  # of the store that it follows, if it knows


def host_hash(host_id: str) -> str:
    return sha256(host_id.encode(errors="replace"))[:32]


def file_name(host_id: str) -> str:
    return host_hash(host_id) + SUFFIX


def summarise(totals: Iterable[TrafficStats]) -> tuple[Served, ...]:
    """Return the traffic as it is reported, the busiest model first."""
    served = []
    for model, model_id, runs, errors, timed in sorted(totals, key=lambda stats: -stats.runs):
        means = {size: math.exp(logs / count) for size, (count, logs) in timed.items() if count >= LEAST_RUNS}
        sizes = sorted(means, key=lambda size: -means[size] * timed[size][0])[:_MOST_SIZES]
        if runs:
            latencies = {size: float(f"{1000 * means[size]:.4g}") for size in sizes}
            served.append(Served(model, model_id, runs, errors, latencies))
    return tuple(served)


def to_bytes(report: Report) -> bytes:
    """Return its file, with as many models as fit."""
    facts = {name: value for name, value in report.facts.items() if not re.search(_IDENTIFYING, name)}
    document = {"version": FORMAT, **msgspec.to_builtins(report), "facts": facts_to_json(facts)}
    for most in range(MOST_MODELS, 0, -5):
        document |= {key: document[key][:most] for key in _LISTS}
        if len(data := json.dumps(document).encode()) <= MAX_BYTES:
            break
    return data


def parse_report(data: bytes | None, vocabulary: Vocabulary) -> Report | None:
    """Return None where it is malformed. Facts that the plugins here do not declare are left out."""
    try:
        if not data or len(data) > MAX_BYTES or (document := json.loads(data))["version"] != FORMAT:
            return None
        report = msgspec.convert(document, Report)
        report.facts = {
            name: coerce_fact(fact, value)
            for name, value in report.facts.items()
            if (fact := vocabulary.facts.get(name) or (name.startswith("label.") and Fact(name, "text")))
        }
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError, msgspec.MsgspecError):
        return None
    for key in _LISTS:  # a host has one vote on each model
        entries = getattr(report, key)[:MOST_MODELS]
        votes = {(entry.model, getattr(entry, "model_id", None)): entry for entry in entries}
        setattr(report, key, tuple(votes.values()))
    return report
