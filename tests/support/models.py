"""Small models, built on the spot."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


def save(path, nodes, inputs, outputs, weights=(), external=False, opsets=()):
    """`inputs` and `outputs` are (name, type, shape); `weights` maps names to arrays."""
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(*each) for each in inputs],
        [helper.make_tensor_value_info(*each) for each in outputs],
        [numpy_helper.from_array(array, name) for name, array in dict(weights).items()],
    )
    imports = [helper.make_opsetid(*each) for each in (("", 17), *opsets)]
    model = helper.make_model(graph, opset_imports=imports, ir_version=9, producer_name="tests")
    model.doc_string, model.domain, model.model_version = "a test model", "example", 7
    helper.set_model_props(model, {"classes": "cat,dog"})
    onnx.save(model, path, save_as_external_data=external, location=f"{path.stem}.data", size_threshold=0)
    return path


def conv(path, seed=0, shape=("batch", 3, 32, 32), external=False):
    weight = np.random.default_rng(seed).normal(size=(8, 3, 3, 3)).astype(np.float32)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], name="conv", pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["c"], ["y"], name="relu"),
    ]
    outputs = [("y", FLOAT, (shape[0], 8, *shape[2:]))]
    return save(path, nodes, [("x", FLOAT, shape)], outputs, {"w": weight}, external)


def dense(path, layers=4, width=256, rows="rows", external=False, seed=0):
    random = np.random.default_rng(seed)
    weights = {
        f"w{n}": random.standard_normal((width, width), dtype=np.float32) / np.float32(width**0.5)
        for n in range(layers)
    }
    nodes = []
    for n in range(layers):
        nodes.append(
            helper.make_node("MatMul", [f"h{n}" if n else "x", f"w{n}"], [f"m{n}"], name=f"matmul{n}")
        )
        nodes.append(
            helper.make_node("Tanh", [f"m{n}"], ["y" if n == layers - 1 else f"h{n + 1}"], name=f"tanh{n}")
        )
    return save(path, nodes, [("x", FLOAT, (rows, width))], [("y", FLOAT, (rows, width))], weights, external)


def from_text(path, graph, **weights):
    """A model in ONNX's text syntax."""
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 17]>' + graph)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    onnx.save(model, path)
    return path


def random_output(path):
    nodes = [helper.make_node("RandomNormalLike", ["x"], ["y"])]
    return save(path, nodes, [("x", FLOAT, (4, 4))], [("y", FLOAT, (4, 4))])


def needs_real_inputs(path):
    """Runs only where x holds 6 values, which its open shape does not say."""
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["y"])]
    return save(path, nodes, [("x", FLOAT, ("n",))], [("y", FLOAT, (2, 3))], {"shape": np.array([2, 3])})


def with_ballast(path, gain=(2, 3, 4), ballast=True):
    """A model that the stand-in transforms make much faster."""
    work = """ballast1 = ReduceMax<keepdims=0>(x)  ballast2 = Expand(ballast1, size)
        ballast3 = Sin(ballast2)  ballast4 = ReduceMax<keepdims=0>(ballast3)
        ballast = Sub(ballast4, ballast4)  y = Add(scaled, ballast)"""
    rest = work if ballast else "y = Abs(scaled)"
    graph = f"g (float[n,3] x) => (float[n,3] y) {{ scaled = Mul(x, gain) {rest} }}"
    return from_text(
        path, graph, gain=np.float32(gain), **{"size": np.int64([1000, 1000])} if ballast else {}
    )
