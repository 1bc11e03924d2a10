"""A pull removes and overwrites only what it wrote."""

import json
import os

import pytest

from tests.integration.fleet.conftest import policy
from tests.support.commands import write_files


def roll_out(fleet, rules):
    for rule in rules:
        fleet.publish(rule)
        assert fleet.pulled() == rule


def releases(host):
    return sorted(path.parent.name[:2] for path in host.glob("releases/r*/release.json"))


def test_other_files_outlive_old_releases(fleet, tmp_path):
    names = [".next", ".partial", "releases/notes", *(f"releases/v{n}/policy.yaml" for n in range(5))]
    host = write_files(tmp_path / "host", dict.fromkeys(names, "mine"))
    roll_out(fleet, "a")
    [first] = host.glob("releases/r1-*")
    write_files(first, {"notes/why.txt": "mine"})
    for path in host.glob("releases/v*"):
        os.utime(path, (1, 1))
    roll_out(fleet, "bcde")
    assert releases(host) == ["r3", "r4", "r5"]
    assert os.listdir(first) == ["notes"]
    assert {(host / name).read_text() for name in (*names, first / "notes/why.txt")} == {"mine"}


@pytest.mark.parametrize("fault", ["a damaged include", "no list of files", "a damaged list"])
def test_an_old_release_goes_whole(fleet, tmp_path, fault):
    write_files(tmp_path, {"team/base.yaml": policy("a")})
    fleet.publish("", text="version: 1\ninclude: team/base.yaml")
    fleet.pulled()
    [first] = tmp_path.glob("host/releases/r1-*")
    changes = {
        "a damaged include": {"team/base.yaml": "\0"},
        "no list of files": {"release.json": json.dumps({"version": 1, "name": "r1", "sequence": 1})},
        "a damaged list": {"release.json": "{"},
    }
    write_files(first, changes[fault])
    roll_out(fleet, "bcd")
    assert not first.exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("state.json", '{"orders": 17}'),
        ("state.json", '{"version": 1, "sequence": 17}'),
        ("state.json", "[1]"),
        ("state.json", "not JSON"),
        ("policy.yaml", policy("mine")),
        (".lock", "4711"),
    ],
)
def test_a_file_in_the_way_stops_the_pull(fleet, tmp_path, name, text):
    fleet.publish("a")
    host = write_files(tmp_path / "host", {name: text})
    result = fleet.pull("--report-to", "reports")
    assert result.exit_code == 2
    assert f"{name} was not written by `fleet pull`" in " ".join(result.stderr.split())
    assert {path.name: path.read_text() for path in host.iterdir()} == {name: text}


def test_a_link_to_the_users_own_release_is_not_switched(fleet, tmp_path):
    fleet.publish("a")
    host = write_files(tmp_path / "host", {"releases/v1/policy.yaml": policy("mine")})
    (host / "policy.yaml").symlink_to("releases/v1/policy.yaml")
    assert (fleet.pull().exit_code, fleet.rule()) == (2, "mine")


def test_a_damaged_state_is_written_again_and_a_replaced_one_is_not(fleet, tmp_path):
    roll_out(fleet, "a")
    state = tmp_path / "host/state.json"
    state.write_text(state.read_text()[:20])
    roll_out(fleet, "b")
    assert json.loads(state.read_text())["sequence"] == 2
    state.write_text('{"orders": 17}')
    assert (fleet.pull().exit_code, state.read_text()) == (2, '{"orders": 17}')
