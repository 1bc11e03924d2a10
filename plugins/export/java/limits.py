"""What the Java runtime can enforce. Anything else is refused, with its line."""

from collections.abc import Collection, Iterator

from policy_engine import log
from policy_engine.errors import PolicyError
from policy_engine.policy.types import AUTO, Condition, Definition, Deny, Policy, Rule
from policy_engine.policy.usage import tests_in

PROVIDERS = ("cpu", "nnapi", "qnn", "webgpu", "xnnpack")
_READ = (
    *("android.api_level", "android.fingerprint", "device.manufacturer", "device.model", "nnapi.accelerated"),
    *("os.name", "os.version", "soc.vendor", "soc.model", "memory.limit"),
    *("cpu.arch", "cpu.cores", "cpu.count", "cpu.features", "cpu.usable"),
)
_ALSO_FINE = ("label.", "ort.", "nvidia.", "cuda.", "cudnn.")  # given by the app or ORT, or on no phone
_UNSET_ATTRIBUTES = ("enable_mem_reuse", "execution_order", "use_deterministic_compute")


def refuse_what_java_cannot_enforce(policy: Policy, supplied: Collection[str], has_model: bool) -> None:
    conditions = [rule.match for rule in policy.rules] + [deny.match for deny in relevant_denies(policy)]
    faults = [fault for each in conditions for fault in _unknown_facts(each, supplied, has_model)]
    faults += (fault for rule in policy.rules for fault in _in_rule(rule, policy))
    if faults:
        faults = sorted(
            {(each.span, each.message): each for each in faults}.values(), key=lambda each: each.span or ()
        )
        others = "".join(
            f"\n{each.span.file}:{each.span.line}: {each.message}" for each in faults[1:20] if each.span
        )
        raise PolicyError(
            faults[0].message, (faults[0].help or "") + ("\nalso:" + others) * bool(others), faults[0].span
        )
    limits = [
        span
        for rule in policy.rules
        for key, span in rule.spans.items()
        if key.endswith(("coverage", "partitions"))
    ]
    if limits and not has_model:
        place = f"{limits[0].file}:{limits[0].line}"
        log.warn(f"{place}: Java cannot see node placement, so coverage limits hold only with --model")


def relevant_denies(policy: Policy) -> list[Deny]:
    return [deny for deny in policy.denies if any(name.text in PROVIDERS for name in deny.providers)]


def _unknown_facts(condition: Condition, supplied: Collection[str], has_model: bool) -> Iterator[PolicyError]:
    for test in tests_in(condition):
        name, of_model = test.fact.name, test.fact.name.startswith("model.")
        if not (name in _READ or name in supplied or name.startswith(_ALSO_FINE) or (of_model and has_model)):
            help = (
                "export with --model"
                if of_model
                else f"if the app's Device gives it, export with --set facts={name}"
            )
            yield PolicyError(f"an app cannot read the fact {name}", help, test.span)


def _in_rule(rule: Rule, policy: Policy) -> Iterator[PolicyError]:
    if rule.measure.enabled and rule.measure.objective not in ("latency", "p95"):
        message = f"Java cannot measure the objective {rule.measure.objective}"
        yield PolicyError(message, "use latency or p95", rule.spans["measure.objective"])
    if rule.measure.enabled and rule.require.max_memory is not None:
        message = "Java cannot enforce max_memory, since trials share the app's process"
        yield PolicyError(message, "match memory.limit instead", rule.spans["require.max_memory"])
    for name in rule.prefer:
        definition = policy.candidates.get(name.text)
        providers = [link.provider for link in definition.candidate.chain] if definition else [name.text]
        for provider in set(providers) - {*PROVIDERS, AUTO}:
            help = f"keep the rules for phones in a file of their own, with {', '.join(PROVIDERS)}"
            yield PolicyError(f"ONNX Runtime for Android has no provider {provider}", help, name.span)
        if definition:
            yield from _in_candidate(definition)


def _in_candidate(definition: Definition) -> Iterator[PolicyError]:
    for name, value in definition.candidate.session.items():
        if name in _UNSET_ATTRIBUTES or (name, value) == ("graph_optimization_level", "layout"):
            message = f"ONNX Runtime 1.17's Java API cannot set {name} to {str(value).lower()}"
            yield PolicyError(message, "leave it out", definition.spans[f"session.{name}"])
