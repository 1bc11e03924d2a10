"""Which runs have their size read, on a made-up clock."""

import math
from collections import Counter
from random import Random

import numpy as np
import pytest

from policy_engine.cache.traffic_stats import percentile, sum_times
from policy_engine.live import dispatcher
from policy_engine.live.backend import Backend
from policy_engine.live.reporting import TrafficReporter
from policy_engine.live.sampler import Samples, size_class
from policy_engine.live.session_list import Entry
from policy_engine.types.declarations import Settings

SMALL, LARGE = ({"x": np.zeros(size)} for size in (4, 400))


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(dispatcher, "perf_counter", lambda: 0.0)
    monkeypatch.setattr(dispatcher, "_draw", Random(0).random)

    def serve(runs):
        served = dispatcher.Dispatcher(None, Backend(None, None, Settings()), Entry("m", None))
        served.samples = Samples("m")
        for feed, seconds in runs:
            served.ran(served.backend, feed, -seconds)
        return served

    return serve


@pytest.mark.parametrize("slow", [0.0005, 0.003])
def test_the_figures_are_those_of_all_runs(serve, slow):
    seconds = [slow if n % 80 == 0 else 0.00002 for n in range(30_000)]
    runs = serve((SMALL, each) for each in seconds).backend.runs
    assert len(runs) < 3000
    timed, histograms = sum_times(runs)
    count, logs = timed["4"]
    assert count == pytest.approx(30_000, rel=0.05)
    assert math.exp(logs / count) == pytest.approx(np.exp(np.log(seconds).mean()), rel=0.01)
    assert percentile(histograms["4"], 99) == pytest.approx(slow, rel=0.2)


def test_tuning_weighs_sizes_by_their_true_shares(serve):
    served = serve((LARGE, 0.003) if n % 10 == 0 else (SMALL, 0.00002) for n in range(20_000))
    served.backend.seconds.clear()  # which leaves nothing to tell the plugins
    recent = Counter(run.size for run in TrafficReporter().collect(served, None, True))
    traffic = served.samples.traffic
    assert traffic[size_class(400)] / traffic.total() == pytest.approx(0.1, abs=0.01)
    assert recent[400] / recent.total() == pytest.approx(0.1, abs=0.02)
