"""The nodes and values of a graph, as far as a provider's checks look at them."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Value:
    """A tensor, with what is known of it."""

    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    is_constant: bool = False
    data: Any = None  # the array of a small constant
    producer: "Node | None" = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def stored(self) -> "Value":
        """The quantized value that it is dequantized from, or itself."""
        return self.producer.first if self.producer and self.producer.op == "DequantizeLinear" else self

    def numbers(self) -> list[Any] | None:
        return None if self.data is None else list(self.data.ravel().tolist())


@dataclass(eq=False)
class Node:
    """An operator that is left after optimization."""

    op: str
    version: int  # of the operator's schema
    attributes: dict[str, Any]
    inputs: list[Value | None]  # None for one left out; those that its subgraphs read come last
    outputs: list[Value] = field(default_factory=list)
    body: object = None  # stands for the subgraph that holds it; None in the main graph

    @property
    def given(self) -> list[Value]:
        return [value for value in self.inputs if value]

    @property
    def parents(self) -> list["Node"]:
        return [value.producer for value in self.given if value.producer]

    @property
    def first(self) -> Value:
        return self.input(0) or Value()

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def has_constant(self, *indices: int) -> bool:
        """An input that is left out counts as constant."""
        return all(value is None or value.is_constant for value in map(self.input, indices))

    def numbers(self, index: int) -> list[Any] | None:
        return value.numbers() if (value := self.input(index)) else None

    def is_default(self, **defaults: Any) -> bool:
        return all(self.attributes.get(name, value) == value for name, value in defaults.items())

    @property
    def is_quantized(self) -> bool:
        return self.first.stored.dtype in ("uint8", "int8")

    @property
    def is_dilated(self) -> bool:
        return any(dilation != 1 for dilation in self.attributes.get("dilations", ()))
