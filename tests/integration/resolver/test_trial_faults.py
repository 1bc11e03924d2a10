"""A provider that misbehaves in its trial costs only itself."""

import pytest

from policy_engine import PolicyEngineWarning
from tests.support.commands import statuses, trial_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"on_open": "abort"}, "crashed", "SIGABRT"),
        ({"on_open": "exit0"}, "crashed", "exited with 0"),
        ({"on_run": "segfault"}, "crashed", "SIGSEGV"),
        ({"on_run": "exit0", "after": 5}, "crashed", "exited with 0"),
        ({"on_run": "raise"}, "failed", "division by zero"),
        ({"on_open": "hang"}, "timed_out", "timeout of 3 s"),
        ({"on_run": "hang", "after": 5}, "timed_out", "timeout of 3 s"),
    ],
)
def test_the_caller_gets_the_next_candidate(decide, children, options, status, words):
    decision = decide(["bad", "cpu"], {"bad": options}, {"timeout": "3s"})
    assert statuses(decision) == {"bad": status, "cpu": "chosen"}
    assert words in trial_of(decision, "bad").reason
    assert decision.provisional
    assert children
    assert all(child.poll() is not None for child in children)


def test_a_leader_that_crashes_later_does_not_cost_its_challenger(decide, tmp_path):
    trigger = str(tmp_path / "trigger")
    decision = decide(["leader", "next"], {"leader": {"fault_file": trigger}, "next": {"touch": trigger}})
    assert statuses(decision) == {"leader": "crashed", "next": "chosen"}


def test_a_provider_that_floods_its_output_still_runs(decide, capfd):
    assert decide(["loud"], {"loud": {"on_open": "flood"}}).candidate == "loud"
    assert capfd.readouterr() == ("", "")


def test_when_the_budget_runs_out_the_best_proven_candidate_wins(decide):
    decision = decide(["cpu", "stuck", "standin"], {"stuck": {"on_open": "hang"}}, {"budget": "4s"})
    assert statuses(decision) == {"cpu": "chosen", "stuck": "timed_out", "standin": "skipped"}
    assert decision.provisional


def test_a_variant_that_crashes_leaves_the_candidate_standing_and_the_decision_provisional(decide):
    decision = decide(["fragile"])
    assert (decision.candidate, decision.provisional) == ("fragile", True)


def test_a_budget_too_short_for_the_baseline_falls_back(decide):
    with pytest.warns(PolicyEngineWarning, match="budget"):
        assert decide(["cpu"], measure={"budget": "1ms"}).source == "fallback"


def test_a_winner_that_does_not_open_in_the_caller_gives_way(decide, monkeypatch):
    decision = decide(["a", "cpu"], {"a": {}}, measure=False)
    monkeypatch.setenv("STANDIN_GONE", "1")
    with pytest.warns(PolicyEngineWarning, match="runs on cpu instead"):
        session = decision.create_session()
    assert statuses(session.decision) == {"a": "unavailable", "cpu": "chosen"}
