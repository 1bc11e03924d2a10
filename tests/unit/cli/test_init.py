import json
import re
import shlex
from pathlib import Path

import pytest
import yaml
from jsonschema import validate

from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.planner import make_plan
from policy_engine.registry.plugins import load_registry
from tests.support.commands import cli, write_files


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_init_writes_a_policy_that_passes_the_commands_that_it_prints():
    commands = re.findall(r"  ort-policy ((?:lint|test) .*)", cli("init", "new/my policy").stdout)
    assert [cli(*shlex.split(command)).exit_code for command in commands] == [0, 0]
    text = Path("new/my policy/policy.yaml").read_text()
    schema = Path("new/my policy", re.match(r"# yaml-language-server: \$schema=(.*)", text)[1])
    validate(yaml.safe_load(text), json.loads(schema.read_text()))


def test_without_labels_it_plans_as_the_default_does(tmp_path):
    cli("init", ".")
    vocabulary = load_registry().vocabulary
    ours, default = (
        load_policy(root, vocabulary) for root in (str(tmp_path / "policy.yaml"), "builtin:default")
    )
    for facts in ({}, {"gpu.vendor": "nvidia", "memory.limit": 2**28}, {"android.api_level": 26}):
        assert make_plan(ours, facts, vocabulary) == make_plan(default, facts, vocabulary)


def test_init_overwrites_nothing(tmp_path):
    write_files(tmp_path, {"p/policy.test.yaml": "mine"})
    assert cli("init", "p").exit_code == cli("init", "p/policy.test.yaml").exit_code == 2
    assert {path.name: path.read_text() for path in Path("p").iterdir()} == {"policy.test.yaml": "mine"}
