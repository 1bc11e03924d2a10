"""Reads a facts file: a flat JSON or YAML map that describes a device."""

import os
from collections.abc import Callable
from functools import partial

from policy_engine.policy import scalars
from policy_engine.policy.declarations import Fact, FactValue, Scalar, Vocabulary
from policy_engine.policy.nodes import Node, Text
from policy_engine.policy.reader import Reader, read_document
from policy_engine.policy.values import version_tuple

_PARSERS: dict[str, Callable[[str], Scalar]] = {
    "text": str,
    "int": scalars.integer,
    "float": scalars.number,
    "bool": scalars.boolean,
}


def load_facts(path: str | os.PathLike[str], vocabulary: Vocabulary) -> dict[str, FactValue]:
    with read_document(os.path.abspath(path), vocabulary) as (reader, root):
        return read_facts(reader, root)


def read_facts(reader: Reader, node: Node) -> dict[str, FactValue]:
    facts: dict[str, FactValue] = {}
    for key, written in reader.entries(node).values():
        fact = reader.fact(key)
        if fact is None or (isinstance(written, Text) and written.is_null):
            continue
        if fact.type == "set":
            facts[fact.name] = frozenset(member.text.lower() for member in reader.texts(written))
        elif (value := reader.scalar(written, partial(_parse, fact))) is not None:
            facts[fact.name] = value
    return facts


def _parse(fact: Fact, text: str) -> Scalar:
    if fact.size:
        return scalars.integer(text, low=0) if text.isdigit() else scalars.size(text)
    if fact.type == "version":  # a device's version may have a suffix, unlike a policy's
        return text if version_tuple(text) else scalars.version(text)
    if not fact.signed:
        scalars.number(text, low=0)
    return _PARSERS[fact.type](text)
