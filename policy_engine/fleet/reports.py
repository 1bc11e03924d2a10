"""What a host says about itself. Whoever reads a report cannot trust it. Pure."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from policy_engine.fleet.manifest import sha256
from policy_engine.policy.declarations import Fact, Facts, Vocabulary
from policy_engine.policy.values import coerce_fact, facts_to_json

FORMAT = 1
SUFFIX = ".report.json"
MAX_BYTES = 64 * 2**10
MOST_MODELS = 50
_IDENTIFYING = r"serial|uuid|imei|hostname|(^|[._])(mac|ip)($|[._])"
_STATUSES = ("passed", "fallback", "failed")


class Outcome(NamedTuple):
    model: str
    workload: str  # a digest of the model, its shapes and its threads; only like ones are compared
    status: str
    candidate: str | None = None
    provider: str | None = None
    latency_ms: float | None = None


class Report(NamedTuple):
    time: float
    facts: Facts
    release: str | None  # in force
    decisions: tuple[Outcome, ...] = ()
    adopting: str | None = None  # it is about to try this one
    refused: str | None = None  # it tried this one, and kept its own
    cause: str | None = None
    previous_release: str | None = None
    previous_decisions: tuple[Outcome, ...] = ()


def file_name(host_id: str) -> str:
    return sha256(host_id.encode(errors="replace"))[:32] + SUFFIX


def to_bytes(report: Report) -> bytes:
    facts = {name: value for name, value in report.facts.items() if not re.search(_IDENTIFYING, name)}
    document = {"version": FORMAT, **report._asdict(), "facts": facts_to_json(facts)}
    for key in ("decisions", "previous_decisions"):
        document[key] = [each._asdict() for each in getattr(report, key)[:MOST_MODELS]]
    return json.dumps(document).encode()


def parse_report(data: bytes | None, vocabulary: Vocabulary) -> Report | None:
    """None where it is malformed. Facts that the plugins here do not declare are left out."""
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
            **{key: _text(document[key]) for key in texts},
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        return None


def read_outcomes(entries: Sequence[Mapping[str, Any]]) -> tuple[Outcome, ...]:
    """One for each model, so that a host has one vote."""
    outcomes = {}
    for entry in entries[:MOST_MODELS]:
        texts = [_text(entry[key]) for key in Outcome._fields[:-1]]
        model, workload, status, candidate, provider = texts
        if model is None or workload is None or status not in _STATUSES:
            raise ValueError(entry)
        latency = None if entry["latency_ms"] is None else _positive(entry["latency_ms"])
        outcomes[model] = Outcome(model, workload, str(status), candidate, provider, latency)
    return tuple(outcomes.values())


def _text(value: object) -> str | None:
    if not isinstance(value, str | None):
        raise TypeError(value)
    return value and value[:300]


def _positive(value: Any) -> float:
    if isinstance(value, bool) or not (math.isfinite(value) and value > 0):
        raise ValueError(value)
    return float(value)
