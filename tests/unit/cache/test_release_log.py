import pytest

from policy_engine.cache.release_log import ReleaseLog, spared_decisions
from policy_engine.cache.store import Store
from policy_engine.cache.traffic_stats import TrafficStats
from policy_engine.fleet.reports import host_hash
from tests.support.releases import COMMITS, SECOND, copy_of

RELEASE = "r1-a701c84c5ebd"


@pytest.fixture
def store(tmp_path):
    return Store([str(tmp_path)])


def log_of(store, host="steady"):
    return ReleaseLog(store, RELEASE, host and host_hash(host))


def note(log, status="passed", by_service=True, source="model.onnx", decision_file=None):
    log.note({"model": "model", "status": status, "by_service": by_service}, source, decision_file)


def statuses(log):
    return [outcome["status"] for outcome in log.outcomes()]


def test_an_outcome_is_written_once(store, tmp_path):
    note(log_of(store))
    assert len(list(tmp_path.rglob("*.json"))) == 1


def test_a_host_reads_none_of_anothers_outcomes(store):
    note(log_of(store, "early"))
    assert statuses(log_of(store)) == []


def test_an_outcome_of_no_host_counts_for_every_host(store):
    note(log_of(store, None))
    assert statuses(log_of(store)) == ["passed"]


def test_a_rehearsal_does_not_replace_a_services_outcome(store):
    note(log_of(store), "failed")
    note(log_of(store), "passed", by_service=False)
    assert statuses(log_of(store)) == ["failed"]


def test_of_two_models_with_one_name_the_worse_is_told(store):
    note(log_of(store), "fallback", source="a/model.onnx")
    note(log_of(store), "passed", source="b/model.onnx")
    assert statuses(log_of(store)) == ["fallback"]


def test_a_noted_decision_is_spared(store):
    note(log_of(store), decision_file="decisions/a.json")
    assert list(spared_decisions(store, store.writable_root())) == ["decisions/a.json"]


def test_traffic_adds_up(store):
    for _ in range(2):
        log_of(store).count(TrafficStats("model", "id", 3, 1, {}))
    assert log_of(store).traffic() == [TrafficStats("model", "id", 6, 2, {})]


@pytest.mark.parametrize("commit", COMMITS)
def test_a_released_commits_outcome_is_read(store, tmp_path, commit):
    copy_of(commit, "fleet/cache", tmp_path)
    assert statuses(log_of(store)) == ["passed"]


@pytest.mark.parametrize("commit", COMMITS)
def test_a_new_outcome_replaces_a_released_commits(store, tmp_path, commit):
    copy_of(commit, "fleet/cache", tmp_path)
    note(log_of(store), "fallback")
    assert statuses(log_of(store)) == ["fallback"]


@pytest.mark.parametrize("commit", COMMITS)
def test_a_released_commits_decisions_are_spared(store, tmp_path, commit):
    copy_of(commit, "fleet/cache", tmp_path)
    spared = list(spared_decisions(store, store.writable_root()))
    assert [name.partition("/")[0] for name in spared] == ["decisions"] * 2


def test_a_released_commits_traffic_is_read(store, tmp_path):
    copy_of(SECOND, "fleet/cache", tmp_path)
    assert [stats.runs for stats in log_of(store).traffic()] == [31]


def test_a_released_commits_copy_of_an_outcome_counts_for_no_other_host(store, tmp_path):
    copy_of(SECOND, "fleet/cache", tmp_path)
    assert statuses(log_of(store, "new")) == []


def test_traffic_keeps_the_fields_that_a_service_on_an_earlier_version_reads(store, tmp_path):
    stats = TrafficStats("model", "id", 1, 0, {"9": [1, 0.0]}, {"9": {"40": 1}})
    assert [log_of(store).count(stats) for _ in range(2)] == [True, True]
    assert log_of(store).traffic() == [stats.plus(stats)]
    [stored] = store.read_folder(f"releases/{RELEASE}/{host_hash('steady')}")
    assert set(stored.content["traffic"]) == {"model", "model_id", "runs", "errors", "timed"}
