"""Runs other people's code so that a hang, an exception or an exit costs only its own result."""

import contextvars
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_OVERRAN = "did not finish"


class Outcome(NamedTuple):
    value: Any = None
    failure: str | None = None  # what went wrong, worded to follow the name of what ran

    @property
    def overran(self) -> bool:
        return (self.failure or "").startswith(_OVERRAN)


def run_here(call: Callable[[], object]) -> Outcome:
    """Without a time limit, and so without the cost of a thread."""
    try:
        return Outcome(call())
    except (Exception, SystemExit) as error:
        return _raised(error)


def _raised(error: BaseException) -> Outcome:
    return Outcome(failure=f"raised {type(error).__name__}: {error}")


def run_guarded(call: Callable[[], object], limit: float) -> Outcome:
    return run_all_guarded([call], limit)[0]


def run_all_guarded(calls: Sequence[Callable[[], object]], limit: float) -> list[Outcome]:
    """Run the calls side by side for at most `limit` seconds.

    Python cannot stop a thread, so one that overruns is abandoned. As a daemon it does not delay the exit.
    """
    outcomes = [Outcome(failure=f"{_OVERRAN} within {limit:g} s")] * len(calls)

    def attempt(index: int) -> None:
        try:
            outcomes[index] = Outcome(calls[index]())
        except BaseException as error:  # SystemExit too
            outcomes[index] = _raised(error)

    threads = [
        threading.Thread(
            target=contextvars.copy_context().run, args=(attempt, index), name="ort-policy-guard", daemon=True
        )
        for index in range(len(calls))
    ]
    deadline = time.monotonic() + limit
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    return list(outcomes)  # a copy, which a late finisher cannot change
