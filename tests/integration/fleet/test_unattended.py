"""What keeps a rollout going, or stops it, while nobody looks."""

import json
import os
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import yaml

from policy_engine import Engine
from policy_engine.fleet import puller, reporter, reports
from policy_engine.fleet.storage import Storage
from policy_engine.version import VERSION
from tests.integration.fleet.test_advancing import EAGER, PATIENT, history, serve, step  # noqa: F401
from tests.integration.fleet.test_services import LOOK, pull, unmeasured
from tests.support.commands import ROOT, cli, write_files
from tests.support.pages import Page
from tests.support.processes import eventually


def host_list():
    return json.loads(cli("fleet", "status", *LOOK, "--hosts", "--json").stdout)["host_list"]


def edit_report(fleet, host, **changes):
    path = fleet.folder / "reports" / reports.file_name(host)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def sign_at(fleet, **offset):
    """Makes the manifest that of a publisher at another time."""

    def shift(manifest):
        then = datetime.now(UTC) + timedelta(**offset)
        manifest["change"]["time"], manifest["expires"] = then.isoformat(), (then + timedelta(30)).isoformat()
        if manifest["canary"]:
            manifest["canary"]["since"] = then.isoformat()

    fleet.forge(shift)


@pytest.fixture
def proved(fleet, serve):  # noqa: F811
    """A canary that `advance` would promote."""
    fleet.publish("", "--canary", "100%", text=unmeasured("b"))
    serve()


def test_a_pause_holds_advance_until_it_is_resumed(fleet, proved):
    assert "(paused)" in fleet.sign("pause", "--message", "a freeze").stdout
    assert "already done" in fleet.sign("pause").stdout
    assert step(fleet, *EAGER)[:2] == (3, "wait")
    fleet.sign("resume")
    assert step(fleet, *EAGER)[:2] == (0, "promote")
    assert history()[:3] == [("promote", "r2"), ("resume", "r2"), ("pause", "r2")]


def test_a_pause_outlasts_a_new_canary(fleet, proved):
    fleet.sign("pause")
    assert "(paused)" in fleet.publish("c", "--canary", "1%").stdout


@pytest.mark.parametrize("damage", [{"time": 1}, {"time": 9e9}, {"version": 9}, {"facts": None}])
def test_an_untested_class_holds_the_promotion_until_its_host_is_retired(fleet, proved, damage):
    pull(fleet, "gone")
    edit_report(fleet, "gone", **{"release": "r1", "facts": {"soc.model": "rk3588"}} | damage)
    assert step(fleet, *EAGER)[:2] == (3, "wait")
    assert [host["host"] for host in host_list() if host["errors"]] == ["gone"]
    assert cli("fleet", "retire", "gone", "--reports", "reports").stdout == "Retired gone.\n"
    assert step(fleet, *EAGER)[:2] == (0, "promote")


def test_a_report_without_a_name_is_retired_by_that_of_its_file(fleet, proved):
    write_files(fleet.folder, {"reports/torn.report.json": "{"})
    assert "torn" in cli("fleet", "status", *LOOK, "--hosts").stdout
    cli("fleet", "retire", "torn", "--reports", "reports")
    assert [host["host"] for host in host_list()] == ["host"]


@pytest.mark.parametrize("name", ["mistyped", "../store/manifest"])
def test_an_unknown_host_retires_nobody(fleet, proved, name):
    write_files(fleet.folder, {"store/manifest.report.json": "{}"})
    assert cli("fleet", "retire", "host", name, "--reports", "reports").exit_code == 1
    assert (len(host_list()), (fleet.folder / "store/manifest.report.json").exists()) == (1, True)


@pytest.mark.parametrize(("days", "actions"), [(14, ["publish"]), (16, ["renew", "publish"])])
def test_advance_renews_a_manifest_halfway_to_its_expiry(fleet, days, actions):
    fleet.publish("a")
    sign_at(fleet, days=-days)
    assert [step(fleet), step(fleet)] == [(0, "none", None)] * 2
    assert [action for action, _ in history()] == actions


def test_a_renewal_does_not_restart_a_waiting_canarys_time(fleet, proved):
    fleet.sign("pause")
    sign_at(fleet, days=-20)
    assert json.loads(fleet.sign("advance", "--reports", "reports", "--json").stdout)["renewed"]
    fleet.sign("resume")
    assert step(fleet, *PATIENT)[:2] == (0, "promote")


def test_the_manifest_is_renewed_while_the_reports_are_away(fleet, proved):
    sign_at(fleet, days=-20)
    assert fleet.sign("advance", "--reports", "absent").exit_code == 2
    assert history()[0][0] == "renew"


def test_a_canary_reports_without_news(fleet, proved, monkeypatch):
    first, later = pull(fleet)["time"], time.time() + 700
    assert pull(fleet)["time"] == first
    monkeypatch.setattr(reporter, "time", SimpleNamespace(time=lambda: later))
    assert pull(fleet)["time"] == later


def test_an_expired_manifest_fails_the_timer(fleet):
    fleet.publish("a")
    sign_at(fleet, days=-31)
    result = fleet.sign("advance", "--reports", "reports")
    assert (result.exit_code, "expired" in result.stderr, len(history())) == (2, True, 1)


@pytest.mark.parametrize(("hours", "words"), [(5, "5 hours ahead of"), (-5, "5 hours behind")])
def test_a_publisher_is_told_of_its_wrong_clock(fleet, proved, monkeypatch, hours, words):
    clock = SimpleNamespace(time=lambda: time.time() + 3600 * hours, monotonic=time.monotonic)
    monkeypatch.setattr(sys.modules[Storage.__module__], "time", clock)
    result = fleet.sign("advance", "--reports", "reports", *EAGER)
    assert (result.exit_code, words in result.stderr, history()[0]) == (2, True, ("publish", "r2"))
    undo = fleet.sign("rollback")
    assert (undo.exit_code, words in undo.stderr) == (0, True)


def test_a_publisher_whose_clock_was_behind_shortens_no_step(fleet, proved):
    sign_at(fleet, hours=-5)
    assert step(fleet, *PATIENT)[:2] == (3, "wait")


def test_a_publisher_whose_clock_was_ahead_is_named_and_prolongs_no_step(fleet, proved):
    sign_at(fleet, days=400)
    assert "publisher's clock was 400 days ahead" in cli("fleet", "status", *LOOK).stderr
    assert [step(fleet, *EAGER)[1] for _ in range(2)] == ["wait", "promote"]


def test_a_host_that_is_cut_off_says_why_and_which_keys_it_trusts(fleet):
    fleet.publish("a")
    pull(fleet)
    old = json.loads((fleet.folder / "store/manifest.json").read_text())["signatures"][0]["keyid"]
    cli("fleet", "keygen", "--out", "new")
    cli("fleet", "renew", "--store", "store", "--key", "new.key", "--trust", "ops.pub")
    report = pull(fleet)
    assert report["pull_error"] == "the manifest has no signature by a trusted key"
    assert (report["key_ids"], report["product_version"]) == ([old], VERSION)
    assert (
        "its last pull failed"
        in cli("fleet", "status", "--reports", "reports", "--hosts", columns=300).stdout
    )
    assert pull(fleet, "host", "--trust", "new.pub")["pull_error"] is None


def test_a_host_that_has_lost_its_keys_says_so(fleet):
    fleet.publish("a")
    pull(fleet)
    (fleet.folder / "ops.pub").unlink()
    assert "ops.pub" in pull(fleet)["pull_error"]


def test_a_failed_verification_is_reported_without_its_text(fleet):
    fleet.publish("a")
    assert "secret" not in json.dumps(pull(fleet, "host", "--verify", "secret.onnx"))


def test_the_output_of_a_health_check_stays_on_the_host(fleet, capfd):
    fleet.publish("a"), pull(fleet), fleet.publish("b", "--canary", "100%")
    report = pull(fleet, "host", "--health", "echo example-password; exit 7")
    assert (report["cause"], "example-password" in json.dumps(report)) == ("--health exited with 7", False)
    assert "example-password" in capfd.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="it has no modes")
def test_a_host_whose_cache_is_ignored_says_so(fleet, cache_dir):
    fleet.publish("a")
    pull(fleet)
    (cache_dir / "ort-policy").chmod(0o777)
    pull(fleet)
    assert "anyone can write" in host_list()[0]["errors"][0]


def test_a_release_that_failed_its_health_check_is_tried_again_after_ever_longer_waits(fleet, monkeypatch):
    def rule_after(minutes, health):
        monkeypatch.setattr(puller, "time", SimpleNamespace(time=lambda: time.time() + 60 * minutes))
        pull(fleet, "host", "--health", health)
        return fleet.rule()

    fleet.publish("a"), pull(fleet), fleet.publish("b")
    looks = (0, "false"), (4, "true"), (6, "false"), (20, "true"), (27, "true")
    assert [rule_after(*look) for look in looks] == ["a", "a", "a", "a", "b"]
    assert host_list()[0]["errors"] == []


def test_a_new_manifest_has_a_host_try_again_at_once(fleet):
    fleet.publish("a"), pull(fleet), fleet.publish("b")
    pull(fleet, "host", "--health", "false")
    fleet.sign("renew")
    assert fleet.pulled("--health", "true") == "b"


def test_a_second_try_needs_a_services_start_of_its_own(fleet, proved, conv_model):
    pull(fleet, "host", "--health", "false")
    fleet.sign("renew")
    pull(fleet, "host", "--health", "true")
    assert step(fleet, *EAGER)[:2] == (3, "wait")
    Engine("host").create_session(conv_model)
    pull(fleet, "host", "--health", "true")
    assert step(fleet, *EAGER)[:2] == (0, "promote")


def test_status_and_its_page_lead_with_a_regression(fleet, proved):
    def served(milliseconds):
        return [{"model": "m", "model_id": "id", "runs": 99, "errors": 0, "latency_ms": {"9": milliseconds}}]

    edit_report(fleet, "host", traffic=served(600), previous_traffic=served(2))
    shown = cli("fleet", "status", *LOOK, "--html", "f.html", columns=300).stdout.splitlines()
    assert (shown[0], "300.00 times as long" in shown[1]) == ("r2 against r1: regressed", True)
    page, texts = (fleet.folder / "f.html").read_text(), Page(fleet.folder / "f.html").texts
    assert '<header class="bad">' in page
    assert {"r2 against r1: regressed", "2 ms", "600 ms"} <= set(texts)
    assert all(f"width: {percent}%" in page for percent in ("0.3", "100.0"))
    assert f"written on {datetime.now(UTC):%Y}" in page


def test_the_page_stays_red_while_a_withdrawn_release_still_runs(fleet, proved):
    fleet.sign("rollback", "--message", "too slow")
    shown = cli("fleet", "status", *LOOK, "--html", "f.html").stdout
    assert shown.startswith("r2 was taken back, and r1 is stable\nWhy: too slow; it still runs on 1 host.")
    assert '<header class="bad">' in (fleet.folder / "f.html").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="it has no sh")
@pytest.mark.parametrize("pulling", ["exit 1", "exec sleep 600"], ids=["asleep", "in a pull"])
def test_the_sidecar_pulls_as_its_own_pod_and_ends_at_sigterm(tmp_path, pulling):
    workload = yaml.safe_load((ROOT / "deploy/kubernetes-fleet.yaml").read_text())
    [sidecar] = workload["spec"]["template"]["spec"]["initContainers"]
    fields = {"metadata.namespace": "prod", "metadata.name": "embed-1"}
    env = {
        each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        for each in sidecar["env"]
    }
    write_files(
        tmp_path, {"ort-policy": f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n{pulling}', "arguments": ""}
    )
    (tmp_path / "ort-policy").chmod(0o755)
    env["PATH"] = f"{tmp_path}:{os.defpath}"
    with subprocess.Popen([*sidecar["command"], *sidecar["args"]], env=env, stdout=subprocess.PIPE) as shell:
        try:
            assert "--host-id main/prod/embed-1 " in eventually((tmp_path / "arguments").read_text)
            time.sleep(0.1)
            shell.send_signal(signal.SIGTERM)
            shell.communicate(timeout=30)  # which also waits for whatever holds its output
        finally:
            shell.kill()
    assert (workload["kind"], shell.returncode) == ("StatefulSet", 0)
