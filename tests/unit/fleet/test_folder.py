import json

import pytest

from policy_engine import FleetError
from policy_engine.cache.traffic_stats import TrafficStats
from policy_engine.fleet.folder import Folder, Window
from tests.support.releases import COMMITS, SECOND, copy_of, is_within


def state_in(path):
    folder = Folder(str(path))
    with folder.locked(1):
        return folder.state


def remember(path, **changes):
    folder = Folder(str(path))
    with folder.locked(1):
        folder.remember(**changes)


def edit_state(path, **changes):
    file = path / "state.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def host(tmp_path):
    return copy_of(SECOND, "fleet/early", tmp_path / "host")


@pytest.mark.parametrize("commit", COMMITS)
def test_a_released_commits_state_is_kept_whole(tmp_path, commit):
    file = copy_of(commit, "fleet/early", tmp_path) / "state.json"
    stored = json.loads(file.read_text())
    remember(tmp_path, cause="new")
    written = json.loads(file.read_text())
    assert is_within(stored | {"cause": "new"}, written)


def test_the_output_that_an_earlier_release_kept_of_a_health_check_is_dropped(host):
    cause = "--health exited with 1: postgres://svc:example-password@db"
    remember(host, cause=cause, unhealthy={"r2-0": cause})
    state = state_in(host)
    assert {state.cause, *state.unhealthy.values()} == {"--health exited with 1"}


def test_a_window_reads_back_as_it_was_written(host):
    window = Window(("r3", "r2-0"), [TrafficStats("model", "id", 3, 1, {"9": [2, -4.5]})])
    remember(host, window=window)
    assert state_in(host).window == window


def test_a_damaged_state_keeps_the_sequence_of_the_release_in_force(host):
    edit_state(host, sequence="many")
    assert state_in(host).sequence == 2


def test_a_newer_state_asks_for_an_upgrade(host):
    edit_state(host, version=2)
    with pytest.raises(FleetError, match="newer format 2"):
        state_in(host)
