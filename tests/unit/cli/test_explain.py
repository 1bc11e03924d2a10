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


def explain_on_api_25(write_policy, policy, *arguments):
    phone = write_policy('{"android.api_level": 25, "os.name": "android"}', "phone.json")
    return cli("explain", "--policy", policy, "--facts", phone, *arguments).stdout


@pytest.mark.parametrize("prefer", ["[cpu]", "[nnapi, cpu]"])
def test_a_deny_is_shown_once_whether_or_not_the_rule_prefers_its_provider(write_policy, prefer):
    policy = write_policy(f"version: 1\nrules: [{{id: a, prefer: {prefer}}}]")
    assert explain_on_api_25(write_policy, policy).count("NNAPI is listed and never runs anything") == 1


def test_the_json_has_every_denied_provider(write_policy):
    assert list(json.loads(explain_on_api_25(write_policy, "builtin:android", "--json"))["denied"]) == [
        "nnapi"
    ]
