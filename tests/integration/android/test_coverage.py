import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from policy_engine.registry.plugins import load_registry
from policy_engine.types.plan import Candidate
from tests.support import models, testbed
from tests.support.commands import cli

STATIC = (1, 3, 8, 8)


def chain(path, operators, shape=STATIC, kind=models.FLOAT):
    names = ["x", *(f"v{index}" for index in range(1, len(operators))), "y"]
    nodes = [helper.make_node(op, [names[at]], [names[at + 1]]) for at, op in enumerate(operators)]
    return models.save(path, nodes, [("x", kind, shape)], [("y", kind, shape)])


def estimate(model, provider="nnapi", facts=(), **settings):
    run = load_registry().vocabulary.providers[provider].estimate
    found = run(str(model), Candidate("c", provider, **settings), dict(facts))
    return found.taken, found.nodes, found.partitions, [each.code for each in found.blockers]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def phone(write_policy):
    def arguments(level, **more):
        facts = {"os.name": "android", "android.api_level": level, **more}
        return "--facts", write_policy(json.dumps(facts), "phone.json")

    return arguments


def findings(*arguments):
    result = cli("lint", "builtin:android", "--format", "json", *arguments)
    return {each["code"]: each for each in reversed(json.loads(result.stdout))}


def test_situation_2_on_api_25_nnapi_is_listed_and_never_runs(path, phone, write_policy):
    policy = write_policy("version: 1\nrules: [{id: r, prefer: [nnapi, cpu]}]")
    device = phone(25, **{"ort.providers": ["cpu", "nnapi"]})
    arguments = ("explain", "--policy", policy, *device, "--model", chain(path, ["Relu"]))
    explained = json.loads(cli(*arguments, "--json").stdout)
    assert (explained["candidates"], explained["plan"]["excluded"][0]["status"]) == (["cpu"], "denied")
    assert explained["estimates"][0]["taken"] == 0
    assert "never runs anything" in " ".join(cli(*arguments).stdout.split())


def test_situation_3_flags_do_nothing_for_a_float16_model(path, phone):
    model = chain(path, ["Relu", "Tanh", "Sigmoid"], kind=TensorProto.FLOAT16)
    found = findings("--model", model, *phone(31))["low-coverage"]
    assert "by an estimate, npu takes 0 of 3 nodes" in found["message"]
    assert "float16 data" in found["message"]
    assert "USE_FP16 only relaxes float32" in found["help"]


def test_a_model_that_fits_is_only_a_note(conv_model, path, phone):
    found = findings("--model", models.conv(path, shape=STATIC), *phone(31))
    assert [each["severity"] for each in found.values()] == ["note"]
    assert "--shape NAME=SIZES" in findings("--model", conv_model, *phone(31))["low-coverage"]["help"]


def test_an_operator_that_it_lacks_splits_the_graph(path):
    assert estimate(chain(path, ["Relu", "Erf", "Tanh", "Erf", "Relu"])) == (3, 5, 3, ["operator"])


def test_the_level_counts(path):
    model = chain(path, ["Relu", "Softmax", "Sqrt", "Elu"], shape=(1, 8))
    assert [estimate(model, facts={"android.api_level": at})[0] for at in range(26, 32)] == [0, 1, 2, 3, 4, 4]


def test_flags_count(path):
    model, old = models.conv(path, shape=STATIC), {"android.api_level": 28}
    assert estimate(model, facts=old) == (2, 2, 1, [])
    assert estimate(model, facts=old, flags=("USE_NCHW",)) == (1, 2, 1, ["api-level"])
    model, driver = chain(path, ["Relu", "Sqrt"]), {"android.api_level": 31, "nnapi.hal_version": "1.1"}
    assert [estimate(model, facts=driver, flags=flags)[0] for flags in ((), ("CPU_DISABLED",))] == [2, 1]


def test_ranks_types_and_stop_operators_count(path):
    assert estimate(chain(path, ["Sigmoid"], shape=(1,) * 5)) == (0, 1, 0, ["rank"])
    assert estimate(chain(path, ["Abs"], kind=models.INT64)) == (0, 1, 0, ["data-type"])
    stop = {"ep.nnapi.partitioning_stop_ops": "Tanh"}
    assert estimate(chain(path, ["Relu", "Tanh", "Relu"]), config=stop) == (1, 3, 1, ["stop-operator"])


def test_no_accelerator_is_the_first_blocker(path):
    assert estimate(chain(path, ["Relu"]), facts={"nnapi.accelerated": False})[3] == ["no-accelerator"]


def test_xnnpack_takes_an_open_batch_and_no_open_image(path):
    assert estimate(models.conv(path), "xnnpack") == (2, 2, 1, [])
    assert "dynamic-shape" in estimate(models.conv(path, shape=(1, 3, "h", "w")), "xnnpack")[3]


def test_core_ml_has_two_formats(path):
    model = chain(path, ["Relu", "Erf"])
    assert estimate(model, "coreml") == (1, 2, 1, ["operator"])
    assert estimate(model, "coreml", options={"ModelFormat": "MLProgram"}) == (2, 2, 1, [])


def test_what_ort_folds_and_fuses_is_counted_as_it_would_be(path):
    nodes = [
        helper.make_node("Erf", ["raw"], ["w"]),
        helper.make_node("MatMul", ["x", "w"], ["m"]),
        helper.make_node("Add", ["b", "m"], ["a"]),
        helper.make_node("Identity", ["a"], ["y"]),
    ]
    weights = {"raw": np.ones((4, 4), np.float32), "b": np.ones(4, np.float32)}
    for shape, count in [((2, 4), 1), ((1, 2, 4), 3)]:
        models.save(path, nodes, [("x", models.FLOAT, shape)], [("y", models.FLOAT, shape)], weights)
        assert estimate(path) == (count, count, 1, [])


def test_the_order_of_the_nodes_does_not_matter(path):
    model = onnx.load(chain(path, ["Tanh", "Relu", "Sigmoid"]))
    model.graph.node.reverse()
    onnx.save(model, path)
    assert estimate(path) == (3, 3, 1, [])


@pytest.mark.parametrize(
    ("form", "activations", "weight", "by_nnapi", "by_xnnpack"),
    [
        ("QDQ", "QUInt8", "QUInt8", 10, 8),
        ("QDQ", "QUInt8", "QInt8", 10, 3),
        ("QDQ", "QInt8", "QInt8", 1, 8),
        ("QOperator", "QUInt8", "QUInt8", 4, 2),
        ("QOperator", "QUInt8", "QInt8", 4, 1),
    ],
)
def test_what_orts_quantizer_writes(path, form, activations, weight, by_nnapi, by_xnnpack):
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["c"], kernel_shape=[1, 1]),
        helper.make_node("MaxPool", ["c"], ["y"], kernel_shape=[2, 2]),
    ]
    weights = {"w": np.ones((3, 3, 1, 1), np.float32), "b": np.ones(3, np.float32)}
    models.save(path, nodes, [("x", models.FLOAT, STATIC)], [("y", models.FLOAT, (1, 3, 7, 7))], weights)
    feeds = iter([{"x": np.random.default_rng(0).random(STATIC, np.float32)}])
    samples = SimpleNamespace(get_next=lambda: next(feeds, None))
    settings = {"quant_format": QuantFormat[form], "activation_type": QuantType[activations]}
    quantize_static(path, path, samples, weight_type=QuantType[weight], **settings)
    assert (estimate(path)[0], estimate(path, "xnnpack")[0]) == (by_nnapi, by_xnnpack)


@pytest.mark.external
@pytest.mark.parametrize("name", ["minilm", "minilm_int8", "ocr_det"])
def test_partitions_agree_with_orts_usability_checker(name, tmp_path):
    from benchmarks.coverage import compare, pinned

    for _, ours, (taken, nodes, partitions) in compare(pinned(name, tmp_path), tmp_path):
        assert abs(ours.partitions - partitions) <= 1
        assert ours.coverage == pytest.approx(taken / nodes, abs=0.1)


@pytest.mark.external
@pytest.mark.parametrize("name", testbed.NAMES)
def test_nnapi_is_rejected_for_the_real_models_as_they_come(name, phone):
    assert "npu takes" in findings("--model", testbed.fetch(name), *phone(31))["low-coverage"]["message"]
