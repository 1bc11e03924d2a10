"""Each exact rewrite against the original, on seeded random graphs and on near misses."""

import copy

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

from policy_engine.model.inspection import inspect_model
from policy_engine.registry.plugins import load_registry
from tests.support import testbed
from tests.support.models import from_text

REWRITES = ("hard-swish", "fold-affine", "affine-as-conv", "conv-2d", "widen-conv")
seeds = pytest.mark.parametrize("seed", range(40))


class Net:
    """A graph under construction, whose input `x` has open sizes but for its channels."""

    def __init__(self, seed=0, rank=4, channels=4, opset=None, dtype=np.float32):
        self.random = np.random.default_rng(seed)
        self.rank, self.channels, self.dtype = rank, channels, dtype
        self.opset = opset or self.pick(7, 10, 11, 13, 17, 21)
        self.nodes, self.weights = [], []
        self.inputs = [self.describe("x", [None, channels, *[None] * (rank - 2)])]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def numbers(self, *shape):
        return self.random.uniform(0.5, 2, shape) * self.random.choice([-1, 1], shape)

    def describe(self, name, shape=None):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)), shape
        )

    def constant(self, numbers):
        self.weights.append(numpy_helper.from_array(np.asarray(numbers, self.dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op, *inputs, **settings):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"rewritten_{len(self.nodes)}"  # the names that a rewrite would like to use
        self.nodes.append(helper.make_node(op, names, [output], **settings))
        return output

    def either_way(self, op, *inputs):
        return self.add(op, *inputs[:: self.pick(1, -1)])

    def clip(self, value, low=0.0, high=6.0):
        return (
            self.add("Clip", value, low, high)
            if self.opset >= 11
            else self.add("Clip", value, min=low, max=high)
        )

    def arithmetic(self, value):
        for _ in range(self.pick(1, 2, 3)):
            by_channel = (self.channels, *[1] * (self.rank - 2))
            constant = self.numbers(*self.pick((), (1,), (1,) * self.rank, by_channel, (1, *by_channel)))
            op = self.pick("Add", "Sub", "Mul", "Div")
            value = self.add(op, value, constant) if op == "Div" else self.either_way(op, value, constant)
        return value

    def conv(self, value, op="Conv", padded=None):
        """A convolution of any kind that keeps the number of channels."""
        axes, group = self.rank - 2, self.pick(1, 2, self.channels)
        sizes = self.random.integers(1, 4, axes).tolist()
        settings = {"group": group, "strides": self.random.integers(1, 3, axes).tolist()}
        if self.pick(True, False) if padded is None else padded:
            pads = [1, *self.random.integers(0, 3, 2 * axes - 1).tolist()]
            same = {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER")}
            settings |= self.pick({"pads": pads}, {"pads": pads, "dilations": [2] * axes}, same)
        else:
            settings |= self.pick(
                {}, {"auto_pad": "VALID"}, {"pads": [0] * 2 * axes, "dilations": [2] * axes}
            )
        settings |= self.pick({}, {"kernel_shape": sizes})
        bias = self.pick([], [""], [self.numbers(self.channels)])
        return self.add(
            op, value, self.numbers(self.channels, self.channels // group, *sizes), *bias, **settings
        )

    def model(self, *outputs, ir=10):
        listed = [self.describe(tensor.name, tensor.dims) for tensor in self.weights if ir < 4]
        outputs = [self.describe(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs + listed, outputs, self.weights)
        return helper.make_model(graph, ir_version=ir, opset_imports=[helper.make_opsetid("", self.opset)])

    def check(self, name, *outputs, ir=None):
        """Assert that the rewrite fires and changes no answer. Return the operators that it leaves."""
        original = self.model(*outputs, ir=ir or self.pick(3, 10))
        assert transform(name).applies(inspect_model(original.SerializeToString()))
        rewritten = transform(name).apply(copy.deepcopy(original))
        assert rewritten is not None
        before, after = session(original), session(rewritten)
        assert [value.name for value in after.get_inputs()] == [value.name for value in before.get_inputs()]
        assert not after.get_overridable_initializers()
        for batch in (1, 2, 3):
            shape = (batch, self.channels, *self.random.integers(12, 30, self.rank - 2))
            feed = {"x": self.random.normal(0, 4, shape).astype(self.dtype)}
            assert_same(after.run(list(outputs), feed), before.run(list(outputs), feed), 1e-5)
        read = {name for node in rewritten.graph.node for name in node.input}
        assert {tensor.name for tensor in rewritten.graph.initializer} <= read
        return [node.op_type for node in rewritten.graph.node]


def transform(name):
    return load_registry().vocabulary.transforms[name]


def session(model, level="ORT_DISABLE_ALL", save_to=""):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.optimized_model_filepath = str(save_to)
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def assert_same(actual, expected, share_of_peak):
    for ours, theirs in zip(actual, expected, strict=True):
        bound = share_of_peak * np.abs(theirs).max()
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound)


def assert_left_alone(name, model):
    given = copy.deepcopy(model)
    assert transform(name).apply(given) is None
    assert given == model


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


def narrow_conv(net, value="x", outputs=1, size=(4, 9), **settings):
    kernel = net.numbers(outputs, net.channels // settings.get("group", 1), *size)
    return net.add("Conv", value, kernel, *net.pick([], [net.numbers(outputs)]), **settings)


def example(name, **keywords):
    """A graph that the rewrite takes, and its output."""
    net = Net(rank=3 if name == "conv-2d" else 4, **{"opset": 13} | keywords)
    build = {
        "hard-swish": lambda: hard_swish(net),
        "fold-affine": lambda: net.add("Mul", net.conv("x"), [2]),
        "affine-as-conv": lambda: net.conv(net.add("Add", "x", [2]), padded=True),
        "conv-2d": lambda: net.conv("x"),
        "widen-conv": lambda: narrow_conv(net),
    }
    return net, build[name]()


def test_rewrites_are_applied_in_this_order():
    transforms = load_registry().vocabulary.transforms.values()
    assert tuple(transform.name for transform in transforms if transform.exact) == REWRITES


@seeds
def test_hard_swish_in_every_spelling(seed):
    net = Net(seed, rank=3 + seed % 3)
    shape = net.pick((), (1,), (1,) * net.rank)
    output = hard_swish(net, seed % 4, three=np.full(shape, 3), six=np.full(shape, 6))
    assert net.check("hard-swish", output) == ["Conv", "HardSigmoid", "Mul"][: 2 if seed % 4 == 3 else 3]


@pytest.mark.parametrize("spelling", range(4))
@pytest.mark.parametrize("opset", [10, 13])
@pytest.mark.parametrize(
    "change",
    [
        {"three": 3.001},
        {"low": -1.0},
        {"high": 5.0},
        {"six": 6.001},
        {"three": np.full((1,) * 5, 3)},
        {"six": np.full((1,) * 5, 6)},
        {"three": np.full((4, 1, 1), 3)},
    ],
)
def test_what_only_resembles_hard_swish(change, opset, spelling):
    net = Net(spelling, opset=opset)
    assert_left_alone("hard-swish", net.model(hard_swish(net, spelling, **change)))


@pytest.mark.parametrize("name", ["hard-swish", "fold-affine"])
def test_a_constant_divided_by_a_value_is_no_scale(name):
    net = Net()
    value = net.clip(net.add("Add", "x", 3)) if name == "hard-swish" else net.conv("x")
    assert_left_alone(name, net.model(net.add("Div", 6, value)))


@seeds
def test_arithmetic_after_a_convolution_is_folded(seed):
    net, op = Net(seed, rank=3 + seed % 3), ("Conv", "ConvTranspose")[seed % 2]
    value = net.arithmetic(net.conv("x", op))
    if net.pick(True, False):
        value = net.add("BatchNormalization", value, *net.numbers(3, 4), abs(net.numbers(4)), epsilon=0.1)
    assert net.check("fold-affine", value) == [op]


@seeds
def test_arithmetic_before_an_unpadded_convolution_is_folded(seed):
    net = Net(seed, rank=3 + seed % 3)
    assert net.check("fold-affine", net.conv(net.arithmetic("x"), padded=False)) == ["Conv"]


def test_only_a_scale_is_folded_into_a_padded_convolution():
    net = Net()
    assert net.check("fold-affine", net.conv(net.add("Mul", "x", [3]), padded=True)) == ["Conv"]
    for seed in range(10):
        net = Net(seed)
        assert_left_alone("fold-affine", net.model(net.conv(net.add("Add", "x", [3]), padded=True)))


def test_a_shared_kernel_keeps_its_numbers_for_its_other_reader():
    net = Net()
    kernel = net.constant(net.numbers(4, 4, 1, 1))
    scaled = net.add("Mul", net.add("Conv", "x", kernel), [3])
    assert net.check("fold-affine", scaled, net.add("Conv", "x", kernel)) == ["Conv", "Conv"]


@pytest.mark.parametrize(
    ("op", "constant"),
    [
        ("Mul", np.ones(4)),  # along the width
        ("Add", np.ones((4, 1, 1, 1))),  # along the batch
        ("Add", np.ones((1,) * 5)),
        ("Mul", np.inf),
        ("Add", np.nan),
        ("Div", 0),
        ("Div", 1e-42),  # the weights would overflow
    ],
)
def test_constants_that_weights_cannot_hold(op, constant):
    net = Net()
    after = net.add(op, net.conv("x"), constant)
    before = [net.conv(net.add(op, "x", constant), padded=padded) for padded in (False, True)]
    for name in ("fold-affine", "affine-as-conv"):
        assert_left_alone(name, net.model(after, *before))


@pytest.mark.parametrize(
    ("shape", "constant"),
    [
        ([1, 1, 9, 9], (4, 1, 1)),
        ([1, None, 9, 9], (4, 1, 1)),
        ([4, 9, 9], (1, 1, 1, 1)),
        (None, (1, 1, 1, 1)),
    ],
)
@pytest.mark.parametrize("name", ["fold-affine", "affine-as-conv"])
def test_a_broadcast_that_may_give_a_convolution_its_shape(name, shape, constant):
    net = Net()
    net.inputs = [net.describe("x", shape)]
    value = net.add("Mul", "x", net.numbers(*constant))
    assert_left_alone(name, net.model(net.conv(value, padded=name == "affine-as-conv")))


@seeds
def test_arithmetic_before_a_padded_convolution_becomes_a_convolution(seed):
    net = Net(seed)
    assert net.check("affine-as-conv", net.conv(net.arithmetic("x"), padded=True)) == ["Conv", "Conv"]


@seeds
def test_one_dimensional_convolutions(seed):
    net = Net(seed, rank=3)
    assert net.check("conv-2d", net.conv("x")) == ["Unsqueeze", "Conv", "Squeeze"]


@pytest.mark.parametrize("rank", [4, 5])
def test_other_convolutions_gain_no_axis(rank):
    net = Net(rank=rank)
    assert_left_alone("conv-2d", net.model(net.conv("x")))


@seeds
def test_narrow_convolutions_are_widened(seed):
    net = Net(seed, channels=16, opset=(10, 13, 21)[seed % 3])
    stride = net.pick(1, 2, 3)
    settings = {"strides": [net.pick(1, 2), stride], "dilations": [net.pick(1, 2), 1]}
    settings |= net.pick({}, {"pads": net.random.integers(0, 5, 4).tolist()})
    size = 3, 3 * stride + net.pick(0, 1, 2)
    ops = net.check("widen-conv", narrow_conv(net, outputs=seed % 8 + 1, size=size, **settings))
    assert ops.count("Conv") == 1


def test_a_widened_convolution_takes_an_empty_batch():
    net, output = example("widen-conv")
    model, feed = net.model(output), {"x": np.zeros((0, 4, 12, 12), np.float32)}
    expected = session(model).run(None, feed)[0].shape
    assert session(transform("widen-conv").apply(model)).run(None, feed)[0].shape == expected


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
    assert_left_alone("widen-conv", net.model(narrow_conv(net, **change)))


@seeds
def test_all_rewrites_in_turn_on_a_graph_with_branches(seed):
    net = Net(seed, rank=3 + seed % 2)
    values = [hard_swish(net, seed % 4)]
    for _ in range(4):
        value = net.arithmetic(net.pick(*values[-2:]))
        values += [value, net.add("Conv", value, net.numbers(4, 4, *[1] * (net.rank - 2)))][: net.pick(1, 2)]
    outputs = sorted({net.conv(net.arithmetic("x")), values[-1], net.pick(*values)})
    original = net.model(*outputs)
    model = copy.deepcopy(original)
    for name in REWRITES:
        model = transform(name).apply(model) or model
    feed = {"x": net.numbers(2, 4, *[15] * (net.rank - 2)).astype(np.float32)}
    assert model != original
    assert_same(session(model, "ORT_ENABLE_ALL").run(None, feed), session(original).run(None, feed), 1e-4)


@pytest.mark.parametrize("name", REWRITES)
class TestWhatIsLeftAlone:
    def test_the_example_itself_is_taken(self, name):
        net, output = example(name)
        assert net.check(name, output)

    @pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32])
    def test_other_types(self, name, dtype):
        net, output = example(name, dtype=dtype)
        assert not transform(name).applies(inspect_model(net.model(output).SerializeToString()))
        assert_left_alone(name, net.model(output))

    def test_old_opsets(self, name):
        net, output = example(name, opset=6)
        assert_left_alone(name, net.model(output))

    def test_weights_that_a_caller_may_feed(self, name):
        net, output = example(name)
        net.inputs += [net.describe(tensor.name, tensor.dims) for tensor in net.weights]
        assert_left_alone(name, net.model(output))

    def test_operators_of_another_domain(self, name):
        net, output = example(name)
        for node in net.nodes:
            node.domain = "custom"
        assert_left_alone(name, net.model(output))

    def test_subgraphs(self, name):
        net, output = example(name)
        branch = helper.make_graph(net.nodes, "branch", [], [net.describe(output)])
        net.nodes = [helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch)]
        net.inputs.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
        assert_left_alone(name, net.model("y"))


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
    assert_left_alone(name, net.model(output, inner))


@pytest.mark.external
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("minilm", []),
        ("ocr_cls", ["hard-swish"]),
        ("ocr_det", ["hard-swish", "fold-affine", "affine-as-conv"]),
        ("ocr_rec", ["hard-swish", "fold-affine", "affine-as-conv"]),
        ("piper", ["fold-affine", "conv-2d", "widen-conv"]),
        ("pitch", ["widen-conv"]),
    ],
)
def test_real_models_answer_as_before(model, expected, tmp_path):
    path, feed = testbed.fetch(model), testbed.feeds(model)
    info = inspect_model(path)
    assert any(transform(name).applies(info) for name in REWRITES) == bool(expected)
    answers = session(onnx.load(path), "ORT_ENABLE_BASIC", tmp_path / "basic.onnx").run(None, feed)
    rewritten = onnx.load(tmp_path / "basic.onnx")
    assert [name for name in REWRITES if transform(name).apply(rewritten)] == expected
    for ours, theirs in zip(session(rewritten, "ORT_ENABLE_ALL").run(None, feed), answers, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize(("name", "pad"), [("fold-affine", 0), ("affine-as-conv", 1)])
def test_a_large_mean_is_subtracted_first(name, pad, tmp_path):
    graph = f"""g (float[1,1,4,4] x) => (float[1,1,?,?] y) {{
        centred = Sub(x, mean)  y = Conv<pads=[{pad},{pad},{pad},{pad}]>(centred, w) }}"""
    path = from_text(tmp_path / "m.onnx", graph, mean=np.float32(101325), w=np.ones((1, 1, 3, 3), np.float32))
    assert_left_alone(name, onnx.load(path))
