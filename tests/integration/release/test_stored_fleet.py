"""A store, two hosts' folders and their reports, as each released commit left them."""

import json
from pathlib import Path

import pytest

from policy_engine import Engine, PolicyEngineWarning
from policy_engine.fleet import reports
from tests.support.commands import cli
from tests.support.releases import COMMITS, MODEL, copy_of, is_within

STORE = ("--store", "store", "--trust", "ops.pub")
REPORTS = ("--reports", "reports", "--max-age", "99999d")


@pytest.fixture(autouse=True, params=COMMITS)
def commit(request, tmp_path, monkeypatch):
    """The working folder has the commit's files, and a second key, since the first one's secret is gone."""
    monkeypatch.chdir(copy_of(request.param, "fleet", tmp_path))
    cli("fleet", "keygen", "--out", "new")


def succeeds(*arguments):
    result = cli("fleet", *arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def sign(*arguments):
    return succeeds(*arguments, *STORE, "--key", "new.key")


def pull(host, to=None):
    about = ("--to", to or host, "--host-id", host, "--label", f"host={host}")
    return succeeds("pull", *STORE, "--trust", "new.pub", *about, "--report-to", "reports").strip()


def report_of(host):
    return json.loads(Path("reports", reports.file_name(host)).read_text())


def test_status_says_what_it_said():
    status = json.loads(succeeds("status", *STORE, *REPORTS, "--json"))
    assert is_within(json.loads(Path("status.json").read_text()), status), status


def test_the_reports_are_evidence():
    checked = cli("fleet", "check", *STORE, *REPORTS, "--min-reports", 1, "--json")
    assert json.loads(checked.stdout)["verdict"] == "promote"


def test_the_history_tells_each_change():
    history = json.loads(succeeds("history", *STORE, "--json"))["history"]
    changes = [(entry["action"], entry["release"]) for entry in history]
    assert changes == [("publish", "r2"), ("publish", "r1")]


def test_a_service_finds_its_release_before_any_pull():
    with pytest.warns(PolicyEngineWarning, match="cached_only"):
        session = Engine("early", cached_only=True).create_session(MODEL)
    assert session.decision.release == "r2"


def test_hosts_keep_their_releases():
    assert [pull("steady"), pull("early")] == ["Still on r1.", "Still on r2."]


def test_the_canary_goes_to_the_same_hosts():
    assert [pull("steady", "a"), pull("early", "b")] == ["Switched to r1.", "Switched to r2."]


def test_the_canary_keeps_its_hosts_through_a_renewal():
    sign("renew")
    assert [pull("steady"), pull("early")] == ["Still on r1.", "Still on r2."]


def test_a_host_reports_what_its_services_did_before():
    Path("reports", reports.file_name("early")).unlink()
    sign("renew")
    pull("early")
    report = report_of("early")
    told = report["decisions"] + report["previous_decisions"]
    assert [outcome["status"] for outcome in told] == ["passed", "passed"]


def test_a_host_follows_a_rollback():
    sign("rollback", "--from", "r2")
    assert pull("early") == "Switched to r1."


def test_a_host_follows_a_promotion():
    sign("promote", "r2")
    assert pull("steady") == "Switched to r2."


def test_a_host_refuses_a_manifest_older_than_it_has_seen():
    Path("store/history/1.json").replace("store/manifest.json")
    assert "replayed" in cli("fleet", "pull", *STORE, "--to", "early").stderr
