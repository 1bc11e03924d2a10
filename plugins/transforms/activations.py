"""Rules for activation functions that are spelt out in arithmetic, or that a phone needs spelt out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx_ir as ir

from policy_engine.plugin import Profiler

from .editing import Branch, Builder, replace_matches, replace_nodes
from .reading import attributes, floats, inputs_of, is_float, opset_of, sizes_of

_BOUNDS_AS_INPUTS = 11  # Clip's opset


def hard_swish(model: ir.Model, _: Profiler) -> int:
    count = 0
    for sixth, number in ((lambda op, a, b: op.Div(a, b), 6), (lambda op, a, b: op.Mul(a, b), 1 / 6)):
        for pattern in _hard_swish_patterns(sixth):
            rule = partial(_hard_sigmoid_times, number)
            count += replace_matches(model, pattern, rule, having=("Add", "Clip"), commute=True)
    return count


def _hard_swish_patterns(sixth: Callable[..., Any]) -> list[Callable[..., Any]]:
    def gate(op: Any, x: Any, three: Any) -> Any:
        return op.Clip(x + three, _allow_other_inputs=True, _outputs=["clip"])

    return [
        lambda op, x, three, six, factor: sixth(op, gate(op, x, three), six),
        lambda op, x, three, six, factor: sixth(op, factor * gate(op, x, three), six),
        lambda op, x, three, six, factor: sixth(op, factor, six) * gate(op, x, three),
    ]


def _hard_sigmoid_times(
    sixth: float, x: ir.Value, three: ir.Value, six: ir.Value, factor: ir.Value | None, clip: ir.Value
) -> Branch | None:
    node = clip.producer()
    assert node
    bounds = [limit.item() for limit in map(floats, node.inputs[1:]) if limit is not None and limit.size == 1]
    if bounds != [0, 6] and attributes(node) != {"min": 0, "max": 6}:
        return None
    if not (_is_number(three, 3, beside=x) and _is_number(six, sixth, beside=x)):
        return None

    def build(op: Builder) -> ir.Value:
        gate = op.HardSigmoid(x, alpha=1 / 6, beta=0.5)
        return op.Mul(factor, gate) if factor else gate

    return build


def tanh_gelu(model: ir.Model, _: Profiler) -> int:
    """This is the order in which JAX's converter multiplies. ORT knows torch's."""

    def pattern(op: Any, x: Any, cubic: Any, slope: Any, one: Any, half: Any) -> Any:
        return x * (half * (one + op.Tanh(slope * (x + x * (x * (cubic * x))))))

    def rule(x: ir.Value, cubic: ir.Value, slope: ir.Value, one: ir.Value, half: ir.Value) -> Branch | None:
        numbers = ((cubic, 0.044715), (slope, 0.7978845608), (one, 1), (half, 0.5))
        if not (sizes_of(x) and all(_is_number(value, number, beside=x) for value, number in numbers)):
            return None
        return lambda op: op.FastGelu(x, domain="com.microsoft")

    return replace_matches(model, pattern, rule, having=("Mul", "Tanh"))


def hard_sigmoid_as_clip(model: ir.Model, _: Profiler) -> int:
    """NNAPI has no clip to [0, 1], but it has ReLU6."""

    def build(node: ir.Node, op: Builder) -> ir.Value:
        (x,), is_swish = inputs_of(node), node.op_type == "HardSwish"
        given = {"alpha": 1 / 6 if is_swish else 0.2, "beta": 0.5} | attributes(node)
        line = op.Add(op.Mul(x, 6 * given["alpha"]), 6 * given["beta"])
        has_inputs = opset_of(model) >= _BOUNDS_AS_INPUTS
        gate = op.Clip(line, 0.0, 6.0) if has_inputs else op.Clip(line, min=0.0, max=6.0)
        return op.Mul(op.Mul(x, gate) if is_swish else gate, 1 / 6)

    def rule(node: ir.Node) -> Branch | None:
        return partial(build, node) if is_float(node.inputs[0]) else None

    return replace_nodes(model, rule, "HardSigmoid", "HardSwish", since=7)


def _is_number(value: ir.Value, number: float, beside: ir.Value) -> bool:
    """Return whether a value is that one number, and broadcasting it adds no axis to its neighbour."""
    constant = floats(value)
    if constant is None or constant.size != 1 or constant.ndim > len(sizes_of(beside)):
        return False
    return bool(abs(constant.item() / number - 1) < 2e-7)  # exporters round either way
