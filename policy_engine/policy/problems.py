"""What can be wrong in a policy or facts file, and the nearest name to suggest."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from policy_engine.errors import PolicyError, Span
from policy_engine.types.declarations import Provider

Severity = Literal["error", "warning"]

MOST_NAMES_LISTED = 12
# Words that look alike and mean other things. A name is never suggested for one with its rival.
_RIVALS = (
    "min|max",
    "[a-z]pu",
    "(?:en|dis)able",
    "(?:in|ex)clude",
    "(?:in|out)put",
    "int(?:er|ra)",
    "[lg](?:te?|e)",
    "[bt]f|fp|b?float|u?int",
)
_NEGATIONS = ("no", "not", "non", "never", "without", "off", "disable", "disabled")
_FUSED_NEGATION = "^(?:never|without|no[nt]?|un|[dm]is)|(?:not|off|less)$"
CONTRACTED_NOT = "(?<![a-z])(?:is|are|do|does|has|ca|wo|must|should)n['\u2019o]?t"


class Problem(NamedTuple):
    code: str  # stable, in kebab case
    span: Span
    message: str
    help: str | None = None
    severity: Severity = "error"

    def to_error(self) -> PolicyError:
        return PolicyError(self.message, self.help, self.span)


class Mistakes(PolicyError):
    """A file's first problem, with the others for a command that shows them all."""

    others: tuple[Problem, ...] = ()


class Invalid(ValueError):
    """A problem on its way to whoever knows the place, or will collect it."""

    def __init__(self, code: str, message: str, help: str | None = None, span: Span | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.help = help
        self.span = span

    def at(self, span: Span) -> Problem:
        return Problem(self.code, self.span or span, self.message, self.help)


def is_silenced(code: str, span: Span) -> bool:
    """By `# ort-policy: ignore[code, code]` on its line."""
    lists = re.findall(r"#\s*ort-policy:\s*ignore\[([^]]*)\]", span.source.lower())
    return any(code in re.split(r"[\s,]+", codes) for codes in lists)


def quote(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


def nearest(word: str, names: Iterable[str], likeness: float = 0.6) -> str | None:
    """The name that a word is most like, unless that would change its meaning."""
    import difflib  # only mistakes pay for it

    word, spellings = word[:100].lower(), {name.lower(): name for name in names}
    found = difflib.get_close_matches(word, spellings, n=1, cutoff=likeness)
    return spellings[found[0]] if found and not _contradicts(word, found[0]) else None


def _contradicts(word: str, name: str) -> bool:
    import difflib

    typed, offered = _parts(word), _parts(name)
    lost, gained = typed - offered, offered - typed
    if any(part.isdigit() for part in lost | gained):
        return True
    if any(_negates(one, other) or _negates(other, one) for one in lost for other in gained):
        return True
    for rivals in _RIVALS:
        ours, theirs = ([part for part in parts if re.fullmatch(rivals, part)] for parts in (lost, gained))
        if ours and theirs:
            return True
    # A negation may only come or go as the repair of its own spelling.
    return any(
        part in _NEGATIONS and not difflib.get_close_matches(part, others, cutoff=0.75)
        for parts, others in ((lost, gained), (gained, lost))
        for part in parts
    )


def _parts(name: str) -> set[str]:
    return set(re.findall("[a-z]+|[0-9]+", re.sub(CONTRACTED_NOT, " not ", name.replace("imum", ""))))


def _negates(part: str, other: str) -> bool:
    """Whether a word is more like another without its fused negation: `nofallback`, but not `nomral`."""
    from difflib import SequenceMatcher

    bare = re.sub(_FUSED_NEGATION, "", part)
    likeness = max(SequenceMatcher(None, part, other).ratio(), 0.5)
    return SequenceMatcher(None, bare, other).ratio() > likeness


def suggest(word: str, names: Iterable[str]) -> str | None:
    """Help for a wrong name: the nearest one, or else all of them where they are few."""
    known = sorted(names)
    if name := nearest(word, known):
        return f"did you mean {name!r}?"
    return f"choose from: {', '.join(known)}" if 0 < len(known) <= MOST_NAMES_LISTED else None


def suggest_runner(word: str, names: Collection[str], providers: Mapping[str, Provider]) -> str | None:
    """Help for a wrong provider or candidate, which is often the name of its hardware."""
    fitting = sorted(name for name, provider in providers.items() if word.lower() in provider.hardware)
    return f"name the provider for that hardware: {', '.join(fitting)}" if fitting else suggest(word, names)
