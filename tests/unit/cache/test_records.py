import pytest

from policy_engine import PolicyEngineWarning
from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.records import Rank, Record, Records, read_record
from policy_engine.cache.store import Store, Stored
from policy_engine.types.declarations import Settings
from tests.support.contexts import make_trial

KEY = {"model": "digest", "CPU budget": 4, "input shapes": [{"x": [1]}]}
FIRST = Record(KEY, "m", 100.0, (make_trial("cpu", 1.0, "chosen"),), Rank.REAL)


@pytest.fixture
def records(cache_dir):
    return Records(Store([str(cache_dir)]))


def held(records):
    (record,) = records.near(KEY, any_workload=False)
    return record


def test_a_saved_record_is_read_back_whole(records):
    record = FIRST._replace(
        notes=("a note",),
        warnings=("a warning",),
        confirmed=False,
        fails_on_empty=("gpu",),
        workaround=Settings(session={"enable_mem_reuse": False}),
        workaround_reasons=("a reason",),
        transforms={"fuse": "2"},
        transformed=Artifact("folder", "cpu", {"model.onnx": "1:2"}, {}),
    )
    records.save(record)
    assert held(records) == record


def test_a_field_from_a_later_release_is_ignored():
    assert read_record(Stored("", "", FIRST.to_dict() | {"novelty": 1})) == FIRST


@pytest.mark.parametrize("change", [{"format": 3}, {"rank": "divine"}, {"trials": [{}]}, {"trials": None}])
def test_a_record_that_this_version_cannot_read_is_passed_over(change):
    assert read_record(Stored("", "", FIRST.to_dict() | change)) is None


def test_an_amendment_is_a_later_edition_of_the_same_measurement(records):
    records.save(FIRST)
    records.amend(FIRST, rejected=5.0)
    assert held(records) == FIRST._replace(rejected=5.0, revision=1)


def test_an_amendment_never_overwrites_a_newer_measurement(records):
    newer = FIRST._replace(created=200.0)
    records.save(newer)
    records.amend(FIRST, rejected=5.0)
    assert held(records) == newer


def test_an_amendment_never_overwrites_a_newer_measurement_on_seeded_inputs(records):
    failed = FIRST._replace(trials=(make_trial("cpu", None, "timed_out"),), setbacks=1)
    newer = FIRST._replace(created=200.0, rank=Rank.SEEDED)
    records.save(newer)
    records.amend(failed, rejected=5.0)
    assert held(records) == newer


def test_the_holder_of_an_older_measurement_still_gets_its_amendment(records):
    records.save(FIRST._replace(created=200.0))
    assert records.amend(FIRST, rejected=5.0) == FIRST._replace(rejected=5.0)


def test_two_amendments_of_one_copy_are_both_kept(records):
    records.save(FIRST)
    records.amend(FIRST, rejected=5.0)
    records.amend(FIRST, stops_spinning=True)
    assert held(records) == FIRST._replace(rejected=5.0, stops_spinning=True, revision=2)


def test_a_record_of_other_inputs_does_not_stop_an_amendment(records):
    records.save(FIRST._replace(key=KEY | {"input shapes": [{"x": [2]}]}, created=200.0))
    records.amend(FIRST, rejected=5.0)
    assert held(records).rejected == 5.0


def test_a_record_that_no_folder_takes_is_held_for_this_process(tmp_path):
    (tmp_path / "file").touch()
    folders = [str(tmp_path / "file")]
    with pytest.warns(PolicyEngineWarning, match="cannot write to the cache"):
        Records(Store(folders)).save(FIRST)
    assert held(Records(Store(folders))) == FIRST


def test_a_miss_names_the_part_of_the_key_that_changed(records):
    records.save(FIRST)
    assert records.explain_miss(KEY | {"CPU budget": 2}, "m", False) == "changed: CPU budget (4 to 2)"
