"""Finds the conditions of a long list that a device meets, without trying each. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, product

from policy_engine.policy.matcher import matches
from policy_engine.policy.types import Condition
from policy_engine.review.analysis.formulas import Formula, Literal, all_of
from policy_engine.review.analysis.index import Index, bits
from policy_engine.review.analysis.space import Space
from policy_engine.types.declarations import Facts

_MOST_BRANCHES = 32  # that several `any` are multiplied out to


class Finder:
    """The index only narrows the list. The engine's own matcher judges what is left."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._conditions = conditions
        self._space = Space(conditions)
        branches = [
            (position, branch)
            for position, condition in enumerate(conditions)
            for branch in _branches(self._space.formula(condition))
        ][::-1]  # a mask is read from its highest bit
        self._positions = [position for position, _ in branches]
        self._index = Index([branch for _, branch in branches])

    def matching(self, facts: Facts) -> Iterator[int]:
        """Yield the positions of the conditions that hold, first to last."""
        count, point = len(self._positions), self._space.point_of(facts)
        if point is None:
            possible: Iterable[int] = range(len(self._conditions))
        else:
            possible = (self._positions[bit] for bit in bits(self._index.possible_at(point, count)))
        return (position for position, _ in groupby(possible) if matches(self._conditions[position], facts))


def _branches(formula: Formula) -> list[Formula]:
    """Split a formula into alternatives, since an `any` of different facts puts a bound on none of them."""
    if isinstance(formula, Literal):
        return [formula]
    parts = [_branches(part) for part in formula.parts]
    if not formula.needs_all:
        return list(chain.from_iterable(parts))
    count = 1
    for position, part in enumerate(parts):
        if count > 1 and count * len(part) > _MOST_BRANCHES:
            parts[position] = [formula.parts[position]]
        count *= len(parts[position])
    return [all_of(choice) for choice in product(*parts)]
