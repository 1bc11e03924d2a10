import onnx

from tests.support.coverage import chain, estimate


def test_the_order_of_the_nodes_does_not_matter(path):
    model = onnx.load(chain(path, ["Tanh", "Relu", "Sigmoid"]))
    model.graph.node.reverse()
    onnx.save(model, path)
    assert estimate(path) == (3, 3, 1, [])
