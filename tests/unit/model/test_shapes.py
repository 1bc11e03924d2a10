"""Inferred shapes, held to those that ORT gives."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from policy_engine.model import graphs
from policy_engine.model.shapes import infer_shapes
from tests.support.encoders import MASKS, Encoder
from tests.support.rewriting import session


def inferred(proto):
    model = ir.from_proto(proto)
    graphs.normalize(model)
    infer_shapes(model)
    return {value.name: value.shape for node in model.graph for value in node.outputs}


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {graph}')


@pytest.mark.parametrize(("seed", "mask"), list(enumerate(MASKS)))
def test_a_size_is_the_same_wherever_it_stands_in_every_run(seed, mask):
    net = Encoder(seed, mask)
    net.encoded()
    names = [node.output[0] for node in net.nodes]
    model = net.model(*names)
    shapes, running, runs = inferred(net.model(*names)), session(model), 0
    assert None not in shapes.values()
    for feed in (feed for feed in net.feeds() if feed["ids"].size):  # old ORT does not reduce an empty value
        try:
            values = running.run(None, feed)
        except Exception:
            continue
        runs, seen = runs + 1, {}
        for name, value in zip(names, values, strict=True):
            for size, real in zip(shapes[name], np.shape(value), strict=True):
                assert real == (size if isinstance(size, int) else seen.setdefault(size, real)), name
    assert runs > 8


def test_stated_shapes_and_names_are_not_trusted():
    graph = "g (float[n,n] x) => (float[1,1] y) <float[1,1] inner> { inner = Relu(x)  y = Neg(inner) }"
    rows, columns = inferred(parsed(graph))["y"]
    assert rows != columns
    assert not isinstance(rows, int)


def test_sizes_are_followed_through_the_graphs_own_arithmetic():
    shapes = inferred(
        parsed("""g (float[a,b,6] x) => (float[] y) <int64[2] heads = {2, 3}> {
            same = Relu(x)  leading = Shape<end = 2>(x)  target = Concat<axis = 0>(leading, heads)
            y = Reshape(x, target) }""")
    )
    assert tuple(shapes["y"]) == (*shapes["same"][:2], 2, 3)


@pytest.mark.parametrize(
    "node",
    [
        "Resize(x, scales, scales)",  # the region is not read in this mode
        "MaxPool<kernel_shape = [2, 2], strides = [3, 3], pads = [1, 1, 1, 1], ceil_mode = 1>(x)",
        'MaxPool<kernel_shape = [3, 3], dilations = [2, 2], auto_pad = "SAME_UPPER">(x)',
    ],
)
def test_no_size_is_taken_from_onnx_where_ort_rounds_otherwise(node):
    graph = f"g (float[1,2,20,20] x) => (float[] y) <float[4] scales = {{1, 1, 1.3, 2}}> {{ y = {node} }}"
    sizes = inferred(parsed(graph))["y"]
    assert sizes[:2] == (1, 2)
    assert not isinstance(sizes[2], int)


def test_the_elements_of_a_sequence_share_no_size():
    graph = "g (seq(float[n,4]) x) => (float[] y) <int64 at = {0}> { y = SequenceAt(x, at) }"
    assert inferred(parsed(graph))["y"] is None
