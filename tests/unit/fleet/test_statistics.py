import math
from random import Random

import pytest

from policy_engine.fleet import statistics


def test_fishers_test_agrees_with_a_table():
    assert statistics.more_often(3, 4, 1, 4) == pytest.approx(17 / 70)


def test_students_test_agrees_with_a_table():
    groups = (list(map(math.exp, logs)) for logs in ((0.9, 1, 1.1), (0.6734, 0.7734, 0.8734)))
    assert statistics.slowdown(*groups, 0.05)[1] == pytest.approx(
        0.025, abs=0.002
    )  # t = 2.776 with 4 degrees


def test_repeated_looks_at_a_growing_group_keep_their_false_alarms():
    def is_alarmed(random):
        ours, theirs = ([random.lognormvariate(0, 0.2) for _ in range(60)] for _ in "ab")
        chances = {n: statistics.slowdown(ours[:n], theirs[:n], 0.05)[1] for n in range(2, 60, 2)}
        return min(chances.values()) < 0.05, min(
            statistics.at_any_look(p, n, n) for n, p in chances.items()
        ) < 0.05

    plain, bounded = map(sum, zip(*(is_alarmed(Random(seed)) for seed in range(200)), strict=True))
    assert bounded <= 10 < plain
