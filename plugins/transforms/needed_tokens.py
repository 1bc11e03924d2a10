"""Makes the nodes that tell, in each run and before the first layer, which tokens the outputs depend on."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from .axes import ELEMENTWISE
from .editing import Builder
from .padding_analysis import QUERIES, Analysis, Mask
from .reading import Size, contents_of, inputs_of, is_constant, is_float, sizes_of
from .score_bounds import largest_score

_SEEN = -200.0  # a query sees a token whose score a mask lowers by less
_UNDERFLOW = 110.0  # a score that lies so far below another has a weight of 0 in float32
_ASSUMED_SCORE = 2.0**24  # where the weights give no bound; float32 rounds a larger score by 1 or more
_SCORE_OF_ONE = 10.0  # the most that an input of size 1 is taken to add to a score; it grows with the square


class UnknownSize(Exception):
    """A mask depends on a size that the inputs' own do not give."""


def needed_tokens(analysis: Analysis, inputs: Sequence[ir.Value], op: Builder) -> ir.Value:
    """Return whether each token is needed, by item and position. It reads the masks as attention does."""
    batch, length = op.size(inputs[0], 0), op.size(inputs[0], 1)
    copier = _Copier(op, analysis, {analysis.batch: batch, analysis.length: length})
    biases = {mask: copier.bias_of(mask) for mask in analysis.masks.values()}
    hidden = op.constant(_hiding_bias(analysis))
    for value in filter(is_float, filter(analysis.is_embedding, inputs)):  # vast padding outweighs a mask
        hidden = op.Min(hidden, op.Mul(op.ReduceMax(op.Mul(value, value), keepdims=0), -_SCORE_OF_ONE))
    reasons = [
        op.Not(op.Less(op.ReduceMax(bias, axes=[1, 2], keepdims=0), hidden)) for bias in biases.values()
    ]
    for weight, is_negated in analysis.weights:
        copy = op.Not(copier.copy(weight)) if is_negated else copier.copy(weight)
        numbers = op.Add(op.Cast(copy, to=ir.DataType.FLOAT), np.zeros((1, 1, 1)))
        reasons.append(op.Squeeze(_any(op, op.Not(op.Equal(numbers, 0.0)), [2]), axes=[2]))
    positions = op.Range(0, op.Squeeze(length, axes=[0]), 1)
    for selection in analysis.selections:
        taken = op.Unsqueeze(selection.take(op, positions, 0), axes=[1])
        reasons.append(_any(op, op.Equal(taken, positions), [0]))
    needed = op.Expand(functools.reduce(op.Or, reasons), op.Concat(batch, length, axis=0))
    # A query that sees no token attends to them all, or gives NaN. Its item is computed whole.
    whole = []
    for mask, bias in biases.items():
        least = op.constant(_SEEN)
        if QUERIES in analysis.spared[mask.softmax.outputs[0]]:
            least = op.Where(op.Unsqueeze(needed, axes=[1]), least, -np.inf)
        is_blind = op.Not(op.Greater(op.ReduceMax(bias, axes=[3], keepdims=0), least))
        whole.append(op.Reshape(_any(op, is_blind, [1, 2]), [-1, 1]))
    # A skipped token is filled in with the one before it, which must not be another item's.
    return functools.reduce(op.Or, whole, op.Or(needed, op.Equal(positions, 0)))


def _hiding_bias(analysis: Analysis) -> float:
    """Return the bias below which a token has no weight, whatever its score."""
    bounds = map(largest_score, analysis.masks.values())
    largest = max((bound if math.isfinite(bound) else _ASSUMED_SCORE for bound in bounds), default=0)
    # Rounded, so that every CPU makes the same model.
    return _SEEN - _UNDERFLOW - 100 * math.ceil(2 * largest / 100)


def _any(op: Builder, flags: ir.Value, axes: list[int]) -> ir.Value:
    return op.Greater(op.ReduceSum(op.Cast(flags, to=ir.DataType.FLOAT), axes=axes), 0.0)


class _Copier:
    """Computes masks anew, with the inputs' sizes in the place of those of later values."""

    def __init__(self, op: Builder, analysis: Analysis, sizes: dict[Size, ir.Value]) -> None:
        self._op = op
        self._analysis = analysis
        self._sizes = sizes
        self._copies: dict[tuple[ir.Value, bool], ir.Value] = {}

    def bias_of(self, mask: Mask) -> ir.Value:
        """Return what a score of 0 has become when it reaches the softmax."""
        self._copies[mask.scores, True] = self._op.constant(np.zeros((1, 1, 1, 1)))
        return self.copy(inputs_of(mask.softmax)[0])

    def copy(self, value: ir.Value, may_broadcast: bool = True) -> ir.Value:
        """Return the value, or with `may_broadcast`, one that broadcasts to it."""
        if (value, may_broadcast) not in self._copies:
            self._copies[value, may_broadcast] = self._computed(value, may_broadcast)
        return self._copies[value, may_broadcast]

    def _computed(self, value: ir.Value, may_broadcast: bool) -> ir.Value:
        op, node, contents = self._op, value.producer(), contents_of(value)
        if node is None or is_constant(value):
            return value
        if contents and all(isinstance(size, int) or size in self._sizes for size in contents):
            sizes = op.Concat(*(self._sizes.get(size, [size]) for size in contents), axis=0)
            return op.Cast(sizes if sizes_of(value) else op.Squeeze(sizes, axes=[0]), to=value.dtype)
        if node.op_type in ("Shape", "Size") and inputs_of(node)[0] in self._analysis.hidden:
            raise UnknownSize
        if node.op_type == "Expand" and may_broadcast:
            return self.copy(inputs_of(node)[0])
        may_broadcast &= node.op_type in ELEMENTWISE
        inputs = [given and self.copy(given, may_broadcast) for given in node.inputs]
        return op.like(node, inputs).outputs[node.outputs.index(value)]
