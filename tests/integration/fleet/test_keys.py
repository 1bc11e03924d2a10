import os
import resource
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from policy_engine import PolicyEngineError
from policy_engine.fleet import trust
from policy_engine.fleet.keys import PASSPHRASE, load_signer
from tests.integration.fleet.conftest import policy
from tests.support.commands import cli, write_files

PUBLISH = ["fleet", "publish", "p.yaml", "--store", "store"]
MAIN = [sys.executable, "-c", "from policy_engine.cli.main import main; main()"]


@pytest.fixture(autouse=True)
def source(fleet):
    write_files(fleet.folder, {"p.yaml": policy("a")})


def publish(*keys):
    return cli(*PUBLISH, *(f"--key={key}" for key in keys))


def write_pair(name, key):
    Path(f"{name}.key").write_bytes(
        key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    write_public(name, key.public_key())


def write_public(name, key):
    Path(f"{name}.pub").write_bytes(key.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo))


def test_a_key_comes_from_a_variable_or_a_pipe(fleet, monkeypatch):
    text = Path("ops.key").read_text()
    monkeypatch.setenv("KEY", "\ufeff" + text.replace("\n", "\r\n").strip())
    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.write(text)
    with open(reading):
        assert [publish(key).exit_code for key in ("env:KEY", f"/dev/fd/{reading}")] == [0, 0]
    assert fleet.pulled() == "a"


def test_a_keys_text_is_never_printed():
    text = Path("ops.key").read_text()
    body = text.splitlines()[1]
    for result in (
        *map(publish, (text, f"env:{text}", body)),
        cli(*PUBLISH, "--key=ops.key", f"--trust={text}"),
    ):
        assert (result.exit_code, "in place of" in result.stderr, body in result.output) == (2, True, False)


def test_an_encrypted_key_needs_its_passphrase(fleet, monkeypatch):
    assert (cli("fleet", "keygen", "--out", "safe", "--encrypt").exit_code, os.path.exists("safe.key")) == (
        2,
        False,
    )
    monkeypatch.setenv(PASSPHRASE, "sésame")
    cli("fleet", "keygen", "--out", "safe", "--encrypt")
    assert publish("safe.key", "ops.key").exit_code == 0
    for passphrase, cause in (("other", "is wrong"), ("", PASSPHRASE)):
        monkeypatch.setenv(PASSPHRASE, passphrase)
        assert cause in publish("safe.key").stderr


def test_a_release_is_valid_under_each_of_its_keys():
    write_pair("ec", ec.generate_private_key(ec.SECP256R1()))
    write_pair("rsa", rsa.generate_private_key(65537, 2048))
    assert publish("ops.key", "file2:ec.key#ec.pub", "rsa.key").exit_code == 0
    for name in ("ops", "ec", "rsa"):
        pulled = cli("fleet", "pull", "--store", "store", "--trust", f"{name}.pub", "--to", name)
        assert pulled.stdout == "Switched to r1.\n"


def test_a_key_that_will_not_do_is_named_and_signs_nothing():
    for name in ("one", "two"):
        write_pair(name, ec.generate_private_key(ec.SECP256R1()))
    write_pair("weak", rsa.generate_private_key(65537, 1024))
    for key, cause in {
        "file2:one.key": "needs its public key",
        "file2:absent.key#one.pub": "cannot open the signer",
        "env:ABSENT_KEY": "not set",
        "absent.key": "cannot read",
        "weak.key": "2048",
        "ops.pub": "not a usable private key",
    }.items():
        result = publish(key)
        assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
    assert not os.path.exists("store/manifest.json")


def test_a_signer_with_the_wrong_public_key_signs_nothing():
    write_pair("other", ec.generate_private_key(ec.SECP256R1()))
    assert (publish("file2:ops.key#other.pub").exit_code, os.path.exists("store/manifest.json")) == (2, False)
    # A KMS or an HSM cannot tell beforehand.
    remote = SimpleNamespace(public_key=load_signer("other.key").public_key, sign=load_signer("ops.key").sign)
    with pytest.raises(PolicyEngineError, match="does not fit"):
        trust.sign(b"{}", remote)


@pytest.mark.external
def test_a_key_comes_from_standard_input(fleet):
    subprocess.run([*MAIN, *PUBLISH, "--key", "-"], input=Path("ops.key").read_bytes(), check=True)
    assert fleet.pulled() == "a"


@pytest.mark.external
def test_a_keygen_that_cannot_write_leaves_nothing(tmp_path):
    failed = subprocess.run(
        [*MAIN, "fleet", "keygen", "--out", "full/ops"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )
    assert (failed.returncode, os.listdir("full")) == (2, [])
