"""Accuracy budgets, from a policy to a decision."""

import numpy as np
import onnx
import pytest

from policy_engine import Engine, PolicyError
from policy_engine.types.trial import PASSING
from tests.support import decoders, models
from tests.support.commands import trial_of
from tests.support.encoders import Encoder
from tests.support.plugin_sources import hook

pytestmark = pytest.mark.slow

METRIC = hook(
    "accuracy_metrics",
    "return [Metric(name='gap', measure=lambda feed, wanted, got: abs(wanted['y'] - got['y']).mean())]",
)
OTHER = {"model": "other.onnx"}


def product(path, columns, factor=1):
    weights = np.float32(factor * np.random.default_rng(0).normal(size=(64, columns)))
    return models.from_text(
        path, f"g (float[n,64] x) => (float[n,{columns}] y) {{ y = MatMul(x, w) }}", w=weights
    )


def samples(count=8, rows=1):
    return [{"x": x} for x in np.random.default_rng(1).standard_normal((count, rows, 64), np.float32)]


@pytest.fixture
def decide(policy_of):
    def decide(model, inputs, accuracy, how=(), measure=(), prefer=("small", "cpu")):
        candidates = {"small": {"provider": "cpu", "accuracy": accuracy, **dict(how)}}
        policy = policy_of(list(prefer), candidates=candidates, measure=measure)
        return Engine(policy, workers=1024).decide(model, inputs=inputs)

    return decide


@pytest.fixture
def trial(decide):
    return lambda *arguments, **keywords: trial_of(decide(*arguments, **keywords), "small")


def test_scores_that_are_100_times_too_small_do_not_pass_a_cosine(trial, tmp_path):
    product(tmp_path / "other.onnx", 1, factor=0.01)
    found = trial(product(tmp_path / "m.onnx", 1), samples(), {"min_cosine": 0.9999}, OTHER)
    assert found.status == "wrong_output" and "cannot see damage in a single score" in found.reason


def test_a_lossy_trial_shows_the_figures_that_are_not_bounded(trial, tmp_path):
    found = trial(product(tmp_path / "m.onnx", 2), samples(rows=16), {"atol": 1}, {"transform": "int8"})
    assert all(0.5 < figure <= 1 for figure in (found.agreement, found.rank_correlation)) and found.cosine


def test_too_few_samples_is_a_reason_and_no_setback(decide, tmp_path):
    product(tmp_path / "other.onnx", 10, factor=2)
    decision = decide(product(tmp_path / "m.onnx", 10), samples(), {"min_agreement": "99%"}, OTHER)
    found = trial_of(decision, "small")
    assert (found.status, found.samples_needed, decision.provisional) == ("skipped", 335, False)
    assert found.reason.startswith("too few samples: output 'y' agrees on 100.00% of 8 labels")


def test_a_repeated_sample_is_no_further_evidence(trial, tmp_path):
    product(tmp_path / "other.onnx", 10, factor=2)
    found = trial(product(tmp_path / "m.onnx", 10), samples(2) * 50, {"min_agreement": "90%"}, OTHER)
    assert found.status == "skipped"


def test_a_cache_that_is_written_wrongly_shows_in_the_later_steps(trial, tmp_path):
    decoders.save(tmp_path / "other.onnx", memory=-1)
    prompts, bound = list(map(decoders.feed, range(4))), {"min_cosine": 0.999, "outputs": ["logits"]}
    assert trial(decoders.save(tmp_path / "m.onnx"), prompts, bound, OTHER).status == "wrong_output"


def test_a_generative_model_that_cannot_be_run_step_by_step_is_not_judged_on_one_step(trial, tmp_path):
    model = onnx.load(path := decoders.save(tmp_path / "m.onnx"))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4
    onnx.save(model, path)
    found = trial(path, list(map(decoders.feed, range(4))), {"min_cosine": 0.9}, {"transform": "int8"})
    assert "could not be run step by step" in found.reason


def test_a_few_prompts_give_enough_steps_for_a_share(trial, tmp_path):
    prompts = list(map(decoders.feed, range(12)))
    found = trial(
        decoders.save(tmp_path / "m.onnx"), prompts, {"min_agreement": "70%"}, {"transform": "quantize"}
    )
    assert found.status in PASSING


def test_more_samples_are_not_asked_for_where_no_more_texts_are_compared(trial, tmp_path):
    decoders.save(tmp_path / "other.onnx", loudness=2)
    prompts = list(map(decoders.feed, range(40)))
    found = trial(decoders.save(tmp_path / "m.onnx"), prompts, {"min_agreement": "99.9%"}, OTHER)
    assert found.reason.endswith("no more texts can be compared") and not found.samples_needed


def test_a_plugins_metric_bounds_the_search_and_the_trial(trial, tmp_path, install_plugin):
    install_plugin("gap_plugin", METRIC)
    found = trial(product(tmp_path / "m.onnx", 64), samples(16), {"max_gap": 0.2}, {"transform": "quantize"})
    assert found.status in PASSING and 0 < found.metrics["gap"] < 0.2


def test_a_metric_needs_its_plugin(trial, tmp_path):
    with pytest.raises(PolicyError, match="max_gap"):
        trial(product(tmp_path / "m.onnx", 64), samples(), {"max_gap": 0.2}, OTHER)


def test_a_new_version_of_a_metric_measures_again(decide, tmp_path, install_plugin):
    model, sources = product(tmp_path / "m.onnx", 64), []
    for version in ("1.0", "1.0", "2.0"):
        install_plugin("gap_plugin", METRIC, version) if version not in sources else None
        sources += [version, decide(model, samples(), {"max_gap": 9}, {"transform": "int8"}).source]
    assert sources[1::2] == ["measured", "cache", "measured"]


def test_a_bound_that_no_mix_keeps_leaves_the_float_model(decide, tmp_path):
    bound, how = {"min_cosine": 0.999999999}, {"transform": "quantize"}
    decision = decide(product(tmp_path / "m.onnx", 64), samples(), bound, how)
    assert decision.candidate == "cpu"
    assert "no mix keeps the bound" in (found := trial_of(decision, "small")).reason and found.cosine > 0.99


def test_two_bounds_get_two_searches(policy_of, tmp_path):
    candidates = {
        name: {"provider": "cpu", "transform": "quantize", "accuracy": {"min_cosine": least}}
        for name, least in (("strict", 0.999999999), ("loose", 0.9))
    }
    engine = Engine(policy_of(["strict", "loose", "cpu"], candidates=candidates), workers=1024)
    assert (
        trial_of(engine.decide(product(tmp_path / "m.onnx", 64), inputs=samples()), "loose").status in PASSING
    )


def test_a_random_models_loss_cannot_be_judged(trial, tmp_path):
    graph = "g (float[n,64] x) => (float[n,64] y) { a = MatMul(x, w) b = RandomNormalLike(a) y = Add(a, b) }"
    model = models.from_text(tmp_path / "m.onnx", graph, w=np.eye(64, dtype=np.float32))
    assert "random" in trial(model, samples(), {"min_cosine": 0.9}, {"transform": "int8"}).reason


@pytest.fixture
def encoder(tmp_path):
    net = Encoder(opset=17)
    onnx.save(net.model(net.encoded()), path := tmp_path / "m.onnx")
    return path, [net.feed(np.arange(40) < np.r_[40, [2] * 63][:, None]) for _ in range(8)]


def test_ignore_padding_alone_admits_the_rewrite_that_skips_it(trial, encoder):
    found = trial(*encoder, {"ignore_padding": True}, measure={"rewrite": True})
    assert any(cost for label, cost in found.variants.items() if "skip-output-padding" in label)


def test_padding_in_an_output_is_computed_by_default(trial, encoder):
    found = trial(*encoder, {"atol": 1000}, measure={"rewrite": True})
    assert not any("skip-output-padding" in label for label in found.variants)


def test_quantize_has_the_exact_rewrites_beneath_it(trial, encoder):
    bound = {"ignore_padding": True, "min_cosine": 0.9}
    found = trial(*encoder, bound, {"transform": "quantize"}, measure={"rewrite": True})
    assert found.status in PASSING and {"skip-output-padding", "quantize"} <= {*found.transforms}
