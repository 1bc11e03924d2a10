"""Computes an Einsum of two operands as a MatMul, whose constant side ORT packs once."""

from collections.abc import Sequence

import onnx_ir as ir

from policy_engine.plugin import Profiler

from . import guards
from .editing import Builder
from .reading import inputs_of, is_constant, is_float, sizes_of
from .timed import Site, replace_where_faster


def einsum_as_matmul(model: ir.Model, profiler: Profiler) -> int:
    return replace_where_faster(model, profiler, _product, "Einsum")


def _product(node: ir.Node) -> Site | None:
    if len(node.inputs) != 2 or not is_float(node.inputs[0]) or not (terms := _terms(node)):
        return None
    (a, b), (of_a, of_b, result) = inputs_of(node), terms
    if is_constant(a) or (result[-1] not in of_b and not is_constant(b)):  # which spares a transpose
        a, of_a, b, of_b = b, of_b, a, of_a
    batch = [label for label in result if label in of_a and label in of_b]
    rows, columns = ([label for label in result if label not in other] for other in (of_b, of_a))
    summed = [label for label in of_a if label not in result]
    if not summed or {*summed} != {*of_b} - {*result}:
        return None

    def sizes(op: Builder, value: ir.Value, term: str, labels: Sequence[str]) -> list[ir.Value]:
        return [op.size(value, term.index(label)) for label in labels]

    def fast(op: Builder) -> ir.Value:
        kept, depth = [0] * len(batch), op.ReduceProd(op.Concat(*sizes(op, b, of_b, summed), axis=0))
        left = _reordered(op, a, of_a, [*batch, *rows, *summed])
        right = _reordered(op, b, of_b, [*batch, *summed, *columns])
        left = op.Reshape(left, op.Concat([*kept, -1], depth, axis=0))
        right = op.Reshape(right, op.Concat(*[[0]] * len(batch), depth, [-1], axis=0))
        shape = [*[[0]] * len(batch), *sizes(op, a, of_a, rows), *sizes(op, b, of_b, columns)]
        product = op.Reshape(op.MatMul(left, right), op.Concat(*shape, axis=0))
        return _reordered(op, product, [*batch, *rows, *columns], result)

    def guarded(op: Builder) -> ir.Value:
        conditions = [*guards.has_at_least(op, a, 1), *guards.has_at_least(op, b, 1)]
        for label in summed:  # Einsum broadcasts a size of 1 even there
            one, other = of_a.index(label), of_b.index(label)
            if sizes_of(a)[one] != sizes_of(b)[other]:
                conditions.append(op.Equal(op.size(a, one), op.size(b, other)))
        return op.guard(conditions, fast, lambda op: op.copy([node]))

    return Site([node], lambda _: {"MatMul": guarded})


def _reordered(op: Builder, value: ir.Value, labels: Sequence[str], wanted: Sequence[str]) -> ir.Value:
    is_so = list(labels) == list(wanted)
    return value if is_so else op.Transpose(value, perm=[labels.index(label) for label in wanted])


def _terms(node: ir.Node) -> list[str] | None:
    """Return the labels of both operands and of the result, with digits for an ellipsis."""
    operands, _, result = node.attributes.get_string("equation", "").replace(" ", "").partition("->")
    terms, ranks = operands.split(","), [len(sizes_of(value)) for value in node.inputs]
    counts = [max(0, rank - len(term) + 3) * ("..." in term) for term, rank in zip(terms, ranks, strict=True)]
    digits = "0123456789"[: max(counts)]
    terms = [
        term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, counts, strict=True)
    ]
    is_plain = all(len({*term}) == len(term) == rank > 0 for term, rank in zip(terms, ranks, strict=True))
    result = result.replace("...", digits)
    return [*terms, result] if is_plain and result else None
