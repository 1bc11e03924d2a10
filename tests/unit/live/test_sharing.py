import pytest

from policy_engine.live import sharing
from policy_engine.live.session_list import Listed
from policy_engine.live.sharing import Pool, Reading
from policy_engine.runtime.settings import NO_SPINNING, STOP_SPINNING, THREADS
from policy_engine.types.declarations import Settings
from tests.unit.live.selections import binding, select

OWN = Listed(1, "m", "/m.onnx", "id", "graph", "cores", seconds=1.0)
OTHER = OWN._replace(pid=2, file="two", seconds=2.0)
SPINS = {"session.intra_op.allow_spinning": "1"}


def test_a_process_is_one_worker_however_many_sessions_it_has():
    others = [OTHER, OTHER, OTHER._replace(file="three", path="/copy.onnx")]
    assert sharing.seconds_by_worker(OWN, others) == {"": 1, "two": 4, "three": 2}


@pytest.mark.parametrize("change", [{"graph": "else"}, {"cores": "else"}, {"state": "left_alone"}])
def test_another_model_or_other_cores_or_a_session_left_alone_is_no_worker(change):
    assert sharing.seconds_by_worker(OWN, [OTHER._replace(**change)]) == {"": 1}


@pytest.mark.parametrize(("own", "other", "count"), [("/m", "/m", 2), ("/m", "/n", 1), (None, None, 1)])
def test_a_worker_that_is_still_opening_is_known_by_its_path(own, other, count):
    opening = OTHER._replace(graph="", path=other)
    assert len(sharing.seconds_by_worker(OWN._replace(path=own), [opening])) == count


@pytest.mark.parametrize(
    ("share", "seconds", "runs", "expected"),
    [
        (None, 0.1, 99, False),
        (None, 1, 99, True),
        (None, 1, 1, False),
        (None, 11, 1, True),
        (1, 1, 99, False),
        (1, 3, 99, True),
    ],
)
def test_a_change_takes_time_and_runs_and_more_time_to_undo(share, seconds, runs, expected):
    before, now = Reading(5, 7, {}), Reading(5 + seconds, 7 + runs, {})
    assert sharing.is_conclusive(Pool(2, share), before, now) == expected


def share(cores, *spent, held=None):
    before = Reading(0, 0, {str(worker): 9 for worker in range(len(spent))})
    now = Reading(1, 9, {str(worker): 9 + seconds for worker, seconds in enumerate(spent)})
    return sharing.share_of(cores, Pool(len(spent), held), before, now)


def test_busy_workers_divide_the_cores_and_keep_one_thread_at_least():
    assert [share(8, 1, 1), share(8, 1, 1, 1), share(2, 0.4, 0.4, 0.4, 0.4)] == [4, 2, 1]


def test_calm_workers_or_one_busy_worker_or_one_core_make_no_share():
    assert [share(8, 0.2, 0.2), share(8, 1, 0), share(1, 1, 1)] == [None] * 3


def test_an_idle_master_takes_no_share():
    assert share(8, 1, 1, 0) == 4


def test_a_middling_load_changes_nothing():
    assert (share(8, 0.6, 0.6), share(8, 0.6, 0.6, held=4), share(8, 0.4, 0.4, held=4)) == (None, 4, None)


def test_the_past_of_a_worker_that_was_just_found_is_no_load():
    assert sharing.share_of(8, Pool(2), Reading(0, 0, {"": 0}), Reading(1, 9, {"": 1, "new": 500})) is None


@pytest.mark.parametrize(
    ("pool", "changes"),
    [
        (Pool(), Settings()),
        (Pool(2), Settings(config=NO_SPINNING)),
        (Pool(2, 4), Settings(session={THREADS: 4}, config=NO_SPINNING)),
        (Pool(8, 1), Settings(session={THREADS: 1})),
        (Pool(stops_spinning=True), Settings(config=STOP_SPINNING)),
    ],
)
def test_a_pool_changes_the_callers_session_and_the_engines_alike(pool, changes, policy_of, conv_model):
    assert sharing.changes_as_asked(pool, Settings()) == changes
    assert sharing.changes_in(pool, select(policy_of, conv_model)) == changes
    assert bool(pool.reason) == (changes != Settings())


@pytest.mark.parametrize(
    ("own", "changes"),
    [
        ({"session": {THREADS: 6}}, Settings(config=NO_SPINNING)),
        ({"session": {THREADS: 1}}, Settings()),
        ({"config": SPINS}, Settings(session={THREADS: 4})),
    ],
)
def test_what_the_caller_or_the_policy_set_stays(own, changes, policy_of, conv_model):
    assert sharing.changes_as_asked(Pool(2, 4), Settings(**own)) == changes
    assert sharing.changes_in(Pool(2, 4), select(policy_of, conv_model, overrides=own)) == changes
    assert sharing.changes_in(Pool(2, 4), select(policy_of, conv_model, **own)) == changes


def test_a_share_never_adds_threads_to_a_tuned_choice(policy_of, conv_model):
    selection = select(policy_of, conv_model)
    tuned = selection._replace(spec=selection.spec.adding(session={THREADS: 2}))
    assert sharing.changes_in(Pool(2, 4), tuned) == Settings(config=NO_SPINNING)


def test_a_forced_choice_and_an_accelerator_keep_their_threads(policy_of, conv_model):
    for selection in (
        binding(select(policy_of, conv_model)),
        select(policy_of, conv_model, provider="standin"),
    ):
        assert sharing.changes_in(Pool(2, 4), selection) == Settings()


CROWDED = {"on_cpu": 1.9, "waited": 0.8, "in_runs": 0.3}


def usage(*seconds):
    """Readings a second apart, from what the process did in each second."""
    readings = [sharing.Usage(0, 0, 0, 0)]
    for each in seconds:
        last = readings[-1]
        readings.append(sharing.Usage(last.time + 1, **{key: getattr(last, key) + each[key] for key in each}))
    return readings


def test_a_program_whose_own_threads_wait_between_runs_is_crowded():
    assert sharing.is_crowded(2, usage(CROWDED, CROWDED))


def test_one_crowded_interval_is_not_enough():
    assert not sharing.is_crowded(2, usage(CROWDED))


@pytest.mark.parametrize(
    "change",
    [{"on_cpu": 1.2}, {"waited": 0.02}, {"in_runs": 0.95}],
    ids=["others take the cores", "nothing waits", "it does little but run the model"],
)
def test_a_program_is_not_crowded_where(change):
    assert not sharing.is_crowded(2, usage(CROWDED, CROWDED | change))
