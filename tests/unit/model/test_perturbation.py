import numpy as np
import onnx
import pytest

from policy_engine.model.perturbation import Perturbation, perturb_feed, perturb_weights, perturbations_for
from tests.support import models
from tests.support.contexts import model_info

BY = Perturbation(1e-3, 0)
SIGNAL = np.full(100, 5, np.float32)


def perturbed_weight(tmp_path, node, weight):
    path = models.from_text(tmp_path / "m.onnx", f"g (float[n] x) => (float[m] y) {{ y = {node} }}", w=weight)
    (tensor,) = onnx.load_from_string(perturb_weights(str(path), BY)).graph.initializer
    return onnx.numpy_helper.to_array(tensor)


@pytest.mark.parametrize(
    ("info", "size"),
    [
        (model_info(), 1e-5),
        (model_info(ops=["DynamicQuantizeLinear"]), 2**-8),
        (model_info(dtypes=["float16"]), 2**-8),
    ],
)
def test_a_coarser_model_gets_a_larger_perturbation(info, size):
    assert {abs(perturbation.size) for perturbation in perturbations_for(info)} == {size}


def test_each_value_moves_up_or_down_by_the_size():
    assert np.unique(perturb_feed({"x": SIGNAL}, BY)["x"]) == pytest.approx([4.995, 5.005])


def test_a_negative_size_is_the_same_change_the_other_way():
    up, down = (perturb_feed({"x": SIGNAL}, Perturbation(size, 0))["x"] for size in (1e-3, -1e-3))
    assert up + down == pytest.approx(2 * SIGNAL)


def test_a_perturbed_value_keeps_its_type():
    assert perturb_feed({"x": np.float16(SIGNAL)}, BY)["x"].dtype == np.float16


@pytest.mark.parametrize("value", [np.arange(100), np.float32([0.7]), [SIGNAL]])
def test_integers_settings_and_sequences_are_left_alone(value):
    assert perturb_feed({"x": value}, BY)["x"] is value


@pytest.mark.parametrize("weight", [SIGNAL, np.float32(0.7)])
def test_a_weight_moves_by_the_size(tmp_path, weight):
    moved = perturbed_weight(tmp_path, "Mul(x, w)", weight)
    assert np.abs(moved / weight - 1) == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize(
    ("node", "weight"),
    [("Pow(x, w)", np.float32(2)), ("Resize(x, , w)", np.float32([1 / 3])), ("Gather(x, w)", np.arange(100))],
)
def test_exponents_scales_of_sizes_and_indices_stay_exact(tmp_path, node, weight):
    assert np.array_equal(perturbed_weight(tmp_path, node, weight), weight)


def test_a_constant_node_is_a_weight_too(tmp_path):
    graph = "g (float[1] x) => (float[1] y) { w = Constant<value = float {0.7}>()  y = Mul(x, w) }"
    model = onnx.load_from_string(perturb_weights(str(models.from_text(tmp_path / "m.onnx", graph)), BY))
    assert abs(onnx.numpy_helper.to_array(model.graph.node[0].attribute[0].t) - 0.7) > 1e-4


def test_external_weights_stay_where_they_are(tmp_path):
    path = models.conv(tmp_path / "m.onnx", external=True)
    (tensor,) = onnx.load_from_string(perturb_weights(str(path), BY)).graph.initializer
    assert tensor.data_location == tensor.EXTERNAL
