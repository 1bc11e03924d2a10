"""Reads the terms of a rule or of `defaults`: `measure`, `require` and `on_failure`."""

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

from policy_engine.errors import Span
from policy_engine.policy import scalars
from policy_engine.policy.nodes import Node, Text
from policy_engine.policy.plan import Accuracy, Measure, Require
from policy_engine.policy.reader import Reader

Parsers = Mapping[str, Callable[[str], Any]]

TERM_KEYS = ("measure", "require", "on_failure")
_MEASURE: Parsers = {
    "objective": partial(scalars.choice, choices=("latency", "p95", "cpu_time", "memory", "throughput")),
    "concurrency": partial(scalars.integer, low=1, high=1024),
    "tolerance": partial(scalars.share, most_percent=10_000),
    "effort": partial(scalars.choice, choices=("rapid", "normal", "exhaustive")),
    "timeout": scalars.duration,
    "budget": scalars.duration,
}
_REQUIRE: Parsers = {
    "min_coverage": scalars.share,
    "max_partitions": partial(scalars.integer, low=1),
    "max_latency": scalars.duration,
    "max_p95": scalars.duration,
    "max_memory": scalars.size,
    "max_startup": scalars.duration,
    "min_speedup": partial(scalars.number, low=0),
}
_ACCURACY: Parsers = {
    "atol": partial(scalars.number, low=0),
    "rtol": partial(scalars.number, low=0),
    "min_cosine": partial(scalars.number, low=0, high=1),
}


class Terms(NamedTuple):
    measure: Measure = Measure()
    require: Require = Require()
    on_failure: str = "fallback"
    spans: Mapping[str, Span] = MappingProxyType({})


def read_terms(reader: Reader, fields: Mapping[str, Node], inherited: Terms) -> Terms:
    """`inherited`, with each key that `fields` sets replaced."""
    measure, require, on_failure, _ = inherited
    spans = {key: fields[key].span for key in TERM_KEYS if key in fields}
    if not spans:
        return inherited
    if isinstance(node := fields.get("measure"), Text):
        measure = measure._replace(enabled=reader.scalar(node, scalars.boolean) is not False)
    elif node is not None:
        written = reader.fields(node, _MEASURE)
        measure = measure._replace(enabled=True, **_values(reader, written, _MEASURE))
        spans |= {f"measure.{key}": value.span for key, value in written.items()}
    if written := reader.fields(fields.get("require"), (*_REQUIRE, "accuracy")):
        require = require._replace(**_values(reader, written, _REQUIRE))
        if "accuracy" in written:
            require = require._replace(accuracy=read_accuracy(reader, written["accuracy"], require.accuracy))
        spans |= {f"require.{key}": value.span for key, value in written.items()}
    chosen = reader.scalar(fields.get("on_failure"), partial(scalars.choice, choices=("fallback", "error")))
    return Terms(measure, require, chosen or on_failure, {**inherited.spans, **spans})


def read_accuracy(reader: Reader, node: Node, inherited: Accuracy) -> Accuracy:
    if isinstance(node, Text):
        return inherited._replace(check=reader.scalar(node, scalars.boolean) is not False)
    written = reader.fields(node, _ACCURACY)
    if "min_cosine" in written and len(written) > 1:
        message = "min_cosine replaces atol and rtol"
        reader.report("conflicting-keys", written["min_cosine"].span, message, "keep one kind of bound")
    if "atol" in written or "rtol" in written:
        inherited = inherited._replace(min_cosine=None)
    return inherited._replace(check=True, **_values(reader, written, _ACCURACY))


def _values(reader: Reader, written: Mapping[str, Node], parsers: Parsers) -> dict[str, Any]:
    values = {key: reader.scalar(node, parsers[key]) for key, node in written.items() if key in parsers}
    return {key: value for key, value in values.items() if value is not None}
