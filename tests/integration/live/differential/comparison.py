"""Compares what an application saw in two runs."""

import math
from typing import NamedTuple

EXIT_SLACK = 3  # seconds that an exit may take beyond plain ORT's
ABSENT = "(absent)"


class Observation(NamedTuple):
    seen: list  # one entry for each step
    ending: dict  # the exit status, stdout and the like
    seconds_to_exit: float
    # These two are not compared.
    stderr: str
    engine_did: set[str]


class Difference(NamedTuple):
    where: str
    expected: object
    got: object

    def __str__(self):
        return f"{self.where}\n  plain ORT: {self.expected!r:.600}\n  got:       {self.got!r:.600}"


def first_difference(expected, got, where):
    """The first place at which two JSON values differ, or None. Floats may differ by rounding."""
    if isinstance(expected, dict) and isinstance(got, dict) and ("raised" in expected) == ("raised" in got):
        parts = [(key, expected.get(key, ABSENT), got.get(key, ABSENT)) for key in expected | got]
    elif isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got):
        parts = zip(range(len(got)), expected, got, strict=True)
    else:
        return None if _is_same(expected, got) else Difference(where, expected, got)
    for key, left, right in parts:
        if difference := first_difference(left, right, f"{where}[{key!r}]"):
            return difference
    return None


def _is_same(expected, got):
    if isinstance(expected, float) and isinstance(got, float):
        both_nan = math.isnan(expected) and math.isnan(got)
        return both_nan or math.isclose(expected, got, rel_tol=1e-5, abs_tol=1e-6)
    return expected == got


def differences(steps, plain, other):
    """One for each step that differs, in order, and then those of the ending."""
    found = [
        first_difference(expected, got, f"step {number} ({step['do']}): result")
        for number, (step, expected, got) in enumerate(zip(steps, plain.seen, other.seen, strict=False))
    ]
    found.append(first_difference(len(plain.seen), len(other.seen), "steps finished"))
    found.append(first_difference(plain.ending, other.ending, "ending"))
    if other.seconds_to_exit > plain.seconds_to_exit + EXIT_SLACK:
        found.append(Difference("seconds to exit", plain.seconds_to_exit, other.seconds_to_exit))
    return [difference for difference in found if difference]
