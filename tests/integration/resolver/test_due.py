"""When a cached decision stops serving, or is measured again."""

import dataclasses
import gc
import pickle
import time
import weakref

import numpy as np
import pytest

from policy_engine import Engine
from policy_engine.cache.records import Records
from policy_engine.registry.plugins import load_registry
from tests.integration.resolver.test_transforms import FEED, applied
from tests.support import transforming
from tests.support.commands import record_of
from tests.support.models import with_ballast

pytestmark = pytest.mark.slow


@pytest.fixture
def start(tmp_path, install_plugin, policy_of, monkeypatch):
    install_plugin("transforming_plugin", transforming.SOURCE)
    monkeypatch.setenv("STANDIN_REWRITES", "lighten")
    model, policy = with_ballast(tmp_path / "m.onnx"), policy_of(["cpu"])
    return lambda **keywords: Engine(policy, workers=1024, **keywords).create_session(model, inputs=FEED)


def raise_version(monkeypatch, name):
    transforms = load_registry().vocabulary.transforms
    monkeypatch.setitem(transforms, name, dataclasses.replace(transforms[name], version=2))


def amend(session, **changes):
    Records(Engine().resolver.store).amend(record_of(session.decision), **changes)


def test_a_new_rewrite_is_tried_on_a_cached_model(start, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.delitem(load_registry().vocabulary.transforms, "lighten")
        assert applied(start()) == []
    assert applied(start()) == ["lighten"]


def test_a_new_rewrite_that_does_not_fit_the_model_starts_no_trial(start, monkeypatch):
    start()
    raise_version(monkeypatch, "burden")
    assert start().decision.source == "cache"


@pytest.mark.parametrize(("may_saturate", "source"), [(True, "measured"), (False, "cache")])
def test_a_record_that_missed_the_check_for_saturation_is_due(start, monkeypatch, may_saturate, source):
    amend(start(), saturation_checked=False)
    monkeypatch.setattr("policy_engine.runtime.context.Context.may_saturate", may_saturate)
    assert [start().decision.source for _ in range(2)] == [source, "cache"]


def test_a_repaired_rewrite_is_measured_again(start, monkeypatch):
    start()
    raise_version(monkeypatch, "lighten")
    assert [start().decision.source for _ in range(2)] == ["measured", "cache"]


def test_the_model_of_an_outdated_rewrite_does_not_serve_meanwhile(start, monkeypatch):
    start()
    raise_version(monkeypatch, "lighten")
    assert applied(start(cached_only=True)) == []


def test_a_choice_that_live_traffic_rejected_does_not_serve(start, children):
    amend(start(), rejected=time.time())
    children.clear()
    assert (applied(start()), children) == ([], [])


def test_a_rejection_is_measured_again_after_a_day(start):
    amend(start(), rejected=time.time() - 86401)
    assert start().decision.source == "measured"


def test_a_gain_that_was_never_confirmed_is_measured_again(start):
    amend(start(), confirmed=False, created=time.time() - 301)
    assert [start().decision.source for _ in range(2)] == ["measured", "cache"]


def test_a_decision_holds_none_of_the_samples(policy_of, conv_model):
    sample = np.full((64, 3, 32, 32), 0.5, np.float32)
    decision = Engine(policy_of(["cpu"]), workers=1024).decide(conv_model, inputs={"x": sample})
    held, size = weakref.ref(sample), sample.nbytes
    del sample
    gc.collect()
    assert held() is None
    assert len(pickle.dumps(decision)) < size / 10


def test_a_rejected_choice_does_not_come_back_unmeasured(start):
    amend(start(), rejected=time.time() - 86401)
    assert applied(start(cached_only=True)) == []
