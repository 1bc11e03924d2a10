"""A host's folder where no symlink can be made, and where an open file cannot be replaced."""

import os

import pytest

from policy_engine import Engine
from policy_engine.live.policies import newest_resolver
from policy_engine.policy.sources import locate, release_of
from tests.support.commands import cli


def refuse(*_):
    raise OSError(22, "A required privilege is not held by the client")


def test_a_folder_goes_from_a_symlink_to_a_file_and_back(fleet, tmp_path, monkeypatch):
    root = tmp_path / "host/policy.yaml"
    fleet.publish("a")
    fleet.pulled()
    engine = Engine(root)
    for number, rule, has_symlinks in ((2, "b", False), (3, "c", False), (4, "d", True)):
        fleet.publish(rule)
        with monkeypatch.context() as patch:
            if not has_symlinks:
                patch.setattr(os, "symlink", refuse)
            assert (fleet.pulled(), root.is_symlink()) == (rule, has_symlinks)
        assert release_of(newest_resolver(engine.resolver).planner.root).startswith(f"r{number}-")


def test_the_file_is_a_policy_and_is_lost_to_no_pull_once_edited(fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "symlink", refuse)
    fleet.publish("a")
    fleet.pulled()
    root = tmp_path / "host/policy.yaml"
    text, target = root.read_bytes(), locate(root)
    assert cli("lint", root).exit_code == 0
    root.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert locate(root) == target != str(root)
    root.write_bytes(text + b"# mine\n")
    assert (fleet.pull().exit_code, fleet.rule(), locate(root)) == (2, "a", str(root))


@pytest.mark.parametrize(("refusals", "rule"), [(2, "b"), (3, "a")])
def test_a_switch_waits_for_a_reader(fleet, monkeypatch, refusals, rule):
    fleet.publish("a")
    fleet.pulled()
    fleet.publish("b")
    replace, left = os.replace, iter(range(refusals))

    def unless_open(source, target):
        if str(target).endswith(os.path.join("host", "policy.yaml")) and next(left, None) is not None:
            raise PermissionError(13, "Access is denied", str(target))
        replace(source, target)

    monkeypatch.setattr(os, "replace", unless_open)
    monkeypatch.setattr("policy_engine.fleet.folder._PAUSES", (0, 0))
    result = fleet.pull()
    assert (fleet.rule(), "Access is denied" in result.stderr) == (rule, rule == "a")
    assert fleet.pulled() == "b"
