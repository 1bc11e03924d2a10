"""Deaths, tails and missing reports, none of which may pass for good news."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from policy_engine.fleet.judgement import next_move
from policy_engine.fleet.reports import Processes, Unreadable
from tests.support import fleet_simulation
from tests.support.fleet_simulation import DAY, MANIFEST, judged, outcome, report, rollout, surveyed, traffic

USUAL, SLOW_TAIL = {10: 990, 20: 10}, {10: 980, 300: 20}


def hosts(release, count, chip="a", runs=USUAL, ends=0, is_down=False, age=0, exits=0, **fields):
    made = report(chip, release, outcome(), traffic=traffic(runs=runs), **fields)
    return [
        replace(made, time=time.time() - age, processes=Processes(1 + ends, ends, is_down, exits))
    ] * count


def stepped(hours_ago):
    since = datetime.now(UTC) - timedelta(hours=hours_ago)
    return replace(MANIFEST, canary=replace(MANIFEST.canary, since=since))


def status_of(reports, *manifest):
    return judged(reports, *manifest).classes[0].status


STABLE, FINE = hosts("r1", 20), hosts("r2", 5)


@pytest.mark.parametrize(
    ("reports", "status"),
    [
        pytest.param(STABLE + hosts("r2", 3, ends=2), "regressed", id="every canary loops"),
        pytest.param(STABLE + hosts("r2", 1, ends=5), "regressed", id="a lone canary loops"),
        pytest.param(STABLE + hosts("r2", 9, ends=1), "unsure", id="every canary died once"),
        pytest.param(STABLE + FINE * 2 + hosts("r2", 1, ends=2), "unsure", id="one in eleven loops"),
        pytest.param(STABLE + FINE * 20 + hosts("r2", 1, ends=9), "unsure", id="one in a hundred loops"),
        pytest.param(STABLE + FINE * 9 + hosts("r2", 2, ends=2, age=9 * DAY), "unsure", id="loops, silence"),
        pytest.param(STABLE + FINE * 9 + hosts("r2", 2, ends=4), "unsure", id="two in fifty loop"),
        pytest.param(STABLE + FINE * 9 + hosts("r2", 2, is_down=True), "unsure", id="two stay down for days"),
        pytest.param(hosts("r1", 9, ends=5) + hosts("r2", 3, ends=200), "regressed", id="a far worse loop"),
        pytest.param(hosts("r1", 3, ends=1) + hosts("r2", 3, ends=2), "fine", id="a restart is under way"),
        pytest.param(STABLE + FINE + hosts("r2", 1, ends=1, is_down=True), "unsure", id="one stays down"),
        pytest.param(hosts("r1", 9, ends=2) + hosts("r2", 3, ends=7), "regressed", id="a worse loop"),
        pytest.param(STABLE + FINE + hosts("r2", 1, ends=1), "fine", id="one was restarted by a signal"),
        pytest.param(hosts("r1", 9, ends=3) + hosts("r2", 3, ends=3), "fine", id="all were restarted"),
        pytest.param(STABLE + hosts("r2", 3, exits=5), "regressed", id="every canary keeps giving up"),
        pytest.param(STABLE + FINE * 20 + hosts("r2", 1, exits=9), "unsure", id="one keeps giving up"),
        pytest.param(hosts("r1", 9, exits=4) + hosts("r2", 3, exits=5), "fine", id="all run on a schedule"),
    ],
)
def test_deaths_are_judged_against_the_stable_hosts(reports, status):
    assert status_of(reports) == status


@pytest.mark.parametrize("restarts", [1, 2, 4])
@pytest.mark.parametrize(
    ("canaries", "stable", "status"), [(3, 3, "fine"), (20, 20, "fine"), (100, 900, "fine"), (8, 0, "unsure")]
)
def test_a_restart_of_every_host_withdraws_nothing(canaries, stable, status, restarts):
    before = {"previous_release": "r1", "previous_decisions": outcome(), "previous_traffic": traffic()}
    reports = hosts("r1", stable, ends=restarts) + hosts("r2", canaries, ends=restarts, **before)
    assert status_of(reports) == status


def test_a_host_that_looped_before_the_canary_does_not_count_against_it():
    before = {"previous_release": "r1", "previous_processes": Processes(9, 8)}
    assert status_of(STABLE + FINE * 4 + hosts("r2", 1, ends=8, **before)) == "fine"


@pytest.mark.parametrize(
    ("reports", "status", "reason"),
    [
        (STABLE + hosts("r2", 3, runs=SLOW_TAIL), "regressed", "99th percentile"),
        (hosts("r1", 3) + hosts("r2", 3, runs=SLOW_TAIL), "regressed", "99th percentile"),
        (hosts("r1", 1) + hosts("r2", 1, runs=SLOW_TAIL), "unsure", "99th percentile"),
        (STABLE + hosts("r2", 20, runs={10: 49, 300: 1}), "regressed", "99th percentile"),
        (STABLE + hosts("r2", 3, runs={10: 72, 300: 8}), "regressed", "95th percentile"),
        (STABLE + hosts("r2", 3, runs={10: 999, 9000: 1}), "fine", ""),
        (hosts("r1", 9, runs={0.005: 999}) + hosts("r2", 3, runs={0.005: 950, 0.06: 50}), "fine", ""),
        (hosts("r1", 9, runs=()) + FINE, "fine", "no tails to compare"),
    ],
    ids=["worse", "small class", "lone", "merged", "few runs", "one slow run", "jitter", "older reports"],
)
def test_a_tail_is_judged_though_the_typical_run_is_unchanged(reports, status, reason):
    [verdict] = judged(reports).classes
    assert (verdict.status, verdict.ratio) == (status, 1)
    assert reason in verdict.reason


MISSING = {
    "stale": hosts("r1", 100, "b", age=7 * DAY),
    "from a wrong clock": hosts("r1", 100, "b", age=-7 * DAY),
    "unreadable": [Unreadable("host", {"soc.model": "b"})] * 100,
}


@pytest.mark.parametrize("why", MISSING)
def test_a_class_without_usable_reports_is_named_and_holds_the_promotion(why):
    move = next_move(judged(STABLE + FINE + MISSING[why]), 0.5, [0.5], 0)
    assert move[:2] == ("wait", f"b: it has no usable report (100 {why})")


@pytest.mark.parametrize(("share", "verdict"), [(0.79, "inconclusive"), (0.8, "promote")])
@pytest.mark.parametrize("why", MISSING)
def test_an_untested_class_counts_against_may_skip_and_is_named(why, share, verdict):
    judgement = judged(STABLE + FINE + MISSING[why], may_skip=share)
    assert (judgement.verdict, "b: it has no usable report" in judgement.reason) == (verdict, True)


def test_a_report_that_tells_nothing_may_be_that_of_any_class():
    assert judged([*STABLE, *FINE, Unreadable()]).verdict == "inconclusive"


def test_the_hosts_that_a_tested_class_has_lost_hold_nothing_up():
    assert judged(STABLE + FINE + hosts("r1", 50, age=7 * DAY)).verdict == "promote"


def test_hosts_that_are_gone_do_not_make_a_class_look_small():
    reports = STABLE + FINE + hosts("r1", 5000, age=7 * DAY) + hosts("r1", 25, "b")
    assert judged(reports, may_skip=0.1).verdict == "inconclusive"


def test_one_host_does_not_speak_for_a_class_that_is_mostly_offline():
    assert status_of(hosts("r1", 40, age=7 * DAY) + hosts("r1", 1) + hosts("r2", 1)) == "too_few"


@pytest.mark.parametrize("harm", [{"ends": 1, "is_down": True}, {"runs": SLOW_TAIL}])
def test_a_class_that_shows_harm_is_never_skipped(harm):
    reports = STABLE + FINE + hosts("r1", 9, "b") + hosts("r2", 1, "b", **harm)
    assert judged(reports, may_skip=1).verdict != "promote"


@pytest.mark.parametrize("last_news", [{"ends": 50}, {"is_down": True}, {"refused": "r2"}])
def test_a_class_that_went_silent_after_harm_is_never_skipped(last_news):
    reports = STABLE + FINE + hosts("r1", 9, "b") + hosts("r2", 3, "b", age=7 * DAY, **last_news)
    judgement = judged(reports, stepped(100), may_skip=1)
    assert judgement.verdict == "inconclusive"
    assert judgement.reason == "b: 3 hosts went silent after a crash or a refusal"


@pytest.mark.parametrize("age", [7 * DAY, -7 * DAY, 3 * 3600], ids=["stale", "ahead", "stopped"])
def test_silent_canaries_prove_nothing_though_the_stable_hosts_restarted_as_often(age):
    reports = hosts("r1", 9, ends=3) + hosts("r2", 3, ends=3, age=age, sequence=1)
    assert judged(reports, stepped(2)).reason == "a: 3 hosts went silent after a crash or a refusal"


def test_two_canaries_in_fifty_that_looped_and_went_silent_are_never_given_up():
    assert status_of(STABLE + FINE * 9 + hosts("r2", 2, ends=2, age=9 * DAY), stepped(100)) == "unsure"


def test_canaries_that_stopped_reporting_at_an_earlier_step_prove_nothing():
    reports = STABLE + hosts("r2", 5, age=3 * 3600, sequence=1)
    assert status_of(reports, stepped(2)) == "silent"


@pytest.mark.parametrize(("minutes", "status"), [(55, "silent"), (15, "fine")])
def test_canaries_must_still_report_late_in_the_step(minutes, status):
    reports = STABLE + hosts("r2", 5, age=60 * minutes, sequence=2, product_version="0.2.0")
    assert status_of(reports, stepped(1)) == status


@pytest.mark.parametrize(("unreadable", "status"), [(1, "fine"), (20, "untested")])
def test_a_report_that_cannot_be_read_may_be_a_canarys(unreadable, status):
    assert status_of(STABLE + FINE * 2 + [Unreadable("host", {"soc.model": "a"})] * unreadable) == status


@pytest.mark.parametrize("last_news", [{}, {"ends": 5}, {"refused": "r2"}])
@pytest.mark.parametrize(("dead", "verdict"), [(1, "promote"), (2, "inconclusive")])
def test_one_dead_canary_is_given_up(dead, verdict, last_news):
    reports = STABLE + FINE + hosts("r2", dead, age=7 * DAY, **last_news)
    assert judged(reports, stepped(100)).verdict == verdict


@pytest.mark.parametrize(("ends", "verdict"), [(0, "promote"), (50, "inconclusive")])
def test_a_crash_loop_on_a_clock_that_is_behind_is_not_given_up_at_once(ends, verdict):
    reports = STABLE + FINE * 4 + hosts("r2", 1, age=4 * DAY, ends=ends)
    assert judged(reports, stepped(1)).verdict == verdict


def test_a_lone_canary_with_a_far_worse_tail_gets_no_company():
    assert (
        next_move(judged(hosts("r1", 2) + hosts("r2", 1, runs=SLOW_TAIL)), 0.1, [0.1, 1], 0).action == "wait"
    )


def test_a_class_of_three_does_without_its_dead_host():
    before = {"previous_release": "r1", "previous_decisions": outcome()}
    assert judged(hosts("r2", 2, **before) + hosts("r2", 1, age=7 * DAY)).verdict == "promote"


@pytest.mark.parametrize(("hours", "verdict"), [(1, "inconclusive"), (100, "promote")])
def test_a_canary_whose_service_stays_down_is_given_up_in_time(hours, verdict):
    reports = STABLE + FINE + hosts("r2", 1, ends=1, is_down=True)
    assert judged(reports, stepped(hours)).verdict == verdict


@pytest.mark.parametrize(("chips", "action"), [("a", "widen"), ("ab", "wait")])
def test_a_first_step_goes_on_without_one_dead_host_but_not_two(chips, action):
    reports = [each for chip in chips for each in hosts("r1", 20, chip) + hosts("r2", 1, chip, age=7 * DAY)]
    assert next_move(judged(reports), 0.01, [0.01, 0.1], 0).action == action


@pytest.mark.parametrize(("canaries", "action"), [(FINE, "wait"), (hosts("r2", 5, ends=3), "withdraw")])
def test_a_paused_rollout_is_only_ever_withdrawn(canaries, action):
    assert next_move(judged(STABLE + canaries), 0.5, [0.5], 0, is_paused=True).action == action


def test_a_report_from_the_end_of_time_is_listed():
    [host] = surveyed(hosts("r1", 1, age=-1e299)).listed
    assert "ahead" in host.errors[0]


@pytest.mark.parametrize(
    "fault", [fleet_simulation.CRASH_LOOP, fleet_simulation.TAIL, *fleet_simulation.UNTESTED]
)
def test_a_simulated_fault_is_not_promoted(fault):
    assert rollout(0, fault, classes=2, ticks=2)[0].action in ("withdraw", "wait")
