"""Goldens: a model's answers to some samples, stored to check a later model against."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from policy_engine.cache.digests import digest, digest_bytes, digest_file
from policy_engine.errors import ModelError
from policy_engine.model.workload import Feed, save_sample
from policy_engine.tuning.accuracy import RightAnswer

FORMAT = 1
INDEX = "goldens.json"
_RECORD_AGAIN = "record them again with `ort-policy compare MODEL --inputs PATH --record DIR`"


class _Sample(msgspec.Struct):
    file: Annotated[str, msgspec.Meta(pattern=r"^\d+\.npz$")]
    inputs: str  # their digest
    random: dict[str, tuple[int | None, ...]]


class Goldens(msgspec.Struct):
    """The content of the index."""

    version: int
    model: str
    ort: str
    samples: list[_Sample]
    files: dict[str, str] = {}  # their digests


def file_names(count: int) -> list[str]:
    return [f"{number:06}.npz" for number in range(1, count + 1)]


def write_goldens(folder: str, model: str, ort: str, rights: Sequence[RightAnswer]) -> dict[str, Any]:
    """Write each sample's outputs, and return the content of the index."""
    samples = []
    for name, right in zip(file_names(len(rights)), rights, strict=True):
        if others := [output for output, value in right.outputs.items() if not isinstance(value, np.ndarray)]:
            raise ModelError(
                f"goldens hold only tensors, and {others[0]!r} is none", "compare the two models"
            )
        save_sample(os.path.join(folder, name), right.outputs)
        samples.append(_Sample(name, _digest_of(right.feed), dict(right.random)))
    content: dict[str, Any] = msgspec.to_builtins(Goldens(FORMAT, model, ort, samples))
    return content


def read_goldens(folder: str, feeds: Sequence[Feed]) -> tuple[Goldens, list[RightAnswer]]:
    """Return the index, and the right answer to each feed. The feeds may come in any order."""
    try:
        with open(os.path.join(folder, INDEX), encoding="utf-8-sig") as file:
            document = msgspec.json.decode(file.read(), type=dict)
        if isinstance(version := document.get("version"), int) and version > FORMAT:
            raise ModelError(f"the goldens in {folder} have format {version}", "upgrade ort-policy")
        goldens = msgspec.convert(document, Goldens)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise ModelError(
            f"{folder} holds no sound {INDEX}: {getattr(error, 'strerror', error)}", _RECORD_AGAIN
        ) from None
    by_inputs, digests = {sample.inputs: sample for sample in goldens.samples}, list(map(_digest_of, feeds))
    if by_inputs.keys() != set(digests):
        new, gone = len(set(digests) - by_inputs.keys()), len(by_inputs.keys() - set(digests))
        raise ModelError(
            f"the goldens are for other inputs: {new} of these are new, and {gone} of theirs are missing",
            _RECORD_AGAIN,
        )
    rights = []
    for feed, sample in zip(feeds, map(by_inputs.__getitem__, digests), strict=True):
        path = os.path.join(folder, sample.file)
        if not os.path.isfile(path) or digest_file(path) != goldens.files.get(sample.file):
            raise ModelError(f"{path} is missing, or is not as it was recorded", _RECORD_AGAIN)
        with np.load(path, allow_pickle=False) as archive:
            outputs = {
                name: value.astype(object) if value.dtype.kind == "U" else value
                for name, value in archive.items()
            }
        rights.append(RightAnswer(outputs, sample.random, feed))
    return goldens, rights


def _digest_of(feed: Any) -> str:
    return digest(
        {name: [value.dtype.str, value.shape, digest_bytes(value.tobytes())] for name, value in feed.items()}
    )
