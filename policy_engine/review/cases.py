"""A policy's test cases, from `NAME.test.yaml` beside `NAME.yaml`, judged by the engine's own planning."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from xml.etree import ElementTree

from policy_engine.errors import PolicyEngineError, PolicyError, Span
from policy_engine.facts.dump import DumpHost
from policy_engine.facts.gather import gather_facts
from policy_engine.policy import limits
from policy_engine.policy.matcher import why_not
from policy_engine.policy.parser import scalars
from policy_engine.policy.parser.facts_file import load_facts, read_facts
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.parser.nodes import Node, Text
from policy_engine.policy.parser.reader import Reader, read_document
from policy_engine.policy.planner import names_in, plan_for
from policy_engine.policy.sources import BUILTIN, builtin_path, locate, resolve_include
from policy_engine.policy.types import Policy, Rule
from policy_engine.registry.hooks import Finding
from policy_engine.registry.plugins import Registry
from policy_engine.review.analysis.finder import Finder
from policy_engine.review.discovery import CASES, SUFFIXES, cases_under, holds_cases, lists_cases
from policy_engine.review.lint.values import check_facts
from policy_engine.types.declarations import CPU, Facts, FactValue, Vocabulary
from policy_engine.types.plan import Candidate, Exclusion, Plan
from policy_engine.types.trial import Status, Trial, winner_of

FALLBACK, ERROR = "fallback", "error"
_EXPECTED = "rule", "candidates", "winner"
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
    """A device, and what the policy should do on it."""

    name: str
    facts: dict[str, FactValue]
    trials: Mapping[str, Mapping[str, Any]]  # figures by candidate
    expected: Mapping[str, tuple[Any, Span]]  # by rule, candidates and winner
    span: Span
    hints: list[Finding]  # of facts that no device can have


class Suite(NamedTuple):
    """A file of cases, with its policy."""

    path: str
    policy: Policy
    cases: list[Case]


class _Names(NamedTuple):
    """What a case may refer to."""

    rules: set[str]
    runners: set[str]
    winners: set[str]


def find_suites(paths: Sequence[str]) -> list[str]:
    """The files of cases for these paths. Each is such a file, a policy or a folder."""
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
        rules = {rule.id.lower() for rule in policy.rules}
        runners = {*policy.candidates, *registry.vocabulary.providers}
        names = _Names(rules, runners, winners={*runners, FALLBACK, ERROR})
        cases = [_case(reader, node, names, registry) for node in reader.items(fields.get("cases"), False)]
    return Suite(path, policy, cases)


def _beside(path: str) -> str:
    names = [path.rsplit(".", 2)[0] + suffix for suffix in SUFFIXES]
    return next(filter(os.path.exists, names), names[0])


def _case(reader: Reader, node: Node, names: _Names, registry: Registry) -> Case:
    keys = "name", "facts", "dump", "trials", "expect"
    fields = reader.fields(node, keys, required=("name", "expect"), inner={"expect": _EXPECTED})
    trials = {}
    for name, (key, entry) in reader.entries(fields.get("trials")).items():
        _known(reader, "candidate", key, names.runners)
        figures = reader.fields(entry, _FIGURES)
        trials[name] = {figure: reader.scalar(value, _FIGURES[figure]) for figure, value in figures.items()}
    expect = reader.fields(fields.get("expect"), _EXPECTED)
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
        expected["rule"] = _known(reader, "rule", reader.text(rule), names.rules)
    if "candidates" in expect:
        listed = reader.texts(expect["candidates"])
        expected["candidates"] = [_known(reader, "candidate", text, names.runners) for text in listed]
    if "winner" in expect:
        expected["winner"] = _known(reader, "candidate", reader.text(expect["winner"]), names.winners)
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


class Result(NamedTuple):
    """How one case ended."""

    name: str
    rule: str | None
    failures: list[Finding]


def run_suite(suite: Suite, vocabulary: Vocabulary) -> list[Result]:
    policy = suite.policy
    rules = Finder([rule.match for rule in policy.rules])
    denies = Finder([deny.match for deny in policy.denies])
    by_id = {rule.id.lower(): rule for rule in policy.rules}

    def plan(facts: Facts) -> Plan:
        rule = next((policy.rules[position] for position in rules.matching(facts)), None)
        holding = tuple(policy.denies[position] for position in denies.matching(facts))
        return plan_for(policy._replace(denies=holding), rule, facts, vocabulary)

    return [_run(case, plan(case.facts), by_id, vocabulary) for case in suite.cases]


def unreached(policy: Policy, results: Sequence[Result]) -> tuple[list[Rule], int]:
    """The rules that no case gets, and how many there are in all. Shipped ones have cases of their own."""
    own = [
        known
        for known in policy.rules
        if known.span.file == policy.root or not known.span.file.startswith(BUILTIN)
    ]
    reached = {result.rule for result in results}
    return [rule for rule in own if rule.id not in reached], len(own)


def to_junit(results: Mapping[str, Sequence[Result]]) -> str:
    root = ElementTree.Element("testsuites")
    for path, cases in results.items():
        counts = {"tests": str(len(cases)), "failures": str(sum(bool(case.failures) for case in cases))}
        suite = ElementTree.SubElement(root, "testsuite", counts, name=xml_text(path))
        for case in cases:
            element = ElementTree.SubElement(
                suite, "testcase", classname=xml_text(path), name=xml_text(case.name)
            )
            if case.failures:
                message = xml_text("; ".join(failure.message for failure in case.failures))
                details = "\n".join(failure.help or "" for failure in case.failures)
                ElementTree.SubElement(element, "failure", message=message).text = xml_text(details)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def xml_text(text: str) -> str:
    """Return the text without the characters that XML cannot hold."""
    return re.sub("[^\t\n -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]", "\ufffd", text)


def _run(case: Case, plan: Plan, rules: Mapping[str, Rule], vocabulary: Vocabulary) -> Result:
    failures = []
    wanted, span = case.expected.get("rule", (None, None))
    if span and wanted != (plan.rule and plan.rule.lower()):  # all else would only follow from this
        missed = why_not(rules[wanted].match, case.facts) if wanted else ""
        message = f"{case.name}: expected rule {_show(wanted)}, got {_show(plan.rule)}"
        why = missed or "the first rule that matches wins"
        return Result(case.name, plan.rule, [Finding("case-failed", message, why, "error", span)])
    if strays := case.trials.keys() - names_in(plan) - {CPU}:
        message = (
            f"{case.name}: it has figures for {', '.join(sorted(strays))}, which this device does not try"
        )
        tried = f"rule {plan.rule} tries" if plan.rule else "no rule matches, so it tries"
        help = f"{tried} {_show([candidate.name for candidate in plan.candidates])}"
        failures.append(Finding("case-failed", message, help, "error", case.span))
    for key, (wanted, span) in case.expected.items():
        got: Any
        if key == "rule":
            continue
        if key == "candidates":
            got = [candidate.name for candidate in plan.candidates]
            why = "; ".join(f"{exclusion.candidate}: {exclusion.reason}" for exclusion in plan.excluded)
        else:
            got, why = _winner(plan, case, vocabulary)
        if got != wanted:
            message = f"{case.name}: expected {key} {_show(wanted)}, got {_show(got)}"
            failures.append(Finding("case-failed", message, why or None, "error", span))
    return Result(case.name, plan.rule, failures)


def _show(value: object) -> str:
    return f"[{', '.join(value)}]" if isinstance(value, list) else str(value or "none")


def _winner(plan: Plan, case: Case, vocabulary: Vocabulary) -> tuple[str, str]:
    trials: Sequence[Trial] = [_trial(candidate, plan, case, vocabulary) for candidate in plan.candidates]
    trials = limits.pick_winner(trials, plan.measure)
    winner = winner_of(trials)
    otherwise = ERROR if plan.on_failure == ERROR or plan.cpu_denied is not None else FALLBACK
    outcomes: list[Exclusion | Trial] = [*plan.excluded, *trials]
    why = [f"{outcome.candidate}: {outcome.status} ({outcome.reason})" for outcome in outcomes]
    return winner.candidate if winner else otherwise, "; ".join(why)


def _trial(candidate: Candidate, plan: Plan, case: Case, vocabulary: Vocabulary) -> Trial:
    figures = case.trials.get(candidate.name, {})
    if "status" in figures:
        return Trial.untried(candidate, Status(figures["status"]), "as the case says")
    if not plan.measure.enabled and candidate.is_lossy:
        return Trial.untried(candidate, Status.SKIPPED, "another model has to be measured")
    if not plan.measure.enabled:
        return Trial.untried(candidate, Status.CHOSEN, "not measured")
    if not figures:
        return Trial.untried(candidate, Status.UNAVAILABLE, "the case gives no figures for it")
    trial = replace(
        Trial.untried(candidate, Status.PASSED),
        coverage=figures.get("coverage"),
        partitions=figures.get("partitions"),
    )
    exempt = candidate.provider == CPU or (
        vocabulary.providers[candidate.provider].on_cpu and trial.coverage != 0
    )
    if not exempt and (fault := limits.coverage_fault(trial, plan.require)):
        return replace(trial, status=Status.LOW_COVERAGE, reason=fault)
    objective = plan.measure.objective.replace("throughput", "latency")
    baseline = case.trials.get(CPU, {}).get("latency")
    if objective not in figures or (plan.require.min_speedup and not (baseline and "latency" in figures)):
        wanted = (
            f"`{objective}` of {candidate.name}"
            if objective not in figures
            else f"`latency` of {CPU if 'latency' in figures else candidate.name}, for min_speedup"
        )
        message = f"rule {plan.rule} cannot be judged without the {wanted}"
        raise PolicyError(message, "add that figure to the case's `trials`", case.span)
    times = {f"{name}_ms": figures[name] * 1e3 for name in ("latency", "p95", "startup") if name in figures}
    trial = replace(
        trial,
        cost=figures[objective] or 1,
        speedup=baseline / figures["latency"] if baseline and "latency" in figures else None,
        memory_bytes=figures.get("memory"),
        **times,
    )
    fault = limits.limit_fault(trial, plan.require)
    return replace(trial, status=Status.OVER_LIMIT, reason=fault) if fault else trial
