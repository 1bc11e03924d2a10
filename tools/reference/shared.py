"""What several pages need."""

from collections.abc import Iterable

from policy_engine.registry.installed import all_entry_points
from policy_engine.registry.plugins import Registry
from policy_engine.types.declarations import Vocabulary


def built_in() -> Vocabulary:
    """Return what the built-in plugins declare, whatever else is installed."""
    return Registry([entry for entry in all_entry_points() if entry.built_in]).vocabulary


def table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (header, ("---",) * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
