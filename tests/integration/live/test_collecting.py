"""A live session collects as many samples as a bound needs."""

import json
import subprocess
import sys

import numpy as np
import pytest

from policy_engine import Engine, InferenceSession
from policy_engine.live import sampler, scheduler
from tests.support.commands import COMMAND, cli
from tests.support.models import with_ballast
from tests.support.processes import eventually

pytestmark = pytest.mark.slow

PROGRAM = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
for x in np.random.default_rng(0).random((90, 1, 3), np.float32):
    session.run(None, {"x": x})
"""


@pytest.fixture
def policy(model, policy_of, tmp_path):
    """Its other model gives the same labels, and 95% takes 52 of them."""
    with_ballast(tmp_path / "other.onnx", gain=(4, 6, 8), ballast=False)
    other = {"provider": "cpu", "model": "other.onnx", "accuracy": {"min_agreement": "95%"}}
    return lambda *prefer: policy_of(list(prefer), candidates={"other": other}, measure={"rewrite": False})


def serve(session, condition):
    random = np.random.default_rng(0)

    def step():
        session.run(None, {"x": random.random((1, 3), np.float32)})
        return condition()

    eventually(step, 90)


@pytest.mark.parametrize("prefer", [("other", "cpu"), ("other",)])
@pytest.mark.filterwarnings("ignore:.*no candidate passed")
def test_it_goes_on_collecting_until_the_bound_can_be_judged(model, policy, prefer, jobs):
    session = InferenceSession(model, engine=Engine(policy(*prefer), workers=1024))
    serve(session, lambda: session.decision and session.decision.candidate == "other")
    assert len(jobs) == 2


def test_it_stops_where_the_memory_for_samples_ends(model, policy, monkeypatch):
    monkeypatch.setattr(sampler, "MOST_BYTES", 30 * 12)
    session = InferenceSession(model, engine=Engine(policy("other", "cpu"), workers=1024))
    (controller,) = (one for one in scheduler.controllers if not one.dispatcher.why_left_alone)
    serve(
        session,
        lambda: controller.state == "stable" and "more than it may keep" in cli("status", "--json").stdout,
    )
    assert (session.decision.candidate, controller.dispatcher.samples) == ("cpu", None)


def test_learn_keeps_enough_for_the_bound(model, policy, monkeypatch):
    monkeypatch.setenv("ORT_POLICY", str(policy("other", "cpu")))
    command = [*COMMAND, "learn", "--json", "--", sys.executable, "-c", PROGRAM, model]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert '"candidate": "other"' in json.dumps(json.loads(done.stdout)), done.stderr
