"""What holds for every built-in rewrite, and for all of them in turn."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support import testbed
from tests.support.encoders import ENDS, MASKS, Encoder
from tests.support.nets import Net
from tests.support.rewriting import (
    assert_left_alone,
    assert_same_answers,
    check,
    for_the_cpu,
    matches_in,
    rewrite,
    session,
)

EXAMPLES = {
    "hard-swish": lambda net: net.add("Div", net.clip(net.add("Add", net.conv("x"), 3)), 6),
    "fold-affine": lambda net: net.add("Mul", net.conv("x"), [2]),
    "affine-as-conv": lambda net: net.conv(net.add("Add", "x", [2]), padded=True),
    "conv-2d": lambda net: net.conv("x"),
    "widen-conv": lambda net: net.add("Conv", "x", net.numbers(1, 48, 2, 4)),
    "fast-conv": lambda net: net.add("Conv", "x", net.numbers(48, 48, 3, 3)),
}


def example(name, **keywords):
    """Return a graph that the rewrite takes, and its output."""
    net = Net(rank=3 if name == "conv-2d" else 4, channels=48, **{"opset": 13} | keywords)
    return net, EXAMPLES[name](net)


@pytest.mark.parametrize("name", EXAMPLES)
class TestEachRewriteOfAConvolution:
    def test_it_reaches_a_subgraph(self, name):
        net, output = example(name)
        branch = helper.make_graph(net.nodes, "branch", [], [net.describe(output)])
        net.nodes = [helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch)]
        net.inputs.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
        feeds = [feed | {"flag": np.array(index % 2 == 0)} for index, feed in enumerate(net.feeds(22))]
        check(net.model("y"), name, feeds)

    def test_it_reaches_a_function(self, name):
        net, output = example(name)
        arguments, opsets = ["x", *(tensor.name for tensor in net.weights)], [helper.make_opsetid("", 13)]
        function = helper.make_function("own", "Block", arguments, [output], net.nodes, opsets)
        net.nodes = [helper.make_node("Block", arguments, ["y"], domain="own")]
        model = net.model("y")
        model.functions.append(function)
        model.opset_import.append(helper.make_opsetid("own", 1))
        check(model, name, net.feeds(22))

    @pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32])
    def test_it_leaves_other_types(self, name, dtype):
        net, output = example(name, dtype=dtype)
        assert matches_in(net.model(output), name) == 0

    def test_it_leaves_old_opsets(self, name):
        net, output = example(name, opset=6)
        assert matches_in(net.model(output), name) == 0

    def test_it_leaves_weights_that_a_caller_may_feed(self, name):
        net, output = example(name)
        net.inputs += [net.describe(tensor.name, tensor.dims) for tensor in net.weights]
        assert_left_alone(net.model(output), name, net.feeds(22))

    def test_it_leaves_operators_of_another_domain(self, name):
        net, output = example(name)
        for node in net.nodes:
            node.domain = "custom"
        assert matches_in(net.model(output), name) == 0


@pytest.mark.parametrize("reader", ["output", "node", "subgraph"])
@pytest.mark.parametrize("name", ["hard-swish", "fold-affine", "affine-as-conv"])
def test_a_value_with_another_reader_stays(name, reader):
    net, output = example(name)
    inner = net.nodes[-2].output[0]
    if reader == "node":
        inner = net.add("Neg", inner)
    elif reader == "subgraph":
        branch = helper.make_graph(
            [helper.make_node("Neg", [inner], ["y"])], "branch", [], [net.describe("y")]
        )
        net.inputs.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
        inner = net.add("If", "flag", then_branch=branch, else_branch=branch)
    assert_left_alone(net.model(output, inner), name)


def random_layer(net, value):
    """Return a value of the same shape."""
    axes, size = net.rank - 2, net.pick(1, 3, 5)
    kernel = net.numbers(net.channels, net.channels, *[size] * axes) / (net.channels * size**axes) ** 0.5
    match net.pick("arithmetic", "conv", "conv", "swish", "pool", "narrow"):
        case "arithmetic":
            return net.arithmetic(value)
        case "conv":
            return net.add("Conv", value, kernel, pads=[size // 2] * 2 * axes)
        case "swish":
            return net.add("Div", net.either_way("Mul", value, net.clip(net.either_way("Add", value, 3))), 6)
        case "pool":
            return net.add("AveragePool", value, kernel_shape=[5] * axes, pads=[2] * 2 * axes)
    return net.add("Add", value, net.add("Conv", value, kernel[:1], pads=[size // 2] * 2 * axes))


@pytest.mark.parametrize("seed", range(16))
def test_all_in_turn_on_a_random_convolutional_graph(seed):
    net = Net(seed, rank=3 + seed % 2, channels=(96, 48)[seed % 2], opset=(11, 13, 17, 21)[seed // 4])
    values = [
        net.add(
            "Conv", net.arithmetic("x"), np.eye(net.channels).reshape(-1, net.channels, *[1] * (net.rank - 2))
        )
    ]
    for _ in range(6):
        values.append(random_layer(net, net.pick(*values[-2:])))
    model = net.model(*sorted({values[-1], net.pick(*values)}), ir=net.pick(3, 10))
    feeds = net.feeds(*((150, 200), (20, 26))[seed % 2])
    result = rewrite(model, for_the_cpu(), feeds[:1], level=net.pick("basic", "disable"), seed=seed)
    assert result.applied
    # An infinity becomes NaN or stays, by the order of a sum, which ORT's own kernels differ in.
    assert_same_answers(model, result.model, feeds[:4] + feeds[5:], 1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_all_in_turn_on_a_random_encoder(seed):
    net = Encoder(seed, MASKS[seed % len(MASKS)])
    model, feeds = net.model(net.end(net.encoded(net.pick(1, 2, 3)), net.pick(*ENDS))), net.feeds()
    result = rewrite(model, for_the_cpu(), feeds[:1], level="basic")
    assert "skip-padding" in result.applied
    assert_same_answers(model, result.model, feeds)


@pytest.mark.parametrize("kind", ["convolution", "encoder"])
def test_stored_choices_make_the_same_bytes_without_traffic(kind):
    net, output = (
        example("fast-conv")
        if kind == "convolution"
        else (net := Encoder(mask="window"), net.end(net.encoded()))
    )
    feeds = net.feeds(22) if kind == "convolution" else net.feeds()
    first = rewrite(net.model(output), for_the_cpu(), feeds[:1], level="basic")
    again = rewrite(
        net.model(output), for_the_cpu(), level="basic", choices=json.loads(json.dumps(first.choices))
    )
    assert first.choices and again.model.SerializeToString() == first.model.SerializeToString()


@pytest.mark.external
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("magika", {"one-hot-as-gather", "tanh-gelu", "fast-conv"}),
        ("ocr_cls", {"hard-swish"}),
        ("ocr_det", {"hard-swish", "fold-affine", "affine-as-conv"}),
        ("ocr_rec", {"hard-swish", "fold-affine", "affine-as-conv"}),
        ("piper", {"fast-conv", "conv-2d"}),
        ("pitch", {"spread-constant", "widen-conv"}),
        ("vad", {"conv-2d"}),
        ("yolox", {"fast-conv", "separate-pool"}),
        pytest.param("dinov2", {"fold-shapes"}, marks=pytest.mark.long),
        pytest.param(
            "rerank", {"simplify-shapes", "hoist-selection", "skip-padding"}, marks=pytest.mark.long
        ),
    ],
)
def test_real_models_answer_as_before(model, expected):
    path, feeds = str(testbed.fetch(model)), [testbed.feeds(model)]
    result = rewrite(path, for_the_cpu(), feeds, level="basic")
    assert expected <= set(result.applied)
    assert_same_answers(path, result.model, feeds, 1e-3)


@pytest.mark.external
@pytest.mark.parametrize(
    ("name", "lossy"),
    [("magika", "fp16"), ("magika", "int8"), *(("encoder", one) for one in ("fp16", "int8", "int8-static"))],
)
def test_a_lossy_transform_takes_the_model_that_its_rewrites_make(name, lossy):
    net = Encoder(2)
    model, feed = net.model(net.end(net.encoded())), net.feeds()[0]
    if name != "encoder":
        model, feed = str(testbed.fetch(name)), testbed.feeds(name)
    result = rewrite(model, [*for_the_cpu(lossy), lossy], [feed], level="basic")
    assert result.applied[-1] == lossy != result.applied[0]
    assert np.isfinite(session(result.model, "ORT_ENABLE_ALL").run(None, feed)[0]).all()
