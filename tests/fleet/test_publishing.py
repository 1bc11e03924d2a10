import json
import shutil
import stat

import pytest

from policy_engine import FleetError
from policy_engine.fleet.keys import load_signer
from policy_engine.fleet.manifest import bucket
from policy_engine.fleet.publishing import Publisher
from policy_engine.fleet.storage import Storage
from tests.fleet.conftest import policy
from tests.support import cli, write_files


def test_a_key_is_private_and_never_overwritten(fleet, tmp_path):
    before = (tmp_path / "ops.key").read_bytes()
    assert cli("fleet", "keygen", "--out", "ops").exit_code == 2
    assert ((tmp_path / "ops.key").read_bytes(), stat.S_IMODE((tmp_path / "ops.key").stat().st_mode)) == (
        before,
        0o600,
    )


def test_a_policy_with_errors_is_not_published(fleet, tmp_path):
    write_files(tmp_path, {"p.yaml": policy("a").replace("cpu", "cpus")})
    result = fleet.sign("publish", "p.yaml")
    assert (result.exit_code, "unknown-candidate" in result.stderr, (tmp_path / "store").exists()) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize("include", ["parts/a.yaml", "policy.yaml", "../common/a.yaml", "../team/a.yaml"])
def test_includes_are_packed(fleet, tmp_path, include):
    write_files(
        tmp_path / "src",
        {"team/main.yaml": f"version: 1\ninclude: {include}", f"team/{include}": policy("part")},
    )
    assert fleet.sign("publish", "src/team/main.yaml").exit_code == 0
    shutil.rmtree(tmp_path / "src")
    assert fleet.pulled() == "part"


def test_a_built_in_policy_is_published_by_name(fleet):
    assert fleet.sign("publish", "builtin:default").exit_code == 0
    assert fleet.pulled() == "default"


def test_rollbacks_go_back_through_what_was_good(fleet):
    for rule in "abc":
        fleet.publish(rule)
    assert fleet.sign("rollback").exit_code == 0
    fleet.publish("d")
    fleet.publish("e", "--canary", "100%")
    seen = [fleet.pulled()]
    for flags in ((), (), (), ("--to", "R3")):
        assert fleet.sign("rollback", *flags).exit_code == 0
        seen.append(fleet.pulled())
    assert seen == list("edbac")
    assert "no release 'r4'" in fleet.sign("rollback", "--to", "r4").stderr


def test_a_canary_goes_to_its_share_and_its_matches_and_only_widens(fleet):
    fleet.publish("old")
    fleet.publish("new", "--canary", "10%", "--canary-match", "label.board=Rare")
    low, middle, high = (
        next(h for h in map(str, range(99)) if a < bucket(h, "r2") < b)
        for a, b in ((0, 0.1), (0.1, 0.5), (0.5, 1))
    )

    def rules():
        return [fleet.pulled("--host-id", host) for host in (low, middle, high)]

    assert rules() == ["new", "old", "old"]
    assert fleet.pulled("--host-id", high, "--label", "board=rare") == "new"
    assert [fleet.sign("promote", "--canary", share).exit_code for share in ("5%", "50", "50%")] == [1, 2, 0]
    assert rules() == ["new", "new", "old"]
    assert [fleet.sign("promote").exit_code for _ in range(2)] == [0, 1]
    assert rules() == ["new"] * 3


def test_a_key_rotates(fleet, tmp_path):
    fleet.publish("a")
    cli("fleet", "keygen", "--out", "keys/new")
    renew = ["fleet", "renew", "--store", "store", "--key", "keys/new.key"]
    assert [cli(*renew).exit_code, cli(*renew, "--trust", "ops.pub").exit_code] == [1, 0]
    assert fleet.pull().exit_code == 1
    assert fleet.pulled("--trust", "keys") == "a"


def test_a_replayed_manifest_is_never_signed_again(fleet, tmp_path):
    for rule in "abc":
        fleet.publish(rule)
    fleet.pulled()
    shutil.copy(tmp_path / "store/history/1.json", tmp_path / "store/manifest.json")
    assert "older than its history" in fleet.sign("renew").stderr
    fleet.publish("d")
    assert fleet.pulled() == "d"


@pytest.mark.parametrize("kind", ["folder", pytest.param("s3", marks=pytest.mark.external)])
def test_two_publishers_cannot_lose_an_update(fleet, request, kind):
    fleet.store = request.getfixturevalue("s3") if kind == "s3" else "store"
    for rule in "ab":  # the first manifest, then a later one
        late = Publisher(Storage(fleet.store, 20, create=True), load_signer("ops.key"), [], 60)
        fleet.publish(rule)
        with pytest.raises(FleetError, match="another publisher"):
            late.publish({"policy.yaml": policy("late").encode()}, None, ())
        assert fleet.pulled() == rule
    status = cli("fleet", "status", "--store", fleet.store, "--trust", "ops.pub", "--json")
    assert json.loads(status.stdout)["manifest"]["earlier"] == ["r1"]
