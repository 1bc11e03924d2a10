import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from jsonschema import validate

from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.planner import make_plan
from policy_engine.registry.plugins import load_registry
from tests.support.commands import ROOT, cli, write_files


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


def test_the_guide_shows_real_output():
    page = (ROOT / "docs" / "review.md").read_text()
    policy, cases = Path("policy/policy.yaml"), Path("policy/policy.test.yaml")
    ran = []
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if kind == "console":
            line, _, shown = block.partition("\n")
            ran.append(line.split()[2])
            assert re.match(re.escape(shown).replace(r"\.\.\.", ".*"), cli(*line.split()[2:]).output)
            if ran[-1] == "lint":
                policy.write_text(policy.read_text().replace("arm64", "aarch64"))
        elif block.startswith("  - id: boards"):
            shutil.copy(policy, "old.yaml")
            policy.write_text(policy.read_text().replace("  # This rule", f"{block}\n  # This rule"))
        elif block.startswith("  - name:"):
            cases.write_text(cases.read_text() + block)
    assert ran == ["init", "lint", "test", "test", "diff"]


def test_the_references_examples_load(write_policy):
    write_policy("version: 1", "team.yaml")
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "policy.md").read_text(), re.S)
    for block in blocks[:-1]:
        document = yaml.safe_load(block)
        if document.keys() & {"match", "prefer"}:
            document = {"rules": [{"id": "a", "prefer": ["cpu"]} | document]}
        assert cli("lint", write_policy(json.dumps({"version": 1} | document))).exit_code == 0
    assert cli("explain", "--facts", write_policy(blocks[-1], "facts.yaml")).exit_code == 0
