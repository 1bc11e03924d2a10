"""Whatever goes wrong, the service answers from the session that it has, and the log says why."""

import os
import shutil
import time

import numpy as np
import pytest

from policy_engine import Engine, PolicyEngineWarning
from policy_engine.live import background, checks, sampler
from policy_engine.live.sampler import Samples, feed_size
from policy_engine.tuning.worker import Worker
from tests.integration.live.conftest import FEED, RIGHT, answer, is_rewritten, serve_until
from tests.support import models
from tests.support.models import with_ballast

pytestmark = pytest.mark.slow

LOWER_PRIORITY = background._lower_priority


def said(recwarn, words):
    return any(words in str(each.message) for each in recwarn)


def spoil(session, trouble):
    inner = session._ort_policy_dispatcher.backend.session
    run = inner.run
    inner.run = lambda *arguments: trouble() or run(*arguments)


def test_a_choice_that_fails_a_request_costs_none_and_is_remembered(live, tuned, recwarn):
    session = live()
    spoil(session, lambda: 1 / 0)
    assert (answer(session), session.decision) == (RIGHT, None)
    serve_until(session, lambda: said(recwarn, "switched back from cpu: it failed a request"))
    assert live().decision is None


def test_a_choice_that_is_clearly_slower_is_undone(live, engine, model, policy_of, recwarn):
    session = live(engine=Engine(policy_of(["cpu"]), workers=1024, cached_only=True))
    started = time.perf_counter()
    assert [answer(session) for _ in range(10)] == [RIGHT] * 10
    pause = (time.perf_counter() - started) / 2
    engine.decide(model, inputs=FEED)
    serve_until(session, lambda: session.decision)
    spoil(session, lambda: time.sleep(pause))
    serve_until(session, lambda: said(recwarn, "times as long"))
    assert (session.decision, live().decision) == (None, None)


def test_a_callers_mistake_opens_no_second_session(live, tuned):
    session = live()
    for feed in ({}, {"x": FEED["x"][0]}, {"x": FEED["x"].astype(int)}):
        with pytest.raises(Exception, match=r"missing|INVALID_ARGUMENT"):
            session.run(None, feed)
    assert (session._ort_policy_dispatcher.retired, is_rewritten(session)) == ([], True)


def test_a_lost_rewritten_model_is_made_again(live, tuned, cache_dir):
    shutil.rmtree(cache_dir / "ort-policy/compiled")
    session = live()
    assert not is_rewritten(session)
    serve_until(session, lambda: is_rewritten(session))


def test_traffic_of_other_sizes_is_tuned_for(live, tuned):
    session, feed = live(), {"x": np.tile(FEED["x"], (50, 1))}
    serve_until(
        session, lambda: session.decision.trials[0].by_shape[0]["shapes"] == {"x": [50, 3]}, feed, RIGHT * 50
    )


def test_a_new_release_is_followed_and_a_broken_one_is_not(live, tmp_path, recwarn):
    def release(name, text):
        (tmp_path / name).mkdir()
        (tmp_path / name / "policy.yaml").write_text(f"version: 1\nrules: [{{id: {name}, {text}}}]")
        (tmp_path / "next").symlink_to(name)
        os.replace(tmp_path / "next", tmp_path / "current")

    release("one", "prefer: [cpu], measure: false")
    session = live(engine=Engine(tmp_path / "current", workers=1024))
    release("two", "prefer: [nonsense]")
    serve_until(session, lambda: said(recwarn, "the new one is broken"))
    assert session.decision.rule == "one"
    release("three", "prefer: [cpu], measure: {effort: rapid}")
    serve_until(session, lambda: session.decision.rule == "three")
    assert is_rewritten(session)


def test_without_a_writable_cache_it_still_tunes(live, policy_of, model, recwarn):
    session = live(engine=Engine(policy_of(["cpu"]), workers=1024, cache_dir=model / "inside-a-file"))
    answer(session)
    assert "no cache folder" in session.tune().explain()
    assert answer(session) == RIGHT


def test_without_memory_nothing_is_started(live, monkeypatch, jobs):
    monkeypatch.setattr(checks, "available_memory", lambda host: 2**20)
    session = live()
    with pytest.warns(PolicyEngineWarning, match="MiB of memory"):
        assert (session.tune(), jobs, answer(session)) == (None, [], RIGHT)


def test_a_trial_that_crashes_costs_the_tuning(live, policy_of):
    session = live(engine=Engine(policy_of(["bad"], {"bad": {"on_run": "segfault"}}), workers=1024))
    answer(session)
    with pytest.warns(PolicyEngineWarning, match="bad is crashed"):
        assert (session.tune(), answer(session)) == (None, RIGHT)


def test_a_session_keeps_its_model_when_the_file_is_replaced(live, model):
    session = live()
    with_ballast(model, gain=(7, 7, 7))
    assert (session.tune(), answer(session)) == (None, RIGHT)


def test_a_model_with_a_growing_cache_is_tuned_on_its_first_and_later_steps(tmp_path, engine):
    graph = (
        "g (float[1,1] token, float[1,past] seen) => (float[1,now] all) { all = Concat<axis=1>(seen, token) }"
    )
    with engine.patch():
        import onnxruntime

        session = onnxruntime.InferenceSession(models.from_text(tmp_path / "decoder.onnx", graph))
    seen = np.zeros((1, 0), np.float32)
    for step in range(100):
        [seen] = session.run(None, {"token": np.float32([[step]]), "seen": seen})
        if step == 80:
            sizes = [each["shapes"]["seen"][1] for each in session.tune().trials[0].by_shape]
    assert seen.tolist() == [list(range(100))]
    assert max(sizes) > 40


def test_samples_span_the_sizes_within_their_limit(monkeypatch):
    monkeypatch.setattr(sampler, "MOST_BYTES", 10_000)
    kept = Samples("m")
    for size in [*[500] * 30, 10**6, 10, 1000, 100]:
        feed = {"x": np.zeros(size, np.float32)}
        kept.offer(feed, feed_size(feed), 0.001)
    assert sorted(feed["x"].size for feed in kept.pick()[0]) == [10, 100, 500, 500, 1000]


@pytest.mark.skipif(not hasattr(os, "SCHED_IDLE"), reason="needs Linux")
def test_background_tuning_runs_at_idle_priority():
    with Worker() as child:
        LOWER_PRIORITY(child.pid)
        assert os.sched_getscheduler(child.pid) == os.SCHED_IDLE
