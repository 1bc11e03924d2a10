import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from policy_engine.model.skim import skim
from tests.support import models


def external(name, location):
    tensor = numpy_helper.from_array(np.float32([1]), name)
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    return tensor


def model_of(*nodes, weights=()):
    return helper.make_model(helper.make_graph(nodes, "g", [], [], weights)).SerializeToString()


def branching(*nodes, weights=()):
    return helper.make_node("If", ["c"], ["y"], then_branch=helper.make_graph(nodes, "b", [], [], weights))


def test_a_plain_model_has_no_other_file_and_is_not_random(conv_model):
    assert skim(str(conv_model)) == skim(conv_model.read_bytes()) == (set(), False)


def test_a_file_of_many_weights_is_named_once(tmp_path):
    assert skim(str(models.dense(tmp_path / "m.onnx", width=4, external=True))).external_files == {"m.data"}


@pytest.mark.parametrize("location", ["a" * 10, "a" * 127, "a" * 128, "deep/" * 300 + "w", "größe 1.bin"])
def test_a_location_of_any_length_is_read_whole(location):
    assert skim(model_of(weights=[external("w", location)])).external_files == {location}


def test_files_of_subgraphs_and_constants_are_found():
    constant = helper.make_node("Constant", [], ["k"], value=external("k", "constant.bin"))
    nested = branching(branching(weights=[external("w", "inner.bin")]))
    assert skim(model_of(constant, nested)).external_files == {"constant.bin", "inner.bin"}


@pytest.mark.parametrize(
    "operator", ["RandomNormal", "RandomUniformLike", "Bernoulli", "Multinomial", "Sampling"]
)
def test_a_random_operator_is_found_at_any_depth(operator):
    node = helper.make_node(operator, [], ["y"])
    assert skim(model_of(node)).is_random and skim(model_of(branching(node))).is_random


def test_a_node_named_upsampling2d_is_not_random():
    assert not skim(model_of(helper.make_node("Resize", [], ["UpSampling2D:0"], "UpSampling2D"))).is_random


def test_large_weights_are_not_searched():
    weight = numpy_helper.from_array(np.frombuffer(b"\x0cRandomNormal" * 1000, np.uint8), "w")
    assert not skim(model_of(weights=[weight])).is_random


@pytest.mark.parametrize(("make", "is_random"), [(models.random_output, True), (models.conv, False)])
def test_orts_own_format_is_searched_too(tmp_path, make, is_random):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(make(tmp_path / "m.onnx"), options)
    assert skim(options.optimized_model_filepath) == (set(), is_random)


@pytest.mark.parametrize("content", [b"", b"\x3a", b"\xff" * 40, b"\x0a\x08location\x12"])
def test_a_damaged_file_is_left_for_ort_to_refuse(content):
    assert skim(content) == (set(), False)
