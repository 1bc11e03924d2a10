"""What is proven of one model is never served for another."""

import os
import shutil

import numpy as np
import onnxruntime
import pytest

from policy_engine import Engine, PolicyEngineWarning
from policy_engine.runtime.options import DATA_FOLDER
from policy_engine.tuning import artifacts
from policy_engine.tuning.worker import Worker
from tests.support import models

FEED = {"x": np.ones((1, 256), np.float32)}


@pytest.fixture
def engine(policy_of, monkeypatch):
    monkeypatch.setattr(artifacts, "_LEAST_GAIN", -100)
    monkeypatch.setattr(artifacts, "_LEAST_SHARE", -(10**6))
    return Engine(policy_of(["cpu"]), workers=1024)


def version(folder, seed, external=False):
    folder.mkdir(exist_ok=True)
    return models.dense(folder / "m.onnx", seed=seed, external=external)


def assert_answers_as(session, model, options=None):
    right = onnxruntime.InferenceSession(model, options).run(None, FEED)[0]
    np.testing.assert_allclose(session.run(None, FEED)[0], right, atol=1e-5)


@pytest.mark.parametrize("how", ["folder link", "file link", "copy"])
def test_a_swap_there_and_back_during_a_measurement_poisons_nothing(engine, tmp_path, monkeypatch, how):
    one, two = version(tmp_path / "v1", 1), version(tmp_path / "v2", 2)
    current = tmp_path / "current"

    def deploy(model):
        current.unlink(missing_ok=True)
        if how == "copy":
            shutil.copy(model, current)
        else:
            current.symlink_to(model.parent if how == "folder link" else model)

    call, swaps = Worker.call, [two]

    def swapping(child, deadline, job, *arguments):
        if job.__name__ == "open_and_compile" and swaps:
            deploy(swaps.pop())
        try:
            return call(child, deadline, job, *arguments)
        finally:
            deploy(one)

    deploy(one)
    monkeypatch.setattr(Worker, "call", swapping)
    engine.decide(current / "m.onnx" if how == "folder link" else current)
    session = engine.create_session(one)
    assert (swaps, session.decision.source, "compiled" in session._model_path) == ([], "cache", True)
    assert_answers_as(session, one)


def test_a_model_that_keeps_changing_starts_unproven_and_leaves_nothing(
    engine, tmp_path, monkeypatch, cache_dir
):
    model, call, seeds = version(tmp_path, 0), Worker.call, iter(range(1, 100))
    monkeypatch.setattr(
        Worker, "call", lambda *arguments: version(tmp_path, next(seeds)) and call(*arguments)
    )
    with pytest.warns(PolicyEngineWarning, match="keeps changing"):
        assert_answers_as(engine.create_session(model), model)
    assert not [*cache_dir.glob("*/decisions/*/*"), *cache_dir.glob("*/compiled/*")]


def test_weights_in_another_folder_are_watched(engine, tmp_path):
    model, elsewhere = version(tmp_path / "base", 0, external=True), tmp_path / "weights"
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry(DATA_FOLDER, str(elsewhere))
    for seed in (1, 2):
        shutil.rmtree(elsewhere, ignore_errors=True)
        version(elsewhere, seed, external=True)
        session = engine.create_session(model, overrides={"config": {DATA_FOLDER: str(elsewhere)}})
        assert session.decision.source == "measured"
        assert_answers_as(session, model, options)


def test_deciding_again_after_a_chdir_keeps_to_the_same_files(engine, tmp_path, monkeypatch):
    version(tmp_path / "here", 1), version(tmp_path / "there", 2)
    monkeypatch.chdir(tmp_path / "here")
    np.savez("in.npz", **FEED)
    decision = engine.decide("m.onnx", inputs="in.npz")
    os.chdir(tmp_path / "there")
    replaced = version(tmp_path / "here", 3)
    assert_answers_as(decision.create_session(), replaced)
