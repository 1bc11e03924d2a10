"""Records: what was measured for one key, and how the cache keeps it."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from cachetools import LRUCache

from policy_engine import log
from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.digests import digest
from policy_engine.cache.keys import Key, differences
from policy_engine.cache.store import SUBFOLDER, Store, Stored
from policy_engine.types.trial import Trial, read_trials, winner_of

FOLDER = "decisions"
_LONGEST_CHANGE = 300  # characters; the shapes of many samples would fill a screen
_FIRST_WAIT = 300.0
_LONGEST_WAIT = 86400.0


class Rank(IntEnum):
    """How much a set of inputs proves."""

    GUESSED = 0  # seeded values, in sizes that nobody gave
    SEEDED = 1
    REAL = 2


class Record(NamedTuple):
    """The trials of one model, on one workload, under one plan, on one kind of machine."""

    key: Key
    model: str  # its name, for listings
    created: float
    trials: tuple[Trial, ...]  # empty where the rules alone decide
    rank: Rank
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # notes that are also raised as warnings, at every start
    setbacks: int = 0  # how many measurements in a row were provisional; 0 for a settled one
    pinned: bool = False  # measured with the model pinned to the key's shapes
    compiled: Artifact | None = None
    correction: Mapping[str, Any] | None = None  # the settings without which the baseline is wrong
    unusable: str | None = None  # why the inputs did not run
    transformed: Artifact | None = None  # the winner's model, where transforms made it
    signature: Mapping[str, Any] | None = (
        None  # what the original tells about itself, where another may serve
    )
    tried_rewrites: bool = False  # false where the policy forbade them, or the release had none
    rejected: float | None = None  # when a live session found its winner slow or failing
    stops_spinning: bool | None = None  # whether that is better beside the other models of a live process
    # In a published record whose models this host has yet to make. Under `transformed`, that one's checksums.
    to_make: Mapping[str, Any] | None = None
    source: str = "cache"  # or measured, rules or forced; not stored

    @property
    def edition(self) -> tuple[object, ...]:
        """What tells it from another record for its key."""
        return self.created, self.rejected, self.stops_spinning, self.to_make is None

    @property
    def artifacts(self) -> list[Artifact]:
        return [each for each in (self.transformed, self.compiled) if each]

    @property
    def lacks_its_model(self) -> bool:
        """Whether transforms made its winner's model, and it names no copy of that."""
        winner = winner_of(self.trials)
        return bool(winner and winner.transforms and not self.transformed)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name not in ("rank", "source")} | {
            "seeded": self.rank < Rank.REAL,
            "guessed": self.rank == Rank.GUESSED,
            "trials": [trial.to_dict() for trial in self.trials],
            "compiled": self.compiled and self.compiled._asdict(),
            "transformed": self.transformed and self.transformed._asdict(),
        }


def wait_after(setbacks: int) -> float:
    """Return the seconds until something that went wrong so many times in a row is tried again."""
    return min(_LONGEST_WAIT, _FIRST_WAIT * 4.0 ** min(setbacks - 1, 16))


def read_record(stored: Stored) -> Record | None:
    """Return the record in a file, or None where this version cannot read it."""
    content = stored.content
    try:
        converted: dict[str, Any] = {
            "trials": read_trials(content["trials"]),
            "rank": Rank.GUESSED if content["guessed"] else Rank.SEEDED if content["seeded"] else Rank.REAL,
            "notes": tuple(content["notes"]),
            "warnings": tuple(content.get("warnings", ())),
            **{
                part: Artifact(*(content[part][name] for name in Artifact._fields))
                for part in ("compiled", "transformed")
                if content.get(part)
            },
        }
        return Record(**{name: content[name] for name in content.keys() & Record._fields} | converted)
    except (TypeError, KeyError, ValueError):
        log.debug(f"passing over {stored.path}, which this version cannot read")
        return None


# Records that no folder took, so that a process without a cache still measures only once.
_unsaved: LRUCache[tuple[tuple[str, ...], str], Record] = LRUCache(256)
_unsaved_lock = threading.Lock()


class Records:
    """The records in a store."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def near(self, key: Key, any_workload: bool) -> list[Record]:
        """Return the records that may fit the key."""
        # The file of this very key answers most starts, without reading the model's other records.
        exact = [] if any_workload else list(filter(None, map(read_record, self._store.read(file_name(key)))))
        found = exact or list(filter(None, map(read_record, self._store.read_folder(_folder_name(key)))))
        with _unsaved_lock:
            return found + [each for (folders, _), each in _unsaved.items() if folders == self._store.folders]

    def save(self, record: Record) -> None:
        if not self._store.write(file_name(record.key), record.to_dict()):
            self.hold(record)

    def hold(self, record: Record) -> None:
        """Keep a record for this process, unless a folder has one for its key that is as new."""
        stored = filter(None, map(read_record, self._store.read(file_name(record.key))))
        if not any(each.edition == record.edition for each in stored):
            with _unsaved_lock:
                _unsaved[self._store.folders, digest(record.key)] = record._replace(source="cache")

    def mark_used(self, record: Record) -> None:
        """Put the record last in line for pruning."""
        for root in self._store.roots:
            with contextlib.suppress(OSError):
                os.utime(os.path.join(root, file_name(record.key)))

    def explain_miss(self, key: Key, model_name: str, any_workload: bool) -> str:
        """Return what sets the key apart from the nearest record for this model, or one of its name."""
        if closed := self._unreadable(key):
            return f"this user may not read {closed}; run chmod -R go+rX on the cache, or tune as this user"
        records = [each for each in self.near(key, any_workload=True) if each.key["model"] == key["model"]]
        if not records:
            namesake = any(record.model == model_name for _, record in self.everything())
            return "the model's content changed" if namesake else "the model is new to this cache"
        nearest = min(records, key=lambda record: len(differences(record.key, key, any_workload)))
        changes = [
            _change(name, nearest.key.get(name), key.get(name))
            for name in differences(nearest.key, key, any_workload)
        ]
        return "changed: " + ", ".join(changes) if changes else "no candidate passed on other inputs"

    def everything(self) -> Iterator[tuple[Stored, Record]]:
        for folder in self._store.names(FOLDER):
            for stored in self._store.read_folder(os.path.join(FOLDER, folder)):
                if record := read_record(stored):
                    yield stored, record

    def _unreadable(self, key: Key) -> str | None:
        for folder in self._store.folders:
            path = os.path.join(folder, SUBFOLDER, _folder_name(key))
            try:
                for name in os.listdir(path):
                    os.close(os.open(os.path.join(path, name), os.O_RDONLY))
            except OSError as error:
                if isinstance(error, PermissionError):
                    return str(error.filename)
        return None


def _change(name: str, old: object, new: object) -> str:
    if name == "weights":  # which would read as the model's
        return "the samples' weights"
    opaque = any(isinstance(value, str) and len(value) == 32 and value.isalnum() for value in (old, new))
    return name if opaque or len(f"{old}{new}") > _LONGEST_CHANGE else f"{name} ({old} to {new})"


def _folder_name(key: Key) -> str:
    return os.path.join(FOLDER, key["model"])


def file_name(key: Key) -> str:
    return os.path.join(_folder_name(key), f"{digest(key)}.json")
