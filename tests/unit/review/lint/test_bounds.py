import json

import pytest

from tests.support import decoders, models
from tests.support.commands import cli

POLICY = """version: 1
candidates: {small: {provider: cpu, transform: quantize, accuracy: {%s}}}
rules: [{id: a, match: {%s}, prefer: [small, cpu]}, {id: b, prefer: [cpu]}]
"""


@pytest.fixture
def findings(write_policy):
    def findings(model, bound, match="cpu.cores: {gte: 2}"):
        result = cli("lint", write_policy(POLICY % (bound, match)), "--model", model, "--format", "json")
        return [found["message"] for found in json.loads(result.stdout) if found["code"] == "unusable-bound"]

    return findings


@pytest.fixture
def model_with(tmp_path):
    def model_with(output):
        kind, name = output.split()
        return models.from_text(tmp_path / "m.onnx", f"g ({kind} x) => ({output}) {{ {name} = Identity(x) }}")

    return model_with


@pytest.mark.parametrize(
    ("output", "bound", "words"),
    [
        ("float[n,1] y", "min_cosine: 0.99", "min_cosine cannot see damage in a single score"),
        ("float[n] y", "min_agreement: 99%", "min_agreement cannot see damage in a single score"),
        ("float[n,t,384] y", "min_rank_correlation: 0.99", "nothing for min_rank_correlation"),
        ("int64[n] y", "min_cosine: 0.99", "no floats for min_cosine"),
        ("float[n,384] embedding", "min_agreement: 99%", "is an embedding"),
        ("float[n,384] y", "min_cosine: 0.99, outputs: [logits]", "has no output 'logits'"),
        ("float[n,384] y", "min_cosine: 0.99, ignore_padding: true", "has no attention mask"),
    ],
)
def test_a_bound_that_cannot_work_is_explained(findings, model_with, output, bound, words):
    (message,) = findings(model_with(output), bound)
    assert words in message


@pytest.mark.parametrize(
    ("output", "bound"),
    [
        ("float[n,1] y", "min_rank_correlation: 0.99"),
        ("float[n,2] y", "min_rank_correlation: 0.99"),
        ("float[n,1] y", "min_rank_correlation: 0.99, min_cosine: 0.99"),
        ("float[n,1] y", "atol: 0.1"),
        ("float[1,384] y", "min_cosine: 0.99"),
        ("int64[n] y", "min_agreement: 99%"),
    ],
)
def test_a_bound_that_works_gets_no_finding(findings, model_with, output, bound):
    assert findings(model_with(output), bound) == []


def test_a_cache_needs_no_labels(findings, tmp_path):
    assert findings(decoders.save(tmp_path / "m.onnx"), "min_agreement: 90%") == []


def test_a_rule_for_another_model_is_passed_over(findings, model_with):
    assert findings(model_with("float[n,1] y"), "min_cosine: 0.99", "model.name: other") == []


def test_a_share_that_needs_more_steps_than_are_compared_is_explained(findings, tmp_path):
    assert "1,024 steps" in findings(decoders.save(tmp_path / "m.onnx"), "min_agreement: 99.9%")[0]


@pytest.mark.parametrize(("more", "count"), [("", 1), (", ignore_padding: true", 0)])
def test_padding_that_counts_against_a_bound_is_pointed_out(findings, tmp_path, more, count):
    graph = "g (int64[n,t] attention_mask, float[n,t,9] x) => (float[n,t,9] y) { y = Identity(x) }"
    assert len(findings(models.from_text(tmp_path / "m.onnx", graph), f"min_cosine: 0.99{more}")) == count
