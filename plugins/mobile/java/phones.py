"""The part of a policy that concerns phones. Pure."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from policy_engine.plugin import Candidate, Condition, Export, FactTest, Rule

PROVIDERS = ("cpu", "nnapi", "qnn", "webgpu", "xnnpack")
_ON_EVERY_PHONE = {"os.name": "android", "ort.package": "onnxruntime-android"}
_MISSING = ("nvidia.", "cuda.", "cudnn.", "ort.cuda")
_ON_NO_PHONE = {
    "gpu.vendor": {"amd", "apple", "intel", "nvidia"},
    "ort.providers": {
        "coreml",
        "cuda",
        "directml",
        "migraphx",
        "mlx",
        "openvino",
        "tensorrt",
        "tensorrt-rtx",
    },
}


class AppDeny(NamedTuple):
    """A deny, with what is left of it on phones."""

    id: str
    match: Condition | bool
    providers: list[str]


class AppRule(NamedTuple):
    """A rule, with what is left of its match and its candidates on phones."""

    rule: Rule
    match: Condition | bool
    candidates: list[Candidate]


class AppPolicy(NamedTuple):
    """The rules and denies that an app gets."""

    rules: list[AppRule]
    denies: list[AppDeny]


def for_phones(request: Export, supplied: Collection[str]) -> AppPolicy:
    """Return what a phone can reach. Nothing is assumed about the facts that the app supplies."""
    rules, denies = [], []
    for rule in request.policy.rules:
        if (match := _on_a_phone(rule.match, supplied)) is not False:
            candidates = [candidate for candidate in request.preferred(rule) if not _foreign(candidate)]
            measure = rule.measure._replace(enabled=rule.measure.enabled and bool(candidates))
            rules.append(AppRule(rule._replace(measure=measure), match, candidates))
        if match is True:
            break
    for deny in request.policy.denies:
        providers = [name.text for name in deny.providers if name.text in PROVIDERS]
        if providers and (match := _on_a_phone(deny.match, supplied)) is not False:
            denies.append(AppDeny(deny.id, match, providers))
    return AppPolicy(rules, denies)


def omissions(request: Export, kept: AppPolicy) -> Iterator[tuple[Any, str]]:
    """Yield the place of each thing that was left out, and a sentence about it."""
    policy, rules = request.policy, {app_rule.rule.id: app_rule for app_rule in kept.rules}
    last = next((app_rule.rule for app_rule in kept.rules if app_rule.match is True), None)
    reason, named = "no phone can match it", set[str]()
    for rule in policy.rules:
        if rule.id not in rules:
            yield rule.span, f"left out the rule {rule.id}: {reason}"
            continue
        if last and rule.id == last.id:
            reason = f"every phone stops at the rule {rule.id}"
        places = {name.text: name.span for name in rule.prefer}
        named |= places.keys()
        for candidate in request.preferred(rule):
            if candidate.name in places and (provider := _foreign(candidate)):
                cause = f"ONNX Runtime for Android has no provider {provider}"
                yield places[candidate.name], f"left {candidate.name} out of the rule {rule.id}: {cause}"
        if not rules[rule.id].candidates:
            fate = "cannot open the model" if rule.on_failure == "error" else "runs on the CPU"
            yield rule.span, f"the rule {rule.id} has no candidate left, so a phone that matches it {fate}"
    named |= {link.name for rule in kept.rules for candidate in rule.candidates for link in candidate.chain}
    for name in (name for name in policy.candidates if name not in named):
        yield policy.candidates[name].span, f"left out the candidate {name}: no rule for phones prefers it"
    denies = {deny.id for deny in kept.denies}
    for deny in policy.denies:
        if deny.id not in denies and deny.span.file != "builtin:known-issues":
            yield deny.span, f"left out the deny {deny.id}: it applies to no phone"


def _foreign(candidate: Candidate) -> str | None:
    return next((link.provider for link in candidate.chain if link.provider not in PROVIDERS), None)


def _on_a_phone(condition: Any, supplied: Collection[str]) -> Condition | bool:
    """Return the answer where every phone gives the same one, or else what is left to ask."""
    if isinstance(condition, FactTest):
        return condition if condition.fact.name in supplied else _answer(condition)
    parts = [_on_a_phone(part, supplied) for part in condition.parts]
    if condition.operator == "not":
        return not parts[0] if isinstance(parts[0], bool) else replace(condition, parts=(parts[0],))
    decisive = condition.operator == "any"
    if decisive in parts:
        return bool(decisive)
    left = tuple(part for part in parts if not isinstance(part, bool))
    return replace(condition, parts=left) if left else not decisive


def _answer(test: FactTest) -> FactTest | bool:
    name, values = test.fact.name, test.value if isinstance(test.value, tuple) else (test.value,)
    if name.startswith(_MISSING):
        return test.operator == "exists" and not test.value
    if test.operator == "exists":
        return bool(test.value) if name in (*_ON_EVERY_PHONE, "android.api_level") else test
    if actual := _ON_EVERY_PHONE.get(name):
        return fnmatchcase(actual, str(test.value)) if test.operator == "glob" else actual in values
    return False if name in _ON_NO_PHONE and _ON_NO_PHONE[name].issuperset(values) else test
