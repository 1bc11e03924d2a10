import pytest

from policy_engine.errors import PolicyEngineWarning
from policy_engine.registry import plugins
from policy_engine.registry.plugins import load_registry
from tests.support.plugin_sources import HANG, HEADER, hook, probe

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


def test_the_registry_is_loaded_once():
    assert load_registry() is load_registry()


def test_the_registry_can_be_limited_to_some_plugins():
    assert list(load_registry(only=["host"]).versions) == ["host"]


def test_one_failing_observer_does_not_stop_the_next(install_plugin):
    install_plugin("first", hook("on_decision", "raise OSError", "decision"))
    install_plugin("second", hook("on_decision", "return decision + 1", "decision"))
    with pytest.warns(PolicyEngineWarning, match="'first' in ort_policy_on_decision"):
        assert load_registry(["first", "second"]).call("ort_policy_on_decision", decision=1) == [
            ("second", 2)
        ]
