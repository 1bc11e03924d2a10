"""The objectives, the limits and the order of preference, on stand-ins whose speeds are far apart."""

import pytest

from policy_engine import Engine, NoCandidateError, PolicyEngineWarning
from tests.support import models
from tests.support.commands import statuses, trial_of


def test_the_faster_candidate_wins_wherever_it_stands(decide):
    decision = decide(["slow", "fast"], {"slow": {"sleep_ms": 20}, "fast": {"sleep_ms": 2}})
    assert statuses(decision) == {"slow": "slower", "fast": "chosen"}
    assert (decision.candidate, decision.provider, decision.source) == ("fast", "standin", "measured")
    assert trial_of(decision, "slow").latency_ms >= 20


def test_the_earlier_candidate_wins_within_the_tolerance(decide):
    standins = {"first": {"sleep_ms": 12}, "second": {"sleep_ms": 10}}
    decision = decide(["first", "second"], standins, {"tolerance": "100%"})
    assert statuses(decision) == {"first": "chosen", "second": "not_preferred"}


def test_a_wrong_answer_loses_unless_its_candidate_allows_it(decide):
    lax = {"provider": "standin", "options": {"error": 0.1, "sleep_ms": 5}, "accuracy": {"min_cosine": 0.99}}
    decision = decide(["wrong", "lax"], {"wrong": {"error": 0.1}}, candidates={"lax": lax})
    assert statuses(decision) == {"wrong": "wrong_output", "lax": "chosen"}
    assert "differs by 0.1" in trial_of(decision, "wrong").reason


@pytest.mark.parametrize(
    ("measure", "loser", "winner"),
    [
        ({"objective": "cpu_time"}, {"burn_ms": 5}, {"sleep_ms": 15}),
        ({"objective": "p95"}, {"stall_every": 8}, {"sleep_ms": 12}),
        ({"objective": "memory"}, {"ballast": 200_000_000}, {"sleep_ms": 5}),
        ({"objective": "throughput", "concurrency": 8}, {"burn_ms": 4}, {"sleep_ms": 6}),
    ],
)
def test_each_objective_can_overrule_latency(decide, measure, loser, winner):
    decision = decide(["loser", "winner"], {"loser": loser, "winner": winner}, measure)
    assert statuses(decision) == {"loser": "slower", "winner": "chosen"}


@pytest.mark.parametrize(
    ("limit", "value", "options"),
    [
        ("max_latency", "50ms", {"sleep_ms": 60}),
        ("max_p95", "45ms", {"stall_every": 5}),
        ("max_memory", "300MiB", {"ballast": 400_000_000}),
        ("max_startup", "700ms", {"sleep_ms": 750}),
        ("min_speedup", 0.2, {"sleep_ms": 20}),
    ],
)
def test_each_limit_rejects(decide, limit, value, options):
    decision = decide(["over", "cpu"], {"over": options}, require={limit: value})
    assert statuses(decision) == {"over": "over_limit", "cpu": "chosen"}
    assert limit in trial_of(decision, "over").reason


def test_a_candidate_stands_as_its_best_variant(decide):
    trial = trial_of(decide(["tunable"]), "tunable")
    assert trial.variant == "sleep_ms=2.0"
    assert list(trial.variants) == ["sleep_ms=60.0", "sleep_ms=2.0"]


def test_a_ladder_of_counts_ends_at_a_clear_loss(decide):
    assert list(trial_of(decide(["laddered"]), "laddered").variants) == ["sleep_ms=30"]


def test_what_a_candidate_sets_is_not_tuned(decide):
    decision = decide(["set"], candidates={"set": {"provider": "tunable", "options": {"sleep_ms": 9}}})
    assert trial_of(decision, "set").variants == {}


def test_a_variant_can_meet_a_limit_that_the_untuned_form_misses(decide):
    assert decide(["tunable"], require={"max_latency": "15ms"}).candidate == "tunable"


def test_the_baseline_is_the_fallback_whatever_require_says(decide):
    with pytest.warns(PolicyEngineWarning, match="falls back to the CPU.*max_latency"):
        decision = decide(["cpu"], require={"max_latency": "1us"})
    assert (decision.candidate, decision.source, decision.provisional) == ("cpu", "fallback", True)


def test_on_failure_error_raises_with_each_cause(decide):
    with pytest.raises(NoCandidateError, match="wrong is wrong_output"):
        decide(["wrong"], {"wrong": {"error": 1}}, on_failure="error")


def test_a_fallback_raises_where_the_cpu_is_denied(decide):
    deny = [{"id": "no-cpu", "providers": ["cpu"], "reason": "it crashes here"}]
    with pytest.raises(NoCandidateError, match="it crashes here"):
        decide(["wrong"], {"wrong": {"error": 1}}, top={"deny": deny})


def test_without_measuring_the_first_available_candidate_is_taken(decide, children):
    flagged = {"flagged": {"provider": "standin", "flags": ["FAST"]}}
    decision = decide(["flagged", "standin", "cpu"], measure=False, candidates=flagged)
    assert statuses(decision) == {"flagged": "unavailable", "standin": "chosen", "cpu": "not_preferred"}
    assert "cannot pass" in trial_of(decision, "flagged").reason
    assert (decision.source, children) == ("rules", [])


def test_with_no_matching_rule_the_baseline_is_the_answer(decide, children):
    decision = decide(["standin"], match={"label.tier": "edge"})
    assert (decision.candidate, decision.rule, decision.source, children) == ("cpu", None, "rules", [])


def test_force_skips_the_rules_and_is_never_cached(decide, monkeypatch, cache_dir):
    monkeypatch.setenv("ORT_POLICY_FORCE", "standin")
    decision = decide(["cpu"], require={"max_latency": "1us"})
    assert (decision.candidate, decision.source) == ("standin", "forced")
    assert not cache_dir.exists()


def test_force_obeys_a_deny(decide, monkeypatch):
    monkeypatch.setenv("ORT_POLICY_FORCE", "standin")
    with pytest.raises(NoCandidateError, match="bad driver"):
        decide(["cpu"], top={"deny": [{"id": "d", "providers": "all", "reason": "bad driver"}]})


def test_force_raises_where_the_provider_does_not_attach(decide, monkeypatch):
    monkeypatch.setenv("ORT_POLICY_FORCE", "standin")
    monkeypatch.setenv("STANDIN_GONE", "1")
    with pytest.raises(NoCandidateError, match="the device is gone"):
        decide(["cpu"]).create_session()


def test_random_outputs_are_checked_for_form_only(policy_of, tmp_path):
    decision = Engine(policy_of(["standin"])).decide(models.random_output(tmp_path / "random.onnx"))
    assert decision.candidate == "standin"
    assert "random" in decision.explain()
