import numpy as np
from onnx import helper

from tests.support import models
from tests.support.coverage import estimate


def test_nodes_are_counted_as_ort_leaves_them(path):
    nodes = [
        helper.make_node("Erf", ["raw"], ["w"]),
        helper.make_node("MatMul", ["x", "w"], ["m"]),
        helper.make_node("Add", ["b", "m"], ["a"]),
        helper.make_node("Identity", ["a"], ["y"]),
    ]
    weights = {"raw": np.ones((4, 4), np.float32), "b": np.ones(4, np.float32)}
    for shape, count in [((2, 4), 1), ((1, 2, 4), 3)]:
        models.save(path, nodes, [("x", models.FLOAT, shape)], [("y", models.FLOAT, shape)], weights)
        assert estimate(path) == (count, count, 1, [])
