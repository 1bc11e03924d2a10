"""The transform `quantize`, with a stand-in for the clock and real arithmetic."""

import tempfile

import numpy as np
import pytest
from onnx import TensorProto, helper

from policy_engine.model.inspection import all_nodes, inspect_model
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.options import SessionSpec
from policy_engine.tuning.judge import Judge
from policy_engine.tuning.pipeline import Pipeline
from policy_engine.tuning.profiler import Profiler
from policy_engine.types.plan import Accuracy, Candidate
from policy_engine_plugins.transforms.quantize import search
from policy_engine_plugins.transforms.quantize.precisions import PRECISIONS
from tests.support import decoders, rewriting
from tests.support.nets import Net

WIDTH = 64
NAMES = [precision.name for precision in PRECISIONS]


@pytest.fixture(autouse=True)
def every_precision_halves_the_time(monkeypatch):
    monkeypatch.setattr(Profiler, "times", lambda _, runners: [2.0] + [1.0] * (len(runners) - 1))


@pytest.fixture
def only(monkeypatch):
    return lambda name: monkeypatch.setattr(search, "PRECISIONS", [PRECISIONS[NAMES.index(name)]])


class Dense(Net):
    def __init__(self, opset=17):
        super().__init__(rank=2, channels=WIDTH, opset=opset)

    def matrix(self, columns=WIDTH):
        return self.constant(self.random.normal(0, WIDTH**-0.5, (WIDTH, columns)))

    def branch(self, build):
        outer, self.nodes = self.nodes, [*self.nodes]
        output = build()
        inner, self.nodes = self.nodes[len(outer) :], outer
        prefix = f"inner{self.random.integers(10**9)}"
        own = {name for node in inner for name in node.output}
        for names in (side for node in inner for side in (node.input, node.output)):
            names[:] = [prefix + name if name in own else name for name in names]
        return helper.make_graph(inner, prefix, [], [self.describe(prefix + output)])

    def either(self, then, otherwise):
        """The first branch is for batches of more than 2 rows."""
        is_large = self.add("Greater", self.add("Size", "x"), np.int64(2 * WIDTH))
        return self.add("If", is_large, then_branch=self.branch(then), else_branch=self.branch(otherwise))


def rows(*counts, scale=1):
    random = np.random.default_rng(1)
    return [{"x": np.float32(scale * random.normal(size=(count, WIDTH)))} for count in counts or [8] * 8]


def quantized(model, feeds, **bound):
    """Return the mix and the model."""
    source = model if isinstance(model, str) else model.SerializeToString()
    spec = SessionSpec(Candidate("cpu", "cpu", session={"intra_op_num_threads": 1, "log_severity_level": 4}))
    judge = Judge(Accuracy(**bound or {"min_cosine": 0.9}), inspect_model(source))
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Pipeline(source, spec, load_registry().vocabulary.providers, folder, feeds)
        pipeline.begin()
        pipeline.quantize(rewriting.transform("quantize"), judge, feeds, 60)
        return pipeline.mix, pipeline.to_proto()


def error_of(original, result, feed):
    wanted, got = (rewriting.session(one, "ORT_ENABLE_ALL").run(None, feed)[0] for one in (original, result))
    assert got.shape == wanted.shape
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def weights_in(model):
    graphs = [
        model.graph,
        *(field.g for node in all_nodes(model) for field in node.attribute if field.HasField("g")),
    ]
    tensors = (tensor for graph in graphs for tensor in graph.initializer if np.prod(tensor.dims) > 1000)
    return sorted(TensorProto.DataType.Name(tensor.data_type) for tensor in tensors)


PRODUCTS = {
    "MatMul": lambda net: net.add("MatMul", "x", net.matrix(48)),
    "a bias": lambda net: net.add("Add", net.numbers(48), net.add("MatMul", "x", net.matrix(48))),
    "Gemm": lambda net: net.add("Gemm", "x", net.matrix(48), net.numbers(1, 48)),
    "an addend": lambda net: net.add("Gemm", "x", net.matrix(48), net.with_axes("ReduceMean", "x", [1])),
    "transposed": lambda net: net.add("Gemm", "x", net.numbers(48, WIDTH), net.numbers(48), transB=1),
}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("product", PRODUCTS)
def test_each_precision_gives_nearly_the_answer(only, name, product):
    only(name)
    model = (net := Dense()).model(PRODUCTS[product](net))
    mix, result = quantized(model, rows())
    assert list(mix.layers) == [name]
    assert 0 < error_of(model, result, rows(5)[0]) < (0.15 if name == "4-bit blocks" else 0.03)


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
def test_any_opset_with_dynamic_quantization_will_do(opset):
    model = (net := Dense(opset)).model(PRODUCTS["Gemm"](net))
    assert 0 < error_of(model, quantized(model, rows())[1], rows(5)[0]) < 0.03


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_batch_still_runs(only, name):
    only(name)
    result = quantized((net := Dense()).model(PRODUCTS["a bias"](net)), rows())[1]
    assert rewriting.session(result, "ORT_ENABLE_ALL").run(None, rows(0)[0])[0].shape == (0, 48)


def test_a_scaled_gemm_is_left_alone():
    assert quantized((net := Dense()).model(net.add("Gemm", "x", net.matrix(), alpha=2.0)), rows())[0] is None


def test_weights_that_a_caller_may_override_are_left_alone():
    output = (net := Dense()).add("MatMul", "x", weights := net.matrix())
    net.inputs.append(net.describe(weights, [WIDTH, WIDTH]))
    assert quantized(net.model(output), rows())[0] is None


def test_weights_that_are_not_finite_are_left_alone():
    weights = (net := Dense()).numbers(WIDTH, WIDTH)
    weights[0, 0] = np.inf
    assert quantized(net.model(net.add("MatMul", "x", weights)), rows())[0] is None


def test_smoothing_keeps_the_channels_beside_a_loud_one(only):
    loudness, errors = np.where(np.arange(WIDTH) == 3, 300, 1), {}
    net = Dense()
    model = net.model(net.add("MatMul", "x", net.numbers(WIDTH, WIDTH) / loudness[:, None]))
    for name in ("dynamic int8", "smoothed int8"):
        only(name)
        result = quantized(model, rows(scale=loudness), check=False)[1]
        errors[name] = error_of(model, result, rows(5, scale=loudness)[0])
    assert errors["smoothed int8"] < errors["dynamic int8"] / 5


def test_the_sensitive_layer_stays_in_float(only):
    only("dynamic int8")
    loudness, net = np.where(np.arange(WIDTH) == 3, 300, 1), Dense()
    loud = net.add("Mul", net.add("Tanh", net.add("MatMul", "x", net.matrix())), loudness * 1.0)
    calm = net.add("MatMul", loud, weights := net.constant(net.numbers(WIDTH, WIDTH) / loudness[:, None]))
    mix, _ = quantized(
        net.model(net.add("MatMul", net.add("Abs", calm), net.matrix())), rows(), min_cosine=0.995
    )
    assert (mix.layers["float"], len(mix.layers["dynamic int8"]), mix.shortfall) == ([weights], 2, None)


def test_a_bound_that_nothing_keeps_says_how_near_the_best_came():
    net = Dense()
    model = net.model(net.add("MatMul", net.add("Tanh", net.add("MatMul", "x", net.matrix())), net.matrix()))
    mix, _ = quantized(model, rows(), min_cosine=1 - 1e-9)
    assert "With only 1 of 2 layers quantized, output 'v2' has cosine 0.9999" in mix.shortfall


def test_tied_weights_are_quantized_once():
    weights = (net := Dense()).matrix()
    model = net.model(net.add("MatMul", net.add("Tanh", net.add("MatMul", "x", weights)), weights))
    result = quantized(model, rows())[1]
    assert len(weights_in(result)) == 1 and error_of(model, result, rows(5)[0]) < 0.03


def test_a_table_that_is_also_the_head_is_still_looked_up_in_float():
    table = (net := Dense()).matrix()
    looked_up = net.add("Gather", table, net.add("ArgMax", "x", axis=1, keepdims=0))
    model = net.model(net.add("MatMul", looked_up, net.add("Transpose", table)))
    result = quantized(model, rows())[1]
    assert len(weights_in(result)) == 2 and 0 < error_of(model, result, rows(5)[0]) < 0.03


@pytest.mark.parametrize("name", ["smoothed int8", "static int8", "8-bit blocks"])
def test_both_branches_of_an_if_share_their_quantized_weights(only, name):
    only(name)
    weights = (net := Dense()).matrix()
    model = net.model(
        net.either(
            lambda: net.add("MatMul", "x", weights), lambda: net.add("MatMul", net.add("Neg", "x"), weights)
        )
    )
    result = quantized(model, rows(*[1, 8] * 4))[1]
    assert "FLOAT" not in weights_in(result) and len(weights_in(result)) == 1
    assert all(0 < error_of(model, result, feed) < 0.03 for feed in rows(2, 5))


def test_a_branch_that_no_sample_takes_stays_in_float():
    weights = (net := Dense()).matrix()
    model = net.model(
        net.either(
            lambda: net.add("MatMul", "x", weights), lambda: net.add("MatMul", net.add("Neg", "x"), weights)
        )
    )
    assert error_of(model, quantized(model, rows())[1], rows(1)[0]) < 1e-6


def test_a_layer_in_a_loop_needs_no_ranges():
    weights, net_inputs = (net := Dense()).matrix(), [("turn", TensorProto.INT64), ("go", TensorProto.BOOL)]
    given = [
        *(helper.make_tensor_value_info(name, kind, []) for name, kind in net_inputs),
        net.describe("old"),
    ]
    nodes = [
        helper.make_node("MatMul", ["old", weights], ["new"]),
        helper.make_node("Identity", ["go"], ["on"]),
    ]
    body = helper.make_graph(
        nodes, "body", given, [helper.make_tensor_value_info("on", TensorProto.BOOL, []), net.describe("new")]
    )
    model = net.model(net.add("Loop", np.int64(3), np.bool_(True), "x", body=body))
    assert 0 < error_of(model, quantized(model, rows())[1], rows(5)[0]) < 0.05


def test_convolutions_and_the_sum_between_them_run_in_int8():
    net = Net(channels=8, opset=17)

    def conv(value):
        return net.add("Conv", value, net.numbers(8, 8, 3, 3) / 8, net.numbers(8), pads=[1] * 4)

    first = net.add("Relu", conv("x"))
    second = net.add("Relu", net.add("Add", conv(first), first))
    model = net.model(net.add("Add", conv(second), second))
    feeds = images(net)
    mix, result = quantized(model, feeds[:8])
    assert len(mix.layers["static int8"]) == 3 and error_of(model, result, feeds[8]) < 0.05


def images(net, count=9):
    return [{"x": np.float32(net.random.normal(size=(1, 8, 12, 12)))} for _ in range(count)]


def test_a_relu_stays_where_another_use_of_its_weights_has_none():
    kernel = (net := Net(channels=8, opset=17)).constant(net.numbers(8, 8, 3, 3) / 8)
    model = net.model(net.add("Conv", net.add("Relu", net.add("Conv", "x", kernel)), kernel))
    assert 0 < error_of(model, quantized(model, images(net))[1], images(net)[0]) < 0.06


def test_a_channel_without_weights_keeps_its_bias():
    kernel = (net := Net(channels=8, opset=17)).numbers(8, 8, 3, 3) / 8
    kernel[0] *= 1e-12
    model = net.model(net.add("Conv", "x", kernel, np.full(8, 3.0)))
    assert 0 < error_of(model, quantized(model, images(net))[1], images(net)[0]) < 0.03


def test_a_generative_model_keeps_its_cache_in_float(tmp_path):
    model = str(decoders.save(tmp_path / "m.onnx"))
    mix, result = quantized(model, [decoders.feed(seed) for seed in range(8)], min_agreement=0.5)
    assert "float" not in mix.layers
    assert rewriting.session(result).run(["present_0"], decoders.feed(9))[0].dtype == np.float32
