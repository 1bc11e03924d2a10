"""What the Java runtime can enforce. Anything else is refused, with its line."""

from collections.abc import Collection, Iterator
from typing import Any

from policy_engine import PolicyError
from policy_engine.plugin import Candidate, Condition, Export, FactTest, Rule

from .phones import AppPolicy, AppRule

_READ = (
    *("android.api_level", "android.fingerprint", "device.manufacturer", "device.model", "nnapi.accelerated"),
    *("os.name", "os.version", "soc.vendor", "soc.model", "memory.limit"),
    *("cpu.arch", "cpu.cores", "cpu.count", "cpu.features", "cpu.usable"),
    *("ort.package", "ort.providers", "ort.version"),
)
_WHOLE_MODEL = "session.disable_cpu_ep_fallback"
_UNSET_ATTRIBUTES = ("enable_mem_reuse", "execution_order", "use_deterministic_compute")


def readable(request: Export, supplied: Collection[str]) -> dict[str, list[str]]:
    """Return the facts that the app can read, by their type."""
    names: dict[str, list[str]] = {"text": sorted(name for name in supplied if name.startswith("label."))}
    for name, fact in sorted(request.vocabulary.facts.items()):
        if name in _READ or name in supplied:
            names.setdefault(fact.type, []).append(name)
    return names


def refuse_what_java_cannot_enforce(request: Export, policy: AppPolicy, supplied: Collection[str]) -> None:
    has_model = request.model is not None
    conditions = [rule.match for rule in policy.rules] + [deny.match for deny in policy.denies]
    faults = [fault for match in conditions for fault in _unknown_facts(match, supplied, has_model)]
    faults += (fault for rule in policy.rules for fault in _in_rule(rule, request))
    if faults:
        distinct = {(fault.span, fault.message): fault for fault in faults}
        first, *others = sorted(distinct.values(), key=lambda fault: fault.span or ())
        also = [
            f"{fault.span.file}:{fault.span.line}: {fault.message}" for fault in others[:19] if fault.span
        ]
        help = "\n".join([first.help or "", "also:", *also]) if also else first.help
        raise PolicyError(first.message, help, first.span)


def coverage_warnings(request: Export, policy: AppPolicy, is_update: bool) -> Iterator[tuple[Any, str]]:
    """Yield a place and a warning for each candidate that coverage limits miss, or always rule out."""
    for rule, _, candidates in policy.rules:
        limit = rule.spans.get("require.min_coverage") or rule.spans.get("require.max_partitions")
        has_limit = rule.require.min_coverage > 0 or rule.require.max_partitions is not None
        for candidate in candidates if rule.measure.enabled else ():
            provider, span = request.vocabulary.providers[candidate.provider], limit or rule.span
            if candidate.provider == "cpu" or provider.on_cpu:
                continue
            if provider.estimate and request.model:
                found = provider.estimate(request.model, candidate, {})  # on the newest phone
                yield from ((span, message) for message in _ruled_out(candidate, rule, found))
            elif not has_limit or candidate.config.get(_WHOLE_MODEL) == "1":
                continue
            elif provider.estimate is None:
                cause = f"coverage limits do not hold for {candidate.name}: {provider.name} has no estimate"
                yield span, f"{cause}. To demand the whole model, set {_WHOLE_MODEL} in a candidate's config"
            elif is_update:
                name = candidate.name
                message = f"without --model, coverage limits hold for {name} only if the app was exported"
                yield span, f"{message} with --model, and {name} has not changed since"
            else:
                yield span, "Java cannot see node placement, so coverage limits hold only with --model"


def _ruled_out(candidate: Candidate, rule: Rule, estimate: Any) -> Iterator[str]:
    """As checkCoverage in Candidate.java decides."""
    least, most = rule.require.min_coverage, rule.require.max_partitions
    if not estimate.taken or estimate.coverage < least:
        cause = f"it takes {estimate.coverage:.0%} of the nodes"
    elif most is not None and estimate.partitions > most:
        cause = f"it needs {estimate.partitions} partitions, and max_partitions is {most}"
    else:
        return
    yield f"the app will not try {candidate.name}: by an estimate, {cause}. lint --model names the cause"


def _tests_in(condition: Condition | bool) -> list[FactTest]:
    if isinstance(condition, FactTest):
        return [condition]
    return (
        [] if isinstance(condition, bool) else [test for part in condition.parts for test in _tests_in(part)]
    )


def _unknown_facts(
    condition: Condition | bool, supplied: Collection[str], has_model: bool
) -> Iterator[PolicyError]:
    for test in _tests_in(condition):
        name, of_model = test.fact.name, test.fact.name.startswith("model.")
        if not (name in _READ or name in supplied or name.startswith("label.") or (of_model and has_model)):
            help = (
                "export with --model"
                if of_model
                else f"if the app's Device gives it, export with --set facts={name}\n"
                "if this is not meant for phones, add `not: {os.name: android}` to the match"
            )
            yield PolicyError(f"an app cannot read the fact {name}", help, test.span)


def _in_rule(kept: AppRule, request: Export) -> Iterator[PolicyError]:
    rule = kept.rule
    if rule.measure.enabled and rule.measure.objective not in ("latency", "p95"):
        message = f"Java cannot measure the objective {rule.measure.objective}"
        yield PolicyError(message, "use latency or p95", rule.spans["measure.objective"])
    if rule.measure.enabled and rule.require.max_memory is not None:
        message = "Java cannot enforce max_memory, since trials share the app's process"
        yield PolicyError(message, "match memory.limit instead", rule.spans["require.max_memory"])
    if rule.measure.enabled and rule.measure.rewrite and "measure.rewrite" in rule.spans:
        yield PolicyError("Java cannot rewrite a model", "leave it out", rule.spans["measure.rewrite"])
    if rule.measure.enabled:
        yield from _in_bound(rule.require.accuracy, rule.spans.get("require.accuracy"))
    for candidate in kept.candidates:
        if candidate.name in request.policy.candidates:
            yield from _in_candidate(request, candidate.name)


def _in_candidate(request: Export, candidate: str) -> Iterator[PolicyError]:
    definition = request.policy.candidates[candidate]
    for key in ("transform", "model"):
        if getattr(definition.candidate, key):
            message = f"Java runs only the model that it is given, so it cannot honour `{key}`"
            yield PolicyError(message, "give the app that model instead", definition.spans[key])
    yield from _in_bound(definition.candidate.accuracy, definition.spans.get("accuracy"))
    for name, value in definition.candidate.session.items():
        if name in _UNSET_ATTRIBUTES or (name, value) == ("graph_optimization_level", "layout"):
            message = f"ONNX Runtime 1.17's Java API cannot set {name} to {str(value).lower()}"
            yield PolicyError(message, "leave it out", definition.spans[f"session.{name}"])


def _in_bound(bound: Any, span: Any) -> Iterator[PolicyError]:
    for key in bound.budget_keys if bound and bound.check else ():
        if key != "min_cosine":
            yield PolicyError(f"Java cannot enforce {key}", "use min_cosine", span)
    if bound and bound.check and bound.ignore_padding:
        yield PolicyError("Java cannot ignore padding", "leave it out", span)
    if bound and bound.check and bound.outputs:
        yield PolicyError("Java cannot limit a bound to some `outputs`", "leave it out", span)
