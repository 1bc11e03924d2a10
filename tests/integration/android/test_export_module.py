"""`export --format gradle`, and the options that sign rules."""

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from policy_engine.fleet import keys
from tests.support.commands import cli

PACKAGE = ("--set", "package=com.example.policy")


def export(name, *arguments):
    return cli("export", "--format", name, "--policy", "builtin:android", *arguments)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def module(tmp_path):
    assert export("gradle", *PACKAGE, "--out", tmp_path / "policy").exit_code == 0
    return tmp_path / "policy"


def test_the_module_has_the_sources_of_the_java_format(module, tmp_path):
    export("java", *PACKAGE, "--out", tmp_path / "java")
    wanted = {path.name: path.read_text() for path in (tmp_path / "java").rglob("*.java")}
    folder = module / "src/main/java/com/example/policy"
    assert {path.name: path.read_text() for path in folder.iterdir()} == wanted


def test_the_module_keeps_orts_classes_from_r8(module):
    assert 'consumerProguardFiles("consumer-rules.pro")' in (module / "build.gradle.kts").read_text()
    assert "-keep class ai.onnxruntime.** { *; }" in (module / "consumer-rules.pro").read_text()


def test_the_archive_can_be_chosen(module):
    export("gradle", *PACKAGE, "--set", "ort=onnxruntime-android-qnn:1.24.1", "--out", module)
    script = (module / "build.gradle.kts").read_text()
    assert 'api("com.microsoft.onnxruntime:onnxruntime-android-qnn:1.24.1")' in script


def test_the_same_export_again_changes_nothing(module):
    before = contents(module)
    assert export("gradle", *PACKAGE, "--out", module).exit_code == 0
    assert contents(module) == before


def test_another_package_removes_only_what_export_wrote(module):
    own = module / "src/main/java/com/example/policy/Mine.java"
    own.write_text("class Mine {}")
    export("gradle", "--set", "package=org.other", "--out", module)
    assert list(own.parent.iterdir()) == [own]


@pytest.mark.parametrize("name", ["gradle", "java"])
def test_an_export_without_trust_does_not_drop_the_keys(name, tmp_path):
    _, public = keys.generate(str(tmp_path / "fleet"))
    export(name, *PACKAGE, "--trust", public, "--out", out := tmp_path / "app")
    before = contents(out)
    assert "has keys, which this export would remove" in export(name, *PACKAGE, "--out", out).stderr
    assert contents(out) == before


def test_a_build_script_of_the_users_is_not_overwritten(module):
    (module / "build.gradle.kts").write_text("// mine")
    before = contents(module)
    assert "is not as this command wrote it" in export("gradle", *PACKAGE, "--out", module).stderr
    assert contents(module) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gradle"], "needs a package with a dot"),
        (["gradle", "--set", 'package=a.b"); exec("x'], "not a Java package"),
        (["gradle", *PACKAGE, "--set", "ort=onnxruntime-android:1${x}"], "not an ONNX Runtime archive"),
        (["gradle", *PACKAGE, "--set", "ort=onnxruntime-android:1.2"], "1.17 or later"),
        (["java", "--set", "keys=00"], "no setting 'keys'"),
        (["java", "--key", "fleet.key"], "does not take --key"),
        (["java", "--trust", "absent.pub"], "cannot read absent.pub"),
        (["java", "--trust", ""], "it is empty"),
        (["java-rules", "--trust", "fleet.pub"], "does not take --trust"),
        (["java-rules", "--canary", "0%"], "are for signed rules"),
        (["java-rules", "--key", "fleet.key", "--canary", "101%"], "at most 100%"),
        (["java-rules", *["--key", "fleet.key"] * 9], "at most 8 signatures"),
        (["tuned", "--key", "fleet.key"], "does not take --key"),
    ],
)
def test_bad_arguments_get_their_cause(arguments, cause):
    assert cause in export(*arguments).stderr


@pytest.mark.parametrize("arguments", [("java", "--trust", "ec.pub"), ("java-rules", "--key", "ec.key")])
def test_a_key_that_an_app_cannot_check_is_refused(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "ec.key").write_bytes(private)
    (tmp_path / "ec.pub").write_bytes(public)
    assert "an app checks only Ed25519 signatures" in export(*arguments).stderr


def test_out_does_not_overwrite_the_key(tmp_path):
    private, _ = keys.generate(str(tmp_path / "fleet"))
    assert "would overwrite a key" in export("java-rules", "--key", private, "--out", private).stderr
