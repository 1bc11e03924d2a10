"""Writes a policy as Rules.java. Its text appears only in string literals, and never in names or comments."""

import fnmatch
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from policy_engine.cache.digests import digest
from policy_engine.plugin import Export
from policy_engine.policy.declarations import CPU, FactValue
from policy_engine.policy.plan import Accuracy, Candidate
from policy_engine.policy.planning import preferred
from policy_engine.policy.requirements import requirement, with_benefit_of_doubt
from policy_engine.policy.types import AllOf, Condition, FactTest, Not, Rule
from policy_engine.runtime.options import spell_options

from .limits import PROVIDERS, relevant_denies

_STATEMENTS_A_METHOD = 40  # a method holds 64 KB of bytecode at most
_ESTIMATED_LEVELS = range(26, 31)  # as in Candidate.java
_HEAD = """/** Written by `ort-policy export`. Change the policy and export again; do not edit. */
final class Rules {
  private Rules() {}
"""


def write_rules(request: Export) -> str:
    statements = _statements(request)
    methods: list[str] = []
    while chunk := list(islice(statements, _STATEMENTS_A_METHOD)):
        body = "".join(f"    policy.{statement};\n" for statement in chunk)
        methods.append(f"\n  private static void part{len(methods)}(Policy policy) {{\n{body}  }}\n")
    calls = "".join(f"    part{index}(policy);\n" for index in range(len(methods)))
    body = f'    Policy policy = new Policy("{digest(methods)}");\n{calls}    return policy;\n'
    load = f"\n  static Policy load() {{\n{body}  }}\n"
    return f"{_HEAD}{load}{''.join(methods)}}}\n"


def _statements(request: Export) -> Iterator[str]:
    policy, vocabulary = request.policy, request.vocabulary
    if request.model:
        yield f"model({_text(_checksum(request.model))})"
    for name, value in sorted(request.model_facts.items()):
        yield f"fact({_text(name)}, {_text(_fact_text(value))})"
    for name in (name for name in PROVIDERS if name in vocabulary.providers):
        needs = requirement(vocabulary.providers[name], vocabulary)
        yield f"provider({_text(name)}, {_match(needs)}, {_match(with_benefit_of_doubt(needs))})"
    wanted = [
        [each for each in preferred(policy, rule, vocabulary) if each.provider in PROVIDERS]
        for rule in policy.rules
    ]
    for candidate in {each.name: each for each in sum(wanted, [Candidate(CPU, CPU)])}.values():
        yield "".join(_candidate(candidate, request))
    for rule, candidates in zip(policy.rules, wanted, strict=True):
        yield "".join(_rule(rule, candidates))
    for deny in relevant_denies(policy):
        names = [name.text for name in deny.providers if name.text in PROVIDERS]
        yield f"deny({_text(deny.id)}, {_match(deny.match)}, {_texts(names)})"


def _checksum(model: str) -> str:
    """As in OrtPolicy.java."""
    data = Path(model).read_bytes()
    return f"{len(data)}:{zlib.crc32(data)}"


def _candidate(candidate: Candidate, request: Export) -> Iterator[str]:
    providers, step = request.vocabulary.providers, "\n        ."
    yield f"candidate({_text(candidate.name)})"
    session = dict(candidate.session)
    for link in candidate.chain:
        options = spell_options(providers[link.provider], link.options, from_wheel=False)
        yield f"{step}provider({_texts([link.provider, *link.flags])})"
        yield from _entries(f"{step}option", options)
        session = {**providers[link.provider].session, **session}
    yield from _entries(f"{step}session", {name: _fact_text(value) for name, value in session.items()})
    yield from _entries(f"{step}config", candidate.config)
    if candidate.accuracy:
        yield f"{step}accuracy({_accuracy(candidate.accuracy)})"
    if request.model and (estimate := providers[candidate.provider].estimate):
        for level in _ESTIMATED_LEVELS:
            found = estimate(request.model, candidate, {"android.api_level": level})
            yield f"{step}estimate({level}, {found.coverage!r}, {found.partitions})"


def _rule(rule: Rule, candidates: list[Candidate]) -> Iterator[str]:
    measure, require, step = rule.measure, rule.require, "\n        ."
    yield f"rule({_text(rule.id)}, {_match(rule.match)})"
    yield f"{step}prefer({_texts(each.name for each in candidates)})"
    if measure.enabled:
        figures = f"{measure.tolerance!r}, {measure.timeout!r}, {measure.budget!r}"
        yield f"{step}measure({_texts([measure.objective, measure.effort])}, {figures})"
        yield f"{step}accuracy({_accuracy(require.accuracy)})"
        for name, limit in require._asdict().items():
            if limit is not None and name != "accuracy":
                yield f"{step}limit({_text(name)}, {float(limit)!r})"
    if rule.on_failure == "error":
        yield f"{step}withoutFallback()"


def _accuracy(bound: Accuracy) -> str:
    if not bound.check:
        return "Accuracy.UNCHECKED"
    if bound.min_cosine is not None:
        return f"Accuracy.cosine({bound.min_cosine!r}, {bound.atol!r})"
    return f"Accuracy.within({bound.atol!r}, {bound.rtol!r})"


def _match(condition: Condition) -> str:
    if isinstance(condition, FactTest):
        return _test(condition)
    if isinstance(condition, Not):
        return f"Match.not({_match(condition.part)})"
    return (
        f"Match.{'all' if isinstance(condition, AllOf) else 'any'}({', '.join(map(_match, condition.parts))})"
    )


def _test(test: FactTest) -> str:
    fact, values = test.fact, test.value if isinstance(test.value, tuple) else (test.value,)
    if test.operator == "exists":
        return f"Match.exists({_text(fact.name)}, {_fact_text(values[0])})"
    if test.operator == "glob":
        return f"Match.pattern({_texts([fact.name, _regex(str(test.value))])})"
    if test.operator == "contains" or fact.type in ("text", "bool"):
        method = "contains" if fact.type == "set" else "text"
        return f"Match.{method}({_texts([fact.name, *map(_fact_text, values)])})"
    words = _texts([fact.name, test.operator.replace("in", "eq"), *map(str, values)])
    return f"Match.{'version' if fact.type == 'version' else 'number'}({words})"


def _regex(glob: str) -> str:
    """Python's own translation, with the one difference mended: in Java, `[` opens a class inside a class."""

    def mend(found: re.Match[str]) -> str:
        opening, members = found.groups()
        return (
            opening + re.sub(r"(\\.)|\[", lambda inner: inner[1] or r"\[", members) if opening else found[0]
        )

    without_anchor = fnmatch.translate(glob)[:-2]
    return re.sub(r"\\.|(\[)(\^?\]?(?:\\.|[^\]\\])*\])", mend, without_anchor, flags=re.S)


def _fact_text(value: FactValue) -> str:
    if isinstance(value, frozenset):
        return ",".join(sorted(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _entries(call: str, entries: Mapping[str, str]) -> Iterator[str]:
    return (f"{call}({_texts(pair)})" for pair in entries.items())


def _texts(texts: Iterable[str]) -> str:
    return ", ".join(map(_text, texts))


def _text(text: str) -> str:
    data = text.encode("utf-16-be", "surrogatepass")
    return '"' + "".join(_unit(int.from_bytes(data[at : at + 2])) for at in range(0, len(data), 2)) + '"'


def _unit(code: int) -> str:
    """Java reads \\u000a before it reads literals, so ASCII's special characters are written in octal."""
    if code > 126:
        return f"\\u{code:04x}"
    return f"\\{code:03o}" if code < 32 or chr(code) in '"\\' else chr(code)
