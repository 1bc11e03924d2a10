"""Finds the positions of a transformer's values that no output depends on, by following its data flow."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import onnx_ir as ir

from .axes import RESHAPING, source_axes
from .reading import Size, has_body, inputs_of, is_float, is_one_of, opset_of, producer, sizes_of
from .selection import Selection, selection_of

_PRODUCTS = ("MatMul", "Gemm", "Conv", "Einsum")
_MOVING = ("Transpose", "Expand", "GatherElements", *RESHAPING)
_WEIGHING = {"Mul": {0: 1, 1: 0}, "Where": {1: 0, 2: 0}}  # for each input, the one that may cancel it
_ON_WEIGHTS = ("Cast", "Identity", "Reshape")


class Tokens(NamedTuple):
    """Two axes of a value, of which only the positions of needed tokens are read."""

    batch: int  # the items are its outermost part; heads may follow them
    position: int


ROWS, KEYS, QUERIES = Tokens(0, 1), Tokens(0, 3), Tokens(0, 2)


class Mask(NamedTuple):
    """What a graph does to the scores of an attention before their softmax."""

    softmax: ir.Node
    scores: ir.Value
    scalings: tuple[ir.Node, ...]  # each `Mul` and `Div` on their way


class Analysis:
    """Where a model reads only its needed tokens, given that its inputs share a batch size and a length.

    A token is needed if a mask shows it to some query, if one of `weights` is not 0 there, or if one of
    `selections` takes it. That holds while each needed query sees some token. Of the `padded` outputs too,
    only the needed tokens are read.
    """

    def __init__(self, model: ir.Model, batch: Size, length: Size, padded: Collection[ir.Value] = ()) -> None:
        self.batch, self.length, self.opset = batch, length, opset_of(model)
        self.hidden: set[ir.Value] = set()  # the values that a product of the inputs leads to
        self.masks: dict[ir.Node, Mask] = {}
        self.mask_inputs: set[ir.Value] = set()
        self.weights: list[tuple[ir.Value, bool]] = []  # each with whether it is negated
        self.selections: list[Selection] = []
        self.spared: dict[ir.Value, set[Tokens]] = {}
        # For each value, the inputs whose numbers it depends on.
        self._fed_by = {value: frozenset([value]) for value in model.graph.inputs}
        self._multiplied: set[ir.Value] = set()  # the inputs that lead straight to a product
        self._padded = padded
        self._reads: dict[tuple[ir.Node, int], set[Tokens]] = {}
        for node in model.graph:
            self._follow(node)
        for node in reversed(model.graph):
            self._spare(node)

    def is_on_rows(self, node: ir.Node) -> bool:
        """Return whether only the needed tokens are read of a node, and it could take them as one row."""
        if not all(value in self.hidden and self.has_rows(value) for value in node.outputs):
            return False
        if node.op_type in _MOVING or ROWS not in self._spared_by(node):
            return False
        by_batch, by_position = (source_axes(node, axis, self.opset) for axis in ROWS)
        return bool(by_batch and by_position) and all(
            position == 1 if self.has_rows(value) else (batch, position) == (None, None)
            for value, batch, position in zip(inputs_of(node), by_batch or (), by_position or (), strict=True)
        )

    def has_rows(self, value: ir.Value) -> bool:
        return sizes_of(value)[:-1] == (self.batch, self.length)

    def is_embedding(self, value: ir.Value) -> bool:
        """Return whether a value stands for tokens before the first layer, and is not just a mask."""
        return value not in self.hidden and (value not in self.mask_inputs or value in self._multiplied)

    def _follow(self, node: ir.Node) -> None:
        given = [] if is_one_of(node, "Shape", "Size") else inputs_of(node)
        fed = frozenset[ir.Value]().union(*(self._fed_by.get(value, ()) for value in given))
        self._fed_by |= dict.fromkeys(node.outputs, fed)
        if node.op_type in _PRODUCTS and not self.hidden.intersection(given):
            self._multiplied |= fed
        is_unknown = has_body(node) or node.domain
        if is_unknown or (fed and node.op_type in _PRODUCTS) or self.hidden.intersection(given):
            self.hidden.update(node.outputs)
        if is_one_of(node, "Softmax") and self._is_over_keys(node):
            self._read_mask(node)

    def _is_over_keys(self, softmax: ir.Node) -> bool:
        sizes, axis = sizes_of(softmax.outputs[0]), softmax.attributes.get_int("axis")
        has_keys = len(sizes) == 4 and (sizes[0], sizes[3]) == (self.batch, self.length)
        return has_keys and axis in (-1, 3) and is_float(softmax.outputs[0])

    def _read_mask(self, softmax: ir.Node) -> None:
        scores, fed, scalings = inputs_of(softmax)[0], set[ir.Value](), []
        while node := producer(scores, "Add", "Sub", "Mul", "Div", "Where"):
            hidden = [index for index, value in enumerate(node.inputs) if value in self.hidden]
            if len(hidden) != 1 or (node.op_type, hidden[0]) in (("Sub", 1), ("Div", 1), ("Where", 0)):
                break
            scores = inputs_of(node)[hidden[0]]
            if node.op_type in ("Mul", "Div"):
                scalings.append(node)
            fed.update(*(self._fed_by.get(value, ()) for value in inputs_of(node) if value is not scores))
        if fed:
            self.masks[softmax] = Mask(softmax, scores, tuple(scalings))
            self.mask_inputs |= fed

    def _spare(self, node: ir.Node) -> None:
        for value in node.outputs:
            reads = [self._reads.get(use, set()) for use in value.uses() if not is_one_of(use.node, "Shape")]
            if value.is_graph_output():
                reads.append({ROWS} if value in self._padded else set())
            self.spared[value] = set.intersection(*reads) if reads else set()
        given = [index for index, value in enumerate(node.inputs) if value]
        for index in given:
            self._reads[node, index] = set()
        for tokens in self._spared_by(node):
            for index, source in zip(given, self._sources(node, tokens), strict=False):
                self._reads[node, index] |= {source} if source else set()
        for index, tokens in self._ignored_by(node):
            self._reads[node, index].add(tokens)

    def _spared_by(self, node: ir.Node) -> set[Tokens]:
        return set.intersection(*(self.spared[value] for value in node.outputs))

    def _sources(self, node: ir.Node, tokens: Tokens) -> list[Tokens | None]:
        """Return the same axes in each input that has them whole."""
        inputs, by_position = inputs_of(node), source_axes(node, tokens.position, self.opset)
        by_batch = [0] * len(inputs) if self.batch == 1 else source_axes(node, tokens.batch, self.opset)
        return [
            None if batch is None or position is None else self._held(value, Tokens(batch, position))
            for value, batch, position in zip(inputs, by_batch or (), by_position or (), strict=False)
        ]

    def _held(self, value: ir.Value, tokens: Tokens) -> Tokens | None:
        """Return the axes, if they have every item, each perhaps with its heads, and every position."""
        sizes: Any = sizes_of(value)
        heads = str(sizes[tokens.batch] / self.batch).removesuffix(".0")
        return tokens if heads.isdecimal() and sizes[tokens.position] == self.length else None

    def _ignored_by(self, node: ir.Node) -> Iterator[tuple[int, Tokens]]:
        """Yield the inputs whose other tokens make no difference to a node itself."""
        inputs = inputs_of(node)
        if node in self.masks:
            yield 0, KEYS
        elif is_one_of(node, "MatMul") and self._is_masked(inputs[0]):
            weights, values = map(sizes_of, inputs)
            if len(values) == len(weights) and (values[0], values[-2]) == (weights[0], self.length):
                yield 1, Tokens(0, len(values) - 2)
        elif (selection := selection_of(node)) and selection.axis and inputs[0] in self.hidden:
            if tokens := self._held(inputs[0], Tokens(0, selection.axis)):
                self.selections.append(selection)
                yield 0, tokens
        elif is_one_of(node, *_WEIGHING) and ROWS not in self._spared_by(node):
            for index, weight_index in _WEIGHING[node.op_type].items():
                x, weight = inputs[index], inputs[weight_index]
                is_mask = self._fed_by.get(weight) and weight not in self.hidden
                if is_mask and x in self.hidden and self.has_rows(x) and self.has_rows(weight):
                    self.weights.append((weight, index == 2))
                    yield index, ROWS

    def _is_masked(self, weights: ir.Value) -> bool:
        """Return whether a value is 0 along its last axis at every token that is not needed."""
        node = weights.producer()
        if node is None or node in self.masks:
            return node is not None
        if is_one_of(node, "Where") and (test := producer(node.inputs[0], "IsNaN")):  # for a row with no key
            return test.inputs[0] is node.inputs[2] and self._is_masked(inputs_of(node)[2])
        if not is_one_of(node, *_ON_WEIGHTS) or not self._is_masked(source := inputs_of(node)[0]):
            return False
        keys, source_keys = (Tokens(0, len(sizes_of(value)) - 1) for value in (weights, source))
        is_whole = keys.position > 0 and self._held(weights, keys)
        return bool(is_whole) and self._sources(node, keys)[:1] == [source_keys]
