"""The example service under gunicorn, scraped by a real Prometheus."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen

import numpy as np
import pytest
import yaml

from tests import testbed
from tests.processes import eventually, free_port, server
from tests.support import ROOT

pytestmark = pytest.mark.external
FOLDER = ROOT / "examples" / "service"


def ask(url, body=None):
    with urlopen(
        Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    ) as reply:
        return json.load(reply)


def environment(container, tmp_path):
    """The manifest's variables, with its volumes under a temporary folder."""
    variables = {each["name"]: each["value"].replace("/", f"{tmp_path}/", 1) for each in container["env"]}
    variables["ORT_POLICY_CACHE_DIR"] = variables["ORT_POLICY_CACHE_DIR"].replace(":", f":{tmp_path}")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | variables | {"PATH": path, "XDG_RUNTIME_DIR": str(tmp_path)}


def test_the_service_starts_as_its_manifest_says_answers_and_is_scraped(tmp_path):
    pod = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))[1]["spec"]["template"][
        "spec"
    ]
    [tune], [serve] = pod["initContainers"], pod["containers"]
    (tmp_path / "models").mkdir()
    shutil.copy(testbed.fetch("minilm_int8"), tmp_path / "models/model.onnx")
    shutil.copy(testbed.fetch("minilm_tokenizer"), tmp_path / "models/tokenizer.json")
    subprocess.run(tune["command"], cwd=FOLDER, env=environment(tune, tmp_path), check=True)

    port, scraper = free_port(), free_port()
    job = {
        "job_name": "embed",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
    }
    (tmp_path / "p.yml").write_text(
        json.dumps({"scrape_configs": [job], "rule_files": [f"{ROOT}/deploy/alerts.yml"]})
    )
    prometheus = [
        "prometheus",
        "--config.file=p.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{scraper}",
    ]
    gunicorn = [*serve["command"][:-1], f"127.0.0.1:{port}"]
    with (
        server(gunicorn, port, cwd=FOLDER, env=environment(serve, tmp_path)) as url,
        server(prometheus, scraper, cwd=tmp_path) as queries,
        ThreadPoolExecutor(8) as pool,
    ):
        cat, kitten, tax = np.array(ask(f"{url}/embed", ["a cat sleeps", "the kitten naps", "taxes are due"]))
        assert cat @ kitten > cat @ tax + 0.3
        assert len(ask(f"{url}/embed", ["half \ud83d"])) == 1
        eventually(lambda: len({each["worker"] for each in pool.map(ask, [f"{url}/ready"] * 32)}) == 2)
        query = quote('ort_policy_chosen{source="cache"} == 1 and on (model) ort_policy_fallbacks_total == 0')
        [series] = eventually(lambda: ask(f"{queries}/api/v1/query?query={query}")["data"]["result"])
        assert series["metric"]["provider"] == ask(f"{url}/ready")["provider"]


def test_the_alert_fires_only_for_a_gpu_host_on_the_cpu():
    for check in (["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]):
        assert subprocess.run(["promtool", *check], cwd=ROOT / "deploy").returncode == 0
