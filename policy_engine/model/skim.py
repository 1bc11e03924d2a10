"""What a live session has to know of a model before anyone has parsed it. It errs towards too much."""

import io
import os
import re
from typing import NamedTuple

from policy_engine.model.weightless import without_weights
from policy_engine.types.model_info import RANDOM_OPERATORS

# As protobuf writes the entry "location" of a tensor's external data, up to the length of its value.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
# A text that starts with such a name, after its length. The name comes first, which makes the search quick.
_RANDOM = [rf"{name}(?<=[\x00-\x1f]{name})".encode() for name in (*RANDOM_OPERATORS, "Dropout")]


class Skimmed(NamedTuple):
    """What a search through a model's bytes found."""

    external_files: set[str]
    is_random: bool


def skim(source: str | bytes) -> Skimmed:
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        try:
            graph = without_weights(file)
        except ValueError:  # ORT's own format
            file.seek(0)
            graph = file.read()
    files = set()
    for found in _LOCATION.finditer(graph):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
        files.add(os.fsdecode(graph[found.end() : found.end() + length]))
    return Skimmed(files, any(re.search(pattern, graph) for pattern in _RANDOM))
