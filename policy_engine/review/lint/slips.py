"""Slips of writing that turn a test's text into one that no device has. Pure."""

import re
import unicodedata
from typing import NamedTuple

from policy_engine.policy.problems import quote
from policy_engine.policy.values import trim

_QUOTES = "'\"`\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
_INVISIBLE = "[\u00ad\u200b\u200e\u200f\u2060\ufeff]"
_VARIABLE = r"\$\{.*\}|\$\(.*\)|\$[a-z_]|\{\{.*\}\}|\{%.*%\}|^%\w+%$|^<[\w -]+>$"
_MODEL_SUFFIX = r"\.(onnx|ort)$"
_SEPARATOR = r"\s*[,;|]\s*|\s+or\s+"
_ALTERNATIVES = r"\{.*(,|\.\.).*\}|\(.*\|.*\)"
# The commas in the names of real devices.
_REAL_COMMAS = (
    r",\s*(?:inc|ltd|llc|co|corp|limited|gmbh)\b",  # Qualcomm Technologies, Inc
    r"\([^)]*\)|\[[^]]*\]",  # llvmpipe (LLVM 15, 256 bits)
    r"\b(?:iphone|ipad|ipod|i?mac|virtualmac|watch|appletv)[^\s,]*,[\d*?[]",  # iPhone14,2
    r",\s(?:altivec|\S+ compute cores)",  # POWER9, altivec supported
    r"\b(?:stepping|revision) +\w+,",  # Intel64 Family 6 Model 85 Stepping 7, GenuineIntel
)
_DEVICE_TREE_NAME = r"[^\s,]+,[^\s,]+"  # rockchip,rk3588
# What follows "not" in a value that names a state: "not set", "not specified".
_STATE = r"(?:set|known|ready|yet|in use|\w{2,}(?:ed|able))\b"


class Slip(NamedTuple):
    cause: str  # worded to follow "since"
    help: str


def slip_in(fact: str, text: str, is_glob: bool = False) -> Slip | None:
    """Return what is amiss with the text that a fact is compared to. It is in lower case."""
    if slip := slip_of_typing(text):
        return slip
    if text.endswith((",", ";")):
        return Slip(f"the {text[-1]!r} at its end is part of the text", "remove it")
    if found := re.fullmatch(rf"(?:!=?\s*|not\s+(?!\s|{_STATE}))(.+)", text):
        return Slip("a value cannot negate a test", f"write not: {{{fact}: {found[1]}}}")
    if text.startswith("^") or text.endswith("$"):
        return Slip("a value is no regular expression", "write the whole text, or a `glob` with * and ?")
    each = "write one `glob` for each, under `any`"
    if re.search(_ALTERNATIVES, text):
        return Slip("brackets offer no alternatives", each if is_glob else "list each whole text, as [a, b]")
    if len(members := _members(fact, text, is_glob)) > 1:
        listed = ", ".join(repr(member) if re.search(r"[][,]", member) else member for member in members)
        return Slip("it is one text, not a list", each if is_glob else f"write [{listed}]")
    if fact == "model.name" and re.search(r"[/\\]", text):
        # The stem alone would match its namesakes in every other folder.
        return Slip("a model's name has no folder", "name the model with `name=` or `--name`, and match that")
    if fact == "model.name" and (stem := re.sub(_MODEL_SUFFIX, "", text)) != text:
        return Slip("a model is named by its file's stem, without the suffix", f"write {quote(stem)}")
    return None


def slip_of_typing(text: str) -> Slip | None:
    """Return what is amiss with any text, be it a value or a label's name."""
    if re.search(_VARIABLE, text):
        return Slip("a policy expands no variables", "write the value itself, or fill it in before deploying")
    if text and (text[0] in _QUOTES or text[-1] in _QUOTES[2:]):
        bare = quote(text.strip(_QUOTES))
        return Slip("the quotes are part of the text", f"write {bare}, in one pair of straight quotes")
    if (tidy := _without_stray_space(text)) != text:
        return Slip("it has stray white space", f"write {quote(tidy)}")
    if (plain := _as_typed(text)) != text:
        return Slip("it has signs that only look like the usual ones", f"type it again as {quote(plain)}")
    return None


def _without_stray_space(text: str) -> str:
    """Runs of plain spaces stay, as some chips have them in their names."""
    return re.sub(r"\s", " ", re.sub(_INVISIBLE, "", trim(text)))


def _as_typed(text: str) -> str:
    """Return it with joined accents, and without a word processor's dashes or full-width letters."""
    narrow = re.sub("[\uff01-\uff5e]", lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return re.sub("[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFC", narrow))


def _members(fact: str, text: str, is_glob: bool) -> list[str]:
    """Return the entries of what was meant as a list, or nothing where a real value may look like this."""
    if not is_glob and re.fullmatch(r"\[.*\]", text):
        return [member.strip(_QUOTES) for member in re.split(_SEPARATOR, text[1:-1].strip())]
    if fact == "board.model" and re.fullmatch(_DEVICE_TREE_NAME, text):
        return []
    real = "|".join(_REAL_COMMAS)
    members = re.sub(f"({real})|{_SEPARATOR}", lambda found: found[1] or "\n", text).split("\n")
    return members if all(members) else []
