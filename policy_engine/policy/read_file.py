"""Reads one policy file. What needs the other files, such as a candidate's name, is left to loading."""

import re
from dataclasses import dataclass, field

from policy_engine.errors import Span
from policy_engine.policy import scalars
from policy_engine.policy.declarations import CPU
from policy_engine.policy.nodes import Items, Node, Table, Text
from policy_engine.policy.problems import Invalid, quote
from policy_engine.policy.read_candidates import read_candidate
from policy_engine.policy.read_conditions import read_match
from policy_engine.policy.read_terms import TERM_KEYS, Terms, read_terms
from policy_engine.policy.reader import Reader
from policy_engine.policy.types import Definition, Deny, Name, Rule

FORMAT_VERSION = 1

_FILE_KEYS = ("version", "include", "candidates", "defaults", "rules", "deny", "waive")
_RULE_KEYS = ("id", "match", "prefer", *TERM_KEYS)
_DENY_KEYS = ("id", "match", "providers", "reason", "source")


@dataclass
class PolicyFile:
    includes: list[Text] = field(default_factory=list)
    waivers: list[Text] = field(default_factory=list)
    candidates: list[tuple[Name, Definition | None]] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    denies: list[Deny] = field(default_factory=list)
    complete: bool = True  # no section was lost to a misspelt key or a wrong type


def read_file(reader: Reader, root: Node) -> PolicyFile:
    """Raises Invalid for a newer format, whose other keys would only give misleading problems."""
    if isinstance(root, Table) and "version" in root.entries:
        _check_version(reader, root.entries["version"][1])
    fields = reader.fields(root, _FILE_KEYS, required=("version",))
    include = fields.get("include")
    file = PolicyFile(
        includes=[include] if isinstance(include, Text) and not include.is_null else reader.texts(include),
        waivers=reader.texts(fields.get("waive")),
    )
    for name, (key, node) in reader.entries(fields.get("candidates")).items():
        reader.scalar(key, _candidate_name)
        file.candidates.append((Name(name, key.span), read_candidate(reader, key, node)))
    defaults = read_terms(reader, reader.fields(fields.get("defaults"), TERM_KEYS), Terms())
    file.rules = [_rule(reader, node, defaults) for node in reader.items(fields.get("rules"))]
    file.denies = [_deny(reader, node) for node in reader.items(fields.get("deny"))]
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
        raise Invalid("bad-name", "an id cannot be blank")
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
    fields = reader.fields(node, _RULE_KEYS, required=("id", "prefer"))
    identifier, span = _identify(reader, node, fields)
    match, damaged = read_match(reader, fields.get("match"), span)
    prefer: dict[str, Name] = {}
    for text in reader.texts(fields.get("prefer"), allow_empty=False):
        name = text.text.lower()
        if name in prefer:
            reader.report("repeated-preference", text.span, f"{quote(name)} is already in this list")
        prefer.setdefault(name, Name(name, text.span))
    measure, require, on_failure, spans = read_terms(reader, fields, defaults)
    damaged = damaged or _may_have_lost_match(node, fields)
    terms = measure, require, on_failure
    return Rule(identifier, match, tuple(prefer.values()), *terms, span, spans, damaged, tuple(fields))


def _deny(reader: Reader, node: Node) -> Deny:
    fields = reader.fields(node, _DENY_KEYS, required=("id", "providers"))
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
            reader.unknown_runner("provider", text.text, text.span, known)
    reason = reader.scalar(fields.get("reason"), str.strip) or ""
    source = reader.scalar(fields.get("source"), str.strip) or ""
    damaged = damaged or _may_have_lost_match(node, fields)
    return Deny(identifier, match, tuple(providers), reason, span, damaged, source)
