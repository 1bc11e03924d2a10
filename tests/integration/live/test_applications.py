"""Unmodified applications give the same results under `learn` and `run` as without."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support import applications, testbed
from tests.support.commands import COMMAND

pytestmark = pytest.mark.external
POLICY = "{version: 1, rules: [{id: only, prefer: [cpu], measure: {effort: rapid}}]}"
REPORT = """
import json, sys
live = sys.modules.get("policy_engine.live.scheduler")
decisions = [each.dispatcher.backend.decision for each in live.controllers] if live else []
print(json.dumps([result, [each and each.source for each in decisions]]))
"""


@pytest.mark.parametrize(
    ("name", "models"),
    [
        pytest.param("rapidocr", 3, marks=pytest.mark.long),
        pytest.param("piper", 1, marks=pytest.mark.long),
        ("fastembed", 1),
    ],
)
def test_same_results_under_learn_and_run(name, models, tmp_path, write_policy):
    code, arguments, environment = getattr(applications, name)(tmp_path)
    environment["ORT_POLICY"] = str(write_policy(POLICY))

    def start(*before):
        command = [*before, sys.executable, "-c", code + REPORT, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    plain, _ = json.loads(start()[0])
    first, *table = start(*COMMAND, "learn", "--")
    print("\n".join(table))
    learned, sources = json.loads(first)
    assert plain and learned == plain and sources == [None] * models
    assert all(" cpu" in row for row in table[1 : 1 + models])

    served, sources = json.loads(start(*COMMAND, "run", "--")[0])
    assert sources == ["cache"] * models
    if name == "rapidocr":
        assert served == plain and "Invoice" in plain[0]
    else:
        np.testing.assert_allclose(served, plain, atol=2e-3)


def test_fastembed_gives_equal_embeddings_with_its_padding_skipped(tmp_path, write_policy, install_plugin):
    install_plugin("calm_plugin", "from policy_engine.tuning import stats; stats._DISTURBED = 2")
    _, arguments, environment = applications.fastembed(tmp_path)
    policy = POLICY.replace("measure:", "require: {accuracy: {ignore_padding: true}}, measure:")
    environment["ORT_POLICY"] = str(write_policy(policy))
    by_length = sorted((text for text in testbed.paragraphs() if 60 < len(text) < 2000), key=len)
    texts = [by_length[-1], *by_length[:11]]  # it sorts them by length, so they must differ within one batch

    def start(*before):
        command = [*before, sys.executable, "-c", applications.FASTEMBED_BATCHES, *arguments, *texts]
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=600, check=True
        )
        return done.stdout.splitlines()

    plain = json.loads(start(*COMMAND, "learn", "--")[0])
    served = json.loads(start(*COMMAND, "run", "--")[0])
    assert "skip-output-padding" in served["transforms"]
    np.testing.assert_allclose(served["embeddings"], plain["embeddings"], atol=1e-6)
