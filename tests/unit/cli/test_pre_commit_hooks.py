import re
from pathlib import Path

import pytest
import yaml

from tests.support.commands import ROOT, cli, write_files


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
def test_the_lint_hook_passes_over_only_what_is_plainly_no_policy(tmp_path, text, status):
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
