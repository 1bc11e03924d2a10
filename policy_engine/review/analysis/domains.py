"""Cuts a fact's values into cells, such that no test of it tells two values of one cell apart."""

import math
import re
import string
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import count, islice, permutations
from typing import Any, Protocol

from policy_engine.policy.types import FactTest
from policy_engine.policy.values import version_tuple
from policy_engine.review.analysis.cells import only, union
from policy_engine.review.analysis.formulas import Formula, Point, Variable, all_of, any_of, literal, present
from policy_engine.review.analysis.solver import Work
from policy_engine.types.declarations import Fact, FactValue

WILDCARD = r"[*?]|\[!?\]?[^\]]*\]"
_LAST_CHARACTER = "\U0010ffff"
_MOST_ORDERS = 6

Choice = tuple[FactValue, Point]  # a real value, and the cells that it lies in


class Domain(Protocol):
    """The cells of one fact."""

    variable: Variable

    def formula(self, test: FactTest) -> Formula:
        """The formula of any test but `exists`."""

    def values(self, point: Point) -> Iterator[Choice]:
        """Values to try for a point at which the fact is present."""

    def cells(self, value: Any) -> Point | None:
        """The cells that a value lies in, or None for one outside them all."""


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

    def cells(self, value: Any) -> Point | None:
        if self._type == "version":
            if not (numbers := version_tuple(str(value))):
                return None
            value = _without_zeros(numbers)
        return {self.variable: cell} if (cell := bisect_right(self._starts, value)) else None

    def _range(self, operand: Any) -> tuple[Any, Any]:
        if self._type == "version":
            *leading, last = version_tuple(operand)
            return _without_zeros((*leading, last)), (*leading, last + 1)
        return operand, math.nextafter(operand, math.inf) if self._type == "float" else operand + 1

    def _plain_value(self, start: Any, end: Any) -> FactValue:
        """A value in a range that reads well in an example."""
        if self._type == "version":
            nearby = _without_zeros((end[0] - 1,)) if not start and end and end[0] else start
            return ".".join(map(str, nearby)) or "0"
        if self._type == "bool":
            return bool(start)
        value = start if start != -math.inf else 1 if end is None else end - 1
        if self._type == "int":
            return int(value)
        rounder = (round(value, 9), math.floor(value) + 1.0, value + ((end or 0) - value) / 2)
        fitting = (number for number in rounder if start <= number and (end is None or number < end))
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

    def cells(self, value: Any) -> Point:
        return dict.fromkeys([self.variable, *filter(None, map(self._members.get, value))], 1)


def _without_zeros(version: tuple[int, ...]) -> tuple[int, ...]:
    """1.2.0 and 1.2 are one version."""
    while version and not version[-1]:
        version = version[:-1]
    return version


class Texts:
    """A text fact, with a cell for each text that a test names, and one for the rest under each prefix.

    That is exact for globs such as `sm8*`. Any other glob is a free variable under its prefix, which keeps
    proofs sound, and leaves an example to be guessed and checked.
    """

    def __init__(self, fact: Fact, tests: Sequence[FactTest], work: Work) -> None:
        self._work = work
        self._globs: dict[str, Variable] = {}
        cells = {("", True)}  # a text, and whether it stands for the rest under that prefix
        for test in tests:
            for operand in operands(test):
                prefix = _prefix(operand) if test.operator == "glob" else operand
                cells.add((prefix, prefix != operand))
                if operand[len(prefix) :].strip("*"):
                    self._globs.setdefault(operand, Variable(fact.name, 2))
        # The rests come first, so that each kind is one run under any prefix.
        self._rests, self._named = (
            sorted(text for text, rest in cells if rest == kind) for kind in (True, False)
        )
        self._cells = [(text, True) for text in self._rests] + [(text, False) for text in self._named]
        self._numbers = {cell: number for number, cell in enumerate(self._cells, 1)}
        self._patterns = {free: glob for glob, free in self._globs.items()}
        self._by_literal = _GlobsByLiteral(self._globs)
        self._named_fits: dict[str, list[int]] = defaultdict(list)  # the named cells that fit each glob
        for text in self._named:
            for glob in self._by_literal.may_fit(text):
                if fnmatchcase(text, glob):
                    self._named_fits[glob].append(self._numbers[text, False])
        self.variable = Variable(fact.name, len(cells) + 1)

    def formula(self, test: FactTest) -> Formula:
        glob = str(test.value)
        if test.operator != "glob" or (prefix := _prefix(glob)) == glob:
            return literal(self.variable, only(self._numbers[text, False] for text in operands(test)))
        rests, named = _under(prefix, self._rests, 1), _under(prefix, self._named, 1 + len(self._rests))
        if (free := self._globs.get(glob)) is None:
            return literal(self.variable, union([rests, named]))
        fitting = only(self._named_fits[glob])
        return any_of(
            [literal(self.variable, fitting), all_of([literal(self.variable, rests), present(free)])]
        )

    def values(self, point: Point) -> Iterator[Choice]:
        cell = point[self.variable]
        text, is_rest = self._cells[cell - 1]
        if not is_rest:
            yield text, {self.variable: cell}
        elif wanted := [self._patterns[variable] for variable in point if variable in self._patterns]:
            yield from map(self._locate, dict.fromkeys(_guesses(text, wanted)))
        else:
            inside = (
                choice for choice in map(self._locate, _extensions(text)) if choice[1][self.variable] == cell
            )
            yield from islice(inside, 8 if self._patterns else 1)

    def cells(self, value: Any) -> Point:
        return self._locate(str(value).lower())[1]

    def _locate(self, text: str) -> Choice:
        if (text, False) in self._numbers:
            return text, {self.variable: self._numbers[text, False]}
        prefixes = [text[:end] for end in range(len(text) + 1) if (text[:end], True) in self._numbers]
        globs = self._by_literal.may_fit(text)
        self._work.spend(1 + len(globs) // 4)
        fitting = {self._globs[glob]: 1 for glob in globs if fnmatchcase(text, glob)}
        return text, {self.variable: self._numbers[prefixes[-1], True], **fitting}


class _GlobsByLiteral:
    """Globs, each filed under the rarest of its literal pieces, which any text that fits must contain."""

    def __init__(self, globs: Iterable[str]) -> None:
        pieces = {glob: [piece for piece in re.split(WILDCARD, glob) if piece] for glob in globs}
        uses = Counter(piece for of_glob in pieces.values() for piece in of_glob)
        self._filed: dict[str, list[str]] = defaultdict(list)
        for glob, of_glob in pieces.items():
            self._filed[min(of_glob, key=uses.__getitem__, default="")].append(glob)
        self._lengths = sorted(set(map(len, self._filed)))

    def may_fit(self, text: str) -> list[str]:
        pieces = (text[at : at + length] for length in self._lengths for at in range(len(text) - length + 1))
        return [glob for piece in dict.fromkeys(pieces) for glob in self._filed.get(piece, ())]


def _under(prefix: str, texts: list[str], first: int) -> tuple[int, int]:
    """Return the run of the texts that have this prefix, where their cells begin at `first`."""
    return first + bisect_left(texts, prefix), first + bisect_left(texts, prefix + _LAST_CHARACTER * 9)


def _prefix(glob: str) -> str:
    return re.split(WILDCARD, glob, maxsplit=1)[0]


def _extensions(prefix: str) -> Iterator[str]:
    yield prefix or "other"
    yield from (prefix + suffix for suffix in ("0", "x", "-other", "_"))
    yield from (prefix + chr(code) for code in count(0x4E00))  # letters that have no case


def _guesses(prefix: str, globs: list[str]) -> Iterator[str]:
    """Texts that may fit all the globs: one of them, with the others written into its stars."""
    for first, *others in islice(permutations(globs), _MOST_ORDERS):
        for letters in (string.printable, string.printable[35::-1]):
            inner = "".join(_fill(glob, "", letters) for glob in others)
            for star in ("", inner, inner + letters[0], letters[0] * 2):
                text = _fill(first, star, letters)
                yield from (text, prefix + text, prefix + text[len(prefix) :])


def _fill(glob: str, star: str, letters: str) -> str:
    def sample(found: re.Match[str]) -> str:
        if found[0] == "*":
            return star
        return next(
            (letter for letter in letters + found[0] if fnmatchcase(letter.lower(), found[0])), ""
        ).lower()

    return re.sub(WILDCARD, sample, glob)
