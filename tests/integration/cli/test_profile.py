import json

import numpy as np
import onnx
import pytest

from policy_engine import Engine
from policy_engine.profiling.ideas import missing_providers, quantizing
from policy_engine.registry.plugins import load_registry
from policy_engine.resolver.request import Request
from tests.support import models, testbed
from tests.support.commands import cli
from tests.support.pages import HOSTILE, Page

pytestmark = pytest.mark.slow


def profile(model, policy, *flags):
    result = cli("profile", model, "--policy", policy, "--workers", 1024, "--json", *flags)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_it_shows_the_operators_the_nodes_and_the_throughput(tmp_path, policy_of):
    model = models.dense(tmp_path / "dense.onnx", width=512)
    found = profile(model, policy_of(["cpu"]), "--shape", "x=32,512", "--no-advice")
    first, slowest = found["operators"][0], found["slowest_nodes"][0]
    assert (first["op"], first["nodes"]) == ("MatMul", 4)
    assert sum(operator["share"] for operator in found["operators"]) == pytest.approx(1)
    assert first["gflops"] * first["ms"] * 1e6 == pytest.approx(4 * 2 * 32 * 512 * 512)
    assert first["share_of_peak"] == pytest.approx(first["gflops"] / found["peak_gflops"]["float32"])
    assert (slowest["inputs"], slowest["outputs"]) == ([[32, 512], [512, 512]], [[32, 512]])
    assert {cell["batch"] for cell in found["throughput"]} == {1, 4, 16, 32, 64}
    assert (found["tuned"], found["advice"], found["padding"]) == (None, None, None)


def test_a_convolutions_arithmetic_is_counted_in_a_branch_too(tmp_path, policy_of):
    graph = """g (float[1,16,32,32] x, bool c) => (float[1,16,30,30] y) {
        y = If(c) <then_branch = a () => (float[1,16,30,30] p) { p = Conv(x, w) },
                   else_branch = b () => (float[1,16,30,30] q) { q = Conv(x, w) }> }"""
    model = models.from_text(tmp_path / "m.onnx", graph, w=np.ones((16, 16, 3, 3), np.float32))
    by_op = {entry["op"]: entry for entry in profile(model, policy_of(["cpu"]), "--no-advice")["operators"]}
    assert "If" not in by_op
    assert by_op["Conv"]["gflops"] * by_op["Conv"]["ms"] * 1e6 == pytest.approx(2 * 16 * 30 * 30 * 16 * 9)


@pytest.fixture
def listing_weights(tmp_path):
    """A model whose slow part ORT folds, unless its weight is listed as an input."""
    graph = """g (float[1,3] x, float[500,500] w) => (float[1,3] y) {
        s = Sin(w)  m = ReduceMax<keepdims=0>(s)  y = Mul(x, m) }"""
    return models.from_text(tmp_path / "m.onnx", graph, w=np.ones((500, 500), np.float32))


def test_weights_that_are_listed_as_inputs_are_found_and_the_code_unlists_them(
    listing_weights, policy_of, tmp_path, monkeypatch
):
    page = tmp_path / "page.html"
    (item,) = profile(listing_weights, policy_of(["cpu"]), "--name", HOSTILE, "--html", page)["advice"]
    assert (item["kind"], item["gain"] > 2, item["accuracy"]["max_error"]) == ("weights-as-inputs", True, 0)
    assert "script" not in Page(page).tags and Page(page).tags.count("circle") == 3
    monkeypatch.chdir(tmp_path)
    listing_weights.rename("model.onnx")
    exec(item["code"], {"onnx": onnx})
    assert [value.name for value in onnx.load("unlisted.onnx").graph.input] == ["x"]


def test_fixed_shapes_are_advised_where_they_let_ort_fold(tmp_path, policy_of):
    graph = """g (float[h,w] x) => (float[h,w] y) {
        size = Shape(x)  big = Mul(size, ten)  ones = ConstantOfShape<value = float[1] {1}>(big)
        s = Sin(ones)  m = ReduceMax<keepdims=0>(s)  y = Mul(x, m) }"""
    model = models.from_text(tmp_path / "m.onnx", graph, ten=np.int64([10, 10]))
    shown = cli(
        "profile", model, "--policy", policy_of(["cpu"]), "--workers", 1024, "--shape", "x=50,50"
    ).stdout
    assert "1. Fix the input shapes: " in shown and "fixed_shapes=True" in shown


@pytest.mark.external
def test_the_advice_on_a_real_encoder_is_a_policy_that_gives_that_gain(tmp_path, policy_of):
    model, inputs = testbed.fetch("minilm"), tmp_path / "batch.npz"
    np.savez(inputs, **testbed.tokens_of(["A word.", "Two more words.", testbed.paragraphs()[3] * 3, "Yes."]))
    found = profile(model, policy_of(["cpu"], measure={"rewrite": True}), "--inputs", inputs)
    (item,) = (item for item in found["advice"] if item["kind"] == "padding")
    assert found["padding"] > 0.5 and item["accuracy"]["cosine"] > 0.99999
    (tmp_path / "pasted.yaml").write_text(item["policy"])
    result = cli(
        "tune", model, "--policy", tmp_path / "pasted.yaml", "--inputs", inputs, "--workers", 1024, "--json"
    )
    assert [json.loads(result.stdout)[key] for key in ("candidate", "source")] == ["packed", "cache"]


@pytest.fixture
def context(conv_model, policy_of):
    measure = {"objective": "throughput", "concurrency": 4, "budget": "20min"}
    return Engine(policy_of(["cpu"], measure=measure)).resolver.context(Request(conv_model))


@pytest.mark.parametrize(("shape", "key"), [((8, 1), "min_rank_correlation"), ((8, 10), "min_cosine")])
def test_the_bounds_suit_the_outputs_and_each_policy_is_sound(context, tmp_path, shape, key):
    outputs = {"y": np.random.default_rng(0).random(shape, np.float32)}
    ideas = list(quantizing(context, "quantize", {"x": np.ones((8, 2), np.float32)}, outputs))
    assert len(ideas) > 1
    for idea in ideas:
        (tmp_path / "idea.yaml").write_text(idea.policy)
        plan = Engine(tmp_path / "idea.yaml").resolver.planner.plan(context.facts)
        assert (plan.candidate("small").accuracy.budget_keys, plan.measure) == ([key], context.plan.measure)


def test_only_a_provider_that_is_missing_and_may_suit_the_device_is_named(context):
    facts = {
        "cpu.arch": "x86_64",
        "os.name": "linux",
        "gpu.vendor": "amd",
        "ort.providers": frozenset({"cpu", "openvino"}),
    }
    found = missing_providers(context._replace(facts=facts), load_registry().vocabulary)
    assert [idea.candidate for idea, _ in found] == ["migraphx"]


def test_a_model_that_does_not_run_on_made_up_inputs_asks_for_real_ones(tmp_path):
    result = cli("profile", models.needs_real_inputs(tmp_path / "m.onnx"))
    assert (result.exit_code, "--inputs" in result.stderr) == (2, True)
