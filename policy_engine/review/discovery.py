"""Finds policies and their cases in folders that hold other YAML too."""

import json
import os
import re
from collections.abc import Iterator, Sequence

from policy_engine.errors import PolicyError
from policy_engine.policy.sources import is_pipe, locate, read_source

YAML = (".yaml", ".yml")
SUFFIXES = (*YAML, ".json")
CASES = tuple(f".test{suffix}" for suffix in SUFFIXES)
_SKIPPED = ("node_modules", "site-packages", "__pycache__")
_TOP_KEY = r"^[\"']?({})[\"']? *:"
_SECTIONS = "rules|candidates|deny|include|waive"
# Only a fact's name has a dot. Comments, `%YAML`, `---` and JSON's brace may come before the first one.
_BEGINS_WITH_FACT = r"(?:[\s{]|[#%].*|---)*+[\"']?\w+\.[\w.-]+[\"']? *:"


def find_policies(paths: Sequence[str]) -> list[str]:
    """A named file is a policy, unless it holds cases or facts. One in a folder must look like a policy."""
    found: list[str] = []
    for path in paths:
        inside = policies_under(path)
        if os.path.isdir(path) and not inside:
            raise PolicyError(f"there is no policy in {path}", "name the file itself")
        found += inside
        if holds_cases(path):
            read_source(path)  # a misspelt name must not pass
        elif not inside and not _is_other_kind(locate(path)):
            found.append(path)
    return list(dict.fromkeys(map(locate, found)))


def policies_under(folder: str) -> list[str]:
    return [path for path in files_under(folder, YAML) if not holds_cases(path) and _looks_like_policy(path)]


def cases_under(folder: str) -> list[str]:
    """Return the files of cases. Other tools name their tests NAME.test.yaml too."""
    policies = {os.path.splitext(path)[0] for path in policies_under(folder)}

    def is_ours(path: str) -> bool:
        text, stem = _text(path), path.rsplit(".", 2)[0]
        in_json = lists_cases(path) and '"expect"' in text and '"version"' in text
        return stem in policies or _has(text, "cases|policy") or in_json

    return list(filter(is_ours, files_under(folder, CASES)))


def holds_cases(path: str) -> bool:
    return path.lower().endswith(CASES)


def lists_cases(path: str) -> bool:
    """Whether its text has cases, whatever it is called."""
    text = _text(path)
    in_json = re.match(r'(?s)\s*\{.*"cases"\s*:\s*\[\s*\{', text)
    return bool(in_json) or (_has(text, "cases") and not _has(text, _SECTIONS))


def files_under(folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED)
        fitting = (name for name in names if name.lower().endswith(suffixes) and not name.startswith("."))
        paths = (os.path.join(parent, name) for name in sorted(fitting))
        yield from (path for path in paths if not is_pipe(path))  # nobody may ever write to it


def _looks_like_policy(path: str) -> bool:
    """By its text and not by parsing it, since a malformed policy is what lint is there to find."""
    if os.path.splitext(os.path.basename(path))[0].lower() == "policy":
        return True
    text = _text(path)
    prefers = bool(re.search(r"\bprefer[\"']? *:", text))
    return _has(text, "version") + _has(text, _SECTIONS) + prefers >= 2


def _is_other_kind(path: str) -> bool:
    """Whether it plainly holds facts or cases. A file that leaves any doubt is linted."""
    text = _text(path)
    if _has(text, _SECTIONS) or os.path.splitext(os.path.basename(path))[0].lower() == "policy":
        return False
    return lists_cases(path) or (bool(re.match(_BEGINS_WITH_FACT, text)) and not _has(text, "version"))


def _has(text: str, top_keys: str) -> bool:
    return bool(re.search(_TOP_KEY.format(top_keys), text, re.M))


def _text(path: str) -> str:
    try:
        data = read_source(path)
    except PolicyError:
        return ""
    return data.decode(json.detect_encoding(data), "replace").lower()
