"""Weaker evidence never replaces stronger, and never stands in for it."""

import os
import shutil
import threading

import numpy as np
import pytest

from policy_engine import Engine, ModelError, PolicyEngineWarning
from policy_engine.cache.locks import locked
from policy_engine.cache.store import Store
from policy_engine.tuning import artifacts
from policy_engine.tuning.pool import WorkerPool
from policy_engine.tuning.worker import Deadline
from tests.support import models
from tests.support.commands import cli, statuses

SHAPES = {"x": [1, 3, 32, 32]}
POSITIVE, NEGATIVE = ({"x": np.full(SHAPES["x"], sign, np.float32)} for sign in (1, -1000))


@pytest.fixture
def engine(policy_of):
    """Prefers a candidate that is right on seeded inputs, and wrong on large negative ones."""
    policy = policy_of(["fickle", "cpu"], {"fickle": {"wrong_below": -100}}, {"tolerance": "10000%"})
    return lambda **keywords: Engine(policy, workers=1024, **keywords)


@pytest.mark.parametrize("first", [{}, {"shapes": SHAPES}])
@pytest.mark.slow
def test_real_inputs_disprove_a_seeded_winner_for_every_later_call(engine, conv_model, first):
    assert engine().decide(conv_model, **first).candidate == "fickle"
    decision = engine().decide(conv_model, inputs=NEGATIVE)
    assert (decision.source, statuses(decision)["fickle"]) == ("measured", "wrong_output")
    assert engine().decide(conv_model, **first).candidate == "cpu"


def test_real_inputs_check_a_seeded_winner_once(engine, conv_model, children):
    engine().decide(conv_model)
    unchecked = engine(cached_only=True).decide(conv_model, inputs=POSITIVE)
    assert "seeded inputs only" in unchecked.explain()
    for starts_children in (True, False):
        children.clear()
        decision = engine().decide(conv_model, inputs=POSITIVE)
        assert (decision.candidate, decision.source, decision.notes) == ("fickle", "cache", ())
        assert bool(children) == starts_children


def test_a_refresh_on_seeded_inputs_leaves_what_real_ones_proved(engine, conv_model, tmp_path):
    engine().decide(conv_model, inputs=NEGATIVE)
    shown = cli("tune", conv_model, "--policy", tmp_path / "policy.yaml", "--workers", 1024, "--refresh")
    assert "keeps its earlier decision" in shown.stdout
    assert engine().decide(conv_model).candidate == "cpu"


def test_a_check_that_runs_out_of_time_destroys_no_good_record(engine, conv_model, monkeypatch):
    engine().decide(conv_model)
    with monkeypatch.context() as patched:
        patched.setattr(WorkerPool, "trial_deadline", lambda _: Deadline(0))
        assert "seeded inputs only" in engine().decide(conv_model, inputs=POSITIVE).explain()
    assert engine().decide(conv_model).candidate == "fickle"


def test_a_call_without_inputs_compiles_a_lost_model_again(policy_of, conv_model, cache_dir, monkeypatch):
    monkeypatch.setattr(artifacts, "_LEAST_GAIN", -100)
    monkeypatch.setattr(artifacts, "_LEAST_SHARE", -(10**6))
    engine = Engine(policy_of(["cpu"]), workers=1024)
    before = engine.decide(conv_model, inputs=POSITIVE)
    shutil.rmtree(cache_dir / "ort-policy/compiled")
    session = engine.create_session(conv_model)
    assert "compiled" in session._model_path
    assert session.decision.trials == before.trials


def test_a_failure_on_another_shape_hides_no_good_decision(policy_of, tmp_path):
    model = models.dense(tmp_path / "m.onnx")
    engine = Engine(policy_of(["cpu"], require={"max_latency": "15ms"}), workers=1024)
    engine.decide(model, shapes={"x": [1, 256]})
    with pytest.warns(PolicyEngineWarning, match="max_latency"):
        engine.decide(model, inputs={"x": np.ones((16384, 256), np.float32)})
    assert engine.decide(model).source == "cache"


def test_a_guess_that_cannot_run_is_tried_once_and_follows_on_failure(tmp_path, policy_of, children):
    model = models.needs_real_inputs(tmp_path / "m.onnx")
    for starts_children in (True, False):
        children.clear()
        with pytest.warns(PolicyEngineWarning, match="seeded inputs.*`inputs`"):
            assert Engine(policy_of(["cpu"]), workers=1024).decide(model).source == "fallback"
        assert bool(children) == starts_children
    strict = Engine(policy_of(["cpu"], on_failure="error"), workers=1024)
    with pytest.raises(ModelError, match=r"(?s)seeded inputs.*`shapes`"):
        strict.decide(model)
    strict.decide(model, inputs={"x": np.ones(6, np.float32)})
    assert strict.decide(model).source == "cache"


@pytest.fixture
def turn_taken(cache_dir):
    """Another model is being measured, for the length of the test."""
    with locked(Store([str(cache_dir)]), 0):
        yield


def test_another_models_lock_costs_half_the_budget_at_most(decide, turn_taken):
    assert decide(["cpu"], measure={"budget": "8s"}, on_failure="error").source == "measured"


def test_a_trial_that_was_starved_of_its_budget_is_no_finding(decide, turn_taken, cache_dir):
    with pytest.warns(PolicyEngineWarning, match="budget"):
        decide(["stuck"], {"stuck": {"on_open": "hang"}}, {"budget": "3s"})
    assert not list(cache_dir.glob("*/decisions/*/*"))


def test_a_model_whose_times_keep_changing_is_measured_once(policy_of, conv_model):
    done = threading.Event()

    def touch():
        while not done.wait(0.03):
            os.utime(conv_model)

    engine, toucher = Engine(policy_of(["cpu"]), workers=1024), threading.Thread(target=touch)
    toucher.start()
    try:
        sources = [engine.create_session(conv_model).decision.source for _ in range(2)]
    finally:
        done.set()
        toucher.join()
    assert sources == ["measured", "cache"]
