import subprocess
import sys
import threading
from importlib import metadata

import pytest

from policy_engine.errors import PolicyEngineWarning
from policy_engine.facts import gather
from policy_engine.facts.gather import gather_facts
from policy_engine.facts.hosts import LocalHost
from policy_engine.registry import installed, plugins
from policy_engine.registry.plugins import load_registry

HEADER = "import sys, threading\nfrom policy_engine.plugin import *\n"
HANG = "threading.Event().wait()"


def hook(name, body, arguments=""):
    return f"{HEADER}@hookimpl\ndef ort_policy_{name}({arguments}):\n    {body}\n"


def probe(reading, fact="Fact('acme.size', 'int')"):
    return hook("probes", f"return [Probe(name='acme', facts=[{fact}], read=lambda host: {reading})]")


BROKEN = {
    "import error": ("import acme_is_not_there", "ModuleNotFoundError"),
    "exit": (HEADER + "sys.exit(0)", "SystemExit"),
    "raises": (hook("probes", "raise KeyError(1)"), "ort_policy_probes raised KeyError"),
    "signature": (hook("probes", "return []", "surprise"), "ort_policy_probes.*surprise"),
    "misspelt hook": (hook("probe", "return []"), "ort_policy_probe, which is not a hook"),
    "no return": (hook("providers", "pass"), "ort_policy_providers returned NoneType"),
    "wrong item": (hook("providers", "return ['npu']"), "str in place of a Provider"),
    "provider clash": (hook("providers", "return [Provider(name='cpu', ort_name='X')]"), "belongs to"),
    "fact clash": (probe("{}", "Fact('cpu.count', 'text')"), "already int"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_plugin_costs_only_itself(fault, install_plugin):
    source, message = BROKEN[fault]
    sound = load_registry()
    install_plugin("acme", source)
    with pytest.warns(PolicyEngineWarning, match=f"plugin 'acme'.*{message}"):
        loaded = load_registry()
    assert list(map(list, loaded.vocabulary)) == list(map(list, sound.vocabulary))
    assert len(loaded.problems) == 1


@pytest.mark.parametrize("source", [HEADER + HANG, hook("probes", HANG)], ids=["import", "hook"])
def test_a_hanging_plugin_is_abandoned(source, install_plugin, monkeypatch):
    monkeypatch.setattr(plugins, "PLUGIN_TIME_LIMIT", 0.2)
    name = f"stuck{len(source)}"  # an abandoned import holds its module's lock for good
    install_plugin(name, source)
    with pytest.warns(PolicyEngineWarning, match=f"'{name}'.*did not finish"):
        assert load_registry(only=[name]).probes == ()


def test_the_registry_is_remembered_and_can_be_limited():
    assert load_registry() is load_registry()
    assert list(load_registry(only=["host"]).versions) == ["host"]


def test_one_failing_observer_does_not_stop_the_next(install_plugin):
    install_plugin("first", hook("on_decision", "raise OSError", "decision"))
    install_plugin("second", hook("on_decision", "return decision + 1", "decision"))
    with pytest.warns(PolicyEngineWarning, match="'first' in ort_policy_on_decision"):
        assert load_registry(["first", "second"]).call("ort_policy_on_decision", decision=1) == [
            ("second", 2)
        ]


def test_another_plugins_fact_comes_before_a_built_in_one(install_plugin):
    install_plugin("zeta", probe("{'cpu.count': 999}", "Fact('cpu.count', 'int')"))
    assert gather_facts(load_registry(), LocalHost()).facts["cpu.count"] == 999


@pytest.mark.parametrize(
    "reading", ["1 / 0", "sys.exit()", "[]", "{'acme.other': 1}", "{'acme.size': 'big'}"]
)
def test_a_failed_probe_is_named_and_the_others_still_count(reading, install_plugin):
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


def test_at_a_thread_limit_plugins_and_probes_run_in_the_calling_thread(install_plugin, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    install_plugin("acme", probe("{'acme.size': threading.get_ident()}"))
    install_plugin("quitter", probe("sys.exit()").replace("'acme'", "'quitter'"))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.warns(PolicyEngineWarning, match="probe 'quitter' raised SystemExit"):
        facts, failed = gather_facts(load_registry(), LocalHost())
    assert (facts["acme.size"], failed) == (threading.get_ident(), ("quitter",))


@pytest.mark.parametrize("damage", [b"[console_scripts]\nno value\n", b"\xff\xfe"])
def test_a_damaged_distribution_hides_no_plugin(damage, tmp_path, monkeypatch):
    sound = installed.all_entry_points()
    (tmp_path / "other-1.dist-info").mkdir()
    (tmp_path / "other-1.dist-info" / "entry_points.txt").write_bytes(damage)
    monkeypatch.syspath_prepend(tmp_path)
    assert installed.all_entry_points() == sound != []


def test_a_version_is_found_by_any_spelling():
    assert installed.distributions()["Nvidia_ML.py"] == metadata.version("nvidia-ml-py")
    assert "acme-is-not-there" not in installed.distributions()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems are probed with commands")
def test_probing_imports_nothing_heavy_and_starts_no_process():
    script = """
import sys
sys.addaudithook(lambda event, _: event in ("subprocess.Popen", "os.fork", "os.system") and print(event))
import onnxruntime
before = set(sys.modules)
from policy_engine.facts import gather, hosts
from policy_engine.registry import plugins
assert not gather.gather_facts(plugins.load_registry(), hosts.LocalHost()).failed
heavy = {"yaml", "onnx", "loguru", "subprocess", "rich"}
print(sorted(heavy & set(sys.modules) - before))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
