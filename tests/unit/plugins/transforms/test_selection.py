import numpy as np
import pytest

from tests.support.encoders import WIDTH, Encoder
from tests.support.nets import Net
from tests.support.rewriting import assert_left_alone, check, nodes_that_run


def select(net, value, kind, axis=1):
    if isinstance(kind, slice):
        bounds = np.int64([[kind.start], [kind.stop], [axis], [kind.step or 1]])
        return net.add("Slice", value, *bounds)
    return net.add("Gather", value, np.int64(kind), axis=axis)


SELECTIONS = [0, -1, 2, [0], [2, 0, 2], slice(0, 1), slice(1, 2**62), slice(-1, -100, -2)]


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize(("seed", "kind"), list(enumerate(SELECTIONS)), ids=str)
def test_a_selection_of_tokens_gives_the_same_answers(seed, kind, masked):
    net = Encoder(seed)
    check(net.model(select(net, net.layer(net.embeddings, masked), kind)), "hoist-selection", net.feeds())


@pytest.mark.parametrize(
    ("axis", "kind"), [(0, 0), (0, slice(1, 3)), (2, slice(4, 8)), (-1, [3, 1])], ids=str
)
def test_items_and_columns_are_selected_early_too(axis, kind):
    net = Encoder(2)
    value = net.add("Tanh", net.linear(net.embeddings))
    check(net.model(select(net, value, kind, axis)), "hoist-selection", net.feeds())


def test_only_the_keys_and_values_of_the_last_layer_take_every_token(tmp_path):
    net = Encoder(embedded=True)
    model, feed = net.model(net.end(net.layer(net.embeddings, masked=False))), net.feeds()[0]
    result = check(model, "simplify-shapes hoist-selection", [feed])
    nodes = nodes_that_run(result.model, feed, tmp_path)
    assert sorted(shape[-2] for op, shape in nodes if op == "MatMul") == [1] * 6 + [12] * 2


@pytest.mark.parametrize("kind", [2, slice(1, 3)], ids=str)
def test_an_operand_that_may_broadcast_is_not_cut(kind):
    net = Encoder(embedded=True)
    weights = net.add("Cast", net.with_axes("Unsqueeze", "mask", [2]), to=1)
    model = net.model(select(net, net.linear(net.add("Mul", net.linear("ids"), weights)), kind))
    check(model, "hoist-selection", net.feeds())


@pytest.mark.parametrize("reader", ["an output", "another node"])
def test_a_value_that_is_read_whole_is_computed_whole(reader):
    net = Encoder()
    value = net.linear(net.embeddings)
    other = value if reader == "an output" else net.add("Neg", value)
    assert_left_alone(net.model(net.end(value), other), "hoist-selection")


@pytest.mark.parametrize("op", ["Softmax", "LayerNormalization"])
def test_a_node_that_mixes_the_selected_axis_stops_it(op):
    net = Encoder(opset=17, shape=(4, 12))
    scale = [np.ones((12, WIDTH))] if op == "LayerNormalization" else []
    assert_left_alone(
        net.model(net.end(net.add(op, net.linear(net.embeddings), *scale, axis=1))), "hoist-selection"
    )


@pytest.mark.parametrize("op", ["Squeeze", "Expand"])
def test_a_node_whose_shape_would_change_stops_it(op):
    net = Net(opset=13)
    net.inputs = [net.describe("x", [1, 12, 16])]
    value = net.add(
        op, net.add("MatMul", "x", net.numbers(16, 8)), *[np.int64([3, 12, 8])] * (op == "Expand")
    )
    assert_left_alone(net.model(net.add("Gather", value, np.int64(0), axis=-2)), "hoist-selection")
