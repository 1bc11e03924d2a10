import base64
import json
import os
import subprocess
import sys
from urllib.request import urlopen

import pytest

from policy_engine.fleet import trust
from policy_engine.fleet.keys import load_signer
from tests.support.commands import cli, write_files
from tests.support.environments import conda_package
from tests.support.processes import eventually, free_port, server

# Dies before the nth write, whether Python's own or the store client's.
KILLED = """
import os, sys, obstore
from policy_engine.cli.main import main
steps = iter(range(int(sys.argv[1])))
def step():
    if next(steps, None) is None:
        os.kill(os.getpid(), 9)
put = obstore.put
obstore.put = lambda *arguments, **keywords: (step(), put(*arguments, **keywords), step())[1]
events = ("os.rename", "os.symlink", "os.remove", "subprocess.Popen")
sys.addaudithook(lambda event, arguments: event in events and "pyc" not in str(arguments[0]) and step())
main(sys.argv[2:])
"""


def killed_at(step, arguments):
    return subprocess.run(
        [sys.executable, "-c", KILLED, str(step), *arguments], capture_output=True, text=True
    )


def policy(rule):
    return f"version: 1\nrules: [{{id: {rule}, prefer: [cpu], measure: {{effort: rapid}}}}]"


class Fleet:
    """A store, its key and one host, in the working folder."""

    store = "store"

    def __init__(self, folder):
        self.folder = folder
        assert cli("fleet", "keygen", "--out", "ops").exit_code == 0

    def sign(self, *arguments):
        return cli("fleet", *arguments, "--store", self.store, "--key", "ops.key")

    def publish(self, rule, *flags, text=None):
        write_files(self.folder, {"p.yaml": text or policy(rule)})
        result = self.sign("publish", "p.yaml", *flags)
        assert result.exit_code == 0, result.output
        return result

    def pull(self, *flags, to="host"):
        return cli("fleet", "pull", "--store", self.store, "--trust", "ops.pub", "--to", to, *flags)

    def rule(self):
        return json.loads(cli("explain", "--policy", "host", "--json").stdout)["rule"]

    def pulled(self, *flags):
        result = self.pull(*flags)
        assert result.exit_code == 0, result.output
        return self.rule()

    def forge(self, change, key="ops.key"):
        """Signs a manifest that no command would."""
        path = self.folder / "store/manifest.json"
        manifest = json.loads(base64.b64decode(json.loads(path.read_bytes())["payload"]))
        change(manifest)
        path.write_bytes(trust.sign(json.dumps(manifest).encode(), load_signer(key)))


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Fleet(tmp_path)


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """MinIO on loopback, with the bucket `bucket`."""
    port, secret = free_port(), "not-a-secret"
    (tmp_path / "s3/bucket").mkdir(parents=True)
    settings = {"ROOT_USER": "tests", "ROOT_PASSWORD": secret, "BROWSER": "off", "UPDATE": "off"}
    env = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
    command = [
        conda_package("minio-server") / "bin/minio",
        "server",
        "--quiet",
        f"--address=127.0.0.1:{port}",
    ]
    with server([*command, tmp_path / "s3"], port, env=env) as url:
        for name, value in {
            "ENDPOINT_URL": url,
            "ACCESS_KEY_ID": "tests",
            "SECRET_ACCESS_KEY": secret,
        }.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        eventually(lambda: urlopen(f"{url}/minio/health/cluster").close() is None)
        yield "s3://bucket"
