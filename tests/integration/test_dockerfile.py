"""The steps of examples/docker/Dockerfile, run in a folder that stands for the image."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support import environments, testbed
from tests.support.commands import ROOT

pytestmark = pytest.mark.external
POLICY = """
version: 1
candidates:
  small: {provider: cpu, transform: int8, accuracy: {min_cosine: 0.9}}
rules: [{id: default, prefer: [small], measure: {effort: rapid, rewrite: false}}]
"""


def build(image, contexts):
    """Return the image's command, and the keywords that run it. Its Python is a new virtual environment."""
    text = (ROOT / "examples/docker/Dockerfile").read_text().replace("\\\n", " ")
    text = re.sub(r"(?<![\w.])/(?=src|app|samples|scratch)", f"{image}/", text)
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORT_POLICY")}
    where = {"cwd": image, "env": env | {"PATH": f"{image}/python/bin:{os.environ['PATH']}"}}
    for step, flags, rest in re.findall(r"^([A-Z]+) +(?:--(\S+) +)?(.*)", text, re.M):
        options = dict(re.findall(r"(\w+)=([^,=]+)(?:,|$)", flags))
        source = contexts[options.get("from")]
        if step == "FROM":
            subprocess.run([sys.executable, "-m", "venv", image / "python"], check=True)
        elif step == "WORKDIR":
            os.mkdir(rest)
            where["cwd"] = rest
        elif step == "COPY":
            for name in rest.split()[:-1]:
                shutil.copy(source / name, where["cwd"])
        elif step == "ENV":
            where["env"].update([rest.split("=")])
        elif step == "RUN":
            if options:
                shutil.copytree(source / options.get("source", ""), options["target"])
            subprocess.run(rest.replace("-o nobody", ""), shell=True, check=True, **where)
            if options:
                shutil.rmtree(options["target"])
        else:
            assert step in ("USER", "CMD")
    return json.loads(rest), where


def test_an_image_that_was_tuned_on_all_cores_serves_its_quantized_model_on_one(tmp_path):
    image, given = tmp_path / "image", tmp_path / "model"
    (given / "samples").mkdir(parents=True)
    shutil.copy(testbed.fetch("minilm"), given / "model.onnx")
    (given / "policy.yaml").write_text(POLICY)
    np.savez(given / "samples/1.npz", **testbed.tokens_of(["A sentence like those that users send."]))
    command, where = build(image, {None: environments.copy_of_source(tmp_path / "source"), "model": given})
    built = {path: path.stat().st_size for path in (image / "app").rglob("*")}

    def serve():
        one_core = {min(os.sched_getaffinity(0))}
        return subprocess.check_output(
            command, preexec_fn=lambda: os.sched_setaffinity(0, one_core), text=True, **where
        )

    assert serve().startswith("model: small (rule default; ")
    assert serve().startswith("model: small (rule default; from the cache)")
    assert {path: path.stat().st_size for path in (image / "app").rglob("*")} == built
    assert not [*image.glob("scratch/**/weights.bin"), *image.glob("samples")]
