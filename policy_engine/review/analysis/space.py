"""All possible devices, as far as some conditions can tell them apart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice, product
from typing import NamedTuple

from policy_engine.policy.types import Condition, FactTest, tests_in
from policy_engine.review.analysis.domains import Domain, Members, Ordered, Texts
from policy_engine.review.analysis.formulas import (
    Formula,
    Point,
    Variable,
    all_of,
    holds,
    join,
    literal,
    negate,
    present,
)
from policy_engine.review.analysis.index import Index
from policy_engine.review.analysis.solver import Undecided, Work, solve
from policy_engine.types.declarations import Facts

_MOST_GUESSES = 200

Earlier = tuple[Index, int]  # the formulas before a position


class Answer(NamedTuple):
    device: Facts | None  # None is a proof that there is none
    blockers: list[int]  # the positions of the earlier formulas that the search met


class Space:
    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._work = Work(len(conditions))
        tests = defaultdict(list)
        for condition in conditions:
            for test in tests_in(condition):
                tests[test.fact.name].append(test)
        self._domains = {name: self._domain(of_fact) for name, of_fact in tests.items()}

    def formula(self, condition: Condition) -> Formula:
        """Its tests must be among those that the space was made from, or be `exists`."""
        if isinstance(condition, FactTest):
            domain = self._domains[condition.fact.name]
            if condition.operator == "exists":
                return present(domain.variable) if condition.value else negate(present(domain.variable))
            return domain.formula(condition)
        if condition.operator == "not":
            return negate(self.formula(condition.parts[0]))
        return join(condition.operator == "all", map(self.formula, condition.parts))

    def point_of(self, facts: Facts) -> Point | None:
        """Where a device lies. None where it has a value outside every cell, or the work limit is spent."""
        self._work.begin_question()
        point: dict[Variable, int] = {}
        for name in facts.keys() & self._domains.keys():
            try:
                cells = self._domains[name].cells(facts[name])
            except Undecided:
                return None
            if cells is None:
                return None
            point |= cells
        return point

    def find(self, goals: Iterable[Formula], *avoided: Earlier) -> Answer:
        """A device with few facts that meets the goals and nothing that is avoided. Raises Undecided."""
        self._work.begin_question()
        goals, blockers, in_doubt = list(goals), list[int](), False

        def is_blocked(point: Point) -> bool:
            # Earlier formulas join the question only once they get in the way, which few ever do.
            for index, end in avoided:
                if (position := index.last_holding(point, end, self._work)) is not None:
                    goals.append(negate(index.formulas[position]))
                    blockers.append(position)
                    return True
            return False

        while (bounds := solve(goals, self._work)) is not None:
            lowest = {variable: cells[0] for variable, cells in bounds.items()}
            point = {variable: cell for variable, cell in lowest.items() if cell}
            if is_blocked(point):
                continue
            if (real := self._realize(point, goals)) is None:
                in_doubt = True
                goals.append(
                    negate(all_of(literal(variable, (cell, cell + 1)) for variable, cell in lowest.items()))
                )
            elif real[1] == point or not is_blocked(real[1]):
                return Answer(self._pared(*real, goals, avoided), blockers)
        if in_doubt:
            raise Undecided("it depends on how globs overlap")
        return Answer(None, blockers)

    def _pared(
        self, device: Facts, point: Point, goals: Sequence[Formula], avoided: Sequence[Earlier]
    ) -> Facts:
        """Without the facts that it does not need."""
        for name in list(device):
            without = {variable: cell for variable, cell in point.items() if variable.fact != name}
            if all(holds(goal, without) for goal in goals) and all(
                index.last_holding(without, end, self._work) is None for index, end in avoided
            ):
                device, point = {key: value for key, value in device.items() if key != name}, without
        return device

    def _realize(self, point: Point, goals: Sequence[Formula]) -> tuple[Facts, Point] | None:
        names = sorted(
            variable.fact for variable in point if self._domains[variable.fact].variable is variable
        )
        for choices in islice(product(*(self._domains[name].values(point) for name in names)), _MOST_GUESSES):
            self._work.spend(len(goals))
            real = {variable: cell for _, cells in choices for variable, cell in cells.items()}
            if all(holds(goal, real) for goal in goals):
                return {name: value for name, (value, _) in zip(names, choices, strict=True)}, real
        return None

    def _domain(self, tests: list[FactTest]) -> Domain:
        fact, comparing = tests[0].fact, [test for test in tests if test.operator != "exists"]
        if fact.type == "text":
            return Texts(fact, comparing, self._work)
        return Members(fact, comparing) if fact.type == "set" else Ordered(fact, comparing)
