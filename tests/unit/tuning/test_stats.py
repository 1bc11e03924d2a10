import random
from statistics import median

import pytest

from policy_engine.tuning.stats import Block, Rounds, SequentialMedianTest, latencies, relative_cost

pytestmark = pytest.mark.usefixtures("shipped_settings")


def blocks(*seconds):
    return [Block([(time,)], 1, 1) for time in seconds]


def waiting(others):
    """A block whose two threads shared one core."""
    return Block([(9,)], wall=1, cpu=1, waited=1, others=others)


def test_pairing_cancels_drift():
    # The machine slows down threefold between the two blocks of the middle round.
    rounds = Rounds(blocks(0.8, 0.8, 0.8, 0.8, 2.4, 2.4, 2.4), blocks(1, 1, 1, 3, 3, 3, 3))
    assert relative_cost(rounds, "latency", took_turns=True) == pytest.approx(0.8)
    assert relative_cost(rounds, "latency", took_turns=False) == pytest.approx(0.8 / 3)


@pytest.mark.parametrize(("objective", "cost"), [("latency", 0.25), ("throughput", 0.5), ("cpu_time", 1.5)])
def test_a_blocks_cost_is_the_objective_for_one_pass(objective, cost):
    assert Block([(0.2,), (0.3,)], wall=1, cpu=3).cost(objective) == pytest.approx(cost)


def test_a_feed_counts_by_its_weight():
    assert Block([(1, 10)], 11, 11, weights=(0.9, 0.1)).cost("latency") == pytest.approx(1.9)


def test_the_p95_objective_sees_a_slow_tail():
    rounds = Rounds(blocks(*[0.5] * 9, 4), blocks(*[1] * 10))
    assert relative_cost(rounds, "p95", took_turns=True) == 4


def test_one_slow_block_does_not_move_the_latency():
    assert latencies(blocks(1, 50, 1)) == [1]


@pytest.mark.parametrize(
    ("cpu", "waited", "cores", "has_waited"),
    [
        (2, 0, 2, False),
        (1, 1, 2, True),  # two threads, on cores that others want too
        (0.5, 0.5, 8, True),
        (2, 6, 2, False),  # eight threads of its own
        (0.5, 1.5, 0.5, False),  # throttled by its quota
        (0.01, 0.02, 2, False),  # asleep, while a GPU works
    ],
)
def test_a_block_has_waited_only_if_it_lacked_a_core_of_its_share(cpu, waited, cores, has_waited):
    assert Block([(1,)], 1, cpu, waited).has_waited(cores) == has_waited


def test_a_round_is_dropped_if_either_side_waited():
    rounds = Rounds([waiting(1), *blocks(2, 3, 4, 5)], [*blocks(1, 1, 1, 1), waiting(1)])
    assert rounds.undisturbed(2) == Rounds(blocks(2, 3, 4), blocks(1, 1, 1), is_disturbed=False)


def test_waits_while_other_processes_ran_mean_a_busy_machine():
    assert Rounds([waiting(1)] * 8, [waiting(1)] * 8).undisturbed(2).is_disturbed


@pytest.mark.parametrize("others", [0, 0.02])
def test_waits_while_no_other_process_ran_do_not_mean_a_busy_machine(others):
    assert not Rounds([waiting(others)] * 8, [waiting(others)] * 8).undisturbed(2).is_disturbed


def test_waits_mean_a_busy_machine_where_the_time_of_others_is_unknown():
    unknown = [Block([(1,)], wall=1, cpu=1, waited=1)] * 8
    assert Rounds(unknown, unknown).undisturbed(2).is_disturbed


def test_other_processes_that_caused_no_wait_disturb_nothing():
    calm = [Block([(1,)], wall=1, cpu=1, others=5)] * 8
    assert not Rounds(calm, calm).undisturbed(8).is_disturbed


def test_all_rounds_are_kept_where_too_few_were_calm():
    rounds = Rounds([*blocks(1, 1), *[waiting(1)] * 6], blocks(*[1] * 8))
    assert rounds.undisturbed(2).ours == rounds.ours


def ratios_until_decided(truth, noise):
    ratios, test = [], SequentialMedianTest([1 / 1.05, 1.05])
    while len(ratios) < 30 and not test.is_decided(ratios):
        ratios.append(truth * noise.lognormvariate(0, 0.05))
    return ratios


def test_early_stopping_seldom_separates_equals():
    noise = random.Random(0)
    assert sum(abs(median(ratios_until_decided(1, noise)) - 1) > 0.05 for _ in range(500)) <= 5


def test_early_stopping_drops_a_clear_loser_soon():
    noise = random.Random(0)
    assert median(len(ratios_until_decided(1.4, noise)) for _ in range(100)) <= 6


@pytest.mark.parametrize(
    ("ratios", "is_hopeless"),
    [([9], False), ([3, 3], True), ([1.5, 1.5], False), ([1.5] * 3, True), ([3, 3, 1], False)],
)
def test_a_comparison_is_hopeless_only_if_every_round_is_far_behind(ratios, is_hopeless):
    assert SequentialMedianTest([0.97]).is_hopeless(ratios) == is_hopeless
