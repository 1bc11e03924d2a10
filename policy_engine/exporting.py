"""What plugins add to `export`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from policy_engine.policy.declarations import Facts, Vocabulary

if TYPE_CHECKING:
    from policy_engine.policy.types import Policy


class Export(NamedTuple):
    """What `export` was given."""

    policy: "Policy"
    vocabulary: Vocabulary
    device: Callable[[], Facts]  # those of --facts, or else this machine's; with the model's
    model: str | None
    model_facts: Facts
    settings: Mapping[str, str]  # of --set


class Exporter(NamedTuple):
    name: str  # of the format
    run: Callable[[Export], Mapping[str, str]]  # gives texts by relative path
    settings: Sequence[str] = ()  # the keys that --set may have
