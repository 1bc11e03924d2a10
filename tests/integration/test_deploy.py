"""The files in deploy/, as systemd and a real Kubernetes API server read them."""

import json
import ssl
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.commands import ROOT, write_files
from tests.support.environments import conda_package
from tests.support.processes import eventually, free_port, server

pytestmark = pytest.mark.external
DEPLOY = ROOT / "deploy"


def test_systemd_finds_no_fault_in_the_units(tmp_path):
    def verify(units):
        write_files(tmp_path, units)
        command = ["systemd-analyze", "verify", "--man=no", *(tmp_path / name for name in units)]
        result = subprocess.run(command, capture_output=True, text=True)
        return result.returncode, [line for line in result.stderr.splitlines() if "ort-policy" in line]

    programs = str(Path(sys.executable).parent)
    units = {each.name: each.read_text().replace("/usr/local/bin", programs) for each in DEPLOY.glob("ort-*")}
    assert (len(units), verify(units)) == (4, (0, []))
    assert verify({name: text.replace("Type=", "Kind=") for name, text in units.items()})[1]


@pytest.fixture
def create(tmp_path):
    """Asks an API server to create an object, as a dry run with strict validation. Returns the status."""
    data, peers, port = free_port(), free_port(), free_port()
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    write_files(tmp_path, {"accounts.key": key.decode(), "tokens.csv": "not-a-secret,tests,1,system:masters"})
    etcd = [conda_package("etcd") / "bin/etcd", "--log-level=error", f"--initial-cluster=default={at(peers)}"]
    etcd += [f"--{name}-client-urls={at(data)}" for name in ("listen", "advertise")]
    etcd += [f"--{name}-peer-urls={at(peers)}" for name in ("listen", "initial-advertise")]
    api = [
        conda_package("kubernetes-server") / "bin/kube-apiserver",
        f"--etcd-servers={at(data)}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=certificates",
        "--token-auth-file=tokens.csv",
        "--service-account-issuer=https://127.0.0.1",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    ]

    def ask(path, document=None):
        context = ssl.create_default_context(cafile=tmp_path / "certificates/apiserver.crt")
        headers = {"Authorization": "Bearer not-a-secret", "Content-Type": "application/json"}
        request = Request(
            f"https://127.0.0.1:{port}/{path}", document and json.dumps(document).encode(), headers
        )
        try:
            with build_opener(ProxyHandler({}), HTTPSHandler(context=context)).open(
                request, timeout=30
            ) as reply:
                return reply.status
        except HTTPError as error:
            with error:
                print(error.read().decode())
            return error.code

    def create(document):
        group = "api/v1" if document["apiVersion"] == "v1" else f"apis/{document['apiVersion']}"
        kinds = f"{document['kind'].lower()}s"
        return ask(f"{group}/namespaces/default/{kinds}?dryRun=All&fieldValidation=Strict", document)

    with server(etcd, data, cwd=tmp_path), server(api, port, cwd=tmp_path):
        eventually(lambda: ask("readyz") == ask("api/v1/namespaces/default") == 200)
        yield create


def at(port):
    return f"http://127.0.0.1:{port}"


def test_kubernetes_takes_the_manifests(create):
    documents = [each for file in DEPLOY.glob("kubernetes*") for each in yaml.safe_load_all(file.read_text())]
    assert [create(each) for each in documents] == [201] * 3
    documents[0]["spec"]["misspelt"] = 1
    assert create(documents[0]) == 400
