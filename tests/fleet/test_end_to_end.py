"""Whole rollouts, with real servers and a process for each host."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests import models
from tests.environments import conda_package
from tests.processes import free_port
from tests.support import ROOT, cli, command

pytestmark = pytest.mark.external


def test_the_walk_through(tmp_path):
    script = "".join(re.findall(r"```bash\n(.*?)```", (ROOT / "docs/fleet-walkthrough.md").read_text(), re.S))
    models.conv(tmp_path / "model.onnx")
    folders = [
        Path(sys.executable).parent,
        conda_package("minio-server") / "bin",
        os.environ["PATH"],
        "/usr/sbin",
    ]
    env = {"PATH": os.pathsep.join(map(str, folders)), "WEB": str(free_port()), "S3": str(free_port())}
    output = subprocess.check_output(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | env, text=True, timeout=900
    )
    print(output)
    for line in (
        "20 Switched to r1",
        "3 of 20 hosts would",
        "r2 against r1: regressed on rk3588",
        "r4 against r1: promote",
    ):
        assert line in output
    assert "20 hosts: r4 (20)" in output
    assert (tmp_path / "access.log").read_text().count("manifest.json") == 100


DEVICE = """
import os
from policy_engine.plugin import Fact, Probe, hookimpl
@hookimpl
def ort_policy_probes():
    facts = {"soc.model": os.environ.get("CHIP")}
    return [Probe(name="pretend", facts=[Fact("soc.model", "text")], read=lambda host: facts)]
"""
POLICY = """
version: 1
candidates: {npu: {provider: standin, options: {sleep_ms: 50}}}
rules:
  - {id: rock, match: {soc.model: rk3588}, prefer: [%s]}
  - {id: rest, prefer: [cpu]}
"""


def test_a_slower_class_is_named_rolled_back_and_fixed_on_s3(
    fleet, s3, policy_of, install_plugin, conv_model, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    install_plugin("pretend_device", DEVICE)
    fleet.store, chips = f"{s3}/releases", ["rk3588"] * 3 + ["sm8650", "mt6989", "tegra234"] * 6
    look = ["--store", fleet.store, "--trust", "ops.pub", "--reports", f"{s3}/reports", "--json"]

    def pull(host):
        flags = ["--to", f"h{host}", "--host-id", host, "--cache-dir", f"c{host}", "--workers", 1024]
        flags += ["--verify", conv_model, "--report-to", f"{s3}/reports"]
        result = command("fleet", "pull", *look[:4], *flags, env=os.environ | {"CHIP": chips[host]})
        assert result.returncode == 0, result.stderr
        return result

    def pull_all():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(pull, range(len(chips))))

    fleet.publish("", text=POLICY % "cpu")
    pull_all()
    fleet.publish("", "--canary-match", "{soc.model: {glob: 'rk*'}}", text=POLICY % "npu")
    assert cli("fleet", "check", *look).exit_code == 3
    pull_all()
    result = cli("fleet", "check", *look)
    worst = json.loads(result.stdout)["classes"][0]
    assert (result.exit_code, worst["class"].split()[0], "slower" in worst["reason"]) == (1, "rk3588", True)
    fleet.sign("rollback")
    assert not any("measuring" in pull(host).stderr for host in range(3))
    fleet.publish("", "--canary", "100%", text=POLICY % "cpu, nnapi")
    pull_all()
    assert (cli("fleet", "check", *look).exit_code, fleet.sign("promote").exit_code) == (0, 0)
    assert json.loads(cli("fleet", "status", *look).stdout)["releases"] == {"r4": 21}
