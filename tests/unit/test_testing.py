"""The example plugin and the test kit."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest

from policy_engine.plugin import Rewrite, Transform
from policy_engine.testing import check_plugin, check_transform
from tests.support.commands import ROOT, command, write_files


@pytest.mark.external
def test_the_example_serves_once_installed(tmp_path, write_policy, conv_model, monkeypatch):
    source, site = shutil.copytree(ROOT / "examples" / "plugin", tmp_path / "source"), tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", site, source], check=True)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_battery.py"], cwd=source, check=True)

    dump = write_files(tmp_path / "dump", {"sys/class/power_supply/BAT0/status": "Discharging\n"})
    assert json.loads(command("facts", "--dump", dump, "--json").stdout) == {"power.on_battery": True}
    policy = write_policy(
        "version: 1\nrules: [{id: a, match: {not: {power.on_battery: true}}, prefer: [frugal]}]"
    )
    decision = json.loads(command("tune", conv_model, "--policy", policy, "--json").stdout)
    assert (decision["provider"], decision["source"]) == ("frugal", "measured")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ("name='cuda'", "belongs to plugin 'built-in-providers'"),
        ("name='x', requires={'gpu.vendr': 'a'}", "unknown fact"),
        ("name='x', defaults=lambda _: Settings(options={'typo': 1})", "does not declare"),
        ("name='x', session={'threads': 1}", "unknown session attribute"),
    ],
)
def test_the_kit_finds_an_authors_mistake(tmp_path, monkeypatch, fields, complaint):
    (tmp_path / "mistaken.py").write_text(
        "from policy_engine.plugin import *\n@hookimpl\n"
        f"def ort_policy_providers(): return [Provider(ort_name='X', {fields})]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mistaken", raising=False)
    with pytest.raises(Exception, match=complaint):
        check_plugin(importlib.import_module("mistaken"))


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ("'text', values='mains'", "needs a tuple"),
        ("'text', values=('Mains',)", "lower case"),
        ("'int', values=('1',)", "only text and sets"),
        ("'text', form='('", "not a regular expression"),
        ("'set', values=('ac',), aliases={'ac': 'ac'}", "both as a value and as an alias"),
        ("'text', values=('mains',), aliases={'ac': 'main'}", "which is no value"),
    ],
)
def test_the_kit_checks_a_facts_known_values(tmp_path, monkeypatch, fields, complaint):
    (tmp_path / "misvalued.py").write_text(
        "from policy_engine.plugin import *\n@hookimpl\ndef ort_policy_probes(): return "
        f"[Probe(name='p', facts=[Fact('power.source', {fields})], read=lambda host: {{}})]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "misvalued", raising=False)
    with pytest.raises(AssertionError, match=complaint):
        check_plugin(importlib.import_module("misvalued"))


def test_the_kit_checks_a_transforms_declaration(tmp_path, monkeypatch):
    (tmp_path / "unsampled.py").write_text(
        "from policy_engine.plugin import *\n@hookimpl\ndef ort_policy_transforms(): return "
        "[Transform(name='x', exact=False, calibrates=True, applies=bool, apply=lambda model: None)]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(AssertionError, match="must take a model and samples"):
        check_plugin(importlib.import_module("unsampled"))


def test_the_kit_holds_a_transform_to_its_word(conv_model):
    def swap_activation(model):
        model.graph.node[-1].op_type = "Abs"
        return model

    def rename_output(model):
        model.graph.node[-1].output[0] = model.graph.output[0].name = "z"
        return model

    def check(apply, exact, applies=bool):
        transform = Transform(name="t", exact=exact, applies=applies, apply=apply)
        return check_transform(transform, conv_model, {"x": np.ones((1, 3, 32, 32), np.float32)})

    assert check(swap_activation, exact=False).graph.node[-1].op_type == "Abs"
    assert check(swap_activation, exact=True, applies=lambda info: "Pow" in info.ops) is None
    with pytest.raises(AssertionError, match="t is not exact: output 'y' differs"):
        check(swap_activation, exact=True)
    with pytest.raises(AssertionError, match="other outputs"):
        check(rename_output, exact=False)


@pytest.mark.parametrize(
    ("hook", "complaint"),
    [
        ("def ort_policy_probes()", "ort_policy_probes without @hookimpl"),
        ("def ort_policy_probe()", "ort_policy_probe without @hookimpl"),
        ("def ortpolicy_probes()", "name it ort_policy_probes"),
        ("@hookimpl\ndef ort_policy_probe()", "not a hook"),
        ("def transforms()", "has no hooks"),
    ],
)
def test_the_kit_finds_a_hook_that_is_never_called(tmp_path, monkeypatch, hook, complaint):
    (tmp_path / "unheard.py").write_text(f"from policy_engine.plugin import *\n{hook}: return []")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "unheard", raising=False)
    with pytest.raises(AssertionError, match=complaint):
        check_plugin(importlib.import_module("unheard"))


def change_a_node(model):
    model.graph.node[-1].op_type = "Abs"


def change_a_weight(model):
    weight = model.graph.initializer[0]
    weight.raw_data = bytes(len(weight.raw_data))


def change_and_count_nothing(model, _profiler):
    model.graph[-1].op_type = "Abs"
    return 0


@pytest.mark.parametrize(
    "transform",
    [
        Transform(name="t", exact=True, applies=bool, apply=change_a_node),
        Transform(name="t", exact=False, applies=bool, apply=change_a_weight),
        Rewrite(name="t", applies=bool, apply=change_and_count_nothing),
    ],
)
def test_the_kit_finds_a_change_that_is_not_returned(conv_model, transform):
    with pytest.raises(AssertionError, match="changed its model and"):
        check_transform(transform, conv_model, {"x": np.ones((1, 3, 32, 32), np.float32)})


def change_a_copy(model):
    if not model.graph.node:
        return
    change_a_node(deepcopy(model))


def test_the_kit_finds_a_transform_that_can_never_return_a_model(conv_model):
    forgetful = Transform(name="t", exact=True, applies=bool, apply=change_a_copy)
    with pytest.raises(AssertionError, match="never returns a model"):
        check_transform(forgetful, conv_model, {"x": np.ones((1, 3, 32, 32), np.float32)})


def test_the_kit_passes_a_transform_that_could_have_returned_a_model(conv_model):
    def apply(model):
        return model if any(node.op_type == "Pow" for node in model.graph.node) else None

    choosy = Transform(name="t", exact=True, applies=bool, apply=apply)
    assert check_transform(choosy, conv_model, {"x": np.ones((1, 3, 32, 32), np.float32)}) is None


def test_the_kit_passes_a_transform_that_finds_nothing(conv_model):
    idle = Transform(name="t", exact=True, applies=bool, apply=lambda model: None)
    assert check_transform(idle, conv_model, {"x": np.ones((1, 3, 32, 32), np.float32)}) is None


@pytest.mark.slow
def test_tuning_tells_of_a_change_that_is_not_returned(conv_model, install_plugin):
    source = """
        from policy_engine.plugin import Transform, hookimpl

        def forget(model):
            model.graph.node[-1].op_type = "Abs"

        @hookimpl
        def ort_policy_transforms():
            return [Transform(name="forgetful", exact=True, applies=bool, apply=forget)]
    """
    install_plugin("forgetful", source)
    notes = json.loads(command("tune", conv_model, "--json").stdout)["notes"]
    assert any("forgetful" in note and "changed its model and returned None" in note for note in notes)
