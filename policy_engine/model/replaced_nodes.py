"""Cuts out the nodes that a rewrite changed, so that they can be checked on the values that reach them."""

from typing import NamedTuple

import onnx_ir as ir

from policy_engine.model import graphs

NEW = "/rewritten"  # after a value's name: the same value, as the new nodes compute it


class Borders(NamedTuple):
    """The names of the original's values that the new nodes read, and of those that they compute anew."""

    reads: list[str]
    writes: list[str]


def isolate(original: ir.Model, rewritten: ir.Model) -> Borders:
    """Leave only the new nodes in `rewritten`, and make the values at their borders the original's outputs.

    Each new node then reads the original's values, so that no error is carried on. Raises ValueError where
    the new nodes cannot be run alone.
    """
    graph = rewritten.graph
    known = {str(value.name): value for node in original.graph for value in node.outputs if value.name}
    known |= {str(value.name): value for value in original.graph.inputs if not value.is_initializer()}
    if any(value.is_initializer() and value.name in known for value in graph.outputs):
        raise ValueError("it makes an output constant")
    unchanged = [node for node in graph if _is_same(node, known.get(str(node.outputs[0].name)))]
    graph.outputs.clear()
    for node in unchanged:
        for inner in (node, *(inner for body in graphs.inner_graphs(node) for inner in body.all_nodes())):
            for index in range(len(inner.inputs)):
                inner.replace_input_with(index, None)
    computed = [value for node in graph for value in node.outputs]
    fed = [value for value in graph.inputs if not value.is_initializer()]
    reads = [value for value in (*fed, *computed) if value.name in known and value.uses()]
    graph.inputs.clear()
    for value in reads:
        graph.inputs.append(ir.Value(name=value.name, type=known[str(value.name)].type))
        value.replace_all_uses_with(graph.inputs[-1])
    graph.remove(unchanged)
    graph.outputs.extend(value for node in graph for value in node.outputs if value.name in known)
    borders = Borders([str(value.name) for value in reads], [str(value.name) for value in graph.outputs])
    for value in graph.outputs:
        value.name = f"{value.name}{NEW}"
    original.graph.outputs.clear()
    original.graph.outputs.extend(known[name] for name in sorted({*borders.reads, *borders.writes}))
    graphs.tidy(rewritten)
    return borders


def _is_same(node: ir.Node, old_output: ir.Value | None) -> bool:
    old = old_output and old_output.producer()
    if not old or _outline(node) != _outline(old):
        return False
    return all(_weights(one) == _weights(other) for one, other in zip(node.inputs, old.inputs, strict=True))


def _outline(node: ir.Node) -> object:
    names = [value and value.name for value in (*node.inputs, *node.outputs)]
    attributes = {name: ir.serde.serialize_attribute(value) for name, value in node.attributes.items()}
    return node.op_identifier(), names, attributes


def _weights(value: ir.Value | None) -> bytes | None:
    array = graphs.constant_of(value)
    return None if array is None else array.tobytes()
