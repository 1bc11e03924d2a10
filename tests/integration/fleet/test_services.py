"""What services do under a release, and what their hosts make of it."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from policy_engine import Engine, InferenceSession, NoCandidateError, PolicyEngineWarning
from policy_engine.cache.traffic_stats import TrafficStats
from policy_engine.fleet import reports
from policy_engine.live import scheduler
from policy_engine.live.background import Tuned
from policy_engine.types.trial import Status, Trial
from tests.support.commands import cli

LOOK = ("--store", "store", "--trust", "ops.pub", "--reports", "reports")


def unmeasured(name, candidate="{provider: cpu}"):
    return f"version: 1\ncandidates: {{c: {candidate}}}\nrules: [{{id: {name}, prefer: [c], measure: false}}]"


def pull(fleet, host="host", *flags):
    """Return the host's report."""
    fleet.pull("--host-id", host, "--report-to", "reports", *flags, to=host)
    return json.loads((fleet.folder / "reports" / reports.file_name(host)).read_text())


def check():
    return json.loads(cli("fleet", "check", *LOOK, "--json").stdout)["classes"][0]


def test_only_a_service_counts_as_a_start(fleet, conv_model):
    fleet.publish("", text=unmeasured("a"))
    pull(fleet)
    Engine("host").create_session(conv_model)
    fleet.publish("", "--canary", "100%", text=unmeasured("b"))
    pull(fleet, "host", "--verify", conv_model)
    cli("tune", conv_model, "--policy", "host")
    decision = Engine("host").decide(conv_model)
    pull(fleet)
    assert check()["status"] == "silent"
    wide = cli("fleet", "status", *LOOK, "--hosts", columns=200)  # a row also holds this CPU's name
    assert "no service has started under r2" in wide.stdout
    decision.create_session()
    cli("tune", conv_model, "--policy", "host")
    pull(fleet)
    assert cli("fleet", "check", *LOOK).exit_code == 0
    assert cli("fleet", "check", *LOOK[:-1], "absent").exit_code == 2


def test_other_settings_are_not_promoted_without_figures(fleet, conv_model):
    slow = unmeasured("b", "{provider: cpu, session: {graph_optimization_level: disable}}")
    for text, *flags in ([unmeasured("a")], [slow, "--canary", "100%"]):
        fleet.publish("", *flags, text=text)
        pull(fleet)
        Engine("host").create_session(conv_model)
    pull(fleet)
    assert "no figures" in check()["reason"]


def test_hosts_that_share_a_cache_tell_only_of_their_own_services(fleet, conv_model, tmp_path):
    fleet.publish("", text="version: 1\nrules: [{id: a, prefer: [nnapi], on_failure: error}]")
    pull(fleet, "one"), pull(fleet, "two")
    with pytest.raises(NoCandidateError):
        Engine("one").create_session(conv_model)
    assert [len(pull(fleet, host)["decisions"]) for host in ("one", "two")] == [1, 0]
    listed = json.loads(cli("fleet", "status", *LOOK, "--hosts", "--json", "--html", "f.html").stdout)
    assert [(host["host"], len(host["errors"])) for host in listed["host_list"]] == [("one", 1), ("two", 0)]
    assert "nnapi is unavailable" in (tmp_path / "f.html").read_text()


def test_traffic_is_reported_from_the_time_that_a_canary_is_staged(fleet, conv_model, tmp_path):
    def serve(runs):
        for _ in range(runs):
            session.run(None, feed)
        with pytest.raises(ValueError, match="missing"):
            session.run(None, {})
        with scheduler.attending(session._ort_policy):
            session._ort_policy.report(now=True)
        [served] = pull(fleet, "host", "--label", "serial=secret")["traffic"]
        return served["runs"], served["errors"], len(served["latency_ms"])

    fleet.publish("", text=unmeasured("a"))
    pull(fleet)
    session = InferenceSession(conv_model, engine=Engine("host"))
    [given] = session.get_inputs()
    feed = {given.name: np.zeros([size if isinstance(size, int) else 1 for size in given.shape], np.float32)}
    assert serve(30) == (31, 1, 1)
    assert serve(30) == (31, 1, 1)  # no news
    fleet.publish("", "--canary", "0%", text=unmeasured("b"))
    assert pull(fleet)["traffic"] == []
    assert [serve(5), serve(20)] == [(6, 1, 0), (27, 2, 1)]
    assert "secret" not in next((tmp_path / "reports").iterdir()).read_text()
    cli("cache", "clear")
    assert [path for folder in Engine().resolver.store.roots for path in (tmp_path / folder).rglob("*")] == []


def test_a_canary_matches_the_models_that_a_host_serves(fleet, conv_model):
    fleet.publish("", text=unmeasured("a"))
    pull(fleet, "one"), pull(fleet, "two")
    name = Engine("one").create_session(conv_model).decision.model
    fleet.publish("", "--canary-match", f"model.name={name}", text=unmeasured("b"))
    assert [pull(fleet, host)["release"] for host in ("one", "two", "one")] == ["r2", "r1", "r2"]


HEALTH = ("--health", "! grep -o 'id: bad' host/policy.yaml", "--on-change", "echo x >> restarts")


def test_a_host_undoes_a_release_that_fails_its_health_check(fleet, tmp_path):
    fleet.publish("good")
    fleet.pulled(*HEALTH)
    fleet.publish("bad", "--canary", "100%")
    for _ in range(2):
        result = fleet.pull(*HEALTH)
        assert (result.exit_code, "r2 was undone" in result.stderr, fleet.rule()) == (1, True, "good")
    report = pull(fleet, "host", *HEALTH)
    assert (report["refused"], report["cause"]) == ("r2", "--health exited with 1")
    assert ((tmp_path / "restarts").read_text(), check()["status"]) == ("x\n" * 3, "regressed")
    fleet.sign("promote")
    assert (fleet.pull(*HEALTH).exit_code, fleet.rule()) == (1, "good")
    fleet.publish("mended")
    assert fleet.pulled(*HEALTH) == "mended"


def test_a_canary_is_checked_at_every_pull_and_a_stable_release_once(fleet):
    fleet.publish("a")
    assert "no earlier release" in fleet.pull("--health", "false").stderr
    assert [fleet.pulled("--health", command) for command in ("true", "false")] == ["a", "a"]
    for rule in "bcde":
        fleet.publish(rule, "--canary", "100%")
        assert fleet.pulled("--health", "true") == rule
    (fleet.folder / "store").rename(fleet.folder / "down")
    assert (fleet.pull("--health", "false").exit_code, fleet.rule()) == (1, "a")


@pytest.mark.parametrize(("has_started", "rule"), [(False, "a"), (True, "b")])
def test_a_stable_release_is_checked_until_live_sessions_have_taken_it_up(
    fleet, conv_model, has_started, rule
):
    fleet.publish("", text=unmeasured("a"))
    fleet.pulled()
    Engine("host").resolver.reporter.count(TrafficStats("conv", "id", 1, 0, {}))
    fleet.publish("", text=unmeasured("b"))
    fleet.pulled("--health", "true")
    if has_started:
        Engine("host").create_session(conv_model)
    fleet.pulled("--health", "true")
    fleet.pull("--health", "false")
    assert fleet.rule() == rule


@pytest.mark.parametrize(("status", "noted"), [(Status.SKIPPED, []), (Status.CRASHED, ["fallback"])])
def test_a_host_that_is_too_busy_to_tune_reports_no_fault(fleet, conv_model, status, noted):
    fleet.publish("a")
    pull(fleet)
    session = InferenceSession(conv_model, engine=Engine("host"))
    controller = session._ort_policy
    with controller.lock:
        context = controller.decider.build_context(may_inspect=True)
        record = context.record([Trial.untried(context.plan.candidates[0], status, "why")], source="measured")
        controller.tuning = SimpleNamespace(result=lambda: Tuned(record, {}))
        with pytest.warns(PolicyEngineWarning, match="keeps its session|falls back"):
            controller._finish_tuning()
            controller.consider(record)
    assert [outcome["status"] for outcome in pull(fleet)["decisions"]] == noted


def test_a_restart_that_fails_is_undone_and_an_operators_undo_never_is(fleet):
    fleet.publish("a")
    fleet.pulled()
    fleet.publish("b")
    assert (fleet.pull("--on-change", "false", "--health", "false").exit_code, fleet.rule()) == (1, "a")
    fleet.publish("c")
    fleet.pulled()
    fleet.sign("rollback", "--to", "r1")
    assert fleet.pulled("--health", "false") == "a"
