"""A model in onnx-ir, in the one form that rewrites meet. It takes a second to import."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import InlinePass, LiftConstantsToInitializersPass

_CONSTANTS_APART = 4  # the IR version from which an initializer that is also an input is a default


def normalize(model: ir.Model) -> None:
    """Inline its functions, and make each constant an initializer."""
    model.ir_version = max(model.ir_version, _CONSTANTS_APART)
    if model.functions:
        InlinePass()(model)
    tidy(model)


def tidy(model: ir.Model) -> None:
    """Give every value and node a name of its own, lift Constant nodes, and drop unread initializers."""
    graphs, nodes = list(model.graphs()), list(model.graph.all_nodes())
    values = [*model.graph.inputs, *model.graph.outputs]  # these are first, and so keep their names
    values += (value for graph in graphs for value in (*graph.inputs, *graph.initializers.values()))
    values += (value for node in nodes for value in node.outputs if value.name != "")
    _name_apart(list(dict.fromkeys(values)))
    _name_apart(nodes)
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    for graph in graphs:
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_input() or value.is_graph_output()):
                del graph.initializers[name]


def in_fixed_order(model: ir.Model) -> ir.Model:
    """Sort what ORT writes in another order each time, since a model is known by its checksum."""
    # ORT also declares the newest version of every domain that it knows, which an older ORT refuses.
    used = {"", *(node.domain for node in model.graph.all_nodes())}
    mappings: list[Any] = [model.opset_imports, *(graph.initializers for graph in model.graphs())]
    for mapping in (*mappings, *(node.attributes for node in model.graph.all_nodes())):
        for key in sorted(mapping):
            entry = mapping.pop(key)
            if mapping is not model.opset_imports or key in used:
                mapping[key] = entry
    return model


def constant_of(value: ir.Value | None) -> NDArray[Any] | None:
    """Return a value's numbers, if they are the same in every run."""
    tensor = value and not value.is_graph_input() and ir.convenience.get_const_tensor(value)
    if not tensor:
        return None
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor.numpy()
    array = tensor.numpy().copy()
    tensor.release()  # each would keep the file open
    return array


def inner_graphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def _name_apart(items: Sequence[ir.Value | ir.Node]) -> None:
    names, seen = {"", *(item.name for item in items)}, Counter[str]()
    for item in items:
        name = own = item.name or ""
        if seen[own] or not own:
            while name in names:
                seen[own] += 1
                name = f"{own}_{seen[own]}"
            item.name = name
        seen[name] += 1
        names.add(name)
