"""Writes the rules file that runtime/Policy.java reads.

Its first line has the format's version and a checksum. Terms follow, as (name word ... (term) ...).
"""

import fnmatch
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from policy_engine.plugin import Candidate, Condition, Export, FactTest, Scalar, spell_options

from .phones import PROVIDERS, AppPolicy, AppRule

Term = tuple[Any, ...]  # a name, then words, numbers and terms
FORMAT = 1
LARGEST = 254 * 2**10  # Updates.java takes 256 KiB, with the signatures
_ESTIMATED_LEVELS = range(26, 31)  # NNAPI's answer is the same below and above


def to_text(terms: Iterable[Term]) -> str:
    body = "".join(f"{_spell(term)}\n" for term in terms)
    checksum = zlib.crc32(" ".join(re.findall(r"[()]|[^\s()]+", body)).encode())
    return f"ort-policy-rules {FORMAT} {checksum:08x}\n{body}"


def to_terms(request: Export, policy: AppPolicy) -> Iterator[Term]:
    if request.model:
        data = Path(request.model).read_bytes()
        yield "model", f"{len(data)}:{zlib.crc32(data)}"  # as in ModelId.java
    for name, value in sorted(request.model_facts.items()):
        yield "fact", name, _fact_text(value)
    for name in (name for name in PROVIDERS if name in request.vocabulary.providers):
        yield "provider", name, *(_match(request.requirement(name, lenient)) for lenient in (False, True))
    wanted = [Candidate("cpu", "cpu"), *(candidate for rule in policy.rules for candidate in rule.candidates)]
    for name, candidate in {candidate.name: candidate for candidate in wanted}.items():
        yield "candidate", name, *_settings(candidate, request)
    for rule in policy.rules:
        yield "rule", rule.rule.id, _match(rule.match), *_demands(rule)
    for deny in policy.denies:
        yield "deny", deny.id, _match(deny.match), *deny.providers


def _spell(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({' '.join(map(_spell, value))})"
    return quote(_fact_text(value), safe=",:*?/", errors="surrogatepass") or "''"


def _settings(candidate: Candidate, request: Export) -> Iterator[Term]:
    providers, session = request.vocabulary.providers, dict(candidate.session)
    for link in candidate.chain:
        yield "provider", link.provider, *link.flags
        for pair in spell_options(providers[link.provider], link.options, from_wheel=False).items():
            yield "option", *pair
        session = {**providers[link.provider].session, **session}
    yield from (("session", name, _fact_text(value)) for name, value in session.items())
    yield from (("config", *pair) for pair in candidate.config.items())
    if candidate.accuracy:
        yield "accuracy", _bound(candidate.accuracy)
    if request.model and (estimate := providers[candidate.provider].estimate):
        for level in _ESTIMATED_LEVELS:
            found = estimate(request.model, candidate, {"android.api_level": level})
            yield "estimate", level, found.coverage, found.partitions


def _demands(kept: AppRule) -> Iterator[Term]:
    measure, require = kept.rule.measure, kept.rule.require
    yield "prefer", *(candidate.name for candidate in kept.candidates)
    if measure.enabled:
        yield "measure", measure.objective, measure.effort, measure.tolerance, measure.timeout, measure.budget
        yield "accuracy", _bound(require.accuracy)
        for name, limit in require._asdict().items():
            if limit is not None and name != "accuracy":
                yield "limit", name, float(limit)
    if kept.rule.on_failure == "error":
        yield ("withoutFallback",)


def _bound(bound: Any) -> Term:
    if not bound.check:
        return ("unchecked",)
    if bound.min_cosine is not None:
        return "cosine", bound.min_cosine, bound.atol
    return "within", bound.atol, bound.rtol


def _match(condition: Condition | bool) -> Term:
    if isinstance(condition, bool):
        return ("all" if condition else "any",)
    if isinstance(condition, FactTest):
        return _test(condition)
    return condition.operator, *map(_match, condition.parts)


def _test(test: FactTest) -> Term:
    fact, values = test.fact, test.value if isinstance(test.value, tuple) else (test.value,)
    if test.operator == "exists":
        return "exists", fact.name, values[0]
    if test.operator == "glob":
        return "pattern", fact.name, _regex(str(test.value))
    if test.operator == "contains" or fact.type in ("text", "bool"):
        return "contains" if fact.type == "set" else "text", fact.name, *map(_fact_text, values)
    kind = "version" if fact.type == "version" else "number"
    return kind, fact.name, test.operator.replace("in", "eq"), *map(str, values)


def _regex(glob: str) -> str:
    """Python's own translation, with the one difference mended: in Java, `[` opens a class inside a class."""

    def mend(found: re.Match[str]) -> str:
        opening, members = found.groups()
        return (
            opening + re.sub(r"(\\.)|\[", lambda inner: inner[1] or r"\[", members) if opening else found[0]
        )

    without_anchor = fnmatch.translate(glob)[:-2]
    return re.sub(r"\\.|(\[)(\^?\]?(?:\\.|[^\]\\])*\])", mend, without_anchor, flags=re.S)


def _fact_text(value: Scalar | frozenset[str]) -> str:
    if isinstance(value, frozenset):
        return ",".join(sorted(value))
    return str(value).lower() if isinstance(value, bool) else str(value)
