"""Makes new nodes, and puts them in the place of old ones."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from policy_engine.plugin import constant_of

from .reading import FINAL, has_body, inputs_of, is_constant, nodes_of, producer

Operator = Callable[..., ir.Value]
Branch = Callable[["Builder"], ir.Value]


class Builder:
    """New nodes, in running order. `op.Add(x, 1.0)` makes one, and returns its output.

    An input may be numbers, which become a constant. `axes` becomes an input where the opset wants that.
    """

    def __init__(self, model: ir.Model, prefix: str | None) -> None:
        self.model = model
        self.nodes: list[ir.Node] = []
        self._prefix = prefix

    def __getattr__(self, op: str) -> Operator:
        return lambda *inputs, **attributes: self.add(op, *inputs, **attributes).outputs[0]

    def add(self, op: str, *inputs: Any, domain: str = "", outputs: int = 1, **attributes: Any) -> ir.Node:
        version = self.model.opset_imports.setdefault(domain, 1)
        if "axes" in attributes and "axes" not in onnx.defs.get_schema(op, version).attributes:
            inputs = (*inputs, attributes.pop("axes"))
        values = [one if one is None or isinstance(one, ir.Value) else self.constant(one) for one in inputs]
        node = ir.node(op, values, attributes, domain=domain, num_outputs=outputs)
        node.name = f"{self._prefix}/{op}{len(self.nodes)}"
        for index, value in enumerate(node.outputs):
            value.name = f"{node.name}_{index}"
        self.nodes.append(node)
        return node

    def constant(self, numbers: Any) -> ir.Value:
        """Return a constant. Floats become float32, and Python's integers int64."""
        array = np.asarray(numbers)
        if array.dtype.kind == "i" and not hasattr(numbers, "dtype"):  # NumPy 1 on Windows makes them int32
            array = array.astype(np.int64)
        tensor = ir.tensor(array.astype(np.float32, order="C") if array.dtype == np.float64 else array.copy())
        value = self.Constant(value=tensor)
        value.dtype, value.shape = tensor.dtype, ir.Shape(array.shape)
        return value

    def size(self, value: ir.Value, axis: int) -> ir.Value:
        """Return one size of a value, as a vector of one element."""
        if value.shape is not None and isinstance(size := value.shape[axis], int):
            return self.constant([size])
        return self.Gather(self.Shape(value), [axis])

    def like(self, node: ir.Node, inputs: Sequence[ir.Value | None]) -> ir.Node:
        """Return a new node of the same operator and attributes."""
        return self.add(
            node.op_type, *inputs, domain=node.domain, outputs=len(node.outputs), **node.attributes
        )

    def copy(self, nodes: Sequence[ir.Node], instead: Mapping[ir.Value, ir.Value] | None = None) -> ir.Value:
        """Copy nodes, and return the last output. Constants are copied too: ORT tunes only a graph's own."""
        copies = dict(instead or {})
        for node in nodes:
            for value in inputs_of(node):
                if value not in copies and (numbers := constant_of(value)) is not None:
                    copies[value] = self.Constant(value=ir.tensor(numbers))
                    copies[value].type, copies[value].shape = value.type, value.shape
            copy = self.like(node, [value and copies.get(value, value) for value in node.inputs])
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                copies[old], new.type, new.shape = new, old.type, old.shape
        return copies[nodes[-1].outputs[0]]

    def guard(self, conditions: Sequence[ir.Value], then: Branch, otherwise: Branch) -> ir.Value:
        """Return the result of `then` in a run where all conditions hold, and else that of `otherwise`."""
        if not conditions:
            return then(self)
        branches = {}
        for name, branch in (("then_branch", then), ("else_branch", otherwise)):
            inner = Builder(self.model, f"{self._prefix}/{name}{len(self.nodes)}")
            result = branch(inner)
            if result.producer() not in inner.nodes or is_constant(result):
                result = inner.Identity(result)
            branches[name] = ir.Graph([], [result], nodes=inner.nodes, name=name)
        return self.If(functools.reduce(self.And, conditions), **branches)

    def finish(self) -> None:
        """Keep other rules away from these nodes."""
        bodies = (attribute.value for node in self.nodes for attribute in node.attributes.values())
        inner = (node for body in bodies if isinstance(body, ir.Graph) for node in body.all_nodes())
        for node in (*self.nodes, *inner):
            node.meta[FINAL] = True


def replace(model: ir.Model, old: ir.Value, build: Branch, is_final: bool = False) -> None:
    """Put the value that `build` makes in the place of another, and remove what this leaves unread."""
    op, node = Builder(model, old.name), old.producer()
    assert node and node.graph is not None
    new = build(op)
    if new.producer() not in op.nodes and old.is_graph_output():
        new = op.Identity(new)
    if new.producer() in op.nodes:
        old.name, new.name = f"{old.name}/replaced", old.name
        new.type, new.shape = old.type, old.shape
    if is_final:
        op.finish()
    if op.nodes:
        node.graph.insert_after(node, op.nodes)
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    remove_unread(node, *op.nodes)


def replace_nodes(model: ir.Model, rule: Callable[[ir.Node], Branch | None], *ops: str, since: int) -> int:
    """Offer each of `nodes_of` to a rule, which returns what stands for its output, or None. Count those."""
    count = 0
    for node in nodes_of(model, *ops, since=since):
        if build := rule(node):
            replace(model, node.outputs[0], build)
            count += 1
    return count


def remove_unread(*nodes: ir.Node) -> None:
    """Remove those of the nodes that nothing reads, and then those that only they read."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        is_read = any(value.uses() or value.is_graph_output() for value in node.outputs)
        if node.graph is not None and not (is_read or has_body(node)):
            pending += (source for value in inputs_of(node) if (source := value.producer()))
            node.graph.remove(node, safe=True)


def replace_matches(
    model: ir.Model,
    pattern: Callable[..., Any],
    rule: Callable[..., Branch | None],
    having: tuple[str, str],
    commute: bool = False,
) -> int:
    """Offer each match of a product's pattern to a rule, which takes the pattern's variables by name.

    `having` is two operators in a row of the pattern. A model without them is spared a slow import.
    """
    if not any(producer(node.inputs[0], having[0]) for node in nodes_of(model, having[1], since=7)):
        return 0
    from onnxscript.rewriter.pattern import RewriteRule

    matcher, count = RewriteRule(pattern, rule), 0
    matchers, wanted = matcher.commute() if commute else [matcher], inspect.signature(rule).parameters
    for node in nodes_of(model, "Mul", "Div", since=7):  # older opsets broadcast by other rules
        for matcher in matchers:
            match = matcher.match(model, node.graph or model.graph, node)
            if match and (build := rule(**{name: match.bindings[name] for name in wanted})):
                replace(model, node.outputs[0], build)
                count += 1
                break
    return count


def empty_like(model: ir.Model) -> ir.Model:
    graph = ir.Graph([], [], nodes=[], opset_imports=dict(model.opset_imports), name="piece")
    return ir.Model(graph, ir_version=model.ir_version)


def new_input(piece: ir.Model, like: ir.Value) -> ir.Value:
    """Give a model its next input, `input0` and so on, with a value's type and shape."""
    piece.graph.inputs.append(
        ir.Value(name=f"input{len(piece.graph.inputs)}", type=like.type, shape=like.shape)
    )
    return piece.graph.inputs[-1]
