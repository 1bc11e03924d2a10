from random import Random

import numpy as np
import pytest

from policy_engine.cache.traffic_stats import TrafficStats, percentile, sum_times

EARLIER = TrafficStats("m", "id", 50, 0, {"3": [50, -9.0]}, {"3": {"7": 49, "9": 1}})
LATER = TrafficStats("m", "id", 20, 0, {"3": [20, -4.0]}, {"3": {"7": 20}})


def test_since_gives_what_was_added():
    assert EARLIER.plus(LATER).since(EARLIER) == LATER


def test_a_cleared_cache_gives_no_negative_traffic():
    assert LATER.since(EARLIER) == LATER


@pytest.mark.parametrize("percent", [50, 90, 99])
def test_merged_histograms_give_the_percentile_of_all_their_runs(percent):
    random, total, seconds = Random(0), TrafficStats("m", "id", 0, 0, {}), []
    for middle in (-9, -7, -6.5):
        seconds += (own := [random.lognormvariate(middle, 0.6) for _ in range(1000)])
        total = total.plus(TrafficStats("m", "id", 1000, 0, *sum_times((3, each, 1) for each in own)))
    assert percentile(total.histograms["3"], percent) == pytest.approx(
        np.percentile(seconds, percent), rel=0.1
    )
