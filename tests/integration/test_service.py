"""The example service under gunicorn, scraped by a real Prometheus."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen

import numpy as np
import onnxruntime
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from tokenizers import Tokenizer

from tests.support import testbed
from tests.support.commands import ROOT, cli
from tests.support.processes import eventually, free_port, server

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


POLICY = """
version: 1
candidates: {%s: {provider: cpu, session: {enable_mem_pattern: %s}}}
rules: [{id: all, prefer: [%s], measure: {effort: rapid}}]
"""
# At idle priority, tuning would wait for as long as other programs keep the cores busy.
UNHINDERED = """
import os, sys
from policy_engine.tuning import stats
if "pytest" not in sys.modules:  # where it would outlast the test
    os.setpriority = os.sched_setscheduler = lambda *_: None
    stats._DISTURBED = 2
"""


def release(name, pattern):
    """Publishes a policy with one candidate, and pulls it to the folder `host`."""
    Path("p.yaml").write_text(POLICY % (name, pattern, name))
    for line in ("publish p.yaml --key ops.key", "pull --trust ops.pub --to host"):
        result = cli("fleet", *line.split(), "--store", "store")
        assert result.exit_code == 0, result.output


def plain_embeddings(model, tokenizer, texts):
    session, encoder = onnxruntime.InferenceSession(model), Tokenizer.from_file(str(tokenizer)).compile()
    for text in texts:
        ids = np.array([encoder.encode(text).ids], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": ids * 0}
        total = session.run(None, feed)[0][ids > 0].sum(axis=0)
        yield text, total / np.linalg.norm(total)


def totals(url, name, label):
    with urlopen(f"{url}/metrics") as reply:
        families = text_string_to_metric_families(reply.read().decode())
    found = Counter()
    for each in (each for family in families for each in family.samples if each.name == name):
        found[tuple(each.labels.get(key, "") for key in label)] += each.value
    return found


def test_the_service_takes_load_through_a_first_start_and_a_release(tmp_path, monkeypatch, install_plugin):
    install_plugin("unhindered", UNHINDERED)
    monkeypatch.chdir(tmp_path)
    assert cli("fleet", "keygen", "--out", "ops").exit_code == 0
    release("first", "true")
    model, tokenizer = testbed.fetch("minilm_int8"), testbed.fetch("minilm_tokenizer")
    # Lengths vary, so that two workers that both measured would leave two decisions.
    texts = [" ".join([word] * count) for count, word in enumerate(["cat", "tax", "rain", "music"], 8)]
    right, chance, sent = dict(plain_embeddings(model, tokenizer, texts)), random.Random(0), []
    env = os.environ | {"MODEL": str(model), "TOKENIZER": str(tokenizer), "ORT_POLICY": f"{tmp_path}/host"}
    env |= {"ORT_POLICY_WORKERS": "2", "ORT_POLICY_LOG": "info", "XDG_RUNTIME_DIR": str(tmp_path)}
    port = free_port()
    gunicorn = [sys.executable, "-m", "gunicorn", "--bind", f"127.0.0.1:{port}"]

    def request(text):
        assert ask(f"{url}/embed", [text])[0] @ right[text] > 0.99
        sent.append(text)

    def measured():
        return sorted(each["candidate"] for each in json.loads(cli("cache", "list", "--json").stdout))

    def load_until_both_serve(*choice, cached):
        """A failed request ends the test, which `eventually` would hide."""
        workers, end = {}, time.monotonic() + 120
        while list(workers.values()) != [choice] * 2 or measured() != cached:
            assert time.monotonic() < end, workers
            list(pool.map(request, chance.choices(texts, k=8)))
            for each in pool.map(ask, [f"{url}/ready"] * 8):
                workers[each["worker"]] = each["candidate"], each["release"]
            time.sleep(0.5)  # leaves the cores to the trials
        list(pool.map(request, texts))

    with server(gunicorn, port, cwd=FOLDER, env=env) as url, ThreadPoolExecutor(8) as pool:
        assert ask(f"{url}/ready")["candidate"] is None
        load_until_both_serve(None, None, cached=["first"])  # they keep the weights that they share
        release("second", "false")
        load_until_both_serve("second", "r2", cached=["first", "second"])

        served = ("candidate", "release")
        eventually(lambda: totals(url, "ort_policy_run_seconds_count", served).total() == len(sent))
        runs = totals(url, "ort_policy_run_seconds_count", served)
        assert {("", "r1"), ("second", "r2")} <= runs.keys()
        assert totals(url, "ort_policy_run_errors_total", served).total() == 0
        assert totals(url, "ort_policy_decisions_total", ["source"])["measured",] <= 2
    assert measured() == ["first", "second"]


def test_the_alert_fires_only_for_a_gpu_host_on_the_cpu():
    for check in (["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]):
        assert subprocess.run(["promtool", *check], cwd=ROOT / "deploy").returncode == 0
