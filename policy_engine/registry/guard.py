"""Runs other people's code so that a hang, an exception or an exit costs only its own result."""

import contextvars
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_OVERRAN = "did not finish"


class Guarded(NamedTuple):
    """What a guarded call gave: its value, or why there is none."""

    value: Any = None
    failure: str | None = None  # what went wrong, worded to follow the name of what ran

    @property
    def overran(self) -> bool:
        return (self.failure or "").startswith(_OVERRAN)


def run_here(call: Callable[[], object]) -> Guarded:
    """Run the call in this thread, with no time limit."""
    try:
        return Guarded(call())
    except (Exception, SystemExit) as error:
        return _raised(error)


def _raised(error: BaseException) -> Guarded:
    return Guarded(failure=f"raised {type(error).__name__}: {error}")


def run_guarded(call: Callable[[], object], limit: float) -> Guarded:
    return run_all_guarded([call], limit)[0]


def run_all_guarded(calls: Sequence[Callable[[], object]], limit: float) -> list[Guarded]:
    """Run the calls side by side for at most `limit` seconds.

    Python cannot stop a thread, so one that overruns is abandoned. As a daemon it does not delay the exit.
    Where the system refuses a thread, the call runs in this one, with no limit.
    """
    results = [Guarded(failure=f"{_OVERRAN} within {limit:g} s")] * len(calls)

    def attempt(index: int) -> None:
        try:
            results[index] = Guarded(calls[index]())
        except BaseException as error:  # SystemExit too
            results[index] = _raised(error)

    threads = []
    deadline = time.monotonic() + limit
    for index, call in enumerate(calls):
        run = contextvars.copy_context().run
        thread = threading.Thread(target=run, args=(attempt, index), name="ort-policy-guard", daemon=True)
        try:
            thread.start()
            threads.append(thread)
        except RuntimeError:
            results[index] = run_here(call)
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    return list(results)  # a copy, which a late finisher cannot change
