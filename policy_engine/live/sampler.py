"""Copies of a few real feeds, which span the sizes of a session's traffic."""

import copy
import itertools
import math
import pickle
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policy_engine import log
from policy_engine.model.workload import Feed, fingerprint

MOST_BYTES = 60 * 10**6
USUAL_SAMPLES = 16
_PATIENCE = 3.0  # seconds after the first sample, from which a few are enough
_PASS = 0.5  # seconds that one run of the samples given to a trial should take
_BYTES_OF_A_NUMBER = 8


class Sample(NamedTuple):
    """A copy of a feed, with what it took to run and to keep."""

    feed: Feed
    size_class: int
    seconds: float
    bytes: int


def feed_size(feed: Mapping[str, Any]) -> int:
    """Return the number of values in a feed."""
    total = 0
    for value in feed.values():
        total += value.size if type(value) is np.ndarray else _size_of(value)
    return total


def copy_feed(feed: Mapping[str, Any]) -> Feed:
    """Return a feed that shares nothing with the caller, and that can be pickled."""
    return {
        name: copy.deepcopy(value.numpy() if hasattr(value, "is_tensor") else value)
        for name, value in feed.items()
    }


def size_class(size: int) -> int:
    """Return a number that two feeds share if their sizes are within about 1.4 times."""
    return (size * size).bit_length()


class Samples:
    """The first feeds of a session, and later ones of new sizes, within a limit of memory."""

    def __init__(self, model: str, needed: int = 0) -> None:
        """With `needed`, it collects so many that differ, for an accuracy budget."""
        self.needed = needed
        self.is_out_of_room = False  # a feed was turned away for the memory that it takes
        self.traffic: Counter[int] = Counter()  # runs by size class
        self._model = model
        self._kept: list[Sample] = []
        self._full: set[int] = set()  # the size classes of which no more are wanted
        self._seen: set[object] = set()  # the fingerprints of the feeds, where they must differ
        self._first = math.inf
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._kept)

    @property
    def are_enough(self) -> bool:
        if self.needed:
            return len(self) >= self.needed or self.is_out_of_room
        return len(self) >= USUAL_SAMPLES or (len(self) > 0 and time.monotonic() > self._first + _PATIENCE)

    def offer(self, feed: Mapping[str, Any], size: int, seconds: float) -> bool:
        """Keep a copy of a feed that ran, if it is wanted. It never waits for another thread."""
        kind = size_class(size)
        if kind in self._full or not self._lock.acquire(blocking=False):
            return False
        try:
            self._full.add(kind)  # unless it turns out to fit
            taken = sum(map(_bytes_of, feed.values()))
            if taken > MOST_BYTES:
                log.info(f"a feed of {self._model} is too large to sample: {taken / 1e6:.0f} MB")
            if (kept := _with_room(self._kept, kind, taken, self.needed or USUAL_SAMPLES)) is None:
                self.is_out_of_room |= 0 < len(self) < self.needed and taken <= MOST_BYTES
                return False
            if self.needed and not self._is_new(feed):
                self._full.discard(kind)
                return False
            self._kept = kept  # before the copy, so that both are never held
            self._kept = [*kept, Sample(copy_feed(feed), kind, seconds, taken)]
            self._first = min(self._first, time.monotonic())
            self._full.discard(kind)
            return True
        finally:
            self._lock.release()

    def quickest(self, within: float) -> Feed | None:
        """Return the feed that ran soonest, if that took at most so many seconds."""
        quick = [sample for sample in self._kept if sample.seconds <= within]
        return min(quick, key=lambda sample: sample.seconds).feed if quick else None

    def pick(self, least: int = 0) -> tuple[list[Feed], list[float]]:
        """Return `least` feeds, or as many as are quick to run, with their shares of the traffic."""
        kept, traffic = self._kept, Counter(dict(self.traffic))
        turns = defaultdict[int, Iterator[int]](itertools.count)
        turn = [next(turns[sample.size_class]) for sample in kept]
        picked: list[Sample] = []
        for at in sorted(range(len(kept)), key=lambda at: (turn[at], -traffic[kept[at].size_class])):
            is_needed = turn[at] == 0 and len(picked) < 2
            is_wanted = is_needed or len(picked) < least
            if is_wanted or (len(picked) < USUAL_SAMPLES and _seconds_of([*picked, kept[at]]) <= _PASS):
                picked.append(kept[at])
        counts = Counter(sample.size_class for sample in picked)
        weights = [max(1, traffic[sample.size_class]) / counts[sample.size_class] for sample in picked]
        return [sample.feed for sample in picked], weights

    def _is_new(self, feed: Mapping[str, Any]) -> bool:
        before = len(self._seen)
        self._seen.add(fingerprint(copy_feed(feed)))
        return len(self._seen) > before


def _seconds_of(samples: Sequence[Sample]) -> float:
    return sum(sample.seconds for sample in samples)


def _with_room(kept: Sequence[Sample], kind: int, size: int, most: int) -> list[Sample] | None:
    """Return the samples to keep beside a new one, or None. Only a new size may push out a repeated one."""
    left = list(kept)
    while len(left) >= most or sum(sample.bytes for sample in left) + size > MOST_BYTES:
        counts = Counter(sample.size_class for sample in left)
        if kind in counts or max(counts.values(), default=0) < 2:
            return None
        del left[max(range(len(left)), key=lambda at: (counts[left[at].size_class], at))]
    return left


def _size_of(value: Any) -> int:
    if isinstance(value, list | tuple):
        return len(value) * _size_of(value[0]) if value else 0
    if hasattr(value, "is_tensor"):  # an OrtValue
        return math.prod(value.shape()) if value.is_tensor() else 1
    return int(getattr(value, "size", 1))


def _bytes_of(value: Any) -> int:
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return value.nbytes
    if hasattr(value, "is_tensor"):
        return int(value.tensor_size_in_bytes())
    least = _size_of(value) * _BYTES_OF_A_NUMBER
    return least if least > MOST_BYTES else max(least, len(pickle.dumps(value)))
