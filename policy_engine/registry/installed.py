"""The distributions that are installed, and the plugins among them.

Importing and asking `importlib.metadata` would slow every start, so an engine caches the answers.
"""

import contextlib
import hashlib
import os
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

GROUP = "ort_policy"
BUILT_IN_PACKAGE = "policy_engine_plugins"

_Get = Callable[[str], dict[str, Any] | None]
_Put = Callable[[str, dict[str, Any]], None]
_cache: tuple[_Get, _Put] | None = None


class EntryPoint(NamedTuple):
    """Where a plugin comes from."""

    name: str
    target: str  # "module" or "module:attribute"
    distribution: str
    version: str

    @property
    def built_in(self) -> bool:
        return self.target.startswith(BUILT_IN_PACKAGE + ".")


def use_cache(get: _Get, put: _Put) -> None:
    """Keep the answers of this module in the cache that these functions read and write."""
    global _cache
    _cache = get, put


def installed_version(distribution: str) -> str | None:
    """The version of a pip package, whose name may be in any spelling, or None if it is not installed."""
    version: str | None = _cached(f"version of {distribution}", partial(_read_version, distribution))
    return version


def all_entry_points() -> list[EntryPoint]:
    """Every plugin, in the order in which they claim a name: the built-in ones first."""
    return [EntryPoint(*fields) for fields in _cached("entry points", _read_entry_points)]


def _read_version(distribution: str) -> str | None:
    from importlib import metadata

    return next((found.version for found in metadata.distributions(name=distribution)), None)


def _read_entry_points() -> list[EntryPoint]:
    from importlib import metadata

    entries: dict[str, list[EntryPoint]] = {}
    for found in metadata.distributions():
        # One by one, since metadata.entry_points() raises if any distribution's file is damaged.
        with contextlib.suppress(OSError, TypeError, ValueError):
            if points := found.entry_points.select(group=GROUP):
                about = found.metadata.json
                name, version = str(about.get("name", min(points.names))), str(about.get("version", "0"))
                own = [EntryPoint(point.name, _target(point.value), name, version) for point in points]
                entries.setdefault(name, own)  # as with imports, the first on sys.path wins
    return sorted(chain(*entries.values()), key=lambda entry: (not entry.built_in, entry.name))


def _target(value: str) -> str:
    return value.partition("[")[0].replace(" ", "")


def _cached(question: str, read: Callable[[], object]) -> Any:
    if _cache is None:
        return read()
    get, put = _cache
    key = _key(tuple((path, _file_stat(path)) for path in map(os.path.abspath, sys.path)))
    answers = get(key) or {}
    if question not in answers:
        answer = read()
        answers = (get(key) or {}) | {question: answer}  # a probe on another thread may have added its own
        put(key, answers)
    return answers[question]


@lru_cache(1)
def _key(search_path: tuple[tuple[str, object], ...]) -> str:
    """A hash of the sizes and times of all metadata files. A process takes it again when a folder changes.

    The folders' own times stay out of it, since an application writes to its folder too.
    """
    seen: list[object] = [_file_stat(sys.executable or "")]  # a frozen application may hold its metadata
    for path, stat in search_path:
        if os.path.isfile(path):  # an archive
            seen.append(stat)
        with contextlib.suppress(OSError, ValueError):
            for name in sorted(name for name in os.listdir(path) if name.lower().endswith("-info")):
                files = "METADATA" if name.lower().endswith(".dist-info") else "PKG-INFO", "entry_points.txt"
                seen += name, [_file_stat(os.path.join(path, name, file)) for file in files]
    return "installed-" + hashlib.sha256(ascii(seen).encode()).hexdigest()[:32]


def _file_stat(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns
