"""Finds policies and their cases in folders that hold other YAML too."""

import json
import os
import re
from collections.abc import Iterator, Sequence

from policy_engine.errors import PolicyError
from policy_engine.policy.sources import locate, read_source

YAML = (".yaml", ".yml")
CASES = tuple(f".test{suffix}" for suffix in YAML)
_SKIPPED = ("node_modules", "site-packages", "__pycache__")
_TOP_KEY = r"^[\"']?({})[\"']? *:"


def find_policies(paths: Sequence[str]) -> list[str]:
    """A file that is named is a policy, unless it holds cases; one in a folder must look like a policy."""
    found: list[str] = []
    for path in paths:
        inside = policies_under(path)
        if os.path.isdir(path) and not inside:
            raise PolicyError(f"there is no policy in {path}", "name the file itself")
        if holds_cases(path):
            read_source(path)  # a misspelt name must not pass
        found += inside or [path] * (not holds_cases(path))
    return list(dict.fromkeys(map(locate, found)))


def policies_under(folder: str) -> list[str]:
    return [each for each in yaml_files(folder) if not holds_cases(each) and _looks_like_policy(each)]


def holds_cases(path: str) -> bool:
    return path.lower().endswith(CASES)


def yaml_files(folder: str) -> Iterator[str]:
    return files_under(folder, YAML)


def files_under(folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED)
        fitting = (name for name in names if name.lower().endswith(suffixes) and not name.startswith("."))
        yield from (os.path.join(parent, name) for name in sorted(fitting))


def _looks_like_policy(path: str) -> bool:
    """By its text and not by parsing it, since a malformed policy is what lint is there to find."""
    if os.path.splitext(os.path.basename(path))[0].lower() == "policy":
        return True
    try:
        data = read_source(path)
    except PolicyError:
        return False
    text = data.decode(json.detect_encoding(data), "replace").lower()
    has_version, has_section = (
        re.search(_TOP_KEY.format(keys), text, re.M)
        for keys in ("version", "rules|candidates|deny|include|waive")
    )
    prefers = re.search(r"\bprefer[\"']? *:", text)
    return sum(map(bool, (has_version, has_section, prefers))) >= 2
