from collections import Counter

import pytest

from policy_engine.cache.records import Rank, Record
from policy_engine.live.traffic import (
    LEAST_RUNS,
    Run,
    covers,
    even_sample,
    is_enough,
    is_unfinished,
    slowdown,
)
from tests.support.contexts import make_trial

KEY = {"input shapes": [{"x": [10, 9], "y": [10]}, {"x": [20, 9], "y": [20]}], "expected outputs": None}
RECORD = Record(KEY, "m", 0, (make_trial("cpu", 1.0, "chosen"),), Rank.REAL)
BEFORE = [Run(100, 1.0)] * 3 + [Run(1000, 5.0)] * 3


def test_the_slowdown_compares_runs_of_like_size():
    assert slowdown(BEFORE, [Run(1000, 10.0)] * LEAST_RUNS) == pytest.approx(2)


def test_a_slightly_larger_feed_is_no_slowdown():
    assert slowdown(BEFORE, [Run(110, 1.1)] * LEAST_RUNS) == pytest.approx(1)


def test_a_few_stalls_are_no_slowdown():
    assert slowdown(BEFORE, [Run(100, 1.0)] * LEAST_RUNS + [Run(100, 99.0)] * 5) == pytest.approx(1)


def test_empty_feeds_can_be_compared():
    assert slowdown([Run(0, 1.0)] * 3, [Run(0, 3.0)] * LEAST_RUNS) == pytest.approx(3)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (BEFORE, [Run(100, 9.0)] * (LEAST_RUNS - 1)),
        (BEFORE, [Run(10**6, 9.0)] * LEAST_RUNS),
        (BEFORE[:2], [Run(100, 9.0)] * LEAST_RUNS),
    ],
)
def test_too_few_comparable_runs_say_nothing(before, after):
    assert slowdown(before, after) is None


@pytest.mark.parametrize(("size", "is_covered"), [(49, False), (50, True), (400, True), (401, False)])
def test_a_record_covers_sizes_within_twice_those_measured(size, is_covered):
    assert covers(RECORD, [size]) == is_covered


@pytest.mark.parametrize(("sizes", "is_covered"), [([100, 9999], True), ([100, 9999, 9999], False)])
def test_a_record_has_to_cover_half_of_the_traffic(sizes, is_covered):
    assert covers(RECORD, sizes) == is_covered


@pytest.mark.parametrize(
    ("statuses", "unfinished"), [(["skipped"], True), (["skipped", "chosen"], False), (["failed"], False)]
)
def test_a_record_is_unfinished_if_it_skipped_a_candidate_and_has_no_winner(statuses, unfinished):
    trials = tuple(make_trial(status=status) for status in statuses)
    assert is_unfinished(RECORD._replace(trials=trials)) == unfinished


def test_a_record_of_real_inputs_like_the_traffic_is_enough():
    assert is_enough(RECORD, False, [100])


@pytest.mark.parametrize(
    ("record", "is_due", "size"),
    [(RECORD, True, 100), (RECORD, False, 9999), (RECORD._replace(rank=Rank.SEEDED), False, 100)],
    ids=["due", "other sizes", "seeded"],
)
def test_traffic_adds_to_a_record_that_does_not_speak_for_it(record, is_due, size):
    assert not is_enough(record, is_due, [size])


def test_a_decision_by_the_rules_is_always_enough():
    assert is_enough(RECORD._replace(trials=()), True, [9999])


def test_a_rejected_record_is_not_measured_again_before_it_is_due():
    assert is_enough(RECORD._replace(rejected=1.0), False, [9999])


def test_an_even_sample_has_runs_in_their_true_proportions():
    runs = [Run(1000, 1.0)] * 40 + [Run(10, 0.001, weight=4)] * 90
    assert Counter(run.size for run in even_sample(runs)) == {1000: 10, 10: 90}
