"""Reads one policy file. What needs the other files, such as a candidate's name, is left to loading."""

import re
from dataclasses import dataclass, field

from policy_engine.errors import Span
from policy_engine.policy.parser import scalars
from policy_engine.policy.parser.candidates import DESCRIPTION, read_candidate
from policy_engine.policy.parser.conditions import read_match
from policy_engine.policy.parser.nodes import Items, Node, Table, Text
from policy_engine.policy.parser.reader import Reader
from policy_engine.policy.parser.scalars import Field
from policy_engine.policy.parser.terms import INSIDE_TERMS, TERMS, Terms, read_terms
from policy_engine.policy.problems import Invalid, quote
from policy_engine.policy.types import Definition, Deny, Name, Rule
from policy_engine.types.declarations import CPU

FORMAT_VERSION = 1

FILE = {
    "version": Field("version", "The version of the policy format.", required=True),
    "include": Field("includes", "Relative paths and builtin:<name>. This file's rules come before theirs."),
    "candidates": Field("candidates", "Named ways to run. A provider's short name is one already."),
    "defaults": Field("defaults", "For this file's rules, which override them key by key."),
    "rules": Field("rules", "The first rule that matches wins."),
    "deny": Field("denies", "Every entry that matches applies, whichever rule won."),
    "waive": Field("names", "Ids of known issues or included denies to lift."),
}
_ENTRY = {
    "id": Field("id", "Unique among all rules and denies, included ones too.", required=True),
    "match": Field("match", "Facts to test. A scalar means equal, a list one of, and a map holds operators."),
}
_PREFER = Field("some_names", "Candidates, best first. auto is every other provider.", required=True)
RULE = _ENTRY | {"description": DESCRIPTION, "prefer": _PREFER} | TERMS
DENY = _ENTRY | {
    "providers": Field("providers", "Short names, or all for every provider but the CPU.", required=True),
    "reason": Field("text", "Shown wherever the deny takes effect."),
    "source": Field("text", "Where the reason is documented, such as a URL."),
}


@dataclass
class PolicyFile:
    includes: list[Text] = field(default_factory=list)
    waivers: list[Text] = field(default_factory=list)
    candidates: list[tuple[Name, Definition | None]] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    denies: list[Deny] = field(default_factory=list)
    strays: list[Text] = field(default_factory=list)  # what its denies name that is no provider
    complete: bool = True  # no section was lost to a misspelt key or a wrong type


def read_file(reader: Reader, root: Node) -> PolicyFile:
    """One file's sections. Raises Invalid for a newer format, whose keys would give misleading problems."""
    if isinstance(root, Table) and "version" in root.entries:
        _check_version(reader, root.entries["version"][1])
    fields = reader.declared(root, FILE)
    include = fields.get("include")
    file = PolicyFile(
        includes=[include] if isinstance(include, Text) and not include.is_null else reader.texts(include),
        waivers=reader.texts(fields.get("waive")),
    )
    for name, (key, node) in reader.entries(fields.get("candidates")).items():
        reader.scalar(key, _candidate_name)
        file.candidates.append((Name(name, key.span), read_candidate(reader, key, node)))
    defaults = read_terms(reader, reader.fields(fields.get("defaults"), TERMS, inner=INSIDE_TERMS), Terms())
    file.rules = [_rule(reader, node, defaults) for node in reader.items(fields.get("rules"))]
    file.denies = [_deny(reader, node, file.strays) for node in reader.items(fields.get("deny"))]
    file.complete = (
        isinstance(root, Table)
        and len(fields) == len(root.entries) + len(root.repeats)
        and all(isinstance(fields[key], Items) for key in ("rules", "deny") if key in fields)
    )
    return file


def _check_version(reader: Reader, node: Node) -> None:
    version = reader.scalar(node, lambda text: scalars.integer(text, low=1))
    if version is not None and version > FORMAT_VERSION:
        message = f"this policy has version {version}, and this ort-policy reads version {FORMAT_VERSION}"
        raise Invalid("newer-version", message, "upgrade it: pip install --upgrade ort-policy", node.span)


def _candidate_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", text):
        fix = "use up to 100 letters, digits and the signs _ . + -"
        raise Invalid("bad-name", f"{quote(text)} cannot name a candidate", fix)
    return text


def _id(text: str) -> str:
    if not text.strip():
        raise Invalid("bad-name", "this id is blank", "write a short name, such as small-hosts")
    return text


def _identify(reader: Reader, node: Node, fields: dict[str, Node]) -> tuple[str, Span]:
    return reader.scalar(fields.get("id"), _id) or "", fields.get("id", node).span


def _may_have_lost_match(node: Node, fields: dict[str, Node]) -> bool:
    """Whether `match` may be what was misspelt or written twice."""
    if not isinstance(node, Table):
        return True
    if "match" not in fields:
        return len(fields) < len(node.entries)
    return any(key.text.lower() == "match" for key in node.repeats)


def _rule(reader: Reader, node: Node, defaults: Terms) -> Rule:
    fields = reader.declared(node, RULE, INSIDE_TERMS)
    identifier, span = _identify(reader, node, fields)
    match, damaged = read_match(reader, fields.get("match"), span)
    prefer: dict[str, Name] = {}
    for text in reader.texts(fields.get("prefer"), allow_empty=False):
        name = text.text.lower()
        if name in prefer:
            reader.report(
                "repeated-preference", text.span, f"{quote(name)} is already in this list", "remove one"
            )
        prefer.setdefault(name, Name(name, text.span))
    measure, require, on_failure, spans = read_terms(reader, fields, defaults)
    damaged = damaged or _may_have_lost_match(node, fields)
    terms = measure, require, on_failure
    description = reader.scalar(fields.get("description"), str.strip) or ""
    return Rule(
        identifier, match, tuple(prefer.values()), *terms, span, spans, damaged, tuple(fields), description
    )


def _deny(reader: Reader, node: Node, strays: list[Text]) -> Deny:
    fields = reader.declared(node, DENY)
    identifier, span = _identify(reader, node, fields)
    match, damaged = read_match(reader, fields.get("match"), span)
    known = reader.vocabulary.providers
    written = fields.get("providers")
    bare_all = isinstance(written, Text) and written.text.lower() == "all"
    providers: list[Name] = []
    for text in [written] if bare_all and isinstance(written, Text) else reader.texts(written, False):
        if (name := text.text.lower()) == "all":
            providers += [Name(other, text.span) for other in sorted(known) if other != CPU]
        elif name in known:
            providers.append(Name(name, text.span))
        else:
            strays.append(text)
    reason = reader.scalar(fields.get("reason"), str.strip) or ""
    source = reader.scalar(fields.get("source"), str.strip) or ""
    damaged = damaged or _may_have_lost_match(node, fields)
    return Deny(identifier, match, tuple(providers), reason, span, damaged, source)
