"""A cache that one host made serves hosts with other cores, and holds each model's weights once."""

from dataclasses import replace

import numpy as np
import pytest

from policy_engine import Engine, NoCandidateError
from policy_engine.cache.cleanup import list_decisions, prune
from policy_engine.cache.store import Store
from policy_engine.model.workload import UnusableInputs
from policy_engine.resolver.select import OTHER_CORES
from policy_engine.tuning.benchmark import WorkerBenchmark
from policy_engine.tuning.builder import ModelBuilder
from tests.support import models, transforming
from tests.support.commands import record_of, trial_of

pytestmark = pytest.mark.slow
FEED = {"x": np.float32([[1, 2, 3]])}
SMALL = {"small": {"provider": "cpu", "transform": "shift", "accuracy": {"min_cosine": 0.99}}}
BUILDER = {"cpu.usable": 2, "cpu.cores": 2, "cpu.model": "one", "cpu.features": frozenset({"avx2", "ht"})}
SERVER = {"cpu.usable": 1, "cpu.cores": 1, "cpu.model": "other", "cpu.features": frozenset({"avx2", "ibpb"})}


@pytest.fixture
def start(tmp_path, install_plugin, policy_of):
    """Opens a lossy winner on a host with these facts."""
    install_plugin("transforming_plugin", transforming.SOURCE)
    model = models.with_ballast(tmp_path / "m.onnx")

    def start(facts, inputs=None, rule=(), **options):
        engine = Engine(policy_of(["cpu", "small"], candidates=SMALL, **dict(rule)), **options)
        real = engine.resolver.host()
        engine.resolver.host = lambda: real._replace(facts=real.facts | facts)
        return engine.create_session(model, inputs=inputs)

    return start


def threads(session):
    return session.get_session_options().intra_op_num_threads


def is_the_lossy_model(session):
    return session.run(None, FEED)[0][0, 0] == pytest.approx(2.02)


def stored_models(cache_dir):
    return list(cache_dir.glob("ort-policy/compiled/*/model.onnx"))


def test_only_the_threads_are_measured_again_and_that_needs_no_samples(start, cache_dir, monkeypatch):
    built = start(BUILDER, FEED).decision
    monkeypatch.delattr(ModelBuilder, "_worker_with")
    for source in ("measured", "cache"):
        session = start(SERVER)
        assert (session.decision.source, session.decision.provisional) == (source, False)
        assert is_the_lossy_model(session) and threads(session) == 1
    assert trial_of(session.decision, "small").cosine == trial_of(built, "small").cosine
    assert OTHER_CORES not in session.decision.notes
    assert len(stored_models(cache_dir)) == 1
    assert start(BUILDER, FEED).decision.source == "cache"


def test_without_measuring_it_serves_with_this_hosts_threads(start, children):
    start(SERVER, FEED)
    children.clear()
    session = start(BUILDER | {"cpu.usable": 6}, cached_only=True)
    assert is_the_lossy_model(session) and threads(session) == 6 and children == []
    assert OTHER_CORES in session.decision.notes
    assert (trial_of(session.decision, "small").latency_ms, record_of(session.decision).speedup) == (
        None,
        None,
    )


@pytest.mark.parametrize(
    "change", [{"cpu.features": frozenset({"avx2", "avx512_vnni"})}, {"ort.version": "9.9"}]
)
def test_other_instructions_or_another_ort_share_nothing(start, change):
    start(SERVER, FEED)
    with pytest.warns(match="falls back"):
        assert not is_the_lossy_model(start(SERVER | change, FEED, cached_only=True))


def test_a_limit_on_time_has_to_be_shown_on_these_cores(start):
    rule = {"require": {"max_latency": "1s"}, "on_failure": "error"}
    start(SERVER, FEED, rule)
    with pytest.raises(NoCandidateError, match="CPU budget"):
        start(BUILDER, FEED, rule, cached_only=True)


def test_a_winner_that_loses_on_these_cores_gives_way(start, monkeypatch):
    start(BUILDER, FEED)
    real = WorkerBenchmark.measure

    def slow(*arguments):
        outcome = real(*arguments)
        return outcome._replace(trial=replace(outcome.trial, cost=2.0, speedup=0.5))

    monkeypatch.setattr(WorkerBenchmark, "measure", slow)
    session = start(SERVER)
    assert (session.decision.candidate, session.decision.provisional) == ("cpu", True)
    assert is_the_lossy_model(start(BUILDER, cached_only=True))


def test_a_shared_model_stays_while_any_decision_lists_it(start, cache_dir):
    start(BUILDER, FEED)
    start(SERVER)
    store = Store([str(cache_dir)])
    prune(store, sum(path.stat().st_size for path in cache_dir.rglob("*") if path.is_file()) - 1)
    assert len(list_decisions(store)) == 1
    assert is_the_lossy_model(start(SERVER, cached_only=True))


def test_decisions_for_other_shapes_share_one_copy_of_the_model(start, cache_dir):
    for rows in (1, 2):
        assert is_the_lossy_model(start(SERVER, {"x": np.tile(FEED["x"], (rows, 1))}))
    assert len(stored_models(cache_dir)) == 1


def test_a_compiled_model_holds_the_weights_once(tmp_path, policy_of, cache_dir, monkeypatch):
    monkeypatch.setattr("policy_engine.tuning.artifacts._LEAST_GAIN", -1)
    monkeypatch.setattr("policy_engine.tuning.artifacts._LEAST_SHARE", -100)
    model = models.dense(tmp_path / "dense.onnx", width=512)
    assert record_of(Engine(policy_of(["cpu"]), workers=1024).decide(model)).compiled
    assert sum(path.stat().st_size for path in cache_dir.rglob("*.bin")) < 1.02 * model.stat().st_size


def test_without_samples_every_shape_is_timed_with_its_weight(start):
    built = start(BUILDER, [FEED, {"x": np.ones((64, 3), np.float32)}]).decision
    before, after = (
        [(timed["shapes"], timed["weight"]) for timed in trial_of(decision, "small").by_shape]
        for decision in (built, start(SERVER).decision)
    )
    assert after == before and len(after) == 2


@pytest.fixture
def unseedable(monkeypatch):
    def refuse(*_):
        raise UnusableInputs("no value can be made up")

    monkeypatch.setattr("policy_engine.tuning.thread_tuning.seed_feed", refuse)


def test_threads_that_need_samples_are_tuned_once_those_come(start, unseedable):
    start(BUILDER, FEED)
    assert OTHER_CORES in start(SERVER).decision.notes
    assert OTHER_CORES not in start(SERVER, FEED).decision.notes


def test_a_limit_on_time_is_not_taken_as_met_while_the_timing_is_put_off(start, unseedable):
    rule = {"require": {"max_latency": "1s"}, "on_failure": "error"}
    start(BUILDER, FEED, rule)
    for _ in range(2):
        with pytest.raises(NoCandidateError, match="could not be checked on these cores"):
            start(SERVER, None, rule)
    assert is_the_lossy_model(start(SERVER, FEED, rule))
