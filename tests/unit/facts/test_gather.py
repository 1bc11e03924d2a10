import subprocess
import sys
import threading

import pytest

from policy_engine.errors import PolicyEngineWarning
from policy_engine.facts import gather
from policy_engine.facts.gather import gather_facts
from policy_engine.facts.hosts import LocalHost
from policy_engine.registry.plugins import load_registry
from tests.support.plugin_sources import HANG, probe


def test_another_plugins_fact_comes_before_a_built_in_one(install_plugin):
    install_plugin("zeta", probe("{'cpu.count': 999}", "Fact('cpu.count', 'int')"))
    assert gather_facts(load_registry(), LocalHost()).facts["cpu.count"] == 999


@pytest.mark.parametrize(
    "reading", ["1 / 0", "sys.exit()", "[]", "{'acme.other': 1}", "{'acme.size': 'big'}"]
)
def test_a_failed_probe_costs_only_its_own_facts(reading, install_plugin):
    install_plugin("acme", probe(reading))
    with pytest.warns(PolicyEngineWarning, match="probe 'acme'"):
        facts, failed = gather_facts(load_registry(), LocalHost())
    assert failed == ("acme",)
    assert "cpu.usable" in facts
    assert not any(name.startswith("acme.") for name in facts)


def test_a_hanging_probe_is_abandoned(install_plugin, monkeypatch):
    monkeypatch.setattr(gather, "PROBE_TIME_LIMIT", 0.1)
    install_plugin("acme", probe(HANG))
    with pytest.warns(PolicyEngineWarning, match="did not finish"):
        assert gather_facts(load_registry(only=["acme"]), LocalHost()) == ({}, ("acme",))


def test_at_a_thread_limit_probes_run_in_the_calling_thread(install_plugin, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    install_plugin("acme", probe("{'acme.size': threading.get_ident()}"))
    install_plugin("quitter", probe("sys.exit()").replace("'acme'", "'quitter'"))
    monkeypatch.setattr("_thread.start_new_thread", refuse)
    with pytest.warns(PolicyEngineWarning, match="probe 'quitter' raised SystemExit"):
        facts, failed = gather_facts(load_registry(), LocalHost())
    assert (facts["acme.size"], failed) == (threading.get_ident(), ("quitter",))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems are probed with commands")
def test_probing_does_nothing_slow():
    script = """
import sys
sys.addaudithook(lambda event, _: event in ("subprocess.Popen", "os.fork", "os.system") and print(event))
import onnxruntime
before = set(sys.modules)
from policy_engine.facts import gather, hosts
from policy_engine.registry import plugins
assert not gather.gather_facts(plugins.load_registry(), hosts.LocalHost()).failed
heavy = {"yaml", "onnx", "loguru", "subprocess", "rich", "policy_engine.policy.types"}
print(sorted(heavy & set(sys.modules) - before))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
