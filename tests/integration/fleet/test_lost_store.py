import shutil
from pathlib import Path

import pytest


@pytest.mark.parametrize("rules", ["a", "abc"])
def test_hosts_follow_a_new_store_and_never_the_old_one_again(fleet, rules):
    for rule in rules:
        fleet.publish(rule)
    fleet.pulled()
    fleet.sign("renew")
    shutil.move("store", "old")
    assert "r1 is stable" in fleet.publish("new").stdout
    assert fleet.pulled() == "new"
    fleet.store = "old"
    assert ("replayed" in fleet.pull().stderr, fleet.rule()) == (True, "new")


def test_a_manifest_without_an_epoch_is_held_to_the_sequences_of_every_store(fleet):
    for rule in "abc":
        fleet.publish(rule)
    fleet.forge(lambda manifest: manifest.pop("epoch"))
    fleet.pulled()
    shutil.move("store", "old")
    fleet.publish("new")
    fleet.pulled()
    fleet.store = "old"
    assert (fleet.pull().exit_code, fleet.rule()) == (1, "new")


def test_a_deleted_manifest_reuses_no_name(fleet):
    fleet.publish("a")
    fleet.pulled()
    Path("store/manifest.json").unlink()
    assert "r3 is stable" in fleet.publish("b").stdout
    assert fleet.pulled() == "b"


def test_a_store_from_a_backup_is_mended_as_the_help_says(fleet):
    fleet.publish("a")
    shutil.copytree("store", "backup")
    fleet.publish("b")
    fleet.pulled()
    fleet.store = "backup"
    assert "renew --min-sequence 3" in fleet.pull().stderr
    fleet.sign("renew", "--min-sequence", 3)
    assert fleet.pulled() == "a"
