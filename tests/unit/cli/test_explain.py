import json

import pytest

from tests.support.commands import cli


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


DESCRIBED = "version: 1\ncandidates: {c: {provider: cpu%s}}\nrules: [{id: a, prefer: [c]%s}]"


def explained(write_policy, *descriptions):
    policy, facts = write_policy(DESCRIBED % descriptions), write_policy("{}", "facts.json")
    return json.loads(cli("explain", "--policy", policy, "--facts", facts, "--json").stdout)


def test_a_description_is_shown(write_policy):
    shown = explained(write_policy, ", description: Lean.", ", description: For all.")
    assert (shown["rules"][0]["description"], shown["descriptions"]) == ("For all.", {"c": "Lean."})


def test_a_description_changes_no_plan(write_policy):
    descriptions = ", description: Lean.", ", description: For all."
    assert explained(write_policy, "", "")["plan"] == explained(write_policy, *descriptions)["plan"]
    bare, described = write_policy(DESCRIBED % ("", ""), "bare.yaml"), write_policy(DESCRIBED % descriptions)
    assert cli("diff", bare, described).exit_code == 0
