"""Copies of a few real feeds, which span the sizes of a session's traffic."""

import copy
import math
import pickle
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policy_engine import log
from policy_engine.model.workload import Feed

MOST_BYTES = 60 * 10**6
_MOST_SAMPLES = 16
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

    def __init__(self, model: str) -> None:
        self.traffic: Counter[int] = Counter()  # runs by size class
        self._model = model
        self._kept: list[Sample] = []
        self._full: set[int] = set()  # the size classes of which no more are wanted
        self._first = math.inf
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._kept)

    @property
    def are_enough(self) -> bool:
        return len(self) >= _MOST_SAMPLES or (len(self) > 0 and time.monotonic() > self._first + _PATIENCE)

    def offer(self, feed: Mapping[str, Any], size: int, seconds: float) -> bool:
        """Keep a copy of a feed that ran, if it is wanted. It never waits for another thread."""
        kind = size_class(size)
        if kind in self._full or not self._lock.acquire(blocking=False):
            return False
        try:
            self._full.add(kind)  # unless it turns out to fit
            needed = sum(map(_bytes_of, feed.values()))
            if needed > MOST_BYTES:
                log.info(f"a feed of {self._model} is too large to sample: {needed / 1e6:.0f} MB")
            if (kept := _with_room(self._kept, kind, needed)) is None:
                return False
            self._kept = kept  # before the copy, so that both are never held
            self._kept = [*kept, Sample(copy_feed(feed), kind, seconds, needed)]
            self._first = min(self._first, time.monotonic())
            self._full.discard(kind)
            return True
        finally:
            self._lock.release()

    def quickest(self, within: float) -> Feed | None:
        """Return the feed that ran soonest, if that took at most so many seconds."""
        quick = [sample for sample in self._kept if sample.seconds <= within]
        return min(quick, key=lambda sample: sample.seconds).feed if quick else None

    def pick(self, everything: bool = False) -> tuple[list[Feed], list[float]]:
        """Return feeds to measure on, with their shares of the traffic: as many as are quick to run."""
        kept, traffic = self._kept, Counter(dict(self.traffic))
        turn = [
            sum(other.size_class == sample.size_class for other in kept[:at])
            for at, sample in enumerate(kept)
        ]
        picked: list[Sample] = []
        for at in sorted(range(len(kept)), key=lambda at: (turn[at], -traffic[kept[at].size_class])):
            is_needed = turn[at] == 0 and len(picked) < 2
            if everything or is_needed or sum(sample.seconds for sample in (*picked, kept[at])) <= _PASS:
                picked.append(kept[at])
        counts = Counter(sample.size_class for sample in picked)
        weights = [max(1, traffic[sample.size_class]) / counts[sample.size_class] for sample in picked]
        return [sample.feed for sample in picked], weights


def _with_room(kept: Sequence[Sample], kind: int, needed: int) -> list[Sample] | None:
    """Return the samples to keep beside a new one, or None. Only a new size may push out a repeated one."""
    left = list(kept)
    while len(left) >= _MOST_SAMPLES or sum(sample.bytes for sample in left) + needed > MOST_BYTES:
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
