import math
import random
from collections import Counter

import pytest

from policy_engine.comparing.checks import FEWEST_PAIRS, MOST_PAIRS, check_latency
from policy_engine.comparing.formats import to_junit, to_markdown


def verdicts(slowdown, spread):
    """Of a thousand comparisons, each of which looks after every pair."""
    draw, found = random.Random(0).gauss, Counter()
    for _ in range(1000):
        ratios = [slowdown * math.exp(draw(0, spread)) for _ in range(MOST_PAIRS)]
        looks = (check_latency(ratios[:count], 0.1).status for count in range(FEWEST_PAIRS, MOST_PAIRS + 1))
        found[next((status for status in looks if status != "inconclusive"), "inconclusive")] += 1
    return found


@pytest.mark.parametrize(("slowdown", "right"), [(1.0, "passed"), (1.2, "failed")])
def test_usual_noise_is_seen_through(slowdown, right):
    assert verdicts(slowdown, 0.04) == {right: 1000}


def test_heavy_noise_seldom_gives_a_wrong_verdict():
    assert verdicts(1.2, 0.3)["passed"] <= 10
    assert verdicts(1.0, 0.3)["failed"] <= 10


def test_names_stay_text_in_the_reports():
    name = "a`b|c\n<img src=x> @team\0"
    side = {"model": name, "ort": "1", "latency_ms": None, "memory_bytes": None, "open_ms": None}
    check = {"status": "failed", "reason": name}
    result = {"status": "failed", "answers": check, "latency": check, "old": side, "new": side}
    assert "| model | `` a`b\\|c <img src=x> @team" in to_markdown(result)
    assert "<img" not in to_junit(result) and "\0" not in to_junit(result)
