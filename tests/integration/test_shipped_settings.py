"""Busy detection and idle priority as users get them. Other tests turn both off, so these run alone."""

import os
import subprocess
import sys

import pytest

from policy_engine import Engine, InferenceSession
from tests.integration.resolver.test_transforms import FEED, applied
from tests.support import models, transforming
from tests.support.models import with_ballast
from tests.support.processes import eventually

pytestmark = [pytest.mark.external, pytest.mark.usefixtures("shipped_settings")]


@pytest.fixture
def hogs():
    spin = [sys.executable, "-Sc", "import time\nwhile time.process_time() < 120: pass"]
    hogs = [subprocess.Popen(spin) for _ in range(3 * len(os.sched_getaffinity(0)))]
    yield
    for hog in hogs:
        hog.kill()
        hog.wait()


@pytest.fixture
def decide(policy_of, tmp_path):
    def decide(seed=0):
        model = models.dense(tmp_path / "m.onnx", seed=seed)
        return Engine(policy_of(["cpu"])).decide(model, shapes={"x": [64, 256]})

    return decide


def test_an_idle_machine_is_not_called_busy(decide):
    assert not any(decide(seed).provisional for seed in range(3))


def test_a_busy_machine_gives_a_provisional_decision(decide, hogs):
    assert "machine was busy" in decide().explain()


def test_a_busy_machine_shows_no_gain(decide, hogs):
    (trial,) = decide().trials
    assert (trial.variant, trial.cost) == ("", 1)


def test_a_live_session_is_tuned_at_idle_priority(tmp_path, install_plugin, policy_of, monkeypatch):
    install_plugin("transforming_plugin", transforming.SOURCE)
    monkeypatch.setenv("STANDIN_REWRITES", "lighten")
    session = InferenceSession(with_ballast(tmp_path / "m.onnx"), engine=Engine(policy_of(["cpu"])))
    session.run(None, FEED)
    job = eventually(lambda: session._ort_policy.tuning)
    assert os.sched_getscheduler(job._worker.pid) == os.SCHED_IDLE
    eventually(lambda: session.decision)
    assert applied(session) == ["lighten"]
