"""What is installed, read from the folders on sys.path: importlib.metadata costs 50 ms at every start."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

GROUP = "ort_policy"
BUILT_IN_PACKAGE = "policy_engine_plugins"


class EntryPoint(NamedTuple):
    name: str
    target: str  # `module` or `module:attribute`
    distribution: str
    version: str

    @property
    def built_in(self) -> bool:
        return self.target.startswith(BUILT_IN_PACKAGE + ".")


class _Distribution(NamedTuple):
    name: str
    version: str
    folder: str


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def distributions() -> Mapping[str, str]:
    """Versions by normalised name. As with imports, the first on sys.path wins."""
    return {found.name: found.version for found in _scan()}


def entry_points() -> Mapping[str, str]:
    """The plugins' targets by name."""
    targets: dict[str, str] = {}
    for entry in all_entry_points():
        targets.setdefault(entry.name, entry.target)
    return targets


def all_entry_points() -> list[EntryPoint]:
    """Repeated names included, in the order in which they claim a name: the built-in ones first."""
    entries = [entry for found in _scan() for entry in _entry_points_of(found)]
    return sorted(entries, key=lambda entry: (not entry.built_in, entry.name))


def _scan() -> Iterator[_Distribution]:
    seen = set()
    for root in sys.path:
        try:
            names = os.listdir(root or ".")
        except OSError:
            continue
        for folder_name in sorted(name for name in names if name.endswith((".dist-info", ".egg-info"))):
            written_name, _, rest = folder_name.rpartition(".")[0].partition("-")
            name = normalise(written_name)
            if name not in seen:
                seen.add(name)
                folder = os.path.join(root, folder_name)
                yield _Distribution(name, rest.partition("-")[0] or _recorded_version(folder), folder)


def _recorded_version(folder: str) -> str:
    """A development install leaves the version out of its folder's name."""
    found = re.search(r"^Version: *(\S+)", _read(folder, "PKG-INFO") or _read(folder, "METADATA"), re.M)
    return found[1] if found else "0"


def _entry_points_of(found: _Distribution) -> Iterator[EntryPoint]:
    section = ""
    for line in map(str.strip, _read(found.folder, "entry_points.txt").splitlines()):
        if line.startswith("["):
            section = line.strip("[] ")
        elif section == GROUP and "=" in line and not line.startswith(("#", ";")):
            name, _, target = line.partition("=")
            without_extras = target.partition("[")[0].replace(" ", "")
            yield EntryPoint(name.strip(), without_extras, found.name, found.version)


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
