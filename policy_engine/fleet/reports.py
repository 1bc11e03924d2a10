"""What a host says about itself. Whoever reads a report cannot trust it. Pure."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from policy_engine.cache.traffic_stats import Tally
from policy_engine.fleet.manifest import sha256
from policy_engine.policy.values import coerce_fact, facts_to_json
from policy_engine.types.declarations import Fact, Facts, Vocabulary

FORMAT = 1
SUFFIX = ".report.json"
MAX_BYTES = 64 * 2**10
MOST_MODELS = 50
LEAST_RUNS = 20  # of one size, before their time is reported
_MOST_SIZES = 3
_IDENTIFYING = r"serial|uuid|imei|hostname|(^|[._])(mac|ip)($|[._])"
_STATUSES = ("passed", "fallback", "failed")
_LISTS = ("decisions", "previous_decisions", "traffic", "previous_traffic")


class Outcome(NamedTuple):
    """What one model got. The released hosts report only the first six fields."""

    model: str
    workload: str  # a digest of the model, its shapes and its threads; only like ones are compared
    status: str
    candidate: str | None = None
    provider: str | None = None
    latency_ms: float | None = None  # in its trial
    by_service: bool = True  # False where it was only decided, as by `--verify`
    settings: str | None = None  # a digest of the way that it runs
    measurement: str | None = None  # the same on every host that shares the trial
    error: str | None = None


class Served(NamedTuple):
    """One model's real traffic."""

    model: str
    model_id: str
    runs: int
    errors: int
    latency_ms: Mapping[str, float]  # geometric means, by size class; the one with the most time is first


class Report(NamedTuple):
    """One host's state. The released hosts stop at `previous_decisions`."""

    time: float
    facts: Facts
    release: str | None  # in force
    decisions: tuple[Outcome, ...] = ()
    adopting: str | None = None  # it is about to try this one
    refused: str | None = None  # it tried this one, and kept its own
    cause: str | None = None
    previous_release: str | None = None
    previous_decisions: tuple[Outcome, ...] = ()
    host: str | None = None
    sequence: int | None = None  # of the newest manifest that it has seen
    traffic: tuple[Served, ...] = ()
    previous_traffic: tuple[Served, ...] = ()
    epoch: int = 0  # of the store that it follows, if it knows


def host_hash(host_id: str) -> str:
    return sha256(host_id.encode(errors="replace"))[:32]


def file_name(host_id: str) -> str:
    return host_hash(host_id) + SUFFIX


def summarise(tallies: Iterable[Tally]) -> tuple[Served, ...]:
    """Return the traffic as it is reported, the busiest model first."""
    served = []
    for model, model_id, runs, errors, timed in sorted(tallies, key=lambda each: -each.runs):
        means = {size: math.exp(logs / count) for size, (count, logs) in timed.items() if count >= LEAST_RUNS}
        sizes = sorted(means, key=lambda size: -means[size] * timed[size][0])[:_MOST_SIZES]
        if runs:
            latencies = {size: float(f"{1000 * means[size]:.4g}") for size in sizes}
            served.append(Served(model, model_id, runs, errors, latencies))
    return tuple(served)


def to_bytes(report: Report) -> bytes:
    """Return its file, with as many models as fit."""
    facts = {name: value for name, value in report.facts.items() if not re.search(_IDENTIFYING, name)}
    document = {"version": FORMAT, **report._asdict(), "facts": facts_to_json(facts)}
    for most in range(MOST_MODELS, 0, -5):
        document |= {key: [each._asdict() for each in getattr(report, key)[:most]] for key in _LISTS}
        if len(data := json.dumps(document).encode()) <= MAX_BYTES:
            break
    return data


def parse_report(data: bytes | None, vocabulary: Vocabulary) -> Report | None:
    """Return None where it is malformed. Facts that the plugins here do not declare are left out."""
    try:
        document = json.loads(data or b"")
        if document["version"] != FORMAT or len(data or b"") > MAX_BYTES:
            return None
        facts = {
            name: coerce_fact(fact, value)
            for name, value in document["facts"].items()
            if (fact := vocabulary.facts.get(name) or (name.startswith("label.") and Fact(name, "text")))
        }
        texts = ("release", "adopting", "refused", "cause", "previous_release")
        return Report(
            time=_positive(document["time"]),
            facts=facts,
            decisions=read_outcomes(document["decisions"]),
            previous_decisions=read_outcomes(document["previous_decisions"]),
            host=_text(document.get("host")),
            sequence=None if document.get("sequence") is None else _count(document["sequence"]),
            epoch=_count(document.get("epoch", 0)),
            traffic=_read_traffic(document.get("traffic", ())),
            previous_traffic=_read_traffic(document.get("previous_traffic", ())),
            **{key: _text(document[key]) for key in texts},
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        return None


def read_outcomes(entries: Sequence[Mapping[str, Any]]) -> tuple[Outcome, ...]:
    """Return one for each model, so that a host has one vote."""
    outcomes = {}
    for entry in entries[:MOST_MODELS]:
        model, workload, status, candidate, provider = (_text(entry[key]) for key in Outcome._fields[:5])
        if model is None or workload is None or status is None or status not in _STATUSES:
            raise ValueError(entry)
        latency = None if entry["latency_ms"] is None else _positive(entry["latency_ms"])
        later = (_text(entry.get(key)) for key in ("settings", "measurement", "error"))
        by_service = bool(entry.get("by_service", True))
        outcomes[model] = Outcome(model, workload, status, candidate, provider, latency, by_service, *later)
    return tuple(outcomes.values())


def _read_traffic(entries: Sequence[Mapping[str, Any]]) -> tuple[Served, ...]:
    served = {}
    for entry in entries[:MOST_MODELS]:
        names = _text(entry["model"]) or "", _text(entry["model_id"]) or ""
        latencies = {size: _positive(each) for size, each in list(entry["latency_ms"].items())[:_MOST_SIZES]}
        runs = max(1, _count(entry["runs"]))
        served[names] = Served(*names, runs, min(runs, _count(entry["errors"])), latencies)
    return tuple(served.values())


def _text(value: object) -> str | None:
    if not isinstance(value, str | None):
        raise TypeError(value)
    return value and value[:300]


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(value)
    return value


def _positive(value: Any) -> float:
    if isinstance(value, bool) or not (math.isfinite(value) and value > 0):
        raise ValueError(value)
    return float(value)
