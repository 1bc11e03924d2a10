"""Skipping padding in BERT's relatives, as each of torch's exporters writes them."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support import environments
from tests.support.rewriting import assert_same_answers, for_the_cpu, nodes_that_run, rewrite

pytestmark = [pytest.mark.external, pytest.mark.long]

KINDS = ("bert", "roberta", "distilbert", "electra", "albert", "mpnet", "deberta-v2", "modernbert")
EXPORTERS = ("script", "dynamo")
EXPORT = """
import sys, torch
torch.jit.script = lambda function: function  # DeBERTa's helpers cannot be exported once compiled
from transformers import AutoConfig, AutoModelForSequenceClassification

folder, *kinds = sys.argv[1:]
sizes = dict(vocab_size=99, hidden_size=32, num_hidden_layers=3, num_attention_heads=2, intermediate_size=48)
for kind in kinds:
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **sizes, hidden_dim=48, pad_token_id=1, initializer_range=0.2)
    config.update(dict(pooler_hidden_size=32, reference_compile=False, return_dict=False))
    model = AutoModelForSequenceClassification.from_config(config).eval()
    mask = (torch.arange(9) < torch.tensor([[9], [4], [6]])).long()
    names, axes = ["input_ids", "attention_mask"], {0: "batch", 1: "length"}
    for exporter, shapes in (
        ("script", dict(dynamo=False, opset_version=17, dynamic_axes=dict.fromkeys(names, axes))),
        ("dynamo", dict(dynamo=True, dynamic_shapes=[axes, axes])),
    ):
        path = f"{folder}/{kind}-{exporter}.onnx"
        torch.onnx.export(model, (mask + 5, mask), path, input_names=names, **shapes)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    subprocess.run([sys.executable, "-c", EXPORT, folder, *KINDS], env=environments.with_torch(), check=True)
    return folder


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_classifier_computes_only_its_real_tokens(folder, kind, exporter, tmp_path):
    random, right = np.random.default_rng(0), np.arange(12) < np.array([[12], [3], [5], [1]])
    masks = [
        right,
        right[:, ::-1],
        random.random((4, 12)) < 0.4,
        right * [[1], [1], [0], [1]],
        np.ones((2, 7)),
    ]
    feeds = [
        {"input_ids": random.integers(2, 99, mask.shape), "attention_mask": mask.astype(np.int64)}
        for mask in masks
    ]
    path = str(folder / f"{kind}-{exporter}.onnx")
    result = rewrite(path, for_the_cpu(), feeds[:1], level="basic")
    assert ("MatMul", [1, right.sum(), 48]) in nodes_that_run(result.model, feeds[0], tmp_path)
    assert_same_answers(path, result.model, feeds, 1e-4)
