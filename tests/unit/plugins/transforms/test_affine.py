import numpy as np
import pytest

from tests.support.nets import Net
from tests.support.rewriting import assert_left_alone, assert_same_answers, check, rewrite, session

BOTH = ("fold-affine", "affine-as-conv")
seeds = pytest.mark.parametrize("seed", range(24))


@seeds
def test_arithmetic_after_a_convolution_is_folded(seed):
    net, op = Net(seed, rank=3 + seed % 3), ("Conv", "ConvTranspose")[seed % 2]
    value = net.arithmetic(net.conv("x", op))
    if net.pick(True, False):
        value = net.add("BatchNormalization", value, *net.numbers(3, 4), abs(net.numbers(4)), epsilon=0.1)
    assert check(net.model(value, ir=net.pick(3, 10)), "fold-affine", net.feeds()).ops == [op]


@seeds
def test_a_scale_and_a_shift_before_an_unpadded_convolution_are_folded(seed):
    net = Net(seed, rank=3 + seed % 3)
    scale, shift = (net.numbers(*net.pick((), (1,), (4, *[1] * (net.rank - 2)))) for _ in range(2))
    value = net.either_way(net.pick("Add", "Sub"), net.add(net.pick("Mul", "Div"), "x", scale), shift)
    assert check(net.model(net.conv(value, padded=False)), "fold-affine", net.feeds()).ops == ["Conv"]


def test_a_scale_is_folded_into_a_padded_convolution():
    net = Net()
    model = net.model(net.conv(net.add("Mul", "x", [3]), padded=True))
    assert check(model, "fold-affine", net.feeds()).ops == ["Conv"]


@pytest.mark.parametrize("seed", range(10))
def test_a_shift_is_not_folded_into_a_padded_convolution(seed):
    net = Net(seed)
    assert_left_alone(
        net.model(net.conv(net.add("Add", net.add("Mul", "x", 2), [3]), padded=True)), "fold-affine"
    )


@seeds
def test_arithmetic_before_a_padded_convolution_becomes_a_convolution(seed):
    net = Net(seed)
    model = net.model(net.conv(net.add("Add", net.add("Mul", "x", net.numbers(4, 1, 1)), [2]), padded=True))
    assert check(model, "fold-affine affine-as-conv", net.feeds()).ops == ["Conv", "Conv"]


def test_a_shared_kernel_keeps_its_numbers_for_its_other_reader():
    net = Net()
    kernel = net.constant(net.numbers(4, 4, 1, 1))
    model = net.model(net.add("Mul", net.add("Conv", "x", kernel), [3]), net.add("Conv", "x", kernel))
    assert check(model, "fold-affine", net.feeds()).ops == ["Conv", "Conv"]


def test_a_constant_divided_by_a_value_is_no_scale():
    net = Net()
    assert_left_alone(net.model(net.add("Div", 6, net.conv("x"))), "fold-affine")


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize(
    ("op", "constant"),
    [
        ("Mul", np.ones(4)),  # along the width
        ("Add", np.ones((4, 1, 1, 1))),  # along the batch
        ("Mul", np.inf),
        ("Add", np.nan),
        ("Div", 0),
        ("Div", 1e-42),  # the weights would overflow
    ],
)
def test_constants_that_weights_cannot_hold(op, constant, name):
    net = Net()
    after = net.add(op, net.conv("x"), constant)
    before = [net.conv(net.add(op, "x", constant), padded=padded) for padded in (False, True)]
    assert_left_alone(net.model(after, *before), name)


def test_a_constant_that_adds_an_axis_is_not_folded():
    net = Net()
    assert_left_alone(net.model(net.add("Add", net.conv("x"), np.ones((1,) * 5))), "fold-affine")


@pytest.mark.parametrize(
    ("shape", "constant"),
    [
        ([1, 1, 9, 9], (4, 1, 1)),
        ([1, None, 9, 9], (4, 1, 1)),
        ([4, 9, 9], (1, 1, 1, 1)),
        (None, (1, 1, 1, 1)),
    ],
)
@pytest.mark.parametrize("name", BOTH)
def test_a_broadcast_that_may_give_a_convolution_its_shape(name, shape, constant):
    net = Net()
    net.inputs = [net.describe("x", shape)]
    value = net.add("Mul", "x", net.numbers(*constant))
    assert_left_alone(net.model(net.conv(value, padded=name == "affine-as-conv")), name)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("scaled", ["before", "in the kernel", "after", "after a Relu"])
@pytest.mark.parametrize(("mean", "spread"), [(200, 0.002), (101325, 1), (1, 1e-5)])
def test_readings_near_their_mean_keep_their_digits(mean, spread, scaled, padded):
    net = Net()
    value = net.add("Sub", "x", np.full((4, 1, 1), mean + 0.1))
    value = net.add("Div", value, spread) if scaled == "before" else value
    kernel = net.numbers(4, 4, 3, 3) / (spread if scaled == "in the kernel" else 1)
    value = net.add("Conv", value, kernel, pads=[int(padded)] * 4)
    value = net.add("Relu", value) if scaled == "after a Relu" else value
    model = net.model(net.add("Div", value, spread) if scaled.startswith("after") else value)
    feed = {"x": np.float32(net.random.normal(mean + 0.1, spread, (1, 4, 9, 9)))}
    assert_same_answers(model, rewrite(model, BOTH).model, [feed])


def test_a_large_mean_after_a_convolution_is_subtracted_before_it_is_scaled():
    net = Net()
    copied = net.add("Conv", "x", np.eye(4)[:, :, None, None])
    model = net.model(net.add("Div", net.add("Sub", copied, [200.1]), [0.002]))
    feed = {"x": np.float32(net.random.normal(200.1, 0.002, (1, 4, 9, 9)))}
    (ours,), (theirs,) = (session(one).run(None, feed) for one in (rewrite(model, BOTH).model, model))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("seed", range(24))
def test_an_image_with_no_pixels_is_taken_as_before(seed):
    net = Net(seed, opset=13)
    model = net.model(net.conv(net.add("Add", "x", 1)))
    feeds = [{"x": np.ones((1, 4, *sides), np.float32)} for sides in ((9, 9), (0, 9), (9, 0))]
    assert_same_answers(model, rewrite(model, ["affine-as-conv"]).model, feeds)
