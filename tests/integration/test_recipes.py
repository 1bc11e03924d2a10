"""Runs the code of docs/deploy.md as it is written."""

import re
import subprocess
import sys

import pytest
from onnx import helper

from tests.support import environments, models
from tests.support.commands import ROOT

RECIPES = dict(re.findall(r"### (.*?)\n.*?```python\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.S))
RUN = "\nprint(session.run(None, {'x': [-2.0] * 4})[0].sum(), hasattr(session, 'decision'))"


def save(folder, node, opsets=()):
    outputs = [(each, models.FLOAT, (4,)) for each in node.output]
    return models.save(folder / "model.onnx", [node], [("x", models.FLOAT, (4,))], outputs, opsets=opsets)


def run(code, folder, env=None):
    return subprocess.check_output([sys.executable, "-c", code + RUN], cwd=folder, env=env, text=True).split()


@pytest.mark.parametrize(
    ("recipe", "before", "decided"),
    [
        ("An optional import", "", "True"),
        ("An optional import", "import sys; sys.modules['policy_engine'] = None\n", "False"),
    ],
)
def test_a_recipe_runs(tmp_path, recipe, before, decided):
    save(tmp_path, helper.make_node("Neg", ["x"], ["y"]))
    assert run(before + RECIPES[recipe], tmp_path) == ["8.0", decided]


@pytest.mark.external
def test_custom_operators(tmp_path):
    save(
        tmp_path,
        helper.make_node("NegPos", ["x"], ["y", "z"], domain="ai.onnx.contrib"),
        opsets=[("ai.onnx.contrib", 1)],
    )
    assert run(RECIPES["Custom operators"], tmp_path, environments.packages("onnxruntime-extensions")) == [
        "-8.0",
        "True",
    ]
