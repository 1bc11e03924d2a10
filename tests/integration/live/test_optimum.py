"""Hugging Face optimum's models are tuned and served, whether or not it uses the binding that it makes."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support import applications
from tests.support.commands import COMMAND

pytestmark = [pytest.mark.external, pytest.mark.long]
POLICY = "{version: 1, rules: [{id: only, prefer: [cpu], measure: {effort: rapid}}]}"
REPORT = """
import json, os
parts = getattr(model, "parts", [model])
decisions = {str(part.path): getattr(part.session, "decision", None) for part in parts}
with open(os.environ["REPORT"], "w") as file:
    json.dump([result, {path: each and each.source for path, each in decisions.items()}], file)
"""


@pytest.mark.parametrize("use_io_binding", [False, True], ids=["feeds", "binding"])
@pytest.mark.parametrize("name", applications.OPTIMUM)
def test_learn_tunes_what_run_then_serves_with_the_same_results(name, use_io_binding, tmp_path, write_policy):
    code, arguments, environment = applications.optimum(name, use_io_binding)
    report = tmp_path / "report.json"
    environment |= {"ORT_POLICY": str(write_policy(POLICY)), "REPORT": str(report)}

    def start(*before):
        report.unlink(missing_ok=True)
        command = [*before, sys.executable, "-c", code + REPORT, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
        assert report.exists(), done.stderr
        return done, *json.loads(report.read_text())

    _, plain, sessions = start()
    learning, learned, _ = start(*COMMAND, "learn", "--json", "--")
    serving, served, sources = start(*COMMAND, "run", "--")
    assert plain and learned == plain
    np.testing.assert_allclose(np.hstack(served), np.hstack(plain), atol=2e-3)  # so tokens are equal

    models = json.loads(learning.stdout)["models"]
    statuses = {each["path"]: each["status"] for each in models}
    assert statuses == dict.fromkeys(sessions, "tuned"), [each["reason"] for each in models]
    assert sources == dict.fromkeys(sessions, "cache"), serving.stderr
    assert (learning.returncode, serving.returncode) == (0, 0)
