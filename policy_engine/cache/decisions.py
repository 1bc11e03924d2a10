"""Measured decisions on disk."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from cachetools import LRUCache

from policy_engine import log
from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.digests import digest
from policy_engine.cache.keys import Key, differences
from policy_engine.cache.store import Store, Stored
from policy_engine.measure.choice import winner_of
from policy_engine.measure.trial import Trial, read_trials

FOLDER = "decisions"
_FIRST_WAIT = 300.0
_LONGEST_WAIT = 86400.0


class Record(NamedTuple):
    key: Key
    model: str  # its name, for listings
    created: float
    trials: tuple[Trial, ...]
    notes: tuple[str, ...]
    seeded: bool  # measured on made-up inputs
    guessed: bool  # and on sizes that nobody gave
    setbacks: int  # how many measurements in a row were provisional; 0 for a settled decision
    pinned: bool = False  # measured with the model pinned to the key's shapes
    compiled: Artifact | None = None

    @property
    def is_due(self) -> bool:
        """Whether a provisional decision has waited long enough to be measured again."""
        return self.setbacks > 0 and time.time() >= self.created + wait_after(self.setbacks)

    def serves(self, key: Key, any_workload: bool) -> bool:
        # Failing one caller's expected outputs says nothing about a caller that expects none.
        foreign_failure = any_workload and self.key["expected outputs"] and not winner_of(self.trials)
        return not foreign_failure and not differences(self.key, key, any_workload)

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {
            "trials": [trial.to_dict() for trial in self.trials],
            "compiled": self.compiled._asdict() if self.compiled else None,
        }


def wait_after(setbacks: int) -> float:
    return min(_LONGEST_WAIT, _FIRST_WAIT * 4.0 ** min(setbacks - 1, 16))


def read_record(stored: Stored) -> Record | None:
    try:
        record = Record(**{name: value for name, value in stored.content.items() if name in Record._fields})
        compiled = stored.content.get("compiled")
        return record._replace(
            trials=read_trials(stored.content["trials"]),
            notes=tuple(record.notes),
            compiled=Artifact(*(compiled[name] for name in Artifact._fields)) if compiled else None,
        )
    except (TypeError, KeyError):
        return None


# Decisions that no folder took, so that a process without a cache still measures only once.
_unsaved: LRUCache[tuple[tuple[str, ...], str], Record] = LRUCache(256)
_unsaved_lock = threading.Lock()


class Decisions:
    def __init__(self, store: Store) -> None:
        self._store = store

    def find(self, key: Key, any_workload: bool) -> Record | None:
        """The newest decision for the key."""
        # The file of this very key answers most starts, without reading the model's other decisions.
        exact = [] if any_workload else list(self._sound(self._store.read(file_name(key))))
        found = exact or list(self._sound(self._store.read_folder(_folder_name(key))))
        with _unsaved_lock:
            found += [
                (None, each) for (folders, _), each in _unsaved.items() if folders == self._store.folders
            ]
        fitting = [pair for pair in found if pair[1].serves(key, any_workload)]
        if not fitting:
            return None
        path, record = max(fitting, key=lambda pair: pair[1].created)
        if path:
            with contextlib.suppress(OSError):
                os.utime(path)  # pruning goes by last use
        return record

    def save(self, record: Record) -> None:
        if not self._store.write(file_name(record.key), record.to_dict()):
            with _unsaved_lock:
                _unsaved[self._store.folders, digest(record.key)] = record

    def explain_miss(self, key: Key, model_name: str, any_workload: bool) -> str:
        """What sets the key apart from the nearest decision for this model, or one of its name."""
        records = [record for _, record in self._sound(self._store.read_folder(_folder_name(key)))]
        if not records:
            namesake = any(record.model == model_name for _, record in self.everything())
            return "the model's content changed" if namesake else "the model is new to this cache"
        nearest = min(records, key=lambda record: len(differences(record.key, key, any_workload)))
        changes = [
            _change(name, nearest.key[name], key[name])
            for name in differences(nearest.key, key, any_workload)
        ]
        return "changed: " + (", ".join(changes) or "expected outputs")

    def everything(self) -> Iterator[tuple[Stored, Record]]:
        for folder in self._store.names(FOLDER):
            for stored in self._store.read_folder(os.path.join(FOLDER, folder)):
                if record := read_record(stored):
                    yield stored, record

    def _sound(self, files: Iterator[Stored]) -> Iterator[tuple[str | None, Record]]:
        for stored in files:
            if record := read_record(stored):
                yield stored.path, record
            else:
                log.debug(f"passing over {stored.path}, which this version cannot read")


def _change(name: str, old: object, new: object) -> str:
    opaque = any(isinstance(value, str) and len(value) == 32 and value.isalnum() for value in (old, new))
    return name if opaque else f"{name} ({old} to {new})"


def _folder_name(key: Key) -> str:
    return os.path.join(FOLDER, key["model"])


def file_name(key: Key) -> str:
    return os.path.join(_folder_name(key), f"{digest(key)}.json")
