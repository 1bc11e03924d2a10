import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from policy_engine.testing import check_transform
from policy_engine.types.declarations import Rewrite, Transform
from tests.support.nets import Net
from tests.support.rewriting import check, rewrite, session, transform

FEED = {"x": np.ones((2, 4, 9, 9), np.float32)}


def scaled_convolution():
    net = Net(opset=13)
    return net, net.add("Mul", net.conv("x"), [2])


def test_a_classifier_that_returns_maps_is_rewritten_and_keeps_their_type():
    net, value = scaled_convolution()
    scores = net.with_axes("ReduceMean", value, [2, 3], keepdims=0)
    model = net.model(net.add("ZipMap", scores, domain="ai.onnx.ml", classlabels_int64s=range(4)))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    maps = helper.make_map_type_proto(
        TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    )
    model.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(maps))
    result = check_transform(transform("fold-affine"), model, FEED)
    assert result.graph.output[0].type == model.graph.output[0].type
    assert session(result).run(None, FEED)[0][1] == pytest.approx(session(model).run(None, FEED)[0][1], 1e-4)


def test_sparse_weights_survive():
    net, value = scaled_convolution()
    model = net.model(net.add("Max", value, "floor"))
    parts = numpy_helper.from_array(np.float32([50, 70]), "floor"), numpy_helper.from_array(np.int64([1, 3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4, 1, 1]))
    check(model, "fold-affine", [FEED])


def test_an_old_model_gains_no_input_from_the_weights_that_it_lists():
    net, value = scaled_convolution()
    result = rewrite(net.model(value, ir=3), ["fold-affine"], level="basic")
    assert [value.name for value in result.model.graph.input] == ["x"]


def with_a_name_twice(model):
    model.graph.node.append(onnx.parser.parse_node("x = Neg(x)"))
    return model


@pytest.mark.parametrize(
    ("kind", "apply", "exact", "message"),
    [
        (Rewrite, lambda model, _: model, True, "it returned Model, not a count of matches"),
        (Rewrite, lambda model, _: 1, False, "declare it as a Transform"),
        (Transform, with_a_name_twice, True, "it returned a broken model: .*'x'"),
    ],
)
def test_a_plugins_mistake_is_named(kind, apply, exact, message):
    net, value = scaled_convolution()
    with pytest.raises(Exception, match=message):
        check_transform(kind(name="own", exact=exact, applies=bool, apply=apply), net.model(value), FEED)
