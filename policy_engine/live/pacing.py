"""When a live session looks around next. One that has nothing to do has no timer, and waits for a run."""

from time import perf_counter

TICK = 0.5  # seconds between two looks, while there is work
# Without work, the wait between two looks grows from the first to the longest, with the age of the traffic.
FIRST_WAIT, LONGEST_WAIT = 0.15, 5.0
_WAIT_AMONG_WORKERS = 1.0


class Pace:
    """The times of one session, on the clock `perf_counter`."""

    def __init__(self) -> None:
        self.is_eager = False  # every run is followed by a look, as when someone waits for its figures
        self.has_workers = False
        self._first_run: float | None = None

    @property
    def has_run(self) -> bool:
        return self._first_run is not None

    @property
    def tick(self) -> float:
        return min(TICK, self._wait())

    def next_look(self) -> float:
        """Return the time from which a run asks for a look."""
        return perf_counter() + self._wait() if self.has_run and not self.is_eager else 0.0

    def delay(self) -> float | None:
        """Return the seconds until the look that a run asks for. None, since a brief program needs none."""
        is_first = not self.has_run
        if is_first:
            self._first_run = perf_counter()
        if self.is_eager:
            return self.tick
        return None if is_first else 0.0

    def _wait(self) -> float:
        age = perf_counter() - self._first_run if self._first_run else 0.0
        return min(_WAIT_AMONG_WORKERS if self.has_workers else LONGEST_WAIT, max(FIRST_WAIT, age / 2))
