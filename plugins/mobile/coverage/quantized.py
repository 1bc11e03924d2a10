"""In a QDQ model, an operator with the conversions around it is one unit, taken whole or not at all."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from .obstacles import ATTRIBUTE, Obstacle, wrong_type
from .values import Node


def as_units(
    obstacles: Mapping[Node, Obstacle | None],
    operators: Collection[str],
    types: Sequence[str],
    fits: Callable[[Node, Node], bool],
) -> dict[Node, Obstacle | None]:
    """`operators` have a quantized form, whose activations must be of one of `types`.

    `fits` says whether the provider takes an operator, given the QuantizeLinear after it.
    """
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in obstacles:
        for parent in node.parents:
            readers[parent].append(node)
    changed: dict[Node, Obstacle | None] = {}
    for node, obstacle in obstacles.items():
        source, after = node.first.producer, readers[node]
        is_requantized = {reader.op for reader in after} == {"QuantizeLinear"}
        if source and source.op == "DequantizeLinear" and is_requantized and node.op in operators:
            mistyped = None if source.first.dtype in types else wrong_type(source.first.dtype, "")
            verdict = obstacle or mistyped or (None if fits(node, after[0]) else ATTRIBUTE)
            before = [parent for parent in node.parents if parent.op == source.op]
            changed |= dict.fromkeys([*before, node, *after], verdict)
    return {**obstacles, **changed}


def scale_and_zero(node: Node) -> tuple[float, int]:
    """Return the scale and the zero point of a QuantizeLinear or DequantizeLinear."""
    return (node.numbers(1) or [0])[0], (node.numbers(2) or [0])[0]
