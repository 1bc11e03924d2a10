import numpy as np
import onnx
import onnxruntime
import pytest

from policy_engine import ModelError, PolicyEngineError
from policy_engine.exporting.portable import guard_against_saturation
from policy_engine.exporting.triton import check_signature, triton_config
from policy_engine.model.inspection import inspect_model
from policy_engine.types.declarations import Settings
from tests.support import models

X = np.full((4, 64), 255, np.uint8)
CPU = {"name": "CPUExecutionProvider", "options": {}}


def product(tmp_path, weight):
    node = onnx.helper.make_node(
        "MatMulIntegerToFloat", ["x", "w", "one", "one", "", "zero"], ["y"], domain="com.microsoft"
    )
    weights = {
        "w": np.full((64, 16), weight, np.int8),
        "one": np.array(1, np.float32),
        "zero": np.array(0, np.int8),
    }
    ends = [("x", onnx.TensorProto.UINT8, X.shape)], [("y", models.FLOAT, (4, 16))]
    model = onnx.load(models.save(tmp_path / "m.onnx", [node], *ends, weights, opsets=[("com.microsoft", 1)]))
    guard_against_saturation(model)
    return model


def run(model, tmp_path):
    """Its answer, and the graph that ORT makes of it."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimized.onnx"), 3
    (answer,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": X})
    return set(answer.ravel()), onnx.load(options.optimized_model_filepath).graph


@pytest.mark.parametrize("weight", [127, -128])
def test_the_largest_products_are_right_on_this_cpu_and_the_guard_costs_nothing(tmp_path, weight):
    answers, graph = run(product(tmp_path, weight), tmp_path)
    assert answers == {64 * 255 * weight}
    assert [node.op_type for node in graph.node] == ["MatMulIntegerToFloat"]


def test_a_cpu_that_saturates_gets_unsigned_weights(tmp_path):
    model = product(tmp_path, 127)
    right = next(tensor for tensor in model.graph.initializer if tensor.name == "portable/right")
    right.CopyFrom(onnx.numpy_helper.from_array(np.array(2**30, np.int32), right.name))
    answers, graph = run(model, tmp_path)
    assert answers == {64 * 255 * 127}
    assert onnx.TensorProto.INT8 not in {tensor.data_type for tensor in graph.initializer}


def test_weights_of_seven_bits_need_no_guard(tmp_path):
    assert len(product(tmp_path, 64).graph.node) == 1


def test_triton_is_refused_a_setting_that_the_answers_depend_on(conv_model):
    needed = Settings(config={"session.x64quantprecision": "1"})
    given = {"providers": [CPU], "session": {}, "config": needed.config, "custom_ops": []}
    with pytest.raises(PolicyEngineError, match="to answer rightly"):
        triton_config("m", inspect_model(conv_model), given, 1, needed)


def test_triton_is_refused_a_provider_that_it_lacks(conv_model):
    given = {"providers": [{"name": "WebGpuExecutionProvider"}, CPU], "session": {}, "config": {}}
    with pytest.raises(PolicyEngineError, match="does not have the winner"):
        triton_config("m", inspect_model(conv_model), given, 1, Settings())


@pytest.mark.parametrize(("output", "fault"), [("seq(float[3]) y", "no type"), ("float[] y", "the rank")])
def test_triton_is_refused_an_output_that_it_cannot_describe(tmp_path, output, fault):
    model = models.from_text(tmp_path / "m.onnx", f"g (float[3] x) => ({output}) {{ y = Identity(x) }}")
    with pytest.raises(ModelError, match=fault):
        check_signature(inspect_model(model))
