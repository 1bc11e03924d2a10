"""Finds the few formulas of a long list that can hold at a point. A set of formulas is a bit mask."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from operator import or_

from policy_engine.review.analysis.cells import complement, has, runs
from policy_engine.review.analysis.formulas import Formula, Point, Variable, bounds_of, holds
from policy_engine.review.analysis.solver import Work

_FEW_CELLS = 64
_BYTES_A_FLIP = 64  # what the saved masks may cost, which keeps memory in line with the policy
_MASKS_AT_HAND = 256


class Index:
    """A list of formulas, with those that each cell of each variable rules out."""

    def __init__(self, formulas: Sequence[Formula]) -> None:
        self.formulas = formulas
        every_bounds = [bounds_of(formula) for formula in formulas]
        uses = Counter(variable for bounds in every_bounds for variable in bounds)
        flips: dict[Variable, list[tuple[int, int]]] = defaultdict(list)
        # By a variable that they need to be off its default; None for those that need none.
        needing: dict[Variable | None, list[int]] = defaultdict(list)
        for position, bounds in enumerate(every_bounds):
            for variable, cells in bounds.items():
                flips[variable] += ((edge, position) for edge in complement(cells, variable.count))
            needed = (variable for variable, cells in bounds.items() if not has(cells, 0))
            needing[min(needed, key=uses.__getitem__, default=None)].append(position)
        none = bytes(len(formulas) // 8 + 1)
        self._sweeps = {variable: _Sweep(edges, none) for variable, edges in flips.items()}
        self._needing = lru_cache(_MASKS_AT_HAND)(lambda variable: mask_of(needing.get(variable, [])))
        self._impossible = lru_cache(_MASKS_AT_HAND)(_Sweep.at)

    def possible_at(self, point: Point, end: int) -> int:
        """The formulas before `end` that no single cell of the point rules out."""
        possible = reduce(or_, map(self._needing, (None, *point))) & ((1 << end) - 1)
        for variable, cell in point.items():
            if possible and variable in self._sweeps:
                possible ^= possible & self._impossible(self._sweeps[variable], cell)
        return possible

    def last_holding(self, point: Point, end: int, work: Work) -> int | None:
        """Before `end`. Later rules tend to be wider, so the last one rules out the most."""
        for position in bits(self.possible_at(point, end)):
            work.spend()
            if holds(self.formulas[position], point):
                return position
        return None

    def may_overlap(self, formula: Formula) -> int:
        possible = (1 << len(self.formulas)) - 1
        for variable, cells in bounds_of(formula).items():
            if variable in self._sweeps and sum(end - first for first, end in runs(cells)) <= _FEW_CELLS:
                sweep, members = self._sweeps[variable], (cell for run in runs(cells) for cell in range(*run))
                possible &= reduce(or_, (~self._impossible(sweep, cell) for cell in members), 0)
        return possible


class _Sweep:
    """The formulas that are impossible at each cell of one variable.

    A flip is a cell at which a formula goes from possible to impossible, or back. The mask is saved every so
    many flips, and the flips since then are replayed.
    """

    def __init__(self, flips: list[tuple[int, int]], none: bytes) -> None:
        flips.sort()
        self._cells = [cell for cell, _ in flips]
        self._positions = [position for _, position in flips]
        self._step = len(none) // _BYTES_A_FLIP + 1
        self._saved = [none]
        for end in range(self._step, len(flips) + 1, self._step):
            self._saved.append(_flipped(self._saved[-1], self._positions[end - self._step : end]))

    def at(self, cell: int) -> int:
        end = bisect_right(self._cells, cell)
        saved, since = divmod(end, self._step)
        return int.from_bytes(_flipped(self._saved[saved], self._positions[end - since : end]), "little")


def mask_of(positions: Sequence[int]) -> int:
    return int.from_bytes(_flipped(bytes(max(positions, default=0) // 8 + 1), positions), "little")


def bits(mask: int) -> Iterator[int]:
    """Yield the positions of its ones, highest first."""
    while mask:
        yield (position := mask.bit_length() - 1)
        mask ^= 1 << position


def _flipped(mask: bytes, positions: Iterable[int]) -> bytes:
    changed = bytearray(mask)
    for position in positions:
        changed[position >> 3] ^= 1 << (position & 7)
    return bytes(changed)
