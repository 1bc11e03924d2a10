from tests.support import run_python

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
samples = [each for family in multiprocess.MultiProcessCollector(None).collect() for each in family.samples]
print(json.dumps({each.name: [each.value, each.labels] for each in samples}))
"""


def test_workers_add_up_and_a_gpu_host_is_known_without_its_driver(
    conv_model, policy_of, tmp_path, monkeypatch
):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    samples = run_python(WORKERS, conv_model, policy_of(["cuda"]))
    chosen = {"model": 'a"b', "candidate": "cpu", "provider": "cpu", "source": "fallback", "gpu_host": "true"}
    assert samples["ort_policy_chosen"] == [1, chosen]
    assert samples["ort_policy_trial_failures_total"] == [
        2,
        {"model": 'a"b', "provider": "cuda", "status": "unavailable"},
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
[chosen] = (each for each in families if each.name.endswith("chosen"))
print(json.dumps({each.labels["candidate"]: each.value for each in chosen.samples}))
"""


def test_a_workers_failover_replaces_its_parents_choice(conv_model, policy_of, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    policy = policy_of(["standin", "cpu"], measure=False)
    assert run_python(FAILOVER, conv_model, policy) == {"standin": 0, "cpu": 1}
