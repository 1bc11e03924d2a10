import numpy as np
import pytest

from tests.support.nets import Net
from tests.support.rewriting import assert_left_alone, check


def hard_swish(net, spelling=0, three=3.0, low=0.0, high=6.0, six=6.0):
    def sixth(value):
        return net.add("Div", value, six) if net.pick(True, False) else net.either_way("Mul", value, 1 / six)

    x = net.conv("x")
    gate = net.clip(net.either_way("Add", x, three), low, high)
    match spelling:
        case 0:
            return sixth(net.either_way("Mul", x, gate))
        case 1:
            return net.either_way("Mul", x, sixth(gate))
        case 2:
            return net.either_way("Mul", sixth(x), gate)
    return sixth(gate)


def gelu(net, cubic=0.044715, half=0.5):
    cube = net.add("Mul", "x", net.add("Mul", "x", net.add("Mul", cubic, "x")))
    tanh = net.add("Tanh", net.add("Mul", (2 / np.pi) ** 0.5, net.add("Add", "x", cube)))
    return net.add("Mul", "x", net.add("Mul", half, net.add("Add", [[[1]]], tanh)))


@pytest.mark.parametrize("seed", range(24))
def test_hard_swish_in_every_spelling(seed):
    net = Net(seed, rank=3 + seed % 3)
    shape = net.pick((), (1,), (1,) * net.rank)
    output = hard_swish(net, seed % 4, three=np.full(shape, 3.0), six=np.full(shape, 6.0))
    ops = check(net.model(output, ir=net.pick(3, 10)), "hard-swish", net.feeds()).ops
    assert ops == ["Conv", "HardSigmoid", "Mul"][: 2 if seed % 4 == 3 else 3]


@pytest.mark.parametrize("spelling", range(4))
@pytest.mark.parametrize("opset", [10, 13])
@pytest.mark.parametrize(
    "change",
    [
        {"three": 3.001},
        {"low": -1.0},
        {"high": 5.0},
        {"six": 6.001},
        {"three": np.full((1,) * 5, 3.0)},
        {"six": np.full((1,) * 5, 6.0)},
        {"three": np.full((4, 1, 1), 3.0)},
    ],
)
def test_what_only_resembles_hard_swish(change, opset, spelling):
    net = Net(spelling, opset=opset)
    assert_left_alone(net.model(hard_swish(net, spelling, **change)), "hard-swish")


def test_six_divided_by_a_gate_is_no_hard_sigmoid():
    net = Net()
    assert_left_alone(net.model(net.add("Div", 6, net.clip(net.add("Add", net.conv("x"), 3)))), "hard-swish")


def test_gelu_becomes_one_node():
    net = Net(rank=3)
    assert check(net.model(gelu(net)), "tanh-gelu", net.feeds()).ops == ["FastGelu"]


@pytest.mark.parametrize("change", [{"cubic": 0.0447}, {"half": 0.51}, {"half": np.full((1,) * 4, 0.5)}])
def test_what_only_resembles_gelu(change):
    net = Net(rank=3)
    assert_left_alone(net.model(gelu(net, **change)), "tanh-gelu")


@pytest.mark.parametrize("opset", [7, 13])
def test_hard_sigmoid_is_spelt_out_for_a_phone(opset):
    net = Net(opset=opset)
    model = net.model(net.add("HardSigmoid", "x", alpha=0.3))
    assert check(model, "hard-sigmoid-as-clip", net.feeds()).ops == ["Mul", "Add", "Clip", "Mul"]
