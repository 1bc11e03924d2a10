import json

import pytest

from policy_engine.fleet import reports, statistics
from tests.fleet.simulation import judged, outcome, report, simulated
from tests.support import cli, write_files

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


def test_a_regression_is_caught_in_noise_and_no_change_passes():
    assert all(simulated(seed, 1.3, 100).classes[0][:2] == ("chip0", "regressed") for seed in range(20))
    assert sum(simulated(seed, 1, 100).verdict != "promote" for seed in range(20)) <= 1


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


def test_a_report_tells_what_the_service_decided_and_nothing_private(fleet, tmp_path, conv_model):
    flags = [
        "--report-to",
        "reports",
        "--host-id",
        "secret-host",
        "--label",
        "serial=secret",
        "--workers",
        1024,
    ]
    fleet.publish("a")
    fleet.pulled(*flags)
    cli("tune", conv_model, "--policy", "host", "--workers", 1024)
    fleet.publish("b", "--canary", "100%")
    check = ["fleet", "check", "--store", "store", "--trust", "ops.pub", "--reports", "reports"]
    fleet.pulled(*flags)
    assert "went silent" in cli(*check).stdout
    cli("tune", conv_model, "--policy", "host", "--workers", 1024)
    fleet.pulled(*flags)
    assert cli(*check).exit_code == 0
    [path] = (tmp_path / "reports").iterdir()
    written = path.stat().st_mtime_ns
    assert "secret" not in path.name + path.read_text()
    assert (fleet.pulled(*flags), path.stat().st_mtime_ns) == ("b", written)
    assert cli(*check[:-1], "absent").exit_code == 2
