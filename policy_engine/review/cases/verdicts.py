"""Judges a policy's test cases with the engine's own planning and choosing. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from xml.etree import ElementTree

from policy_engine.errors import PolicyError
from policy_engine.policy import limits
from policy_engine.policy.matcher import why_not
from policy_engine.policy.planner import make_plan
from policy_engine.policy.sources import BUILTIN
from policy_engine.policy.types import Policy, Rule
from policy_engine.registry.checks import Finding
from policy_engine.review.cases.reader import ERROR, FALLBACK, Case, Suite
from policy_engine.types.declarations import CPU, Vocabulary
from policy_engine.types.plan import Candidate, Exclusion, Plan
from policy_engine.types.trial import Status, Trial, winner_of


class Result(NamedTuple):
    name: str
    rule: str | None
    failures: list[Finding]


def run_suite(suite: Suite, vocabulary: Vocabulary) -> list[Result]:
    return [_run(case, suite.policy, vocabulary) for case in suite.cases]


def unreached(policy: Policy, results: Sequence[Result]) -> tuple[list[Rule], int]:
    """The rules that no case gets, and how many there are in all. Shipped ones have cases of their own."""
    own = [
        each
        for each in policy.rules
        if each.span.file == policy.root or not each.span.file.startswith(BUILTIN)
    ]
    reached = {result.rule for result in results}
    return [rule for rule in own if rule.id not in reached], len(own)


def to_junit(results: Mapping[str, Sequence[Result]]) -> str:
    root = ElementTree.Element("testsuites")
    for path, cases in results.items():
        counts = {"tests": str(len(cases)), "failures": str(sum(bool(case.failures) for case in cases))}
        suite = ElementTree.SubElement(root, "testsuite", counts, name=_xml_text(path))
        for case in cases:
            element = ElementTree.SubElement(
                suite, "testcase", classname=_xml_text(path), name=_xml_text(case.name)
            )
            if case.failures:
                message = _xml_text("; ".join(each.message for each in case.failures))
                details = "\n".join(each.help or "" for each in case.failures)
                ElementTree.SubElement(element, "failure", message=message).text = _xml_text(details)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _xml_text(text: str) -> str:
    return re.sub("[^\t\n -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]", "\ufffd", text)


def _run(case: Case, policy: Policy, vocabulary: Vocabulary) -> Result:
    plan, failures = make_plan(policy, case.facts, vocabulary), []
    wanted, span = case.expected.get("rule", (None, None))
    if span and wanted != (plan.rule and plan.rule.lower()):  # all else would only follow from this
        missed = (why_not(rule.match, case.facts) for rule in policy.rules if rule.id.lower() == wanted)
        message = f"{case.name}: expected rule {_show(wanted)}, got {_show(plan.rule)}"
        why = next(missed, None) or "the first rule that matches wins"
        return Result(case.name, plan.rule, [Finding("case-failed", message, why, "error", span)])
    if strays := case.trials.keys() - {
        CPU,
        *(each.name for each in plan.candidates),
        *(each.candidate for each in plan.excluded),
    }:
        message = (
            f"{case.name}: it has figures for {', '.join(sorted(strays))}, which this device does not try"
        )
        tried = f"rule {plan.rule} tries" if plan.rule else "no rule matches, so it tries"
        help = f"{tried} {_show([each.name for each in plan.candidates])}"
        failures.append(Finding("case-failed", message, help, "error", case.span))
    for key, (wanted, span) in case.expected.items():
        got: Any
        if key == "rule":
            continue
        if key == "candidates":
            got = [candidate.name for candidate in plan.candidates]
            why = "; ".join(f"{each.candidate}: {each.reason}" for each in plan.excluded)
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
    why = [f"{each.candidate}: {each.status} ({each.reason})" for each in outcomes]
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
