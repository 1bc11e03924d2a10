import pytest
from msgspec.structs import replace

from policy_engine.fleet.judgement import next_move
from tests.support.fleet_simulation import SLOWER, judged, outcome, report, rollout, traffic

STABLE = [report("a", "r1", outcome())] * 10
FINE = [report("a", "r2", outcome())] * 5
BEFORE = {"previous_release": "r1", "previous_decisions": outcome()}
FALLEN = (replace(outcome(None, "fallback")[0], model="other"),)


def canaries(count, *arguments, **more):
    return [report("a", "r2", outcome(*arguments), **more)] * count


@pytest.mark.parametrize(
    ("hosts", "verdict", "status"),
    [
        (STABLE + FINE, "promote", "fine"),
        (STABLE + canaries(5, 10.9), "promote", "fine"),
        (STABLE + FINE * 4 + canaries(1, 1e9), "promote", "fine"),
        (STABLE + canaries(5, 14) + canaries(1, 1e-9), "regressed", "regressed"),
        (canaries(3, 14, **BEFORE), "regressed", "regressed"),
        (STABLE + canaries(2, None, "fallback"), "regressed", "regressed"),
        (STABLE * 40 + FINE * 10 + canaries(5, None, "failed"), "regressed", "regressed"),
        (FINE[:1] + [report("a", "r1", outcome(), refused="r2")] * 2, "regressed", "regressed"),
        (
            [report("a", "r1", outcome(None, "fallback"))] * 5 + canaries(3, None, "fallback"),
            "promote",
            "fine",
        ),
        (STABLE + FINE[:2], "inconclusive", "too_few"),
        (STABLE + FINE + [report("rare", "r1", outcome())], "inconclusive", "too_few"),
        (STABLE + FINE + [report("a", "r1", outcome(), adopting="r2")], "inconclusive", "silent"),
        (STABLE + FINE + [report("a", "r2", (), **BEFORE)], "inconclusive", "silent"),
        (STABLE + FINE + canaries(2, time=1), "inconclusive", "silent"),
        (STABLE + canaries(3, None, "passed", "other"), "inconclusive", "unsure"),
        (
            [report("a", "r1", outcome(None))] * 5 + canaries(3, 99, "passed", "other"),
            "inconclusive",
            "unsure",
        ),
        (
            [report("a", "r1", outcome(None, "fallback"))] * 5 + canaries(3, 9, "passed", "gpu"),
            "promote",
            "fine",
        ),
        ([report("a", "r1", outcome(None, "failed"))] * 5 + canaries(3, None, "fallback"), "promote", "fine"),
        (canaries(1, 30, **BEFORE), "inconclusive", "unsure"),
        ([report("a", "r1", outcome() + FALLEN)] * 5 + FINE, "inconclusive", "unsure"),
    ],
)
def test_the_worst_class_gives_the_verdict(hosts, verdict, status):
    judgement = judged(hosts)
    assert (judgement.verdict, judgement.classes[0].status) == (verdict, status)


@pytest.mark.parametrize(
    "after",
    [
        report("a", "r2", outcome(None, "fallback") + FALLEN),
        report("a", "r2", (*outcome(), replace(FALLEN[0], status="failed"))),
        report("a", "r1", outcome() + FALLEN, refused="r2"),
    ],
    ids=["another model", "a worse fault", "a refusal"],
)
def test_a_fault_that_hosts_already_have_hides_no_new_one(after):
    assert judged([report("a", "r1", outcome() + FALLEN)] * 10 + [after] * 3).verdict == "regressed"


def test_no_reports_prove_nothing():
    assert judged([], may_skip=1).verdict == "inconclusive"


def test_a_rare_class_may_be_skipped():
    assert judged([*STABLE, *FINE, report("rare", "r1", outcome())], may_skip=0.1).verdict == "promote"


@pytest.mark.parametrize("seed", range(3))
def test_a_regression_in_noise_is_withdrawn_before_the_last_step(seed):
    move, share = rollout(seed, SLOWER, classes=2, ticks=3)
    assert move.action == "withdraw"
    assert move.reason.startswith("chip0:")
    assert share < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_noise_alone_does_not_stop_a_promotion(seed):
    move, _ = rollout(seed, classes=2, ticks=3)
    assert move.action == "promote"


def serving(release, count, served=None, **fields):
    decisions = outcome(**{"settings": release} | fields)
    return [report("a", release, decisions, traffic=traffic() if served is None else served)] * count


def tried(release, count, latency, **fields):
    return serving(release, count, (), latency=latency, **fields)


@pytest.mark.parametrize(
    ("hosts", "status", "reason"),
    [
        (serving("r1", 9) + serving("r2", 3), "fine", ""),
        (serving("r1", 9) + serving("r2", 3, traffic(14)), "regressed", "1.40 times as long on real traffic"),
        (serving("r1", 1) + serving("r2", 1, traffic(60)), "regressed", "6.00 times as long"),
        (serving("r1", 1) + serving("r2", 1, traffic(40)), "unsure", "4.00 times"),
        (serving("r1", 9) + serving("r2", 1) + serving("r2", 1, traffic(1e9)), "unsure", "could be chance"),
        (serving("r1", 9) + serving("r2", 3, latency=50), "fine", ""),
        (serving("r1", 9) + serving("r2", 3, ()), "unsure", "enough traffic on only 0 of 3"),
        (serving("r1", 9) + serving("r2", 3, traffic(errors=50)), "regressed", "fail over 1% of the runs"),
        (serving("r1", 9) + serving("r2", 3, traffic(errors=4)), "fine", ""),
        (serving("r1", 9, traffic(errors=50)) + serving("r2", 3, traffic(errors=60)), "fine", ""),
        (serving("r1", 9, traffic(errors=50)) + serving("r2", 3, traffic(errors=500)), "regressed", "20%"),
        (serving("r1", 9) + serving("r2", 3, traffic(99, size="20")), "fine", ""),
        (canaries(3, traffic=traffic(20), previous_traffic=traffic(), **BEFORE), "regressed", "real traffic"),
        (tried("r1", 9, 10) + tried("r2", 3, 10, by_service=False), "silent", "no service"),
        (tried("r1", 9, 10) + tried("r2", 3, 20, by_service=False), "regressed", "in trials"),
        (tried("r1", 9, None) + tried("r2", 3, None), "unsure", "other settings, and there are no figures"),
        (tried("r1", 9, None) + tried("r2", 3, None, settings="r1"), "fine", ""),
        (tried("r1", 9, 10) + tried("r2", 3, 13.8, settings="r1"), "fine", ""),
        (tried("r1", 9, 10, measurement="a") + tried("r2", 9, 12, measurement="b"), "fine", ""),
    ],
)
def test_a_verdict_rests_on_what_services_did(hosts, status, reason):
    [verdict] = judged(hosts).classes
    assert verdict.status == status, verdict.reason
    assert reason in verdict.reason


@pytest.mark.parametrize(
    ("hosts", "share", "baking", "move"),
    [
        (STABLE + FINE, 0, 0, ("widen", 0.1)),
        (STABLE + FINE, 0.25, 0, ("widen", 0.5)),
        (STABLE + FINE, 0.5, 0, ("promote", None)),
        (STABLE + FINE, 0.5, 1, ("wait", None)),
        (STABLE + canaries(5, 20), 0.1, 99, ("withdraw", None)),
        (STABLE + FINE[:1], 0.1, 0, ("widen", 0.5)),
        (STABLE + FINE[:1], 0.5, 0, ("wait", None)),
        (STABLE + canaries(1, None, "failed"), 0.1, 0, ("wait", None)),
        ([*STABLE, report("a", "r2", ())], 0.1, 0, ("wait", None)),
        ([report("a", "r1", outcome(), sequence=2)], 0.1, 0, ("widen", 0.5)),
        ([report("a", "r1", outcome(), sequence=1)], 0.1, 0, ("wait", None)),
        ([], 0.1, 0, ("wait", None)),
    ],
)
def test_the_next_move_follows_from_the_verdict(hosts, share, baking, move):
    assert next_move(judged(hosts), share, (0.1, 0.5), baking)[::2] == move
