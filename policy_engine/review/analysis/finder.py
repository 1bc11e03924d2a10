"""Finds the conditions of a long list that a device meets, without trying each. Pure."""

from collections.abc import Iterator, Sequence

from policy_engine.policy.matcher import matches
from policy_engine.policy.types import Condition
from policy_engine.review.analysis.index import Index, bits
from policy_engine.review.analysis.space import Space
from policy_engine.types.declarations import Facts


class Finder:
    """The index only narrows the list. The engine's own matcher judges what is left."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._conditions = conditions[::-1]  # a mask is read from its highest bit
        self._space = Space(conditions)
        self._index = Index([self._space.formula(condition) for condition in self._conditions])

    def matching(self, facts: Facts) -> Iterator[int]:
        """Yield the positions of the conditions that hold, first to last."""
        count, point = len(self._conditions), self._space.point_of(facts)
        possible = (1 << count) - 1 if point is None else self._index.possible_at(point, count)
        return (count - 1 - bit for bit in bits(possible) if matches(self._conditions[bit], facts))
