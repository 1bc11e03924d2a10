"""The rewrites that give a convolution another form."""

import numpy as np
import pytest
from onnx import helper

from policy_engine_plugins.transforms.bilinear import fourier, toom_cook
from tests.support.nets import Net
from tests.support.rewriting import EagerProfiler, assert_left_alone, check, nodes_that_run, rewrite, session

seeds = pytest.mark.parametrize("seed", range(16))
OPSETS = (11, 13, 21)


def narrow_conv(net, outputs=1, size=(4, 9), value="x", **settings):
    kernel = net.numbers(outputs, net.channels // settings.get("group", 1), *size)
    return net.add("Conv", value, kernel, *net.pick([], [net.numbers(outputs)]), **settings)


def wide_conv(net, size, outputs=None, **settings):
    outputs = outputs or net.channels
    kernel = net.numbers(outputs, net.channels // settings.get("group", 1), *size)
    return net.add("Conv", "x", kernel, *net.pick([], [net.numbers(outputs)]), **settings)


@seeds
def test_a_one_dimensional_convolution_gains_an_axis(seed):
    net = Net(seed, rank=3, opset=OPSETS[seed % 3])
    assert check(net.model(net.conv("x")), "conv-2d", net.feeds()).ops == ["Unsqueeze", "Conv", "Squeeze"]


@pytest.mark.parametrize("rank", [4, 5])
def test_other_convolutions_gain_no_axis(rank):
    net = Net(rank=rank, opset=13)
    assert_left_alone(net.model(net.conv("x")), "conv-2d", net.feeds())


@seeds
def test_narrow_convolutions_are_widened(seed):
    net = Net(seed, channels=16, opset=OPSETS[seed % 3])
    stride = net.pick(1, 2, 3)
    settings = {"strides": [net.pick(1, 2), stride], "dilations": [net.pick(1, 2), 1]}
    settings |= net.pick({}, {"pads": net.random.integers(0, 5, 4).tolist()})
    output = narrow_conv(net, seed % 8 + 1, (3, 3 * stride + net.pick(0, 1, 2)), **settings)
    assert "Slice" in check(net.model(output), "widen-conv", net.feeds()).all_ops


@pytest.mark.parametrize(
    "change",
    [
        {"outputs": 9},
        {"size": (1, 3)},
        {"strides": [1, 4]},
        {"dilations": [1, 2]},
        {"auto_pad": "SAME_UPPER"},
        {"outputs": 2, "group": 2},
    ],
)
def test_convolutions_that_are_not_widened(change):
    net = Net(channels=16, opset=13)
    assert_left_alone(net.model(narrow_conv(net, **change)), "widen-conv", net.feeds(20))


@pytest.mark.parametrize("stale", ["value_info", "output"])
def test_a_stale_shape_does_not_fix_the_width(stale):
    net = Net(channels=16, opset=17)
    inner = net.add("Relu", "x")
    model = net.model(narrow_conv(net, value=inner))
    getattr(model.graph, stale).append(helper.make_tensor_value_info(inner, 1, [1, 16, 12, 24]))
    feeds = [{"x": np.float32(net.numbers(1, 16, 12, width))} for width in (24, 19, 33)]
    check(model, "widen-conv", feeds, level="basic")


@pytest.mark.parametrize(
    ("method", "tile", "taps"),
    [
        *((toom_cook, tile, taps) for tile in (6, 8) for taps in (2, 3, 5)),
        (fourier, 16, 7),
        (fourier, 64, 48),
    ],
)
def test_an_algorithm_correlates(method, tile, taps):
    random, algorithm = np.random.default_rng(0), method(tile, taps)
    signal, kernel = random.normal(size=tile), random.normal(size=taps)
    result = algorithm.to_outputs @ ((algorithm.of_tile @ signal) * (algorithm.of_kernel @ kernel))
    np.testing.assert_allclose(result, np.correlate(signal, kernel), atol=1e-10)


@pytest.mark.parametrize(
    ("seed", "size", "channels"),
    [
        (seed, *case)
        for seed, case in enumerate(
            2 * [((3,), 136), ((5,), 96), ((7,), 64), ((11,), 48), ((18,), 24), ((33,), 16)]
            + 2 * [((3, 3), 48), ((5, 5), 16), ((2, 4), 56), ((5, 1), 96), ((1, 7), 64)]
        )
    ],
)
def test_wide_convolutions_are_computed_in_tiles(seed, size, channels):
    net = Net(seed, rank=len(size) + 2, channels=channels, opset=OPSETS[seed % 3])
    settings = net.pick({}, {"pads": net.random.integers(0, 4, 2 * len(size)).tolist()})
    settings |= net.pick({}, {"dilations": net.random.integers(1, 4, len(size)).tolist()})
    model = net.model(wide_conv(net, size, channels + 3, **settings))
    feeds = net.feeds(*((800, 900) if len(size) == 1 else (22, 30)))
    assert check(model, "fast-conv", feeds, 2e-5, seed=seed).all_ops.count("MatMul") == 3


class TestTheGuard:
    net = Net(channels=48, opset=17)
    original = net.model(wide_conv(net, (3, 3), pads=[1] * 4))
    x = np.float32(net.numbers(1, 48, 24, 24))

    def ops(self, x, folder):
        model = rewrite(self.original, ["fast-conv"], [{"x": self.x}]).model
        return {op for op, _ in nodes_that_run(model, {"x": x}, folder)} & {"Conv", "MatMul"}

    @pytest.mark.parametrize("change", [lambda x: x, np.zeros_like, lambda x: x * 1e6, lambda x: x[..., :13]])
    def test_ordinary_inputs_take_the_tiles(self, change, tmp_path):
        assert self.ops(change(self.x), tmp_path) == {"MatMul"}

    def test_a_far_smaller_input_takes_the_original(self, tmp_path):
        assert self.ops(self.x[..., :5, :5], tmp_path) == {"Conv"}

    @pytest.mark.parametrize("outlier", [1e6, -3e38])
    def test_an_outlier_does_not_round_its_neighbours(self, outlier):
        x = self.x.copy()
        x[0, 0, 10, 10] = outlier
        model = rewrite(self.original, ["fast-conv"], [{"x": self.x}]).model
        (ours,), (theirs,) = (session(one).run(None, {"x": x}) for one in (model, self.original))
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "change",
    [
        {"strides": [2, 1]},
        {"group": 2},
        {"auto_pad": "SAME_UPPER"},
        {"size": (1, 1)},
        {"size": (7, 7)},
        {"outputs": 8},
    ],
)
def test_convolutions_that_are_not_tiled(change):
    net = Net(channels=64, opset=13)
    assert_left_alone(net.model(wide_conv(net, **{"size": (3, 3)} | change)), "fast-conv", net.feeds(24))


@pytest.mark.parametrize(
    ("size", "time", "is_taken"), [((3, 3), 0.7, True), ((3, 3), 0.8, False), ((5, 5), 0.9, True)]
)
def test_a_short_kernel_needs_a_larger_gain(size, time, is_taken, monkeypatch):
    eager = EagerProfiler.seconds
    monkeypatch.setattr(EagerProfiler, "seconds", lambda *given: max(eager(*given), 10 * time))
    net = Net(channels=48, opset=13)
    feed = {"x": np.float32(net.numbers(1, 48, 24, 24))}
    assert bool(rewrite(net.model(wide_conv(net, size)), ["fast-conv"], [feed]).applied) == is_taken
