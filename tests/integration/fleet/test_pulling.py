import base64
import itertools
import json
import re
import shlex
import shutil
import socket
import threading

import pytest

from policy_engine import Engine
from policy_engine.cli.fleet.pull import pull
from policy_engine.fleet.manifest import sha256
from tests.integration.fleet.conftest import killed_at, policy
from tests.support.commands import ROOT, cli, write_files
from tests.support.processes import free_port

NEW = sha256(policy("new").encode())
LIBRARY = policy("new") + "\ncandidates: {q: {provider: qnn, %s}}"


def edit_payload(fleet):
    envelope = json.loads((path := fleet.folder / "store/manifest.json").read_text())
    payload = base64.b64decode(envelope["payload"]).replace(b'"sequence": 3', b'"sequence": 9')
    path.write_text(json.dumps(envelope | {"payload": base64.b64encode(payload).decode()}))


def with_file(path, text):
    def forge(fleet):
        write_files(
            fleet.folder, {f"store/files/{sha256(text.encode())}": text, "host/outside.yaml": policy("x")}
        )
        fleet.forge(lambda manifest: manifest["stable"]["files"].update({path: sha256(text.encode())}))

    return forge


def forged(**changes):
    return lambda fleet: fleet.forge(lambda manifest: manifest.update(changes))


def stored(name, data):
    return lambda fleet: write_files(fleet.folder / "store", {name: data})


FAULTS = {
    "a bad signature": (edit_payload, "signature is bad"),
    "another key": (lambda f: (cli("fleet", "keygen", "--out", "x"), f.forge(dict, "x.key")), "trusted key"),
    "a web page": (stored("manifest.json", "<html>"), "not a signed manifest"),
    "an edited file": (stored(f"files/{NEW}", policy("bad")), "was edited"),
    "a missing file": (lambda f: (f.folder / f"store/files/{NEW}").unlink(), "is missing"),
    "a replayed sequence": (lambda f: shutil.copy("store/history/1.json", "store/manifest.json"), "replayed"),
    "a reused sequence": (forged(sequence=2), "reused"),
    "an expired manifest": (forged(expires="2020-01-01T00:00:00+00:00"), "expired on 2020"),
    "an oversized manifest": (stored("manifest.json", b" " * 2**21), "oversized"),
    "a newer manifest": (forged(version=2), "newer format"),
    "a malformed manifest": (forged(stable=[]), "malformed"),
    "a path that climbs": (with_file("../../x.yaml", "x"), "leaves the release"),
    "an absolute path": (with_file("/tmp/x.yaml", "x"), "leaves the release"),
    "an include that climbs": (
        with_file("policy.yaml", "version: 1\ninclude: ../../outside.yaml"),
        "leaves the",
    ),
    "a newer policy": (with_file("policy.yaml", "version: 2"), "has version 2"),
    "a library": (with_file("policy.yaml", LIBRARY % "options: {backend_path: x.so}"), "sets backend_path"),
    "a library by config": (
        with_file("policy.yaml", LIBRARY % "config: {ep.qnn.backend_path: x}"),
        "a library",
    ),
    "an absent store": (lambda f: shutil.rmtree("store"), "absent"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_is_refused_and_the_last_good_release_serves(fleet, fault):
    fleet.publish("first")
    fleet.publish("good")
    fleet.pulled()
    fleet.publish("new")
    FAULTS[fault][0](fleet)
    result = fleet.pull()
    assert (result.exit_code, fleet.rule()) == (1, "good")
    assert FAULTS[fault][1] in result.stderr


def test_a_slow_store_and_a_closed_port(fleet):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port, cause in ((silent.getsockname()[1], "timed out after 1 s"), (free_port(), "refused")):
            fleet.store = f"http://user:secret@127.0.0.1:{port}"
            result = fleet.pull("--timeout", "1s" if "timed" in cause else "20s")
            assert (result.exit_code, cause in result.stderr, "secret" in result.stderr) == (1, True, False)


def test_a_minimum_sequence_an_allowed_option_and_a_lost_state(fleet, tmp_path):
    fleet.publish("first")
    assert "--allow-option" in fleet.publish("", text=LIBRARY % "options: {backend_path: x.so}").stderr
    assert "below the minimum" in fleet.pull("--min-sequence", 3).stderr
    assert fleet.pulled("--min-sequence", 2, "--allow-option", "backend_path") == "new"
    write_files(
        tmp_path,
        {"host/state.json": "", "store/manifest.json": (tmp_path / "store/history/1.json").read_text()},
    )
    assert "replayed" in fleet.pull().stderr


def test_a_users_own_policy_is_not_replaced_and_a_damaged_release_is_mended(fleet, tmp_path):
    fleet.publish("a")
    write_files(tmp_path, {"host/policy.yaml": policy("mine")})
    assert (fleet.pull().exit_code, fleet.rule()) == (2, "mine")
    (tmp_path / "host/policy.yaml").unlink()
    fleet.pulled()
    (tmp_path / "host/policy.yaml").write_text("damaged")
    assert fleet.pulled() == "a"


def test_on_change_runs_until_it_has_succeeded_once(fleet, tmp_path):
    fleet.publish("a")
    assert [
        fleet.pull("--on-change", "echo x >> ran; test $(wc -l < ran) = 2").exit_code for _ in range(3)
    ] == [1, 0, 0]
    assert (tmp_path / "ran").read_text() == "x\nx\n"


def test_an_on_change_that_hangs_gives_way(fleet, monkeypatch):
    monkeypatch.setattr("policy_engine.fleet.commands.TIME_LIMIT", 0.2)
    fleet.publish("a")
    assert "did not finish" in fleet.pull("--on-change", "exec sleep 60").stderr


def test_nothing_holds_up_an_undo(fleet):
    for rule in ("a", "b"):
        fleet.publish(rule)
        fleet.pulled()
    fleet.sign("rollback")
    assert fleet.pulled("--verify", "absent.onnx", "--report-to", "ftp://nowhere") == "a"


def test_a_second_canary_is_still_compared_with_the_stable_release(fleet, tmp_path):
    for rule, *flags in (["a"], ["b", "--canary", "100%"], ["c", "--canary", "100%"]):
        fleet.publish(rule, *flags)
        fleet.pulled("--report-to", "reports")
    report = json.loads(next((tmp_path / "reports").iterdir()).read_text())
    assert (report["release"], report["previous_release"]) == ("r3", "r1")


def test_an_edited_file_shows_in_the_report_and_an_expiry_in_status(fleet, tmp_path):
    fleet.publish("new")
    FAULTS["an edited file"][0](fleet)
    fleet.pull("--report-to", "reports")
    assert "was edited" in json.loads(next((tmp_path / "reports").iterdir()).read_text())["cause"]
    FAULTS["an expired manifest"][0](fleet)
    assert "has expired" in cli("fleet", "status", "--store", "store", "--trust", "ops.pub").stderr


def test_a_damaged_manifest_is_mended_as_its_help_says(fleet, tmp_path):
    fleet.publish("a")
    fleet.pulled()
    fleet.publish("b")
    fleet.pulled()
    write_files(tmp_path, {"store/manifest.json": "{"})
    assert "delete manifest.json" in " ".join(fleet.sign("renew").stderr.split())
    (tmp_path / "store/manifest.json").unlink()
    fleet.publish("c")
    assert fleet.pulled() == "c"


def test_a_malformed_url_and_a_fact_named_twice(fleet):
    fleet.publish("a")
    assert "twice" in fleet.sign("publish", "p.yaml", "--canary-match", "soc.model=a,SOC.model=b").stderr
    fleet.store = "http://[::1"
    assert "is not a URL" in fleet.pull().stderr


def test_verify_keeps_the_old_release_and_an_undo_measures_nothing(fleet, conv_model, monkeypatch):
    monkeypatch.setenv("ORT_POLICY_WORKERS", "1024")
    monkeypatch.setenv("ORT_POLICY_CACHE_SIZE", "1B")
    fleet.publish("a")
    assert fleet.pulled("--verify", conv_model) == "a"
    for _ in range(3):
        fleet.publish("", text=policy("b").replace("cpu", "nnapi"))
        assert ("falls back" in fleet.pull("--verify", conv_model).stderr, fleet.rule()) == (True, "a")
    fleet.publish("", text=policy("c").replace("rapid", "rapid, tolerance: 9%"))
    assert fleet.pulled("--verify", conv_model) == "c"
    cli("cache", "prune")
    fleet.sign("rollback", "--to", "r1")
    fleet.pulled()
    decision = Engine("host").decide(conv_model)
    assert (decision.release, decision.source) == ("r1", "cache")


def test_a_service_that_starts_meanwhile_sees_one_whole_release(fleet, conv_model, tmp_path):
    def release(n):
        write_files(tmp_path, {"part.yaml": f"version: 1\ncandidates: {{c{n}: {{provider: cpu}}}}"})
        fleet.publish(
            "", text=f"version: 1\ninclude: part.yaml\nrules: [{{id: a, prefer: [c{n}], measure: false}}]"
        )
        fleet.pulled()

    release(1)
    seen, done = set(), threading.Event()

    def serve():
        while not done.is_set():
            decision = Engine("host").decide(conv_model)
            seen.add((decision.release[1:], decision.candidate[1:]))
        seen.add("finished")

    (thread := threading.Thread(target=serve)).start()
    try:
        for n in range(2, 12):
            release(n)
    finally:
        done.set()
        thread.join()
    seen.remove("finished")
    assert len(seen) > 1 and all(name == candidate for name, candidate in seen)


def is_killed(step, *arguments):
    return killed_at(step, ["fleet", *arguments]).returncode == -9


@pytest.mark.external
def test_pull_is_killed_at_any_point(fleet, tmp_path):
    flags = ["--on-change", "touch restarted", "--report-to", "reports"]
    fleet.publish("n0")
    fleet.pulled()
    for step in itertools.count():
        fleet.publish(f"n{step + 1}")
        (tmp_path / "restarted").unlink(missing_ok=True)
        killed = is_killed(step, "pull", "--store", "store", "--trust", "ops.pub", "--to", "host", *flags)
        assert fleet.rule() in (f"n{step}", f"n{step + 1}")
        assert (fleet.pulled(*flags), (tmp_path / "restarted").exists()) == (f"n{step + 1}", True)
        if not killed:
            break
    assert step > 10


@pytest.mark.external
@pytest.mark.long
def test_an_undo_is_killed_at_any_point(fleet, tmp_path):
    flags = ["--on-change", "cp host/policy.yaml running", "--health", "grep -q good running"]
    fleet.publish("good")
    fleet.pulled(*flags)
    for step in itertools.count():
        fleet.publish(f"bad{step}")
        killed = is_killed(step, "pull", "--store", "store", "--trust", "ops.pub", "--to", "host", *flags)
        assert ("was undone" in fleet.pull(*flags).stderr, fleet.rule()) == (True, "good")
        assert "good" in (tmp_path / "running").read_text()
        if not killed:
            break
    assert step > 10


@pytest.mark.parametrize("kind", ["folder", pytest.param("s3", marks=pytest.mark.external)])
@pytest.mark.slow
def test_publish_is_killed_at_any_point(fleet, tmp_path, request, kind):
    fleet.store = request.getfixturevalue("s3") if kind == "s3" else "store"
    for step in itertools.count():
        fleet.publish("before")
        write_files(tmp_path, {"p.yaml": policy(f"n{step}")})
        killed = is_killed(step, "publish", "p.yaml", "--store", fleet.store, "--key", "ops.key")
        if (rule := fleet.pulled()) != "before":
            assert (rule, fleet.sign("rollback").exit_code, fleet.pulled()) == (f"n{step}", 0, "before")
        if not killed:
            break
    assert step >= 6


@pytest.mark.parametrize("name", ["ort-policy-pull.service", "kubernetes-fleet.yaml"])
def test_the_shipped_units_give_pull_valid_arguments(name):
    [line] = re.findall(
        r"ort-policy fleet pull ([^&\n]*)", (ROOT / "deploy" / name).read_text().replace("\\\n", "")
    )
    restarts = bool(pull.make_context("pull", shlex.split(line)).params["on_change"])
    assert restarts == name.endswith(".service")  # the pod's live session needs no restart
