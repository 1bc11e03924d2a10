"""What a decision depends on. Pure. A key has no path or host name, so it serves identical machines."""

from collections.abc import Mapping
from typing import Any

Key = Mapping[str, Any]
WORKLOAD = ("input shapes", "expected outputs", "weights")


def without_workload(key: Key) -> Key:
    """Return the parts that all of a model's inputs share."""
    return {part: value for part, value in key.items() if part not in WORKLOAD}


def differences(stored: Key, wanted: Key, any_workload: bool) -> list[str]:
    """Return the parts that differ. One that only one side knows does not, so new probes empty no cache."""
    stored, wanted = ({"weights": None, **key} for key in (stored, wanted))
    ignored = WORKLOAD if any_workload else ()
    return [name for name in wanted if name not in ignored and stored.get(name, wanted[name]) != wanted[name]]
