"""Runs other people's code so that a hang, an exception or an exit costs only its own result."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple

from policy_engine.threads import start_hidden

_OVERRAN = "did not finish"
_Errors = tuple[type[BaseException], ...]
_FAILURES = (Exception, SystemExit)  # an interrupt is meant for the application


class Guarded(NamedTuple):
    """What a guarded call gave: its value, or why there is none."""

    value: Any = None
    failure: str | None = None  # what went wrong, worded to follow the name of what ran

    @property
    def overran(self) -> bool:
        return (self.failure or "").startswith(_OVERRAN)


def run_here(call: Callable[[], object], catch: _Errors = _FAILURES) -> Guarded:
    """Run the call in this thread, with no time limit."""
    try:
        return Guarded(call())
    except catch as error:
        return Guarded(failure=f"raised {type(error).__name__}: {error}")


def run_guarded(call: Callable[[], object], limit: float) -> Guarded:
    """Run the call in a thread, for at most `limit` seconds."""
    return run_all_guarded([call], limit)[0]


def run_all_guarded(calls: Sequence[Callable[[], object]], limit: float, stagger: float = 0) -> list[Guarded]:
    """Run the calls in threads, for at most `limit` seconds.

    A thread takes one call after another, and a further thread starts every `stagger` seconds while calls
    are waiting. So quick calls share a thread, and a slow one holds up no other.

    Python cannot stop a thread, so one that overruns is abandoned. As a daemon it does not delay the exit.
    Where the system refuses a thread, the call runs in this one, with no limit.
    """
    results = [Guarded(failure=f"{_OVERRAN} within {limit:g} s")] * len(calls)
    waiting = deque((index, partial(copy_context().run, call)) for index, call in enumerate(calls))

    def run_waiting(catch: _Errors = (BaseException,)) -> None:
        with suppress(IndexError):  # none is left
            while True:
                index, call = waiting.popleft()
                results[index] = run_here(call, catch)

    endings = []
    deadline = time.monotonic() + limit
    while waiting:
        try:
            endings.append(start_hidden(run_waiting))
        except RuntimeError:
            run_waiting(_FAILURES)
        else:
            endings[-1].wait(stagger)
    for ending in endings:
        ending.wait(max(0.0, deadline - time.monotonic()))
    return list(results)  # a copy, which a late finisher cannot change
