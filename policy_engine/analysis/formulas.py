"""Conditions as formulas over variables with finitely many cells. A set of cells is a bit mask."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """Cell 0 is the default: a fact that is missing, a member that is absent, a glob that does not fit."""

    fact: str
    every: int


class Literal(NamedTuple):
    variable: Variable
    cells: int


class Join(NamedTuple):
    needs_all: bool
    parts: tuple["Formula", ...]


Formula = Literal | Join
Point = Mapping[Variable, int]  # the cell of each variable that is not at its default
Bounds = dict[Variable, int]

ALWAYS, NEVER = Join(True, ()), Join(False, ())


def literal(variable: Variable, cells: int) -> Formula:
    cells &= variable.every
    return ALWAYS if cells == variable.every else Literal(variable, cells) if cells else NEVER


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
        return Literal(formula.variable, formula.variable.every & ~formula.cells)
    return Join(not formula.needs_all, tuple(map(negate, formula.parts)))


def differ(one: Formula, other: Formula) -> Formula:
    if one == other:
        return NEVER
    return any_of([all_of([one, negate(other)]), all_of([negate(one), other])])


def holds(formula: Formula, point: Point) -> bool:
    if isinstance(formula, Literal):
        return bool(formula.cells >> point.get(formula.variable, 0) & 1)
    return (all if formula.needs_all else any)(holds(part, point) for part in formula.parts)


def bounds_of(formula: Formula) -> Bounds:
    """Cells outside which the formula is false."""
    if isinstance(formula, Literal):
        return {formula.variable: formula.cells}
    bounds: Bounds = {}
    for index, part in enumerate(map(bounds_of, formula.parts)):
        if formula.needs_all or index == 0:
            for variable, cells in part.items():
                bounds[variable] = bounds.get(variable, cells) & cells
        else:
            bounds = {variable: bounds[variable] | part[variable] for variable in bounds if variable in part}
    return bounds


def bits(mask: int) -> Iterable[int]:
    """The positions of its ones, highest first."""
    while mask:
        yield (position := mask.bit_length() - 1)
        mask ^= 1 << position
