"""Records: what was measured for one key, and how the cache keeps it."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from enum import IntEnum
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.digests import digest
from policy_engine.cache.keys import Key, differences
from policy_engine.cache.store import SUBFOLDER, Store, Stored, keep_newest
from policy_engine.types.declarations import Settings
from policy_engine.types.trial import Trial, winner_of

FORMAT = 2
FOLDER = "decisions"
_PLAIN_NAMES = {  # of parts of a key
    "weights": "each sample's share of the traffic",
    "plan": "the policy's candidates or limits",
    "overrides": "the program's own SessionOptions",
}
_LONGEST_CHANGE = 300  # characters; the shapes of many samples would fill a screen
_FIRST_WAIT = 300.0
_LONGEST_WAIT = 86400.0
_LONGEST_WRITE = 5.0
_NO_SETTINGS = Settings()
_NO_TRANSFORMS: Mapping[str, str] = {}


class Rank(IntEnum):
    """How much a set of inputs proves."""

    GUESSED = 0  # seeded values, in sizes that nobody gave
    SEEDED = 1
    REAL = 2


class Record(NamedTuple):
    """The trials of one model, on one workload, under one plan, on one kind of machine."""

    key: Key
    model: str  # its name, for listings
    created: float  # when it was measured
    trials: tuple[Trial, ...]  # empty where the rules alone decide
    rank: Rank
    revision: int = 0  # how often it was amended since
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # notes that are also raised as warnings, at every start
    guess: str | None = None  # a note on the input sizes that were guessed
    unusable: str | None = None  # why the inputs did not run
    setbacks: int = 0  # how many measurements in a row were provisional; 0 for a settled one
    confirmed: bool = True  # false for a gain that was kept before gains were confirmed
    saturation_checked: bool = False  # earlier versions missed it in models of integer operators
    fails_on_empty: tuple[str, ...] = ()  # candidates that raise an error on an input with no element
    pinned: bool = False  # measured with the model pinned to the key's shapes
    workaround: Settings = _NO_SETTINGS  # without it, ORT fails on this model or answers wrongly
    workaround_reasons: tuple[str, ...] = ()  # these are warnings too
    transforms: Mapping[str, str] = _NO_TRANSFORMS  # the version of each that the search could use
    transformed: Artifact | None = None  # the winner's model, where transforms made it
    choices: Mapping[str, Any] | None = None  # what its rewrites chose by measuring, to make it again
    compiled: Artifact | None = None
    signature: Mapping[str, Any] | None = None  # what the original's session tells, where another may serve
    # In a published record whose models this host has yet to make. Under `transformed`, that one's checksums.
    to_make: Mapping[str, Any] | None = None
    rejected: float | None = None  # when a live session found its winner slow or failing
    stops_spinning: bool | None = None  # whether that is better for the rest of a live process
    under_load: tuple[int, float] | None = None  # some busy workers, and their speedup over plain ORT's
    baseline: Trial | None = None  # plain ORT's times, to show beside the others
    instructions: str | None = None  # a digest of the CPU's features that ORT computes with
    threads_due: float | None = None  # if it was measured on other cores: when to measure its threads here
    path: str | None = None  # where the model was, for listings; it is never published
    source: str = "cache"  # or measured, rules or forced; not stored

    @property
    def edition(self) -> tuple[float, int]:
        """What orders the records of one key."""
        return self.created, self.revision

    @property
    def winner(self) -> Trial | None:
        return winner_of(self.trials)

    @property
    def speedup(self) -> float | None:
        """The winner's gain, if that was confirmed and still stands. For several workers, under load."""
        winner = self.winner
        if not (winner and self.confirmed and self.rejected is None and self.threads_due is None):
            return None
        has_share = self.key.get("CPU budget") != self.key.get("cpu.usable")
        return self.under_load[1] if self.under_load and has_share else winner.speedup

    @property
    def samples_needed(self) -> int:
        """How many samples would let every candidate be judged, where some could not be."""
        return max((trial.samples_needed or 0 for trial in self.trials), default=0)

    @property
    def has_workaround(self) -> bool:
        return self.workaround != _NO_SETTINGS

    @property
    def transformed_checksums(self) -> Mapping[str, str] | None:
        """Those of the winner's model as it was proven, whether this host has made it or not."""
        return self.transformed.files if self.transformed else (self.to_make or {}).get("transformed")

    @property
    def artifacts(self) -> list[Artifact]:
        return [artifact for artifact in (self.transformed, self.compiled) if artifact]

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "source"} | {
            "format": FORMAT,
            "rank": self.rank.name.lower(),
            "trials": [trial.to_dict() for trial in self.trials],
            "baseline": self.baseline and self.baseline.to_dict(),
            "workaround": asdict(self.workaround),
            "compiled": self.compiled and self.compiled._asdict(),
            "transformed": self.transformed and self.transformed._asdict(),
        }


_DECODERS: Mapping[str, Callable[[Any], Any]] = {
    "trials": lambda trials: tuple(map(Trial.from_dict, trials)),
    "baseline": lambda trial: trial and Trial.from_dict(trial),
    "rank": lambda name: Rank[name.upper()],
    "under_load": lambda figures: figures and tuple(figures),
    "workaround": lambda sections: Settings(**sections),
    **dict.fromkeys(("notes", "warnings", "workaround_reasons", "fails_on_empty"), tuple),
    **dict.fromkeys(("compiled", "transformed"), lambda fields: fields and Artifact(**fields)),
}


def wait_after(setbacks: int) -> float:
    """Return the seconds until something that went wrong so many times in a row is tried again."""
    return min(_LONGEST_WAIT, _FIRST_WAIT * 4.0 ** min(setbacks - 1, 16))


def read_record(stored: Stored) -> Record | None:
    """Return the record in a file, or None where this version cannot read it."""
    content = stored.content
    with contextlib.suppress(TypeError, KeyError, ValueError, AttributeError):
        if "format" not in content:
            from policy_engine.cache.migration import migrate_record

            content = migrate_record(content) | {"format": FORMAT}
        if content["format"] == FORMAT:
            known = {name: content[name] for name in Record._fields if name in content}
            return Record(**known | {name: _DECODERS[name](known[name]) for name in _DECODERS.keys() & known})
    log.debug(f"passing over {stored.path}, which this version cannot read")
    return None


# Records that no folder took, so that a process without a cache still measures only once.
_unsaved: dict[tuple[tuple[str, ...], str], Record] = {}
_unsaved_lock = threading.Lock()


class Records:
    """The records in a store."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def near(self, key: Key, any_workload: bool) -> list[Record]:
        """Return the records that may fit the key."""
        # The file of this very key answers most starts, without reading the model's other records.
        found = [] if any_workload else self._stored(key)
        found = found or list(filter(None, map(read_record, self._store.read_folder(_folder_name(key)))))
        with _unsaved_lock:
            return found + [
                record for (folders, _), record in _unsaved.items() if folders == self._store.folders
            ]

    def save(self, record: Record) -> None:
        """Write a new measurement."""
        with self._writing(record.key):
            self._write(record)

    def amend(self, record: Record, **changes: Any) -> Record:
        """Change what the cache holds of a measurement, and return that. A later one is left as it is."""
        with self._writing(record.key):
            rivals = [other for other in self.near(record.key, any_workload=False) if other.key == record.key]
            newest = max([record, *rivals], key=lambda other: other.edition)
            if newest.created != record.created:
                return record._replace(**changes)
            amended = newest._replace(revision=newest.revision + 1, source=record.source)._replace(**changes)
            self._write(amended)
        return amended

    def has(self, record: Record) -> bool:
        """Return whether a folder holds this very record."""
        return any(stored.edition == record.edition for stored in self._stored(record.key))

    def artifacts_of_others(self, key: Key) -> list[Artifact]:
        """Return the stored models that the same model's other records list."""
        others = (record for record in self.near(key, any_workload=True) if record.key != key)
        return [artifact for record in others for artifact in record.artifacts]

    def hold(self, record: Record) -> None:
        """Keep a record for this process, unless a folder has it."""
        if not self.has(record):
            with _unsaved_lock:
                keep_newest(
                    _unsaved, (self._store.folders, digest(record.key)), record._replace(source="cache")
                )

    def mark_used(self, record: Record) -> None:
        """Put the record last in line for pruning."""
        for root in self._store.roots:
            with contextlib.suppress(OSError):
                os.utime(os.path.join(root, file_name(record.key)))

    def explain_miss(self, key: Key, model_name: str, any_workload: bool) -> str:
        """Return what sets the key apart from the nearest record for this model, or one of its name."""
        if closed := self._unreadable(key):
            return f"this user may not read {closed}; run chmod -R go+rX on the cache, or tune as this user"
        records = [record for record in self.near(key, True) if record.key["model"] == key["model"]]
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

    def _stored(self, key: Key) -> list[Record]:
        return list(filter(None, map(read_record, self._store.read(file_name(key)))))

    def _write(self, record: Record) -> None:
        if not self._store.write(file_name(record.key), record.to_dict()):
            self.hold(record)

    def _writing(self, key: Key) -> contextlib.AbstractContextManager[bool]:
        from policy_engine.cache.locks import locked

        return locked(self._store, time.monotonic() + _LONGEST_WRITE, subject=digest("write", key))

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
    if name in _PLAIN_NAMES:
        return _PLAIN_NAMES[name]
    opaque = any(isinstance(value, str) and len(value) == 32 and value.isalnum() for value in (old, new))
    return name if opaque or len(f"{old}{new}") > _LONGEST_CHANGE else f"{name} ({old} to {new})"


def _folder_name(key: Key) -> str:
    return os.path.join(FOLDER, key["model"])


def file_name(key: Key) -> str:
    return os.path.join(_folder_name(key), f"{digest(key)}.json")
