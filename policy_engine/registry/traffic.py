"""What plugins are told about a live session's requests."""

from collections.abc import Sequence
from typing import NamedTuple


class Traffic(NamedTuple):
    """The runs of one live session, under one choice, since the last report."""

    model: str  # its name
    model_id: str  # the start of its hash, which tells models of one name apart
    candidate: str | None  # None while it runs as its caller asked
    release: str | None  # the fleet release of the policy
    seconds: Sequence[float]  # of each run that succeeded
    errors: int  # runs that raised
