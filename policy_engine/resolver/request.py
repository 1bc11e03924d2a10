"""A request: the arguments of one decision, as the caller gave them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from policy_engine.resolver.options import PathArgument

Inputs = Mapping[str, Any] | Sequence[Mapping[str, Any] | PathArgument] | PathArgument
Expected = Mapping[str, Any] | Sequence[Any] | PathArgument


class Request(NamedTuple):
    """The arguments of `Engine.decide`, and those that only the command line and live sessions set."""

    model: PathArgument | bytes
    name: str | None = None
    inputs: Inputs | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    expected: Expected | None = None
    fixed_shapes: bool = False
    overrides: Mapping[str, Mapping[str, Any]] | None = None
    custom_ops: PathArgument | Sequence[PathArgument] | None = None
    weights: Sequence[float] | None = None
    refresh: bool = False  # measure, whatever is cached
    from_command: bool = False  # no service asks, so inputs that trials cannot run are always an error
    background: bool = False  # beside a service: only timings that nothing disturbed count
    live: bool = False  # for a live session, which shares its process with other models
