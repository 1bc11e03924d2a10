"""Finds out, on a program's own requests, whether ORT's spinning threads slow the rest of that program."""

import itertools
import threading
import time
from statistics import median

from policy_engine.facts.usage import THIS_THREAD, waited

_TURNS = 4  # with spinning and without, in turn
_SPIN_DOWN = 0.08  # seconds at the start of a turn, in which the last turn's threads still spin
_SHORTEST_TURN = 0.2  # seconds
_FEWEST_TIMES = 5  # in a turn
_CLEAR_GAIN = 0.85


class SpinTrial:
    """Times the program from the end of one run to the end of the next, on each thread that makes runs.

    That time is what the thread spent on a CPU or waiting for one. So a server's idle time does not count.
    """

    def __init__(self) -> None:
        self.is_better_without: bool | None = None  # the verdict
        self._turns: list[list[float]] = [[]]
        self._began = time.monotonic()
        self._last: dict[int, float] = {}  # by thread: its clock, at its last run in this turn
        self._lock = threading.Lock()

    @property
    def wants_spinning(self) -> bool:
        """Whether the next run should be on the session that spins."""
        return len(self._turns) % 2 == 1 if self.is_better_without is None else not self.is_better_without

    def ran(self) -> None:
        with self._lock:
            age, times = time.monotonic() - self._began, self._turns[-1]
            if self.is_better_without is not None or age < _SPIN_DOWN:
                return
            clock, thread = time.thread_time() + waited(THIS_THREAD), threading.get_native_id()
            if thread in self._last:
                times.append(clock - self._last[thread])
            self._last[thread] = clock
            if len(times) >= _FEWEST_TIMES and age >= _SHORTEST_TURN:
                self.is_better_without = verdict([median(turn) for turn in self._turns])
                self._turns.append([])
                self._began, self._last = time.monotonic(), {}


def verdict(turns: list[float]) -> bool | None:
    """Return whether each turn without spinning clearly beat both its neighbours, or None while one may."""
    for index, (one, other) in enumerate(itertools.pairwise(turns)):
        spinning, quiet = (other, one) if index % 2 else (one, other)
        if quiet >= _CLEAR_GAIN * spinning:
            return False
    return True if len(turns) >= _TURNS else None
