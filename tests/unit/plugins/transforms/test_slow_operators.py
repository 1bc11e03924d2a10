import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from tests.support.encoders import Encoder
from tests.support.nets import Net
from tests.support.rewriting import assert_left_alone, check, nodes_that_run

seeds = pytest.mark.parametrize("seed", range(12))


def with_inputs(net, **shapes):
    net.inputs = [net.describe(name, shape) for name, shape in shapes.items()]
    return net


def feeds_of(net, *shapes):
    """The first shape comes again with a NaN and with an infinity."""
    arrays = [np.float32(net.numbers(*shape)) for shape in (*shapes, shapes[0], shapes[0])]
    arrays[-2].flat[7], arrays[-1].flat[7] = np.nan, np.inf
    return [{"x": array} for array in arrays]


def runs(op, result, feed, folder):
    return op in dict(nodes_that_run(result.model, feed, folder))


@seeds
def test_a_short_time_transform_becomes_a_convolution(seed, tmp_path):
    net = with_inputs(Net(seed, opset=17), x=[None, None, 1])
    length = net.pick(16, 20, 25)
    window = net.pick("", net.numbers(length))
    output = net.add("STFT", "x", np.int64(net.pick(1, 5, 30)), window, np.int64(length), onesided=seed % 2)
    feeds = feeds_of(net, (1, 200, 1), (3, 77, 1), (1, length, 1), (0, 100, 1))
    assert not runs("STFT", check(net.model(output), "fourier-as-matmul", feeds, 1e-4), feeds[0], tmp_path)


@seeds
def test_a_fourier_transform_becomes_a_product(seed, tmp_path):
    parts, axis = 1 + seed % 2, 1 + seed // 2 % 2
    net = with_inputs(Net(seed, opset=(17, 20)[seed % 3 == 0]), x=[None, 10, 12, parts])
    settings = net.pick({}, {"inverse": 1}, {"onesided": 2 - parts})
    length = net.pick("", np.int64(7), np.int64(20))
    inputs, settings = ([np.int64(axis)], settings) if net.opset == 20 else ([], settings | {"axis": axis})
    model = net.model(net.add("DFT", "x", length, *inputs, **settings))
    feeds = feeds_of(net, (2, 10, 12, parts), (1, 10, 12, parts))
    assert not runs("DFT", check(model, "fourier-as-matmul", feeds, 1e-4), feeds[0], tmp_path)


def test_a_transform_of_an_open_length_stays():
    net = with_inputs(Net(opset=17), x=[1, None, 1])
    assert_left_alone(net.model(net.add("DFT", "x")), "fourier-as-matmul", feeds_of(net, (1, 20, 1)))


@pytest.mark.parametrize("seed", range(20))
def test_a_cubic_resize_becomes_two_products(seed, tmp_path):
    net = Net(seed, opset=(11, 13, 18)[seed % 3])
    modes = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
    settings = {"mode": "cubic", "coordinate_transformation_mode": net.pick(*modes)}
    settings |= net.pick(
        {}, {"cubic_coeff_a": -0.5, "exclude_outside": 1}, {"antialias": 1} if net.opset == 18 else {}
    )
    unused = np.zeros(0) if net.opset == 11 else ""
    leading = net.add("Slice", net.add("Shape", "x"), np.int64([0]), np.int64([2]))
    sizes = net.add("Concat", leading, net.random.integers(1, 40, 2), axis=0)
    target = net.pick([unused, sizes], [[1, 1, *net.random.choice([0.4, 1, 1.7, 2], 2)]])
    model, feeds = net.model(net.add("Resize", "x", unused, *target, **settings)), net.feeds()
    assert runs("MatMul", check(model, "resize-as-matmul", feeds), feeds[0], tmp_path)


def test_an_axis_that_keeps_its_size_under_a_scale_is_still_interpolated():
    net = Net(opset=13)
    model = net.model(net.add("Resize", "x", "", [1, 1, 1.1, 1.1], mode="cubic"))
    check(
        model, "resize-as-matmul", feeds_of(net, (1, 4, 20, 20), (1, 4, 9, 40), (1, 4, 40, 9), (9, 4, 9, 9))
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_other_resizes_stay(mode):
    net = Net(opset=13)
    assert_left_alone(
        net.model(net.add("Resize", "x", "", [1, 1, 2, 2], mode=mode)), "resize-as-matmul", net.feeds()
    )


@seeds
def test_a_wide_pool_goes_axis_by_axis(seed):
    net, op = Net(seed, opset=(11, 19)[seed % 3 == 0]), ("MaxPool", "AveragePool")[seed % 2]
    settings = {
        "kernel_shape": net.random.integers(5, 10, 2).tolist(),
        "strides": [net.pick(1, 2), net.pick(1, 3)],
    }
    padded = {"pads": net.random.integers(0, 5, 4).tolist(), "ceil_mode": net.pick(0, 1)}
    settings |= net.pick({}, padded, {"auto_pad": "SAME_LOWER"})
    assert check(net.model(net.add(op, "x", **settings)), "separate-pool", net.feeds()).all_ops.count(op) == 3


def test_an_average_that_counts_its_padding_stays():
    net = Net(opset=19)
    pooled = net.add("AveragePool", "x", kernel_shape=[6, 7], pads=[1, 2, 3, 4], count_include_pad=1)
    assert_left_alone(net.model(pooled), "separate-pool", net.feeds())


def test_a_pool_with_no_result_does_not_raise():
    net = Net(opset=13)
    feeds = feeds_of(net, (1, 4, 20, 20), (1, 4, 4, 20), (1, 4, 20, 4))
    check(net.model(net.add("MaxPool", "x", kernel_shape=[5, 5])), "separate-pool", feeds)


def test_a_pool_whose_indices_are_read_stays():
    net = Net(opset=13)
    net.nodes.append(helper.make_node("MaxPool", ["x"], ["y", "at"], kernel_shape=[7, 7]))
    assert_left_alone(net.model("y", "at"), "separate-pool", net.feeds())


@pytest.mark.parametrize("constant", [None, "a", "b"])
@pytest.mark.parametrize(
    "equation",
    [
        "bsd,dnh->bsnh",
        "bsnh,btnh->bnts",
        "btnh,nhd->btd",
        "ij,kj->ki",
        "bi,bi->b",
        "...ij, ...jk -> ...ik",
        "...j,jk->...k",
    ],
)
def test_an_einsum_becomes_a_product(equation, constant, tmp_path):
    net = Net(opset=13)
    terms = dict(
        zip("ab", equation.replace(" ", "").replace("...", "xy").split("->")[0].split(","), strict=True)
    )
    size = {label: 2 + index % 4 for index, label in enumerate(sorted({*"".join(terms.values())}))}
    operands = {name: np.float32(net.numbers(*map(size.get, term))) for name, term in terms.items()}
    fed = {name: array for name, array in operands.items() if name != constant}
    with_inputs(net, **{name: [None] * array.ndim for name, array in fed.items()})
    model = net.model(
        net.add("Einsum", *(name if name in fed else operands[name] for name in "ab"), equation=equation)
    )
    first = next(iter(fed))
    cut = [np.take(fed[first], range(length), axis) for axis in range(fed[first].ndim) for length in (1, 2)]
    result = check(model, "einsum-as-matmul", [fed, *(fed | {first: array} for array in cut)])
    assert not runs("Einsum", result, fed, tmp_path)


@pytest.mark.skipif(onnxruntime.__version__.startswith("1.24"), reason="its own Einsum crashes on that")
def test_an_einsum_with_weights_takes_an_empty_batch():
    net = with_inputs(Net(opset=13), x=[None, 3, 4])
    model = net.model(net.add("Einsum", "x", net.numbers(4, 2, 5), equation="bsd,dnh->bsnh"))
    check(model, "einsum-as-matmul", feeds_of(net, (2, 3, 4), (0, 3, 4)))


@pytest.mark.parametrize("equation", ["ii,ij->j", "ij,jk->k", "ij,kl->ijkl", "ij,jk"])
def test_an_einsum_that_is_no_plain_product_stays(equation):
    net = with_inputs(Net(opset=13), x=[3, 3])
    model = net.model(net.add("Einsum", "x", net.numbers(3, 3), equation=equation))
    assert_left_alone(model, "einsum-as-matmul", feeds_of(net, (3, 3)))


def integer_conv(net, channels=1):
    net.nodes.append(helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]))
    kernel = net.random.integers(0, 256, (net.channels, channels, 3, 3), np.uint8)
    sums = net.add(
        "ConvInteger", "q", kernel, "zero", np.uint8(128), pads=[1] * 4, group=net.channels // channels
    )
    return net.model(net.add("Cast", sums, to=TensorProto.FLOAT))


def test_an_integer_convolution_gives_the_same_bits_in_float():
    net = Net(opset=13)
    assert "ConvInteger" not in check(integer_conv(net), "integer-conv-as-float", net.feeds(), 0).ops


def test_an_integer_convolution_whose_sums_float_cannot_hold_stays():
    net = Net(opset=13, channels=256)
    assert_left_alone(integer_conv(net, 256), "integer-conv-as-float", net.feeds(3, 5))


def test_float16_weights_are_widened_once():
    net = Net(opset=17, dtype=np.float16)
    model = net.model(net.conv(net.add("Relu", net.conv("x"))))
    assert check(model, "half-as-float", net.feeds(), 1e-3).ops == ["Cast", "Conv", "Relu", "Conv", "Cast"]


@pytest.mark.parametrize(
    ("last", "constant", "spread"),
    [
        (1, (), (1, 1, 1, 1)),
        (1, (1,), (1, 1, 1, 1)),
        (3, (3,), (120, 3)),
        (2, (1, 5, 120, 1), (1, 5, 120, 2)),
        (3, (1,), None),
        (3, (5, 1, 1), None),
        (1, (3,), None),
        (1, (1,) * 5, None),
        (9, (9,), None),
    ],
)
def test_a_constant_is_spread_over_a_short_last_axis(last, constant, spread):
    net = with_inputs(Net(last, opset=13), x=[None, 5, 120, last])
    model = net.model(net.either_way("Sub", net.numbers(*constant), net.add("MatMul", "x", np.eye(last))))
    if not spread:
        assert_left_alone(model, "spread-constant")
    else:
        result = check(model, "spread-constant", feeds_of(net, (2, 5, 120, last), (0, 5, 120, last)))
        assert spread in [tuple(tensor.dims) for tensor in result.model.graph.initializer]


@pytest.mark.parametrize("first", [0, 1])
def test_only_a_one_hot_product_becomes_a_lookup(first):
    net = Net(opset=13)
    net.inputs = [helper.make_tensor_value_info("x", TensorProto.INT32, [None, None, 1])]
    flags = net.add("Equal", "x", np.arange(first, first + 6, dtype=np.int32)[None, None])
    model = net.model(net.add("MatMul", net.add("Cast", flags, to=TensorProto.FLOAT), net.numbers(6, 3)))
    feeds = [{"x": np.arange(-9, 9, dtype=np.int32).reshape(2, 9, 1)[:batch]} for batch in (2, 0)]
    if first:
        assert_left_alone(model, "one-hot-as-gather")
    else:
        assert "MatMul" not in check(model, "one-hot-as-gather", feeds).ops


@pytest.mark.parametrize(("seed", "mask"), list(enumerate(["added", "infinite", "causal", None])))
def test_a_long_attention_goes_head_by_head(seed, mask, tmp_path):
    net = Encoder(seed, mask, embedded=True)
    model = net.model(net.attention(net.embeddings, masked=bool(mask)))
    feeds = [net.feed(net.random.random(shape) < 0.8) for shape in ((3, 420), (2, 300), (1, 9), (0, 5))]
    nodes = nodes_that_run(check(model, "split-heads", feeds).model, feeds[0], tmp_path)
    assert [shape for op, shape in nodes if op == "Softmax"] == [[3, 1, 420, 420]] * 2
