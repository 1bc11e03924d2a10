"""The cells of a text fact: one for each text that a test names, and one for the rest under each prefix.

That is exact for globs such as `sm8*`. Any other glob is a free variable under its prefix, which keeps proofs
sound, and leaves an example to be guessed and checked.
"""

import re
import string
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import count, islice, permutations

from policy_engine.analysis.domains import Choice, between, operands
from policy_engine.analysis.formulas import Formula, Point, Variable, all_of, any_of, literal
from policy_engine.analysis.solver import Work
from policy_engine.policy.declarations import Fact
from policy_engine.policy.types import FactTest

_WILDCARD = r"[*?]|\[!?\]?[^\]]*\]"
_LAST_CHARACTER = "\U0010ffff"
_MOST_ORDERS = 6


class Texts:
    def __init__(self, fact: Fact, tests: Sequence[FactTest], work: Work) -> None:
        self._work = work
        self._globs: dict[str, dict[str, Variable]] = defaultdict(dict)  # by prefix
        cells = {("", True)}  # a text, and whether it stands for the rest under that prefix
        for test in tests:
            for operand in operands(test):
                prefix = _prefix(operand) if test.operator == "glob" else operand
                cells.add((prefix, prefix != operand))
                if operand[len(prefix) :].strip("*"):
                    self._globs[prefix].setdefault(operand, Variable(fact.name, 0b11))
        self._cells = sorted(cells)
        self._numbers = {cell: number for number, cell in enumerate(self._cells, 1)}
        self._named = sum(1 << number for (_, is_rest), number in self._numbers.items() if not is_rest)
        self._patterns = {free: glob for globs in self._globs.values() for glob, free in globs.items()}
        self.variable = Variable(fact.name, between(0, len(cells) + 1))

    def formula(self, test: FactTest) -> Formula:
        glob = str(test.value)
        if test.operator != "glob" or (prefix := _prefix(glob)) == glob:
            return literal(self.variable, sum({1 << self._numbers[text, False] for text in operands(test)}))
        first, end = (bisect_left(self._cells, (text,)) for text in (prefix, prefix + _LAST_CHARACTER * 9))
        under = between(first + 1, end + 1)
        if (free := self._globs[prefix].get(glob)) is None:
            return literal(self.variable, under)
        fitting = (each for each in self._cells[first:end] if not each[1] and fnmatchcase(each[0], glob))
        named = literal(self.variable, sum(1 << self._numbers[each] for each in fitting))
        return any_of([named, all_of([literal(self.variable, under & ~self._named), literal(free, 0b10)])])

    def values(self, point: Point) -> Iterator[Choice]:
        cell = point[self.variable]
        text, is_rest = self._cells[cell - 1]
        if not is_rest:
            yield text, {self.variable: cell}
        elif wanted := [self._patterns[variable] for variable in point if variable in self._patterns]:
            yield from map(self._locate, dict.fromkeys(_guesses(text, wanted)))
        else:
            inside = (each for each in map(self._locate, _extensions(text)) if each[1][self.variable] == cell)
            yield from islice(inside, 8 if self._patterns else 1)

    def _locate(self, text: str) -> Choice:
        if (text, False) in self._numbers:
            return text, {self.variable: self._numbers[text, False]}
        prefixes = [text[:end] for end in range(len(text) + 1) if (text[:end], True) in self._numbers]
        globs = [pair for prefix in prefixes for pair in self._globs.get(prefix, {}).items()]
        self._work.spend(1 + len(globs) // 4)
        fitting = {free: 1 for glob, free in globs if fnmatchcase(text, glob)}
        return text, {self.variable: self._numbers[prefixes[-1], True], **fitting}


def _prefix(glob: str) -> str:
    return re.split(_WILDCARD, glob, maxsplit=1)[0]


def _extensions(prefix: str) -> Iterator[str]:
    yield prefix or "other"
    yield from (prefix + each for each in ("0", "x", "-other", "_"))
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
        return next((each for each in letters + found[0] if fnmatchcase(each.lower(), found[0])), "").lower()

    return re.sub(_WILDCARD, sample, glob)
