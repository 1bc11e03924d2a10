"""Single nodes, and whether the checks in ORT's NNAPI and XNNPACK providers take them."""

import numpy as np
import pytest
from onnx import helper

from tests.support import models
from tests.support.coverage import STATIC, estimate


def ones(*shape):
    return np.ones(shape, np.float32)


def case(op, constants, nnapi, xnnpack, shape=STATIC, **attributes):
    return pytest.param(op, constants, shape, attributes, (nnapi, xnnpack), id=f"{op}-{attributes}")


def resize(nnapi, xnnpack, mode, coordinates="half_pixel", scales=(1, 1, 2, 2), sizes=None, **more):
    given = [None, np.array(sizes)] if sizes else [np.float32(scales)]
    return case(
        "Resize",
        [None, *given],
        nnapi,
        xnnpack,
        mode=mode,
        coordinate_transformation_mode=coordinates,
        **more,
    )


def taken(path):
    return tuple(estimate(path, provider)[0] for provider in ("nnapi", "xnnpack"))


@pytest.mark.parametrize(
    ("op", "constants", "shape", "attributes", "expected"),
    [
        resize(1, 1, "linear"),
        resize(0, 0, "cubic"),
        resize(0, 0, "nearest"),
        resize(0, 0, "nearest", "asymmetric"),
        resize(1, 0, "nearest", "asymmetric", nearest_mode="floor"),
        resize(0, 1, "linear", "pytorch_half_pixel"),
        resize(0, 0, "linear", "pytorch_half_pixel", sizes=(1, 3, 1, 1)),
        resize(0, 0, "linear", "tf_crop_and_resize"),
        resize(1, 1, "linear", scales=(1, 1, 0.5, 0.5)),
        resize(0, 0, "linear", scales=(1, 1, 0.75, 0.75)),
        resize(1, 1, "linear", sizes=(1, 3, 6, 6)),
        resize(0, 0, "linear", scales=(1, 2, 2, 2)),
        resize(1, 0, "linear", scales=(1, 2, 2, 1)),
        case("Conv", [ones(3, 1, 3, 3)], 1, 1, group=3, dilations=[2, 2]),
        case("Conv", [ones(4, 2, 3, 3)], 0, 1, (1, 4, 8, 8), group=2, dilations=[2, 2]),
        case("Gemm", [ones(4, 5), ones(5)], 1, 1, (2, 4)),
        case("Gemm", [ones(4, 5), ones(1, 5)], 1, 0, (2, 4)),
        case("Gemm", [ones(4, 5), ones(2, 5)], 0, 0, (2, 4)),
        case("Pow", [ones(1)], 1, 0),
        case("Pow", [np.array([2])], 0, 0),
        case("ReduceMean", [], 0, 0, ()),
        case("LeakyRelu", [], 0, 0, ()),
        case("LeakyRelu", [], 1, 0, (4,)),
        case("Transpose", [], 0, 0, ()),
    ],
)
def test_a_node_is_taken_in_the_forms_that_ort_takes(tmp_path, op, constants, shape, attributes, expected):
    names = ["" if array is None else f"c{index}" for index, array in enumerate(constants)]
    weights = {name: array for name, array in zip(names, constants, strict=True) if name}
    node = helper.make_node(op, ["x", *names], ["y"], **attributes)
    ends = [("x", models.FLOAT, shape)], [("y", models.FLOAT, None)]
    assert taken(models.save(tmp_path / "model.onnx", [node], *ends, weights)) == expected


@pytest.mark.parametrize(
    ("op", "attributes", "scale", "by_nnapi", "by_xnnpack"),
    [
        ("Softmax", {}, 1 / 256, True, True),
        ("Softmax", {}, 0.5, False, False),
        ("AveragePool", {"kernel_shape": [2, 2]}, 0.5, True, False),
        ("AveragePool", {"kernel_shape": [2, 2]}, 0.25, False, False),
        ("AveragePool", {"kernel_shape": [2, 2], "count_include_pad": 1}, 0.5, False, True),
    ],
)
def test_a_quantized_unit_needs_the_right_scale(tmp_path, op, attributes, scale, by_nnapi, by_xnnpack):
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "before", "zero"], ["a"]),
        helper.make_node(op, ["a"], ["b"], **attributes),
        helper.make_node("QuantizeLinear", ["b", "after", "zero"], ["y"]),
    ]
    weights = {"before": np.float32(0.5), "after": np.float32(scale), "zero": np.uint8(0)}
    ends = [("x", models.TensorProto.UINT8, STATIC)], [("y", models.TensorProto.UINT8, None)]
    model = models.save(tmp_path / "model.onnx", nodes, *ends, weights)
    assert taken(model) == (3 if by_nnapi else 0, 3 if by_xnnpack else 0)
