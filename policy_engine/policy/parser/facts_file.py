"""Reads a facts file: a flat JSON or YAML map that describes a device."""

import os
from functools import partial

from policy_engine.policy.parser import scalars
from policy_engine.policy.parser.nodes import Node, Text
from policy_engine.policy.parser.reader import Reader, read_document
from policy_engine.policy.values import trim, version_tuple
from policy_engine.types.declarations import Fact, FactValue, Scalar, Vocabulary


def load_facts(path: str | os.PathLike[str], vocabulary: Vocabulary) -> dict[str, FactValue]:
    """The facts in a file. Raises PolicyError on its first mistake."""
    with read_document(os.path.abspath(path), vocabulary) as (reader, root):
        return read_facts(reader, root)


def read_facts(reader: Reader, node: Node) -> dict[str, FactValue]:
    """The sound facts of a map."""
    facts: dict[str, FactValue] = {}
    for key, written in reader.entries(node).values():
        fact = reader.fact(key)
        is_label = fact is not None and fact.name.startswith("label.")
        is_missing = isinstance(written, Text) and written.is_null
        if is_label and is_missing and ":" in key.text:  # YAML reads {label.a:b} as one key
            reader.report(
                "wrong-type", key.span, "this label has no value", "put an ordinary space after the colon"
            )
        if fact is None or is_missing:
            continue
        if fact.name in facts:
            reader.report("duplicate-key", key.span, f"{fact.name} is written twice", "remove one of them")
        elif fact.type == "set":
            facts[fact.name] = frozenset(member.text.lower() for member in reader.texts(written))
        elif (value := reader.scalar(written, trim if is_label else partial(_parse, fact))) is not None:
            facts[fact.name] = value
    return facts


def _parse(fact: Fact, text: str) -> Scalar:
    if fact.size:
        return scalars.integer(text, low=0) if scalars.is_number(text) else scalars.size(text)
    if fact.type == "version":  # a device's version may have a suffix, unlike a policy's
        return text if version_tuple(text) else scalars.version(text, fact.aliases)
    if not fact.signed:
        scalars.number(text, low=0)
    return scalars.PARSERS.get(fact.type, str)(text)
