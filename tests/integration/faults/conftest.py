import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import onnxruntime
import pytest

from tests.integration.faults.service import feeds
from tests.support import models
from tests.support.commands import ROOT
from tests.support.processes import TAG, eventually, tagged

# Any gain is worth a compiled model here, so that the tests always have one to damage.
PRELUDE = """
import json, os, sys
from policy_engine.tuning import artifacts
from policy_engine.tuning import stats
stats._DISTURBED = 2
artifacts._LEAST_GAIN = artifacts._LEAST_SHARE = -1e9
from tests.integration.faults.service import feeds, start
"""


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return models.dense(tmp_path_factory.mktemp("model") / "dense.onnx", layers=2, width=1024)


@pytest.fixture
def service(model, policy_of, tmp_path):
    """Starts real processes, checks every answer against plain ORT, and at the end that none is left."""
    right = onnxruntime.InferenceSession(model).run(None, feeds())[0]

    class Service:
        policy, tag = policy_of(["cpu"]), tmp_path.name + str(os.getpid())

        def launch(self, before="", call="start(*sys.argv[1:])", wrapper=(), env=(), **keywords):
            code = f"{PRELUDE}{textwrap.dedent(before)}\nprint(json.dumps({call}))"
            variables = {**os.environ, TAG: self.tag, **dict(env)}
            variables = {name: value for name, value in variables.items() if value is not None}
            command = [*wrapper, sys.executable, "-c", code, model, self.policy]
            return subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, **keywords)

        def finish(self, process):
            output = process.communicate(timeout=120)[0]
            assert process.returncode == 0
            result = json.loads(output)
            for each in result if isinstance(result, list) else [result]:
                np.testing.assert_allclose(each.pop("output"), right, atol=1e-5)
            return result

        def start(self, *arguments, **keywords):
            return self.finish(self.launch(*arguments, **keywords))

        def dies(self, *arguments, **keywords):
            with self.launch(*arguments, **keywords) as process:
                return process.wait(120) != 0

    yield Service()
    eventually(lambda: not tagged(Service.tag), 5)
