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

from policy_engine.policy.types import FactTest
from policy_engine.review.analysis.cells import only, union
from policy_engine.review.analysis.domains import Choice, operands
from policy_engine.review.analysis.formulas import Formula, Point, Variable, all_of, any_of, literal, present
from policy_engine.review.analysis.solver import Work
from policy_engine.types.declarations import Fact

WILDCARD = r"[*?]|\[!?\]?[^\]]*\]"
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
                    self._globs[prefix].setdefault(operand, Variable(fact.name, 2))
        # The rests come first, so that each kind is one run under any prefix.
        self._rests, self._named = (
            sorted(text for text, rest in cells if rest == kind) for kind in (True, False)
        )
        self._cells = [(text, True) for text in self._rests] + [(text, False) for text in self._named]
        self._numbers = {cell: number for number, cell in enumerate(self._cells, 1)}
        self._patterns = {free: glob for globs in self._globs.values() for glob, free in globs.items()}
        self.variable = Variable(fact.name, len(cells) + 1)

    def formula(self, test: FactTest) -> Formula:
        glob = str(test.value)
        if test.operator != "glob" or (prefix := _prefix(glob)) == glob:
            return literal(self.variable, only(self._numbers[text, False] for text in operands(test)))
        rests, named = _under(prefix, self._rests, 1), _under(prefix, self._named, 1 + len(self._rests))
        if (free := self._globs[prefix].get(glob)) is None:
            return literal(self.variable, union([rests, named]))
        fitting = only(cell for cell in range(*named) if fnmatchcase(self._cells[cell - 1][0], glob))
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


def _under(prefix: str, texts: list[str], first: int) -> tuple[int, int]:
    """Return the run of the texts that have this prefix, where their cells begin at `first`."""
    return first + bisect_left(texts, prefix), first + bisect_left(texts, prefix + _LAST_CHARACTER * 9)


def _prefix(glob: str) -> str:
    return re.split(WILDCARD, glob, maxsplit=1)[0]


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

    return re.sub(WILDCARD, sample, glob)
