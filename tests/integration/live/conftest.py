import gc
import shutil

import numpy as np
import pytest

from policy_engine import Engine, InferenceSession
from policy_engine.live import background, pacing, sampler, scheduler
from tests.support import transforming
from tests.support.models import with_ballast
from tests.support.processes import eventually

FEED = {"x": np.float32([[1, 2, 3]])}
RIGHT = [[2, 6, 12]]


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    """Looks often, and tunes at the usual priority, since other tests keep the cores busy."""
    for name in ("TICK", "FIRST_WAIT", "LONGEST_WAIT"):
        monkeypatch.setattr(pacing, name, 0.02)
    monkeypatch.setattr(sampler, "_PATIENCE", 0.2)
    monkeypatch.setattr(background, "_lower_priority", lambda pid: None)
    yield
    for each in list(scheduler.controllers):
        with each.lock:
            each.dispatcher.why_left_alone = "its test is over"
            each.cancel_tuning()
    gc.collect()


@pytest.fixture
def model(tmp_path, install_plugin, monkeypatch):
    """A model that a stand-in rewrite makes a hundred times faster."""
    calm = "from policy_engine.tuning import stats; stats._DISTURBED = 2"
    install_plugin("transforming_plugin", f"{transforming.SOURCE}\n{calm}")
    monkeypatch.setenv("STANDIN_REWRITES", "lighten")
    return with_ballast(tmp_path / "m.onnx")


@pytest.fixture
def engine(policy_of, model):
    return Engine(policy_of(["cpu"]), workers=1024)


@pytest.fixture
def live(model, engine):
    return lambda *arguments, **keywords: InferenceSession(
        model, *arguments, **{"engine": engine, **keywords}
    )


@pytest.fixture
def tuned(engine, model, cache_dir, tmp_path_factory):
    """The cache knows the model. It is measured once for all tests."""
    kept = tmp_path_factory.getbasetemp() / "tuned"
    if kept.exists():
        shutil.copytree(kept, cache_dir)
    else:
        engine.decide(model, inputs=FEED)
        shutil.copytree(cache_dir, kept)


def answer(session, feed=FEED):
    return session.run(None, feed)[0].tolist()


def serve_until(session, condition, feed=FEED, right=RIGHT):
    def step():
        assert answer(session, feed) == right
        return condition()

    return eventually(step, 90)


def is_rewritten(session):
    return bool(session.decision and session.decision.trials[0].transforms)


@pytest.fixture
def jobs(monkeypatch):
    """Every job that a live session starts from here on."""
    started, real = [], background.Job.__init__

    def init(self, *arguments):
        real(self, *arguments)
        started.append(self)

    monkeypatch.setattr(background.Job, "__init__", init)
    return started
