import json
from random import Random

import pytest

from policy_engine.fleet import reports, statistics
from policy_engine.fleet.next_move import next_move
from tests.integration.fleet.simulation import judged, outcome, report, rollout, traffic
from tests.support.commands import cli, write_files

STABLE = [report("a", "r1", outcome())] * 10
FINE = [report("a", "r2", outcome())] * 5
BEFORE = {"previous_release": "r1", "previous_decisions": outcome()}
FALLEN = (outcome(None, "fallback")[0]._replace(model="other"),)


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
        (STABLE + FINE + canaries(1, time=1), "inconclusive", "silent"),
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
def test_the_verdict(hosts, verdict, status):
    judgement = judged(hosts)
    assert (judgement.verdict, judgement.classes[0].status) == (verdict, status)


@pytest.mark.parametrize(
    "after",
    [
        report("a", "r2", outcome(None, "fallback") + FALLEN),
        report("a", "r2", (*outcome(), FALLEN[0]._replace(status="failed"))),
        report("a", "r1", outcome() + FALLEN, refused="r2"),
    ],
    ids=["another model", "a worse fault", "a refusal"],
)
def test_a_fault_that_hosts_already_have_hides_no_new_one(after):
    assert judged([report("a", "r1", outcome() + FALLEN)] * 10 + [after] * 3).verdict == "regressed"


def test_no_reports_prove_nothing_and_a_rare_class_may_be_skipped():
    assert judged([], may_skip=1).verdict == "inconclusive"
    assert judged([*STABLE, *FINE, report("rare", "r1", outcome())], may_skip=0.1).verdict == "promote"


def test_the_tests_agree_with_tables():
    assert statistics.more_often(3, 4, 1, 4) == pytest.approx(17 / 70)
    groups = ([2.718281828**each for each in group] for group in ((0.9, 1, 1.1), (0.6734, 0.7734, 0.8734)))
    assert statistics.slowdown(*groups)[1] == pytest.approx(0.025, abs=0.002)  # t = 2.776 with 4 degrees


def test_a_rollout_in_noise_withdraws_a_regression_and_promotes_no_change():
    for seed in range(3):
        move, share = rollout(seed, 1.4, classes=2, ticks=3)
        assert (move.action, move.reason[:6], share < 0.5) == ("withdraw", "chip0:", True)
        assert rollout(seed, 1, classes=2, ticks=3)[0].action == "promote"


def test_repeated_looks_at_a_growing_group_keep_their_false_alarms():
    def is_alarmed(random):
        ours, theirs = ([random.lognormvariate(0, 0.2) for _ in range(60)] for _ in "ab")
        chances = {n: statistics.slowdown(ours[:n], theirs[:n])[1] for n in range(2, 60, 2)}
        return min(chances.values()) < 0.05, min(
            statistics.at_any_look(p, n, n) for n, p in chances.items()
        ) < 0.05

    plain, bounded = map(sum, zip(*(is_alarmed(Random(seed)) for seed in range(200)), strict=True))
    assert bounded <= 10 < plain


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
        (serving("r1", 1) + serving("r2", 1, traffic(40)), "too_few", ""),
        (serving("r1", 9) + serving("r2", 1) + serving("r2", 1, traffic(1e9)), "too_few", ""),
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
    assert (verdict.status, reason in verdict.reason) == (status, True), verdict.reason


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
def test_the_next_move(hosts, share, baking, move):
    assert next_move(judged(hosts), share, (0.1, 0.5), baking)[::2] == move


def test_malformed_reports_are_counted_and_names_stay_text(fleet, tmp_path):
    good = json.loads(reports.to_bytes(report("<script>[bold]\x1b", "r1", outcome())))
    bad = [
        good | {"time": "now"},
        good | {"version": 2},
        good | {"facts": {"cpu.cores": []}},
        good | {"release": 1},
    ]
    bad += [
        good | {"decisions": [good["decisions"][0] | {"latency_ms": each}]}
        for each in (-1, float("nan"), "1")
    ]
    texts = [*map(json.dumps, [good, *bad]), "", "[" * 60_000, "[]", json.dumps(good) + " " * 2**17]
    write_files(tmp_path / "reports", {f"{n}.report.json": text for n, text in enumerate(texts)})
    status = json.loads(cli("fleet", "status", "--reports", "reports", "--json", "--html", "f.html").stdout)
    assert (status["hosts"], status["malformed"]) == (1, 11)
    assert "<script>" not in (tmp_path / "f.html").read_text()
    assert "<script>[bold]\\x1b" in cli("fleet", "status", "--reports", "reports").stdout
    assert "1 of 1 host" in cli("diff", "builtin:default", "builtin:android", "--fleet", "reports").stdout
