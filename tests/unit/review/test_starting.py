"""A new author's path: init, the guide, descriptions and the hooks."""

import json
import re
import shlex
import shutil
import tracemalloc
from pathlib import Path

import pytest
import yaml
from jsonschema import validate

from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.planner import make_plan
from policy_engine.registry.plugins import load_registry
from policy_engine.review.analysis import index
from policy_engine.review.analysis.logic import Logic, space_of
from tests.support.commands import ROOT, cli, write_files
from tests.unit.policy.support import VOCABULARY, load


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_init_writes_a_policy_that_passes_the_commands_that_it_prints():
    commands = re.findall(r"  ort-policy ((?:lint|test) .*)", cli("init", "new/my policy").stdout)
    assert [cli(*shlex.split(each)).exit_code for each in commands] == [0, 0]
    text = Path("new/my policy/policy.yaml").read_text()
    schema = Path("new/my policy", re.match(r"# yaml-language-server: \$schema=(.*)", text)[1])
    validate(yaml.safe_load(text), json.loads(schema.read_text()))


def test_without_labels_it_plans_as_the_default_does(tmp_path):
    cli("init", ".")
    vocabulary = load_registry().vocabulary
    ours, default = (
        load_policy(each, vocabulary) for each in (str(tmp_path / "policy.yaml"), "builtin:default")
    )
    for facts in ({}, {"gpu.vendor": "nvidia", "memory.limit": 2**28}, {"android.api_level": 26}):
        assert make_plan(ours, facts, vocabulary) == make_plan(default, facts, vocabulary)


def test_init_overwrites_nothing(tmp_path):
    write_files(tmp_path, {"p/policy.test.yaml": "mine"})
    assert cli("init", "p").exit_code == cli("init", "p/policy.test.yaml").exit_code == 2
    assert {each.name: each.read_text() for each in Path("p").iterdir()} == {"policy.test.yaml": "mine"}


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


def test_a_description_is_shown_and_changes_no_plan(write_policy):
    text = "version: 1\ncandidates: {c: {provider: cpu%s}}\nrules: [{id: a, prefer: [c]%s}]"
    bare = write_policy(text % ("", ""), "bare.yaml")
    described = write_policy(text % (", description: Lean.", ", description: For all."))
    facts = write_policy("{}", "facts.json")
    old, new = (
        json.loads(cli("explain", "--policy", each, "--facts", facts, "--json").stdout)
        for each in (bare, described)
    )
    assert (new["rules"][0]["description"], new["descriptions"]) == ("For all.", {"c": "Lean."})
    assert old["plan"] == new["plan"]
    assert cli("diff", bare, described).exit_code == 0


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("# a phone\n---\nsoc.vendor: google\nandroid.api_level: 34", 0),
        ('{\n  "label.a": "b"\n}', 0),
        ("%YAML 1.2\n---\nos.name: linux", 0),
        ("version: 1\ncases: []", 0),
        ("soc.vendor: google\nrules: []", 1),
        ("soc.vendor: google\nversion: 1", 1),
        ("verison: 1\nrulez: [", 1),
        ("", 1),
    ],
)
def test_the_lint_hook_passes_over_facts_and_cases_but_no_broken_policy(tmp_path, text, status):
    hook = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())[0]
    write_files(tmp_path, {(name := "policies/sub/a.yaml"): text})
    assert re.search(hook["files"], name)
    assert cli(*hook["entry"].split()[1:], name).exit_code == status


def test_with_the_folder_in_args_the_lint_hook_checks_a_changed_part_within_its_policy(tmp_path):
    whole = "version: 1\ninclude: team.yaml\ncandidates: {c: {provider: cpu}}"
    part = "version: 1\nrules: [{id: a, prefer: [c]}]"
    write_files(tmp_path, {"policies/main.yaml": whole, "policies/team.yaml": part})
    assert cli("lint", "--strict", "policies", "policies/team.yaml").exit_code == 0


def test_the_test_hook_runs_every_case_whatever_changed():
    hook = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())[1]
    assert (hook["always_run"], hook["pass_filenames"]) == (True, False)
    cli("init", "deep/p")
    arguments = [*hook["entry"].split()[1:], *hook["args"]]
    assert cli(*arguments).exit_code == 0
    policy = Path("deep/p/policy.yaml")
    policy.write_text(policy.read_text().replace("prefer: [cpu, auto]", "prefer: [cpu]"))
    assert cli(*arguments).exit_code == 1


def test_the_analysis_takes_memory_in_line_with_the_policy():
    def peak(count):
        rules = "".join(f"- {{id: {n}, match: {{soc.model: sm{n}}}, prefer: [cpu]}}\n" for n in range(count))
        policy = load(f"version: 1\nrules:\n{rules}")
        tracemalloc.start()
        try:
            Logic(policy, VOCABULARY, space_of([policy], VOCABULARY))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4000) < 4.6 * peak(1000)


def test_replayed_masks_give_the_same_findings_as_saved_ones(write_policy, monkeypatch):
    rules = [
        {"id": n, "match": {"soc.model": f"sm{n % 53}", "cpu.cores": {"gte": n % 7}}, "prefer": ["cpu"]}
        for n in range(120)
    ]
    policy = write_policy(json.dumps({"version": 1, "rules": rules}, indent=1))
    saved = cli("lint", policy).stdout
    monkeypatch.setattr(index, "_BYTES_A_FLIP", 1)
    assert cli("lint", policy).stdout == saved
    hidden = [n for n in range(120) if any(earlier % 7 <= n % 7 for earlier in range(n % 53, n, 53))]
    assert re.findall(r"rule (\d+) never wins", saved) == list(map(str, hidden))
