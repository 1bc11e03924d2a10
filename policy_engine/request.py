"""The arguments of one decision, as the caller gave them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from policy_engine.config import PathArgument

Inputs = Mapping[str, Any] | Sequence[Mapping[str, Any]] | PathArgument
Expected = Mapping[str, Any] | Sequence[Any] | PathArgument


class Request(NamedTuple):
    model: PathArgument | bytes
    name: str | None = None
    inputs: Inputs | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    expected: Expected | None = None
    fixed_shapes: bool = False
    overrides: Mapping[str, Mapping[str, Any]] | None = None
    custom_ops: PathArgument | Sequence[PathArgument] | None = None
