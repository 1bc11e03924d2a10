import subprocess
import sys

import pytest

from policy_engine.cache.crashes import Crashes
from policy_engine.cache.store import Store
from tests.support.releases import COMMITS, CRASH_KEY, copy_of

DIES = f"""
import os, sys
from policy_engine.cache.crashes import Crashes
from policy_engine.cache.store import Store
with Crashes(Store([sys.argv[1]]), {CRASH_KEY!r}).watching("cuda"):
    os._exit(0)
"""


@pytest.fixture
def crashes(tmp_path):
    return Crashes(Store([str(tmp_path)]), CRASH_KEY)


@pytest.fixture
def crashed(crashes, tmp_path):
    subprocess.run([sys.executable, "-c", DIES, tmp_path], check=True)
    return crashes


def test_a_process_that_dies_while_it_opens_counts(crashed):
    assert crashed.standing() == {"cuda": 1}


def test_a_process_that_is_still_opening_does_not_count(crashes):
    with crashes.watching("cuda"):
        assert crashes.standing() == {}


def test_a_good_opening_clears_the_count(crashed):
    crashed.standing()
    with crashed.watching("cuda"):
        pass
    assert crashed.standing() == {}


def test_a_crash_can_be_forgotten(crashed):
    crashed.forget()
    assert crashed.standing() == {}


@pytest.mark.parametrize("commit", COMMITS)
def test_the_crashes_that_a_released_commit_stored_count(crashes, tmp_path, monkeypatch, commit):
    copy_of(commit, "crashes", tmp_path)
    monkeypatch.setattr("time.time", lambda: 1.0)  # the stored crashes are still being waited out
    assert crashes.standing() == {"cuda": 2, "tensorrt fp16": 1}


@pytest.mark.parametrize("commit", COMMITS)
def test_a_released_commits_marker_goes_once_it_is_counted(crashes, tmp_path, commit):
    copy_of(commit, "crashes", tmp_path)
    crashes.standing()
    assert [path.suffix for path in (tmp_path / "ort-policy/crashes").iterdir()] == [".json"]
