"""Cuts a fact's values into cells, such that no test of it tells two values of one cell apart."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from policy_engine.policy.types import FactTest
from policy_engine.policy.values import version_tuple
from policy_engine.review.analysis.cells import union
from policy_engine.review.analysis.formulas import Formula, Point, Variable, all_of, literal, present
from policy_engine.types.declarations import Fact, FactValue

Choice = tuple[FactValue, Point]  # a real value, and the cells that it lies in


class Domain(Protocol):
    variable: Variable

    def formula(self, test: FactTest) -> Formula:
        """For any test but `exists`."""

    def values(self, point: Point) -> Iterator[Choice]:
        """Values to try for a point at which the fact is present."""


def operands(test: FactTest) -> tuple[Any, ...]:
    return test.value if isinstance(test.value, tuple) else (test.value,)


class Ordered:
    """Numbers, versions and booleans. Every operand stands for a half-open range."""

    def __init__(self, fact: Fact, tests: Sequence[FactTest]) -> None:
        self._type = fact.type
        cuts = {edge for test in tests for operand in operands(test) for edge in self._range(operand)}
        least: Any = () if fact.type == "version" else -math.inf if fact.signed and not fact.size else 0
        self._starts = sorted(
            {0, 1} if fact.type == "bool" else {least, *(cut for cut in cuts if cut > least)}
        )
        self.variable = Variable(fact.name, len(self._starts) + 1)

    def formula(self, test: FactTest) -> Formula:
        found, last = [], len(self._starts) + 1
        for operand in operands(test):
            start, after = self._range(operand)
            first = max(1, bisect_right(self._starts, start))
            end = last if after > self._starts[-1] else max(1, bisect_right(self._starts, after))
            spans = {"lt": (1, first), "lte": (1, end), "gt": (end, last), "gte": (first, last)}
            found.append(spans.get(test.operator, (first, end)))
        return literal(self.variable, union(found))

    def values(self, point: Point) -> Iterator[Choice]:
        cell = point[self.variable]
        start, end = self._starts[cell - 1], self._starts[cell] if cell < len(self._starts) else None
        yield self._plain_value(start, end), {self.variable: cell}

    def _range(self, operand: Any) -> tuple[Any, Any]:
        if self._type == "version":
            *leading, last = version_tuple(operand)
            return _without_zeros((*leading, last)), (*leading, last + 1)
        return operand, math.nextafter(operand, math.inf) if self._type == "float" else operand + 1

    def _plain_value(self, start: Any, end: Any) -> FactValue:
        """One that reads well in an example."""
        if self._type == "version":
            nearby = _without_zeros((end[0] - 1,)) if not start and end and end[0] else start
            return ".".join(map(str, nearby)) or "0"
        if self._type == "bool":
            return bool(start)
        value = start if start != -math.inf else 1 if end is None else end - 1
        if self._type == "int":
            return int(value)
        rounder = (round(value, 9), math.floor(value) + 1.0, value + ((end or 0) - value) / 2)
        fitting = (each for each in rounder if start <= each and (end is None or each < end))
        return float(next(fitting, start if start != -math.inf else math.nextafter(end or 0, start)))


class Members:
    """A set: whether it exists, and a variable for each member that a test names."""

    def __init__(self, fact: Fact, tests: Sequence[FactTest]) -> None:
        self.variable = Variable(fact.name, 2)
        self._members = {str(test.value): Variable(fact.name, 2) for test in tests}
        self._names = {variable: name for name, variable in self._members.items()}

    def formula(self, test: FactTest) -> Formula:
        return all_of([present(self.variable), present(self._members[str(test.value)])])

    def values(self, point: Point) -> Iterator[Choice]:
        members = [variable for variable in point if variable in self._names]
        yield frozenset(map(self._names.__getitem__, members)), dict.fromkeys([self.variable, *members], 1)


def _without_zeros(version: tuple[int, ...]) -> tuple[int, ...]:
    """1.2.0 and 1.2 are one version."""
    while version and not version[-1]:
        version = version[:-1]
    return version
