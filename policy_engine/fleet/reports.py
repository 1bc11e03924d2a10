"""Reports: what a host says about itself. Whoever reads one cannot trust it. Pure."""

import json
import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from policy_engine.cache.traffic_stats import LAST_BIN, TrafficStats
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
_Runs = Annotated[int, Meta(ge=1, le=2**63 - 1)]
_Bin = Annotated[str, Meta(pattern=r"^[0-9]{1,3}\Z")]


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
    runs: _Runs
    errors: Count
    # Geometric means, by size class. The one with the most time is first.
    latency_ms: Annotated[dict[str, Positive], Meta(max_length=_MOST_SIZES)]
    # Of the same sizes, as in `traffic_stats.Histogram`.
    histograms: Annotated[
        dict[str, Annotated[dict[_Bin, _Runs], Meta(max_length=LAST_BIN + 1)]], Meta(max_length=_MOST_SIZES)
    ] = {}

    @property
    def error_share(self) -> float:
        """The share of runs that fail, less what bad luck explains. Below 1% it is 0."""
        share = (self.errors - 2 * math.sqrt(self.errors)) / self.runs
        return share if share >= ERROR_SHARES[0] else 0.0


class Processes(Struct, frozen=True):
    """How the service's processes fared under one release."""

    starts: Count = 0
    abnormal_ends: Count = 0  # workers that ran together count once
    is_down: bool = False  # the last one to start has died
    exits: Count = 0  # normal ends, counted likewise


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
    processes: Processes = Processes()
    previous_processes: Processes = Processes()
    pull_error: str | None = None  # why its last pull failed
    cache_error: str | None = None  # why it cannot learn what its services do
    key_ids: tuple[Annotated[str, Meta(max_length=128)], ...] = ()  # of the keys that it trusts
    product_version: str | None = None


class Unreadable(NamedTuple):
    """A file that is no report, with what it still tells of its host."""

    host: str | None = None
    facts: dict[str, Any] | None = None


def without_output(cause: str) -> str:
    """Return a refusal's cause without the output of --health, which earlier releases put there."""
    return re.sub(r"(?s)^(--health exited with -?[0-9]+): .*", r"\1", cause)


def host_hash(host_id: str) -> str:
    return sha256(host_id.encode(errors="replace"))[:32]


def file_name(host_id: str) -> str:
    return host_hash(host_id) + SUFFIX


def summarise(totals: Iterable[TrafficStats]) -> tuple[Served, ...]:
    """Return the traffic as it is reported, the busiest model first."""
    served = []
    for model, model_id, runs, errors, timed, histograms in sorted(totals, key=lambda stats: -stats.runs):
        means = {size: math.exp(logs / count) for size, (count, logs) in timed.items() if count >= LEAST_RUNS}
        sizes = sorted(means, key=lambda size: -means[size] * timed[size][0])[:_MOST_SIZES]
        if runs:
            latencies = {size: float(f"{1000 * means[size]:.4g}") for size in sizes}
            bins = {size: dict(histograms[size]) for size in sizes if histograms.get(size)}
            served.append(Served(model, model_id, runs, errors, latencies, bins))
    return tuple(served)


def to_bytes(report: Report) -> bytes:
    """Return its file, with as many models as fit."""
    facts = {name: value for name, value in report.facts.items() if not re.search(_IDENTIFYING, name)}
    document = {"version": FORMAT, **msgspec.to_builtins(report), "facts": facts_to_json(facts)}
    document |= {key: document[key][:MOST_MODELS] for key in _LISTS}
    # The histograms of the least busy models go first, since a model's faults matter more than its tail.
    for most in range(MOST_MODELS, -1, -5):
        for served in (*document["traffic"][most:], *document["previous_traffic"][most:]):
            served["histograms"] = {}
        if len(data := json.dumps(document).encode()) <= MAX_BYTES:
            return data
    for most in range(MOST_MODELS, 0, -5):
        document |= {key: document[key][:most] for key in _LISTS}
        if len(data := json.dumps(document).encode()) <= MAX_BYTES:
            break
    return data


def parse_report(data: bytes | None, vocabulary: Vocabulary) -> Report | Unreadable:
    """Read a report's file. Facts that the plugins here do not declare are left out."""
    known = Unreadable()
    try:
        if not data or len(data) > MAX_BYTES:
            return known
        document = json.loads(data)
        if isinstance(host := document.get("host"), str):
            known = Unreadable(host[:_LONGEST_TEXT])
        facts = {
            name: coerce_fact(fact, value)
            for name, value in document["facts"].items()
            if (fact := vocabulary.facts.get(name) or (name.startswith("label.") and Fact(name, "text")))
        }
        known = known._replace(facts=facts)
        if document["version"] != FORMAT:
            return known
        report = msgspec.convert(document, Report)
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        RecursionError,
        OverflowError,
        msgspec.MsgspecError,
    ):
        return known
    report.facts, report.cause = facts, report.cause and without_output(report.cause)
    for key in _LISTS:  # a host has one vote on each model
        entries = getattr(report, key)[:MOST_MODELS]
        votes = {(entry.model, getattr(entry, "model_id", None)): entry for entry in entries}
        setattr(report, key, tuple(votes.values()))
    return report
