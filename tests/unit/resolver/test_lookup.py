"""What a record is worth to a call, as tables."""

import pytest

from policy_engine.cache.digests import digest
from policy_engine.cache.records import Rank, Record
from policy_engine.resolver.lookup import Step, best_record, may_replace, next_step
from policy_engine.types.plan import Candidate, Plan
from policy_engine.types.trial import Trial

GUESSED, SEEDED, REAL = Rank
USE, CHECK, MEASURE = Step


def key(size=1, expected=None, plan="p"):
    return {"plan": plan, "input shapes": [{"x": [size]}], "expected outputs": expected}


def record(rank, status="chosen", created=0, setbacks=0, **parts):
    trial = Trial(candidate="a", provider="a", status=status)
    return Record(key(**parts), "m", created, (trial,), rank, setbacks=setbacks)


@pytest.mark.parametrize(
    ("held", "rank", "trouble", "step"),
    [
        (None, GUESSED, "", MEASURE),
        (record(GUESSED), GUESSED, "", USE),
        (record(GUESSED), SEEDED, "", USE),
        (record(GUESSED), REAL, "", CHECK),
        (record(SEEDED), REAL, "", CHECK),
        (record(SEEDED, "wrong_output"), REAL, "", MEASURE),
        (record(SEEDED), REAL, "stale", MEASURE),
        (record(REAL), REAL, "", USE),
        (record(REAL), REAL, "stale", MEASURE),
        (record(REAL), REAL, "damaged", MEASURE),
        (record(REAL), SEEDED, "stale", USE),
        (record(REAL), GUESSED, "damaged", CHECK),
        (record(REAL, setbacks=1), REAL, "", MEASURE),
        (record(REAL, setbacks=2), REAL, "", USE),
        (record(REAL, setbacks=1), SEEDED, "", USE),
        (record(REAL, "wrong_output", setbacks=1), SEEDED, "", USE),
        (record(REAL, "timed_out", setbacks=1), SEEDED, "", MEASURE),
    ],
)
def test_the_next_step_after_ten_minutes(held, rank, trouble, step):
    assert next_step(held, rank, 600, stale=trouble == "stale", damaged=trouble == "damaged") is step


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
