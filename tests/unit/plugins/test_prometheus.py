import json

from policy_engine import Engine
from tests.support import models
from tests.support.commands import cli, run_python

WORKERS = """
import json, os, sys, warnings
from policy_engine import Engine
warnings.simplefilter("ignore")
for _ in range(2):
    if not os.fork():
        Engine(sys.argv[2]).decide(sys.argv[1], name='a"b')
        os._exit(0)
    os.wait()
from prometheus_client import multiprocess
samples = [row for family in multiprocess.MultiProcessCollector(None).collect() for row in family.samples]
print(json.dumps({row.name: [row.value, row.labels] for row in samples}))
"""


def test_the_fallbacks_of_workers_on_a_gpu_host_without_its_driver_add_up(
    conv_model, policy_of, tmp_path, monkeypatch
):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    samples = run_python(WORKERS, conv_model, policy_of(["cuda"]))
    model = {"model": 'a"b'}
    chosen = {**model, "candidate": "cpu", "provider": "cpu", "source": "fallback", "gpu_host": "true"}
    assert samples["ort_policy_chosen"] == [1, chosen]
    assert samples["ort_policy_trial_failures_total"] == [
        2,
        {**model, "provider": "cuda", "status": "unavailable"},
    ]
    for name in ("fallbacks_total", "decisions_total", "decision_seconds_count"):
        assert samples[f"ort_policy_{name}"][0] == 2


FAILOVER = """
import json, os, sys, warnings
from policy_engine import Engine
from prometheus_client import multiprocess
warnings.simplefilter("ignore")
decision = Engine(sys.argv[2]).decide(sys.argv[1])
if not os.fork():
    os.environ["STANDIN_SERVING"] = "raise"
    decision.create_session()
    os._exit(0)
os.wait()
families = multiprocess.MultiProcessCollector(None).collect()
[chosen] = (family for family in families if family.name.endswith("chosen"))
print(json.dumps({row.labels["candidate"]: row.value for row in chosen.samples}))
"""


def test_a_workers_failover_replaces_its_parents_choice(conv_model, policy_of, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    policy = policy_of(["standin", "cpu"], measure=False)
    assert run_python(FAILOVER, conv_model, policy) == {"standin": 0, "cpu": 1}


NAMESAKES = """
import gc, json, sys
from prometheus_client import REGISTRY
from policy_engine import Engine
from tests.support.processes import eventually
def chosen():
    [family] = (family for family in REGISTRY.collect() if family.name == "ort_policy_model_choice")
    return {row.labels["model_id"]: row.value for row in family.samples}
engine = Engine(sys.argv[1])
dropped = engine.decide(sys.argv[2]).model_id
gc.collect()
seen = [chosen()]
first, second = (engine.create_session(path) for path in sys.argv[3:])
ids = [dropped, first.decision.model_id, second.decision.model_id]
seen.append(chosen())
del first, second
eventually(lambda: not chosen()[ids[1]], 10)
print(json.dumps([[values.get(model_id) for model_id in ids] for values in (*seen, chosen())]))
"""


def namesakes(folder, count):
    for layers in range(1, count + 1):
        (folder / str(layers)).mkdir()
        yield models.dense(folder / str(layers) / "model.onnx", layers)


def test_models_of_one_name_are_chosen_side_by_side_until_one_is_replaced(policy_of, tmp_path):
    seen = run_python(NAMESAKES, policy_of(["cpu"], measure=False), *namesakes(tmp_path, 3))
    assert seen == [[1, None, None], [0, 1, 1], [0, 0, 1]]


def test_the_cache_lists_models_of_one_name_by_their_ids(policy_of, tmp_path):
    engine = Engine(policy_of(["cpu"]), workers=1024)
    ids = {engine.decide(path).to_dict()["model_id"] for path in namesakes(tmp_path, 2)}
    entries = json.loads(cli("cache", "list", "--json").stdout)
    assert {(entry["model"], entry["model_id"]) for entry in entries} == {
        ("model", model_id) for model_id in ids
    }
    assert [len(model_id) for model_id in ids if model_id in cli("cache", "list").stdout] == [8, 8]


TRAFFIC = """
import contextlib, json, os, sys
import numpy as np
from prometheus_client import multiprocess
from policy_engine import Engine, InferenceSession
session = InferenceSession(sys.argv[1], engine=Engine(sys.argv[2]))
for _ in range(2):
    if not os.fork():
        for width in (256, 256, 256, 1):
            with contextlib.suppress(Exception):
                session.run(None, {"x": np.ones((1, width), np.float32)})
        session.tune()  # reports the runs so far
        os._exit(0)
    os.wait()
samples = [row for family in multiprocess.MultiProcessCollector(None).collect() for row in family.samples]
print(json.dumps([session.decision.model_id, {row.name: [row.value, row.labels] for row in samples}]))
"""


def test_the_traffic_of_workers_adds_up(policy_of, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    model_id, samples = run_python(TRAFFIC, *namesakes(tmp_path, 1), policy_of(["cpu"], measure=False))
    labels = {"model": "model", "model_id": model_id, "candidate": "cpu", "release": ""}
    assert samples["ort_policy_run_seconds_count"] == [6, labels]
    assert samples["ort_policy_run_errors_total"] == [2, labels]
