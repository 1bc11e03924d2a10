"""Reads a policy's test cases, from `NAME.test.yaml` beside `NAME.yaml`."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from policy_engine.errors import PolicyEngineError, PolicyError, Span
from policy_engine.facts.dump import DumpHost
from policy_engine.facts.gather import gather_facts
from policy_engine.policy.parser import scalars
from policy_engine.policy.parser.facts_file import load_facts, read_facts
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.parser.nodes import Node, Text
from policy_engine.policy.parser.reader import Reader, read_document
from policy_engine.policy.sources import BUILTIN, builtin_path, locate, resolve_include
from policy_engine.policy.types import Policy
from policy_engine.registry.checks import Finding
from policy_engine.registry.plugins import Registry
from policy_engine.review.discovery import CASES, SUFFIXES, cases_under, holds_cases, lists_cases
from policy_engine.review.lint.values import check_facts
from policy_engine.types.declarations import FactValue

FALLBACK, ERROR = "fallback", "error"
_FIGURES: Mapping[str, Callable[[str], Any]] = {
    **dict.fromkeys(("latency", "p95", "cpu_time", "startup"), scalars.duration),
    "memory": scalars.size,
    "coverage": scalars.share,
    "partitions": partial(scalars.integer, low=0),
    "status": partial(
        scalars.choice, choices=("unavailable", "failed", "crashed", "timed_out", "wrong_output")
    ),
}


class Case(NamedTuple):
    name: str
    facts: dict[str, FactValue]
    trials: Mapping[str, Mapping[str, Any]]  # figures by candidate
    expected: Mapping[str, tuple[Any, Span]]  # by rule, candidates and winner
    span: Span
    hints: list[Finding]  # of facts that no device can have


class Suite(NamedTuple):
    path: str
    policy: Policy
    cases: list[Case]


def find_suites(paths: Sequence[str]) -> list[str]:
    """Each path is a file of cases, a policy or a folder."""
    found: list[str] = []
    for path in paths:
        stem = os.path.splitext(builtin_path(path.lower()) if path.lower().startswith(BUILTIN) else path)[0]
        beside = [stem + suffix for suffix in CASES if os.path.isfile(stem + suffix)]
        if os.path.isdir(path):
            suites = cases_under(path) or beside
        else:
            suites = [path] if holds_cases(path) or lists_cases(locate(path)) else beside
        if not suites:
            raise PolicyError(
                f"there are no cases for {path}", "keep them in NAME.test.yaml beside NAME.yaml"
            )
        found += suites
    return list(dict.fromkeys(map(locate, found)))


def load_suite(path: str, registry: Registry) -> Suite:
    with read_document(path, registry.vocabulary) as (reader, root):
        fields = reader.fields(root, ("version", "policy", "cases"), required=("version", "cases"))
        reader.scalar(fields.get("version"), partial(scalars.integer, low=1, high=1))
        written = reader.text(fields.get("policy"))
        if not written and not holds_cases(path):
            raise PolicyError(
                f"the cases in {path} name no policy", "add a line such as `policy: policy.yaml`"
            )
        policy = load_policy(
            resolve_include(path, written.text) if written else _beside(path), registry.vocabulary
        )
        cases = [_case(reader, node, policy, registry) for node in reader.items(fields.get("cases"), False)]
    return Suite(path, policy, cases)


def _beside(path: str) -> str:
    names = [path.rsplit(".", 2)[0] + suffix for suffix in SUFFIXES]
    return next(filter(os.path.exists, names), names[0])


def _case(reader: Reader, node: Node, policy: Policy, registry: Registry) -> Case:
    fields = reader.fields(node, ("name", "facts", "dump", "trials", "expect"), required=("name", "expect"))
    runners = {*policy.candidates, *reader.vocabulary.providers}
    trials = {}
    for name, (key, entry) in reader.entries(fields.get("trials")).items():
        _known(reader, "candidate", key, runners)
        figures = reader.fields(entry, _FIGURES)
        trials[name] = {figure: reader.scalar(value, _FIGURES[figure]) for figure, value in figures.items()}
    expect = reader.fields(fields.get("expect"), ("rule", "candidates", "winner"))
    if "expect" in fields and not reader.entries(fields["expect"]):
        reader.report(
            "missing-key",
            fields["expect"].span,
            "this case expects nothing",
            "add `rule`, `candidates` or `winner`",
        )
    expected: dict[str, Any] = {}
    if isinstance(rule := expect.get("rule"), Text) and rule.is_null:
        expected["rule"] = None
    elif rule is not None:
        expected["rule"] = _known(
            reader, "rule", reader.text(rule), {each.id.lower() for each in policy.rules}
        )
    if "candidates" in expect:
        listed = reader.texts(expect["candidates"])
        expected["candidates"] = [_known(reader, "candidate", each, runners) for each in listed]
    if "winner" in expect:
        expected["winner"] = _known(
            reader, "candidate", reader.text(expect["winner"]), {*runners, FALLBACK, ERROR}
        )
    name = reader.scalar(fields.get("name"), str) or ""
    placed = {key: (value, expect[key].span) for key, value in expected.items()}
    dumped, written_facts = (_facts(reader, key, fields.get(key), registry) for key in ("dump", "facts"))
    hints = list(check_facts(written_facts, reader.vocabulary, fields.get("facts", node)))
    return Case(name, dumped | written_facts, trials, placed, node.span, hints)


def _known(reader: Reader, kind: str, text: Text | None, names: set[str]) -> str:
    if text and text.text.lower() not in names:
        reader.unknown(kind, text.text, text.span, names)
    return text.text.lower() if text else ""


def _facts(reader: Reader, key: str, node: Node | None, registry: Registry) -> dict[str, FactValue]:
    if node is not None and key == "facts" and not isinstance(node, Text):
        return read_facts(reader, node)
    if (text := reader.text(node)) is None:
        return {}
    path = resolve_include(text.span.file, text.text)
    try:
        if key == "dump":
            return gather_facts(registry, DumpHost(path)).facts
        return load_facts(path, reader.vocabulary)
    except PolicyEngineError as error:
        raise PolicyError(error.message, error.help, error.span or text.span) from None
