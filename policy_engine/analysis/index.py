"""Finds the few formulas of a long list that can hold at a point. A set of formulas is a bit mask."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import or_, xor

from policy_engine.analysis.formulas import Formula, Point, Variable, bits, bounds_of, holds
from policy_engine.analysis.solver import Work

_FEW_CELLS = 64


class Index:
    def __init__(self, formulas: Sequence[Formula]) -> None:
        self.formulas = formulas
        every_bounds = [bounds_of(formula) for formula in formulas]
        uses = Counter(variable for bounds in every_bounds for variable in bounds)
        # For each variable, the formulas that go from possible to impossible, or back, at each cell.
        flips: dict[Variable, list[int]] = {
            variable: [0] * (variable.every.bit_length() + 1) for variable in uses
        }
        # By a variable that they need to be off its default; None for those that need none.
        self._needing: dict[Variable | None, int] = defaultdict(int)
        for position, bounds in enumerate(every_bounds):
            for variable, cells in bounds.items():
                outside = variable.every & ~cells
                for cell in bits(outside ^ (outside << 1)):
                    flips[variable][cell] ^= 1 << position
            needed = (variable for variable, cells in bounds.items() if not cells & 1)
            self._needing[min(needed, key=uses.__getitem__, default=None)] |= 1 << position
        self._impossible = {variable: list(accumulate(each, xor)) for variable, each in flips.items()}

    def last_holding(self, point: Point, end: int, work: Work) -> int | None:
        """Before `end`. Later rules tend to be wider, so the last one rules out the most."""
        possible = reduce(or_, (self._needing.get(each, 0) for each in (None, *point))) & ((1 << end) - 1)
        for variable, cell in point.items():
            if variable in self._impossible:
                possible &= ~self._impossible[variable][cell]
        for position in bits(possible):
            work.spend()
            if holds(self.formulas[position], point):
                return position
        return None

    def may_overlap(self, formula: Formula) -> int:
        possible = (1 << len(self.formulas)) - 1
        for variable, cells in bounds_of(formula).items():
            if variable in self._impossible and cells.bit_count() <= _FEW_CELLS:
                possible &= reduce(or_, (~self._impossible[variable][cell] for cell in bits(cells)), 0)
        return possible
