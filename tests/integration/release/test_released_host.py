"""The released commit's hosts and publishers, on a store that today's code writes."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.integration.fleet.conftest import fleet  # noqa: F401
from tests.integration.fleet.test_keys import write_pair
from tests.integration.release.test_release import site  # noqa: F401
from tests.support.commands import cli

pytestmark = pytest.mark.external

MAIN = """
import sys, policy_engine
from importlib import metadata
assert policy_engine.__file__.startswith(sys.argv.pop(1))
metadata.distribution("ort-policy").entry_points["ort-policy"].load()()
"""
PULL = "pull --trust ops.pub --to released --label site=b"


@pytest.fixture
def released(site):  # noqa: F811
    def run(line):
        command = [sys.executable, "-P", "-c", MAIN, site, "fleet", *line.split(), "--store", "store"]
        path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    return run


def test_a_released_host_follows_the_store(fleet, released):  # noqa: F811
    write_pair("new", ec.generate_private_key(ec.SECP256R1()))
    fleet.publish("a", "--key", "new.key", "--message", "the first")
    assert released(PULL) == "Switched to r1."
    fleet.publish("b", "--canary", "100%", "--canary-within", "label.site=a")
    assert (released(PULL), fleet.pulled("--label", "site=a")) == ("Still on r1.", "b")
    fleet.sign("promote", "r2", "--canary-match", "label.site=b")
    assert released(PULL) == "Switched to r2."
    fleet.sign("rollback", "--from", "r2", "--message", "slow")
    assert released(PULL) == "Switched to r1."
    shutil.rmtree("store")
    fleet.publish("c")
    assert "older than 4" in released(PULL)
    fleet.publish("c", "--min-sequence", 5)
    assert released(PULL) == "Switched to r5."


def test_a_released_publisher_shares_the_store(fleet, released):  # noqa: F811
    fleet.publish("a")
    fleet.pulled()
    for line in ("publish p.yaml --canary 5%", "rollback"):
        released(f"{line} --key ops.key")
    assert "already done" in fleet.sign("rollback", "--from", "r2").stdout
    fleet.publish("b")
    assert fleet.pulled() == "b"
    entries = json.loads(cli("fleet", "history", "--store", "store", "--trust", "ops.pub", "--json").stdout)
    assert [(each["action"], each["release"], bool(each["time"])) for each in entries["history"]] == [
        ("publish", "r4", True),
        ("withdraw", "r2", False),
        ("publish", "r2", False),
        ("publish", "r1", True),
    ]
