from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from tests.support import models
from tests.support.coverage import STATIC, estimate


@pytest.mark.parametrize(
    ("form", "activations", "weight", "by_nnapi", "by_xnnpack"),
    [
        ("QDQ", "QUInt8", "QUInt8", 10, 8),
        ("QDQ", "QUInt8", "QInt8", 10, 3),
        ("QDQ", "QInt8", "QInt8", 1, 8),
        ("QOperator", "QUInt8", "QUInt8", 4, 2),
        ("QOperator", "QUInt8", "QInt8", 4, 1),
    ],
)
def test_a_quantized_model_is_taken_by_its_types(path, form, activations, weight, by_nnapi, by_xnnpack):
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["c"], kernel_shape=[1, 1]),
        helper.make_node("MaxPool", ["c"], ["y"], kernel_shape=[2, 2]),
    ]
    weights = {"w": np.ones((3, 3, 1, 1), np.float32), "b": np.ones(3, np.float32)}
    models.save(path, nodes, [("x", models.FLOAT, STATIC)], [("y", models.FLOAT, (1, 3, 7, 7))], weights)
    feeds = iter([{"x": np.random.default_rng(0).random(STATIC, np.float32)}])
    samples = SimpleNamespace(get_next=lambda: next(feeds, None))
    settings = {"quant_format": QuantFormat[form], "activation_type": QuantType[activations]}
    quantize_static(path, path, samples, weight_type=QuantType[weight], **settings)
    assert (estimate(path)[0], estimate(path, "xnnpack")[0]) == (by_nnapi, by_xnnpack)
