from policy_engine.policy.limits import coverage_fault, pick_winner, without_drift
from policy_engine.types.plan import Measure, Require
from tests.support.contexts import make_trial


def test_the_winner_is_the_earliest_within_the_tolerance_of_the_best_that_passed():
    trials = [
        make_trial("a", 1.06),
        make_trial("b", 1.05),
        make_trial("c", 1.0),
        make_trial("d", 0.1, "over_limit"),
    ]
    assert [trial.status for trial in pick_winner(trials, Measure())] == [
        "slower",
        "chosen",
        "not_preferred",
        "over_limit",
    ]


def test_times_are_restated_to_agree_with_the_ratios_unless_a_limit_judged_them():
    trials = [
        make_trial("a", latency_ms=10, p95_ms=20, speedup=1),
        make_trial("b", latency_ms=15, p95_ms=15, speedup=2),
    ]
    assert [(trial.latency_ms, trial.p95_ms) for trial in without_drift(trials, Require())] == [
        (20, 40),
        (10, 10),
    ]
    assert without_drift(trials, Require(max_latency=1)) == trials


def test_coverage_limits():
    assert "20%" in coverage_fault(make_trial("a", coverage=0.2, partitions=1), Require())
    assert "3 partitions" in coverage_fault(
        make_trial("a", coverage=0.9, partitions=3), Require(max_partitions=2)
    )
    assert "no node" in coverage_fault(make_trial("a", coverage=0), Require(min_coverage=0))
    assert coverage_fault(make_trial("a", coverage=0.25, partitions=2), Require(max_partitions=2)) is None
