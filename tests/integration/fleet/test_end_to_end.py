"""Whole rollouts: real servers, six services with live sessions and traffic, and only `advance` to steer."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import pytest

from policy_engine.cache.records import Records
from policy_engine.cache.store import Store
from policy_engine.fleet.decisions import NOTE
from tests.integration.fleet.conftest import killed_at
from tests.support import standin
from tests.support.commands import ROOT, cli, write_files
from tests.support.processes import eventually, free_port, server

pytestmark = pytest.mark.external

EXAMPLE = ROOT / "examples/fleet"
BOARDS = {f"host-{n}": "rk3588" if n <= 3 else "n100" for n in range(1, 7)}
POLICY = """
version: 1
defaults: {measure: {effort: rapid, rewrite: false}}
candidates:
  lean: {provider: cpu, session: {enable_mem_pattern: false}}
  raw: {provider: cpu, session: {graph_optimization_level: disable}}
  npu: {provider: standin}
rules:
  - {id: rock, match: {label.board: rk3588}, prefer: [%s]}
  - {id: rest, prefer: [%s]}
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http { access_log off; server { listen 127.0.0.1:%d; root reports; dav_methods PUT; }
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t; }
"""


class Hosts:
    """Six hosts that pull from MinIO and report to nginx, each with a service, and their publisher."""

    def __init__(self, fleet, report_to):
        self.fleet, self.report_to, self.services = fleet, report_to, {}
        # The tolerance is wide because the hosts share their cores with everything else here.
        self.advance = ["fleet", "advance", "--store", fleet.store, "--key", "ops.key", "--json"]
        self.advance += ["--reports", "reports", "--by", "label.board", "--tolerance", "100%"]
        self.advance += ["--steps", "50%,100%", "--bake", "1s"]

    def publish(self, rock, rest, *flags):
        """The policy passes its trials for each board, and the release carries the decisions."""
        write_files(self.fleet.folder, {"p.yaml": POLICY % (rock, rest)})
        for board in set(BOARDS.values()):
            tune = ["tune", "model.onnx", "--inputs", "inputs.npz", "--policy", "p.yaml"]
            assert cli(*tune, "--label", f"board={board}", "--cache-dir", "lab").exit_code == 0
        self.fleet.publish("", "--decisions", "lab", *flags, text=POLICY % (rock, rest))

    def pull(self, host):
        flags = ["--store", self.fleet.store, "--trust", "ops.pub", "--to", f"{host}/policy"]
        flags += ["--host-id", host, "--label", f"board={BOARDS[host]}", "--cache-dir", f"{host}/cache"]
        health = ["--health", f"curl -fs --noproxy '*' $(cat {host}/url)"] if self.services else []
        return ["fleet", "pull", *flags, *health, "--report-to", self.report_to]

    def start(self, *hosts):
        for host in hosts:
            Path(host, "url").write_text("")
            settings = {
                "": "policy",
                "_CACHE_DIR": "cache",
                "_LABELS": f"board={BOARDS[host]}",
                "_LOG": "info",
            }
            env = os.environ | {f"ORT_POLICY{name}": value for name, value in settings.items()}
            env["STANDIN_SERVING"] = "abort"  # as a driver that passes its trials, and crashes a service
            with Path(host, "log").open("a") as log:
                command = [sys.executable, EXAMPLE / "service.py", "../model.onnx", "../inputs.npz"]
                self.services[host] = subprocess.Popen(command, cwd=host, env=env, stderr=log)
        eventually(lambda: all(Path(host, "url").read_text() for host in hosts), 120)

    def serving(self, *keys):
        """What the services say of themselves."""
        answers = (json.load(urlopen(Path(host, "url").read_text())) for host in BOARDS)
        return {tuple(answer[key] for key in keys) for answer in answers}

    def pull_all(self, *flags):
        return [cli(*self.pull(host), *flags) for host in BOARDS]

    def have_reported_traffic(self):
        self.pull_all()
        reports = (json.loads(path.read_text()) for path in Path("reports").iterdir())
        return sum(any(served["latency_ms"] for served in report["traffic"]) for report in reports) == 6

    def roll_out(self):
        """Pull and advance, as timers would, and return the move that ends the rollout."""

        def tick():
            time.sleep(0.5)
            self.pull_all()
            move = json.loads(cli(*self.advance).stdout)
            print(move["action"], move["reason"], [kind["ratio"] for kind in move["classes"]])
            return move["action"] in ("promote", "withdraw") and move

        return eventually(tick, 180)

    def settle_on(self, release):
        assert [pull.exit_code for pull in self.pull_all()] == [0] * 6
        eventually(lambda: self.serving("release") == {(release,)})

    def history(self):
        look = ["--store", self.fleet.store, "--trust", "ops.pub", "--json"]
        entries = json.loads(cli("fleet", "history", *look).stdout)["history"][::-1]
        assert [entry["sequence"] for entry in entries] == list(range(1, len(entries) + 1))
        return [(entry["action"], entry["release"], entry["share"]) for entry in entries]


@pytest.fixture
def hosts(fleet, s3, install_plugin, tmp_path, monkeypatch):
    """They serve r1, and have reported its traffic."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("ORT_POLICY_WORKERS", "1024")
    install_plugin("standin_plugin", standin.SOURCE)
    subprocess.run([sys.executable, EXAMPLE / "make_model.py"], check=True)
    fleet.store, port = f"{s3}/releases", free_port()
    write_files(tmp_path, {"nginx.conf": NGINX % port})
    (tmp_path / "reports").mkdir()
    with server(["/usr/sbin/nginx", "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"], port) as url:
        hosts = Hosts(fleet, url)
        try:
            hosts.publish("cpu", "cpu")
            # A live session leaves its first look at a model to an idle process, which load would starve.
            hosts.pull_all("--verify", "model.onnx", "--inputs", "inputs.npz")
            hosts.start(*BOARDS)
            eventually(hosts.have_reported_traffic, 120)
            yield hosts
        finally:
            for service in hosts.services.values():
                service.kill()
                service.wait()


def test_a_good_release_goes_to_every_host_with_no_restart_and_no_trial(hosts):
    before = hosts.serving("pid")
    hosts.publish("lean", "lean", "--canary", "1%")
    assert hosts.roll_out()["action"] == "promote"
    hosts.settle_on("r2")
    assert (hosts.serving("candidate", "source"), hosts.serving("pid")) == ({("lean", "cache")}, before)
    for host in BOARDS:
        # A host keeps a copy of a published decision if it compiled the model.
        assert {record.notes for _, record in Records(Store([f"{host}/cache"])).everything()} <= {(NOTE,)}


def test_a_release_that_slows_the_traffic_of_one_class_is_withdrawn(hosts):
    before = hosts.serving("pid")
    hosts.publish("raw", "cpu", "--canary", "1%")
    move = hosts.roll_out()
    assert move["action"] == "withdraw"
    assert re.fullmatch(
        r"rk3588: it is slower: model takes [\d.]+ times as long on real traffic", move["reason"]
    )
    hosts.settle_on("r1")
    assert (hosts.serving("candidate"), hosts.serving("pid")) == ({("cpu",)}, before)


def test_a_release_that_stops_a_service_is_undone_by_its_host(hosts):
    hosts.publish("npu", "cpu", "--canary-match", "label.board=rk3588")
    stopped = [host for host, board in BOARDS.items() if board == "rk3588"]
    hosts.pull_all()
    assert [hosts.services[host].wait(120) for host in stopped] == [-signal.SIGABRT] * 3
    assert ["r2 was undone" in pull.stderr for pull in hosts.pull_all()] == [True] * 3 + [False] * 3
    hosts.start(*stopped)
    assert (hosts.serving("release"), hosts.history()[-1]) == ({("r1",)}, ("publish", "r2", 0))
    move = hosts.roll_out()
    assert move["action"] == "withdraw"
    assert move["reason"].startswith("rk3588: 3 of 3 canaries refuse it (--health exited with 7)")
    hosts.settle_on("r1")


def test_two_loops_and_kills_lose_nothing(hosts):
    """Two `advance` and one `pull` start together at each tick, and are killed ever later."""

    def tick():
        step = next(ticks)
        commands = hosts.advance, hosts.advance, hosts.pull(list(BOARDS)[step % 6])
        with ThreadPoolExecutor() as pool:  # a move can die at 11 points, so at the next it finishes
            ends = list(pool.map(killed_at, (step % 12, step % 12, step % 5), commands))
        statuses.extend(end.returncode for end in ends)
        assert {end.returncode for end in ends} <= {0, 1, 3, -9}, [end.stderr for end in ends]
        assert [pull.exit_code for pull in hosts.pull_all()] == [0] * 6
        return hosts.history()[-1][0] in ("promote", "withdraw")

    ticks, statuses = itertools.count(), []
    hosts.publish("lean", "lean", "--canary", "1%")
    eventually(tick, 300)
    hosts.settle_on("r2")
    hosts.publish("raw", "lean", "--canary", "100%")
    eventually(tick, 300)
    hosts.settle_on("r2")
    assert hosts.history()[1:] == [
        ("publish", "r2", 0.01),
        ("widen", "r2", 0.5),
        ("widen", "r2", 1.0),
        ("promote", "r2", None),
        ("publish", "r6", 1.0),
        ("withdraw", "r6", None),
    ]
    assert statuses.count(-9) >= 6
