"""`fleet status`, on reports that it cannot trust."""

import json

import pytest

from policy_engine.fleet import reports
from tests.support.commands import cli, write_files
from tests.support.fleet_simulation import outcome, report


@pytest.fixture(autouse=True)
def hosts(tmp_path, monkeypatch):
    good = reports.to_bytes(report("<script>[bold]\x1b", "r1", outcome())).decode()
    texts = {"good": good, "empty": "", "oversized": good + " " * reports.MAX_BYTES}
    write_files(tmp_path / "reports", {name + reports.SUFFIX: text for name, text in texts.items()})
    monkeypatch.chdir(tmp_path)


def status(*flags):
    return cli("fleet", "status", "--reports", "reports", *flags).stdout


def test_malformed_reports_are_counted_apart():
    found = json.loads(status("--json"))
    assert (found["hosts"], found["malformed"]) == (1, 2)


def test_a_name_stays_text_on_the_page(tmp_path):
    status("--html", "fleet.html")
    assert "<script>" not in (tmp_path / "fleet.html").read_text()


def test_the_page_replaces_only_an_earlier_page(tmp_path):
    write_files(tmp_path, {"ops.key": "secret"})
    results = [cli("fleet", "status", "--reports", "reports", "--html", to) for to in ("a", "a", "ops.key")]
    assert [result.exit_code for result in results] == [0, 0, 2]
    assert (tmp_path / "ops.key").read_text() == "secret"


def test_a_name_stays_text_in_the_terminal():
    assert "<script>[bold]\\x1b" in status()


def test_diff_leaves_malformed_reports_out():
    assert "1 of 1 host" in cli("diff", "builtin:default", "builtin:android", "--fleet", "reports").stdout
