"""Counts the hosts of one hardware class whose services keep ending. Pure."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from policy_engine.fleet.reports import Processes

CRASH_LOOP, PLAIN_LOOP = 2, 5  # ends; the first could still be a day's restarts


class Bar(NamedTuple):
    """So many ends of one host's service."""

    least: int
    is_abnormal: bool

    def __str__(self) -> str:
        times = {1: "", 2: " twice or more"}.get(self.least, f" {self.least} times or more")
        return f"saw their service {'die' if self.is_abnormal else 'exit'}{times}"

    def share_reached(self, processes: Processes) -> float:
        return (processes.abnormal_ends if self.is_abnormal else processes.exits) / self.least


# There are several, so that a service which often ends anyway can still get worse.
_LOOPS = (PLAIN_LOOP, 10, 20, 50, 100)
_BARS = (*(Bar(least, True) for least in (1, CRASH_LOOP, *_LOOPS)), *(Bar(least, False) for least in _LOOPS))
# What gets this far is like what reaches the bar. Restarts and schedules do not come to all hosts at once.
_ALIKE = 0.5


def new_bars(processes: Processes, before: Processes) -> list[Bar]:
    """Return the bars that a host reaches under its release, and did not come near under the one before."""
    if not (processes.abnormal_ends or processes.exits):
        return []
    return [bar for bar in _BARS if bar.share_reached(processes) >= 1 and bar.share_reached(before) < _ALIKE]


@dataclass
class Ends:
    """The hosts of both sides that count their services' ends, over the same hours."""

    canaries: int = 0
    stable: int = 0
    reached: Counter[Bar] = field(default_factory=Counter)  # canaries
    alike: Counter[Bar] = field(default_factory=Counter)  # stable hosts

    def add_canary(self, processes: Processes, before: Processes) -> None:
        self.canaries += processes != Processes()
        self.reached.update(new_bars(processes, before))

    def add_stable(self, processes: Processes) -> None:
        self.stable += processes != Processes()
        if processes.abnormal_ends or processes.exits:
            self.alike.update(bar for bar in _BARS if bar.share_reached(processes) >= _ALIKE)
