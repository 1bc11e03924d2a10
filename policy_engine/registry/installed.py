"""The distributions that are installed, and the plugins among them."""

import contextlib
from collections.abc import Iterator, Mapping
from importlib import metadata
from itertools import chain
from typing import NamedTuple

GROUP = "ort_policy"
BUILT_IN_PACKAGE = "policy_engine_plugins"


class EntryPoint(NamedTuple):
    """Where a plugin comes from."""

    name: str
    target: str  # `module` or `module:attribute`
    distribution: str
    version: str

    @property
    def built_in(self) -> bool:
        return self.target.startswith(BUILT_IN_PACKAGE + ".")


class _Versions(Mapping[str, str]):
    def __getitem__(self, name: str) -> str:
        for found in metadata.distributions(name=name):
            return found.version
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter({found.name for found in metadata.distributions()})

    def __len__(self) -> int:
        return sum(1 for _ in self)


def distributions() -> Mapping[str, str]:
    """Versions by name, in any spelling. Each is read when asked for, as reading all would slow a start."""
    return _Versions()


def all_entry_points() -> list[EntryPoint]:
    """Every plugin, in the order in which they claim a name: the built-in ones first."""
    entries: dict[str, list[EntryPoint]] = {}
    for found in metadata.distributions():
        # One by one, since metadata.entry_points() raises if any distribution's file is damaged.
        with contextlib.suppress(OSError, TypeError, ValueError):
            if points := found.entry_points.select(group=GROUP):
                about = found.metadata.json
                name, version = str(about.get("name", min(points.names))), str(about.get("version", "0"))
                own = [EntryPoint(each.name, _target(each.value), name, version) for each in points]
                entries.setdefault(name, own)  # as with imports, the first on sys.path wins
    return sorted(chain(*entries.values()), key=lambda entry: (not entry.built_in, entry.name))


def _target(value: str) -> str:
    return value.partition("[")[0].replace(" ", "")
