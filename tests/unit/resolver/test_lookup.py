"""What a record is worth to a call, as tables."""

import pytest

from policy_engine.cache.digests import digest
from policy_engine.cache.records import Rank, Record
from policy_engine.resolver.lookup import Step, best_record, is_due, known_workaround, may_replace, next_step
from policy_engine.types.declarations import Settings
from policy_engine.types.plan import Candidate, Plan
from policy_engine.types.trial import Trial

GUESSED, SEEDED, REAL = Rank
USE, VERIFY, TUNE = Step.USE, Step.VERIFY, Step.TUNE
DAY = 86400


def key(size=1, expected=None, plan="p"):
    return {"plan": plan, "input shapes": [{"x": [size]}], "expected outputs": expected}


def record(rank, status="chosen", created=0, setbacks=0, **parts):
    trial = Trial(candidate="a", provider="a", status=status)
    return Record(key(**parts), "m", created, (trial,), rank, setbacks=setbacks)


@pytest.mark.parametrize(
    ("held", "rank", "trouble", "step"),
    [
        (record(GUESSED), GUESSED, "", USE),
        (record(GUESSED), SEEDED, "", USE),
        (record(GUESSED), REAL, "", VERIFY),
        (record(SEEDED), REAL, "", VERIFY),
        (record(SEEDED, "wrong_output"), REAL, "", TUNE),
        (record(SEEDED), REAL, "stale", TUNE),
        (record(REAL), REAL, "", USE),
        (record(REAL), REAL, "stale", TUNE),
        (record(REAL), REAL, "damaged", TUNE),
        (record(REAL), SEEDED, "stale", USE),
        (record(REAL), GUESSED, "damaged", VERIFY),
        (record(REAL, setbacks=1), REAL, "", TUNE),
        (record(REAL, setbacks=2), REAL, "", USE),
        (record(REAL, setbacks=1), SEEDED, "", USE),
        (record(REAL, "wrong_output", setbacks=1), SEEDED, "", USE),
        (record(REAL, "timed_out", setbacks=1), SEEDED, "", TUNE),
    ],
)
def test_the_next_step_after_ten_minutes(held, rank, trouble, step):
    due = is_due(held, 600, has_more_to_try=False)
    assert next_step(held, rank, due=due, stale=trouble == "stale", damaged=trouble == "damaged") is step


def test_a_settled_record_never_comes_due():
    assert not is_due(record(REAL), 1000 * DAY, has_more_to_try=False)


def test_a_new_rewrite_makes_a_record_due():
    assert is_due(record(REAL), 0, has_more_to_try=True)


def test_a_gain_that_was_never_confirmed_makes_a_record_due():
    assert is_due(record(REAL)._replace(confirmed=False), 300, has_more_to_try=False)


@pytest.mark.parametrize(("setbacks", "wait"), [(1, 300), (2, 1200), (3, 4800), (1000, DAY)])
def test_a_provisional_record_waits_longer_after_each_setback(setbacks, wait):
    held = record(REAL, created=50, setbacks=setbacks)
    assert not is_due(held, 49 + wait, has_more_to_try=True)
    assert is_due(held, 50 + wait, has_more_to_try=False)


def test_a_rejected_record_comes_due_a_day_after_its_rejection():
    held = record(REAL)._replace(rejected=50)
    assert not is_due(held, 49 + DAY, has_more_to_try=True)
    assert is_due(held, 50 + DAY, has_more_to_try=False)


def test_an_amended_record_replaces_its_earlier_copy():
    amended = record(REAL)._replace(revision=1)
    assert best_record([amended, record(REAL)], key(), any_workload=False) is amended


def test_a_workaround_that_other_inputs_needed_is_known():
    needing = record(SEEDED, size=2)._replace(workaround=Settings(session={"enable_mem_reuse": False}))
    assert known_workaround([record(REAL, created=1), needing], key()) is needing


@pytest.mark.parametrize(
    ("best", "other"),
    [
        (record(SEEDED, size=3, created=2), record(SEEDED, size=2, created=1)),
        (record(REAL, size=2), record(SEEDED, created=1)),
        (record(SEEDED, size=2), record(GUESSED, created=1)),
        (record(GUESSED), record(REAL, "over_limit", created=1, size=2)),
        (record(SEEDED, size=2), record(GUESSED, "skipped", created=1)),
        (record(GUESSED), record(REAL, "wrong_output", created=1, expected="e")),
        (record(REAL, "wrong_output", size=2), record(GUESSED, created=1)),
        (record(REAL, "wrong_output", created=1), record(REAL)),
        (record(GUESSED), record(REAL, plan="other")),
        (None, record(REAL, "over_limit", size=2)),
    ],
)
def test_the_record_for_a_call_that_names_no_inputs(best, other):
    assert best_record(filter(None, [other, best]), key(), any_workload=True) is best


def test_a_call_that_names_its_shapes_gets_no_record_of_others():
    assert best_record([record(REAL, size=2)], key(), any_workload=False) is None


@pytest.mark.parametrize(
    ("new", "held", "replaces"),
    [
        (record(SEEDED), record(REAL), False),
        (record(SEEDED), record(REAL, "wrong_output"), False),
        (record(SEEDED), record(REAL, "crashed"), True),
        (record(REAL, "crashed"), record(SEEDED), True),
        (record(REAL, "timed_out"), record(SEEDED), False),
        (record(REAL), record(SEEDED), True),
        (record(REAL, "wrong_output"), record(SEEDED), True),
        (record(REAL, "unavailable"), record(REAL), True),
        (record(REAL, "timed_out"), record(REAL), False),
        (record(REAL, "over_limit"), record(REAL), False),
    ],
)
def test_what_may_replace_a_record(new, held, replaces):
    assert may_replace(new, held) == replaces


def test_a_plan_that_uses_no_newer_key_keeps_its_hash_of_format_1():
    assert digest(Plan("a", (Candidate("cpu", "cpu"),)).work()) == "4edc0f467e91601ac1553770b6e2f09d"
