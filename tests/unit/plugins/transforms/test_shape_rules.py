"""The rewrites of what depends only on shapes."""

import numpy as np
import pytest

from tests.support.encoders import Encoder
from tests.support.nets import Net
from tests.support.rewriting import assert_left_alone, assert_same_answers, check, nodes_that_run, rewrite


@pytest.mark.parametrize("seed", range(8))
def test_an_encoder_reads_few_shapes(seed):
    net = Encoder(seed, mask="expanded")
    model = net.model(net.encoded(layers=4))
    before = [node.op_type for node in model.graph.node].count("Shape")
    assert check(model, "simplify-shapes", net.feeds()).ops.count("Shape") <= before / 2


def test_one_name_for_two_sizes_does_not_make_them_equal():
    net = Net(opset=13)
    net.inputs = [net.describe("x", ["side", "side"])]
    sizes = [net.add("Gather", net.add("Shape", "x"), np.int64([axis])) for axis in (1, 0, 1)]
    product = net.add("MatMul", "x", net.add("Reshape", "x", net.add("Concat", *sizes[:2], axis=0)))
    model = net.model(net.add("Add", product, net.add("Cast", sizes[2], to=1)))
    check(model, "simplify-shapes", [{"x": np.float32(net.numbers(*shape))} for shape in ((3, 3), (2, 5))])


def test_a_reversal_is_no_slice_of_everything():
    net = Net(opset=13)
    net.inputs = [net.describe("x", [4, 4])]
    flipped = net.add("Slice", "x", *np.int64([[-1], [-9], [0], [-1]]))
    assert_left_alone(net.model(net.add("Softmax", net.add("MatMul", "x", flipped))), "simplify-shapes")


def test_a_reshape_that_allows_zero_still_takes_an_empty_batch():
    net = Net(opset=14, rank=3)
    batch = net.add("Gather", net.add("Shape", "x"), np.int64([0]))
    rows = net.add("Reshape", "x", net.add("Concat", batch, np.int64([-1, 2]), axis=0), allowzero=1)
    model = net.model(net.add("MatMul", rows, net.numbers(2, 2)))
    assert_same_answers(model, rewrite(model, ["simplify-shapes"]).model, net.feeds())


class TestFolding:
    def model(self, opset=13):
        """It resizes a table of positions to its input, as a vision transformer does."""
        net = Net(opset=opset)
        sides = net.add(
            "Slice",
            net.add("Shape", convolved := net.add("Conv", "x", net.numbers(4, 4, 2, 2))),
            *np.int64([[2], [4]]),
        )
        unused = np.zeros(0) if opset == 11 else ""
        table = net.add(
            "Resize",
            net.numbers(1, 4, 5, 5),
            unused,
            unused,
            net.add("Concat", np.int64([1, 4]), sides, axis=0),
            mode="cubic",
        )
        return net.model(net.add("Add", convolved, table), net.add("Mul", convolved, net.add("Sin", table)))

    def feed(self, *shape):
        return {"x": np.float32(np.random.default_rng(0).normal(size=shape))}

    @pytest.mark.parametrize("opset", [11, 13, 21])
    def test_other_shapes_get_their_own_answers(self, opset):
        feeds = [self.feed(1, 4, 9, 7), self.feed(1, 4, 7, 9), *Net().feeds()]
        check(self.model(opset), "fold-shapes", feeds)

    @pytest.mark.parametrize(
        ("shape", "is_stored"),
        [((1, 4, 9, 7), True), ((1, 4, 6, 6), True), ((5, 4, 9, 7), True), ((1, 4, 9, 8), False)],
    )
    def test_the_sides_of_the_traffic_are_stored_for_any_batch(self, shape, is_stored, tmp_path):
        result = rewrite(self.model(), ["fold-shapes"], [self.feed(1, 4, 9, 7), self.feed(2, 4, 6, 6)])
        assert ("Resize" not in dict(nodes_that_run(result.model, self.feed(*shape), tmp_path))) == is_stored

    def test_without_traffic_nothing_is_stored(self):
        assert_left_alone(self.model(), "fold-shapes")
