"""Finds the layers of a model: its matrix products and convolutions with constant weights."""

import math
import re
from collections import Counter
from typing import NamedTuple

import onnx_ir as ir

from ..reading import (
    Floats,
    floats,
    inputs_of,
    is_constant,
    is_float,
    is_one_of,
    nodes_of,
    optional_input,
    private_producer,
    producer,
    sizes_of,
)

OPSET = 11  # which has DynamicQuantizeLinear
_LEAST_WEIGHTS = 256  # fewer take no time to speak of


class Use(NamedTuple):
    """A node that applies a layer's weights, and any bias or Relu after it, which int8 kernels include."""

    nodes: list[ir.Node]
    bias: Floats | None = None

    @property
    def input(self) -> ir.Value:
        return inputs_of(self.nodes[0])[0]

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[0]


class Layer(NamedTuple):
    """Weights and all their uses, which get one precision and share one quantized copy."""

    name: str
    source: ir.Value
    is_transposed: bool
    uses: list[Use]

    @property
    def is_conv(self) -> bool:
        return self.uses[0].nodes[0].op_type == "Conv"

    @property
    def shape(self) -> list[int]:
        """That of `weights`."""
        return _shape_of(self.source)[:: -1 if self.is_transposed else 1]

    def weights(self) -> Floats:
        """Return a convolution's kernel, or a matrix with a row for each input channel."""
        numbers = floats(self.source)
        assert numbers is not None
        return numbers.T if self.is_transposed else numbers


def find_layers(model: ir.Model) -> list[Layer]:
    """Return the layers in their running order, which a copy of the model has too."""
    layers, names = dict[tuple[ir.Value, bool], Layer](), Counter[str]()
    for node in model.graph.all_nodes() if any(nodes_of(model, since=OPSET)) else ():
        if not (is_one_of(node, "MatMul", "Gemm", "Conv") and (use := _use_of(node))):
            continue
        source, is_transposed = inputs_of(node)[1], bool(node.attributes.get_int("transB", 0))
        if (turn := producer(source, "Transpose")) and turn.attributes.get_ints("perm", (1, 0))[0] == 1:
            source, is_transposed = inputs_of(turn)[0], not is_transposed  # as where embeddings are tied
        rank = 4 if node.op_type == "Conv" and not is_transposed else 2
        is_weight = is_constant(source) and is_float(source) and len(sizes_of(source)) == rank
        if is_weight and math.prod(_shape_of(source)) >= _LEAST_WEIGHTS:
            if (source, is_transposed) not in layers:
                name = _name_of(node, source)
                names[name] += 1
                own = name if names[name] == 1 else f"{name} ({names[name]})"
                layers[source, is_transposed] = Layer(own, source, is_transposed, [])
            layers[source, is_transposed].uses.append(use)
    return list(layers.values())


def _shape_of(constant: ir.Value) -> list[int]:
    return [size for size in sizes_of(constant) if isinstance(size, int)]


def _name_of(node: ir.Node, weights: ir.Value) -> str:
    """Return the name of the module that a node came from, where the exporter kept that."""
    if str(weights.name).endswith(".weight"):
        return str(weights.name).removesuffix(".weight")
    module = str(node.name).partition(f"/{node.op_type}")[0].removeprefix("/")
    return module if re.search("[a-z]", module) else str(weights.name)


def _use_of(node: ir.Node) -> Use | None:
    given, attribute = optional_input(node, 2), node.attributes
    bias = floats(given)
    is_scaled = attribute.get_float("alpha", 1.0) != 1 or attribute.get_float("beta", 1.0) != 1
    if is_scaled or attribute.get_int("transA") or is_constant(inputs_of(node)[0]):
        return None
    if node.op_type == "Conv":
        activation = _private_reader(node, "Relu")
        return None if given and bias is None else Use([node, activation] if activation else [node], bias)
    sizes = sizes_of(node.inputs[1])
    width = sizes[:1] if attribute.get_int("transB") else sizes[1:]
    if given:
        return Use([node], bias.ravel() if bias is not None and bias.shape in (width, (1, *width)) else None)
    if addition := _private_reader(node, "Add"):
        bias = floats(next((value for value in addition.inputs if value is not node.outputs[0]), None))
        if bias is not None and bias.shape == width:
            return Use([node, addition], bias)
    return Use([node])


def _private_reader(node: ir.Node, op: str) -> ir.Node | None:
    output = node.outputs[0]
    reader = private_producer(output, node.op_type) and output.consumers()[0]
    return reader if reader and is_one_of(reader, op) else None
