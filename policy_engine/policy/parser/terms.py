"""Reads the terms of a rule or of `defaults`: `measure`, `require` and `on_failure`."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from policy_engine.errors import Span
from policy_engine.policy.parser import scalars
from policy_engine.policy.parser.nodes import Node, Text
from policy_engine.policy.parser.reader import Reader
from policy_engine.policy.parser.scalars import Field
from policy_engine.types.plan import BUDGET_KEYS, Accuracy, Measure, Require

# The keys of MEASURE, REQUIRE and ACCURACY fill the fields of the same names in types/plan.py.
TERMS = {
    "measure": Field("measure", "How candidates are compared, or false to take the first available one."),
    "require": Field("require", "What a candidate must meet."),
    "on_failure": Field("choice", "What happens when no candidate passes.", ("fallback", "error")),
}
MEASURE = {
    "objective": Field("choice", "What to optimize.", ("latency", "p95", "cpu_time", "memory", "throughput")),
    "concurrency": Field("int", "Simultaneous runs, for throughput.", low=1, high=1024),
    "tolerance": Field("share", "How much more an earlier candidate may cost and still win.", high=10_000),
    "effort": Field("choice", "The time spent and the variants tried.", ("rapid", "normal", "exhaustive")),
    "timeout": Field("duration", "The limit for one trial."),
    "budget": Field("duration", "The limit for the whole decision."),
    "rewrite": Field("bool", "Whether exact rewrites of the model are tried."),
}
REQUIRE = {
    "min_coverage": Field("share", "The least share of nodes off the CPU provider.", high=100),
    "max_partitions": Field("int", "The most pieces that those nodes may form.", low=1),
    "max_latency": Field("duration", "Mean time per feed."),
    "max_p95": Field("duration", "95th percentile per feed."),
    "max_memory": Field("size", "Peak resident memory."),
    "max_startup": Field("duration", "Uncached creation plus the first run."),
    "min_speedup": Field("number", "Against the baseline."),
    "accuracy": Field("accuracy", "How close outputs must be to the reference, or false for no check."),
}
ACCURACY = {
    "atol": Field("number", "Absolute tolerance."),
    "rtol": Field("number", "Tolerance relative to each value's size."),
    "min_cosine": Field("number", "Least cosine similarity of each item, in place of atol and rtol.", high=1),
    "min_agreement": Field("share", "Least share of labels that match, in place of atol and rtol.", high=100),
    "min_rank_correlation": Field(
        "number", "Least Spearman correlation of each batch's scores, in place of atol and rtol.", high=1
    ),
    "ignore_padding": Field("bool", "Whether positions that the attention mask hides may hold anything."),
    "outputs": Field("some_names", "The outputs that the bound is for. The others need only the right form."),
}
INSIDE_TERMS = {"measure": MEASURE, "require": REQUIRE}
_METRIC = Field("number", low=-math.inf)


class Terms(NamedTuple):
    measure: Measure = Measure()
    require: Require = Require()
    on_failure: str = "fallback"
    spans: Mapping[str, Span] = MappingProxyType({})


def read_terms(reader: Reader, fields: Mapping[str, Node], inherited: Terms) -> Terms:
    """`inherited`, with each key that `fields` sets replaced."""
    measure, require, on_failure, _ = inherited
    spans = {key: fields[key].span for key in TERMS if key in fields}
    if not spans:
        return inherited
    if isinstance(node := fields.get("measure"), Text):
        measure = measure._replace(enabled=reader.scalar(node, scalars.boolean) is not False)
    elif node is not None:
        written = reader.declared(node, MEASURE)
        measure = measure._replace(enabled=True, **reader.values(written, MEASURE))
        spans |= {f"measure.{key}": value.span for key, value in written.items()}
    if written := reader.declared(fields.get("require"), REQUIRE, {"accuracy": ACCURACY}):
        require = require._replace(**reader.values(written, REQUIRE))
        if "accuracy" in written:
            require = require._replace(accuracy=read_accuracy(reader, written["accuracy"], require.accuracy))
        spans |= {f"require.{key}": value.span for key, value in written.items()}
    chosen = reader.values(fields, TERMS).get("on_failure")
    return Terms(measure, require, chosen or on_failure, {**inherited.spans, **spans})


def read_accuracy(reader: Reader, node: Node, inherited: Accuracy) -> Accuracy:
    if isinstance(node, Text):
        return inherited._replace(check=reader.scalar(node, scalars.boolean) is not False)
    metrics = dict.fromkeys((metric.key for metric in reader.vocabulary.metrics.values()), _METRIC)
    written = reader.declared(node, ACCURACY | metrics)
    if written.keys() & {"atol", "rtol"}:
        for key in sorted(written.keys() & {*BUDGET_KEYS, *metrics}):
            message = f"{key} cannot be combined with atol or rtol"
            reader.report("conflicting-keys", written[key].span, message, "keep one kind of bound")
        inherited = inherited._replace(
            min_cosine=None, min_agreement=None, min_rank_correlation=None, metrics=()
        )
    if "outputs" in written:
        names = {text.text for text in reader.texts(written["outputs"], allow_empty=False)}
        inherited = inherited._replace(outputs=tuple(sorted(names)))
    limits = dict(inherited.metrics) | reader.values(written, metrics)
    return inherited._replace(
        check=True, metrics=tuple(sorted(limits.items())), **reader.values(written, ACCURACY)
    )
