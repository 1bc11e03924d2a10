"""The example plugin and the test kit."""

import importlib
import json
import os
import shutil
import subprocess
import sys

import pytest

from policy_engine.testing import check_plugin
from tests.support import ROOT, command, write_files


@pytest.mark.external
def test_the_example_installs_and_serves(tmp_path, write_policy, conv_model, monkeypatch):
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
        ("name='cuda'", "belongs to plugin 'cuda'"),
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
