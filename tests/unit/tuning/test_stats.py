import random
from statistics import median

import pytest
from onnx import helper

from policy_engine.model.inspection import count_segments
from policy_engine.policy.limits import coverage_fault, pick_winner, without_drift
from policy_engine.tuning import stats
from policy_engine.tuning.stats import Block
from policy_engine.types.plan import Measure, Require
from policy_engine.types.trial import Trial
from tests.support import models


def trial(name, cost=None, status="chosen", **figures):
    return Trial(candidate=name, provider=name, status=status, cost=cost, **figures)


def test_pairing_cancels_drift():
    # The machine slows down threefold between the two blocks of the middle round.
    ours = [Block([(0.8 * speed,)], 1, 1) for speed in (1, 1, 1, 1, 3, 3, 3)]
    theirs = [Block([(speed,)], 1, 1) for speed in (1, 1, 1, 3, 3, 3, 3)]
    assert stats.ratio(ours, theirs, "latency", paired=True) == pytest.approx(0.8)
    assert stats.ratio(ours, theirs, "latency", paired=False) == pytest.approx(0.8 / 3)


@pytest.mark.parametrize(
    ("ratios", "par", "shown"),
    [
        ([0.7, 0.93, 1.2] * 10, 1, 1),
        ([0.8, 1.03, 1.3] * 10, 1.08, 1.08),  # what it varies is behind the leader
        ([0.92, 0.93, 1.2] * 10, 1, 0.93),  # one round in three was unlucky
        ([0.6, 0.7, 0.85], 1, 0.7),  # a slow model, which won each of its few rounds
        ([0.8, 1.07, 1.4] * 10, 1, 1.07),
        ([0.7, 0.93, 1.2] * 10, None, 0.93),
    ],
)
def test_a_variants_gain_within_the_noise_is_none(ratios, par, shown):
    ours, theirs = [Block([(each,)], 1, 1) for each in ratios], [Block([(1,)], 1, 1)] * len(ratios)
    assert stats.ratio(ours, theirs, "latency", paired=True, par=par) == pytest.approx(shown)


@pytest.mark.parametrize(
    ("cpu", "waited", "cores", "disturbed"),
    [
        (2, 0, 2, False),
        (1, 1, 2, True),  # two threads, on cores that others want too
        (0.5, 0.5, 8, True),
        (2, 6, 2, False),  # eight threads of its own
        (0.5, 1.5, 0.5, False),  # throttled by its quota
        (0.01, 0.02, 2, False),  # asleep, while a GPU works
    ],
)
def test_only_others_disturb_a_block(monkeypatch, cpu, waited, cores, disturbed):
    monkeypatch.undo()
    assert Block([(1,)], 1, cpu, waited).is_disturbed(cores) == disturbed


def test_early_stopping_seldom_separates_equals_and_drops_clear_losers_soon():
    noise = random.Random(0)

    def race(truth):
        ratios = []
        while len(ratios) < 30 and not stats.is_settled(ratios, [1 / 1.05, 1.05]):
            ratios.append(truth * noise.lognormvariate(0, 0.05))
        return ratios

    assert sum(abs(median(race(1)) - 1) > 0.05 for _ in range(500)) <= 5
    assert median(len(race(1.4)) for _ in range(100)) <= 6


def test_the_winner_is_the_earliest_within_the_tolerance_of_the_best_that_passed():
    trials = [trial("a", 1.06), trial("b", 1.05), trial("c", 1.0), trial("d", 0.1, "over_limit")]
    assert [each.status for each in pick_winner(trials, Measure())] == [
        "slower",
        "chosen",
        "not_preferred",
        "over_limit",
    ]


def test_times_are_restated_to_agree_with_the_ratios_unless_a_limit_judged_them():
    trials = [
        trial("a", latency_ms=10, p95_ms=20, speedup=1),
        trial("b", latency_ms=15, p95_ms=15, speedup=2),
    ]
    assert [(each.latency_ms, each.p95_ms) for each in without_drift(trials, Require())] == [
        (20, 40),
        (10, 10),
    ]
    assert without_drift(trials, Require(max_latency=1)) == trials


def test_coverage_limits():
    assert "20%" in coverage_fault(trial("a", coverage=0.2, partitions=1), Require())
    assert "3 partitions" in coverage_fault(trial("a", coverage=0.9, partitions=3), Require(max_partitions=2))
    assert "no node" in coverage_fault(trial("a", coverage=0), Require(min_coverage=0))
    assert coverage_fault(trial("a", coverage=0.25, partitions=2), Require(max_partitions=2)) is None


def test_segments_are_counted_along_the_worst_path(tmp_path):
    ops = ["Relu", "Abs", "Sin", "Neg", "Relu", "Sin", "Relu"]
    nodes = [helper.make_node(op, [f"t{n}"], [f"t{n + 1}"]) for n, op in enumerate(ops)]
    model = models.save(
        tmp_path / "m.onnx", nodes, [("t0", models.FLOAT, (1,))], [("t7", models.FLOAT, (1,))]
    )
    assert count_segments(str(model), {}, {"Relu": True, "Sin": False}) == 3
