"""Conditions as formulas over variables with finitely many cells."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from policy_engine.review.analysis.cells import Cells, complement, has, runs, shared, union


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """Cell 0 is the default: a fact that is missing, a member that is absent, a glob that does not fit."""

    fact: str
    count: int  # of its cells


class Literal(NamedTuple):
    variable: Variable
    cells: Cells


class Join(NamedTuple):
    needs_all: bool
    parts: tuple["Formula", ...]


Formula = Literal | Join
Point = Mapping[Variable, int]  # the cell of each variable that is not at its default
Bounds = dict[Variable, Cells]

ALWAYS, NEVER = Join(True, ()), Join(False, ())


def literal(variable: Variable, cells: Cells) -> Formula:
    return ALWAYS if cells == (0, variable.count) else Literal(variable, cells) if cells else NEVER


def present(variable: Variable) -> Formula:
    """Return the formula for a variable that is off its default."""
    return literal(variable, (1, variable.count))


def all_of(parts: Iterable[Formula]) -> Formula:
    return join(True, parts)


def any_of(parts: Iterable[Formula]) -> Formula:
    return join(False, parts)


def join(needs_all: bool, parts: Iterable[Formula]) -> Formula:
    flat: list[Formula] = []
    for part in parts:
        if isinstance(part, Literal) or (part.parts and part.needs_all != needs_all):
            flat.append(part)
        elif part.needs_all == needs_all:
            flat += part.parts
        else:
            return part
    return flat[0] if len(flat) == 1 else Join(needs_all, tuple(flat))


def negate(formula: Formula) -> Formula:
    if isinstance(formula, Literal):
        return Literal(formula.variable, complement(formula.cells, formula.variable.count))
    return Join(not formula.needs_all, tuple(map(negate, formula.parts)))


def differ(one: Formula, other: Formula) -> Formula:
    if one == other:
        return NEVER
    return any_of([all_of([one, negate(other)]), all_of([negate(one), other])])


def holds(formula: Formula, point: Point) -> bool:
    if isinstance(formula, Literal):
        return has(formula.cells, point.get(formula.variable, 0))
    return (all if formula.needs_all else any)(holds(part, point) for part in formula.parts)


def bounds_of(formula: Formula) -> Bounds:
    """Cells outside which the formula is false."""
    if isinstance(formula, Literal):
        return {formula.variable: formula.cells}
    found: dict[Variable, list[Cells]] = defaultdict(list)
    for part in formula.parts:
        for variable, cells in bounds_of(part).items():
            found[variable].append(cells)
    if formula.needs_all:
        return {variable: reduce(shared, sets) for variable, sets in found.items()}
    return {
        variable: union(run for cells in sets for run in runs(cells))
        for variable, sets in found.items()
        if len(sets) == len(formula.parts)
    }
