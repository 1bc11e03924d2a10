"""The sample app in examples/android, with an exported module, on Android's own classes."""

import json
import subprocess
import zipfile
from collections import defaultdict

import pytest

from tests.integration.android import jvm, robolectric
from tests.support import testbed
from tests.support.commands import ROOT, cli

pytestmark = pytest.mark.external

SAMPLE = ROOT / "examples/android"
UPDATE = """
version: 1
include: builtin:android
rules: [{id: %s, match: {label.tier: beta}, prefer: [cpu], measure: false}]
"""
CHIPS = {
    25: {
        "HARDWARE=samsungexynos9810,BOARD=universal9810": "samsung exynos9810",
        "HARDWARE=qcom,BOARD=lahaina": "qualcomm null",
    },
    31: {
        "SOC_MANUFACTURER=QTI,SOC_MODEL=SM8650": "qualcomm sm8650",
        "SOC_MANUFACTURER=Mediatek,SOC_MODEL=MT6893Z/CZA": "mediatek mt6893",
    },
    35: {"SOC_MANUFACTURER=Google,SOC_MODEL=Tensor G3": "google tensorg3"},
}


def export(name, *arguments):
    result = cli("export", "--format", name, *arguments)
    assert result.exit_code == 0, result.stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder with the app's classes and assets, and two signed updates."""
    folder, model = tmp_path_factory.mktemp("sample"), testbed.fetch("ocr_cls")
    cli("fleet", "keygen", "--out", folder / "fleet")
    module = (
        "--set",
        "package=com.example.policy",
        "--trust",
        folder / "fleet.pub",
        "--out",
        folder / "policy",
    )
    export("gradle", "--policy", "builtin:android", "--model", model, *module)
    for name in ("older", "newer"):
        (folder / "policy.yaml").write_text(UPDATE % name)
        export(
            "java-rules",
            "--policy",
            folder / "policy.yaml",
            "--key",
            folder / "fleet.key",
            "--out",
            folder / name,
        )
    with zipfile.ZipFile(folder / "assets.apk", "w") as apk:
        apk.write(model, "assets/model.onnx")

    classes = folder / "classes"
    libraries = [classes, *jvm.artifacts(jvm.OLDEST), *jvm.artifacts(jvm.ANDROID)]
    jvm.javac(list((folder / "policy/src/main/java").rglob("*.java")), libraries, classes)
    compiler = ["java", "-cp", jvm.class_path(*kotlin()), "org.jetbrains.kotlin.cli.jvm.K2JVMCompiler"]
    libraries += kotlin("kotlin-stdlib")
    arguments = ["-no-stdlib", "-no-reflect", "-Werror", "-cp", jvm.class_path(*libraries), "-d", classes]
    result = subprocess.run([*compiler, *arguments, SAMPLE / "app/src"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    driver = [jvm.PROGRAMS / "robolectric/OnAndroid.java", *robolectric.write_stand_ins(folder / "androidx")]
    jvm.javac(driver, [*libraries, *robolectric.libraries()], classes)
    robolectric.link_frameworks(folder / "frameworks")
    return folder


def kotlin(prefix=""):
    jars = jvm.artifacts("org.jetbrains.kotlin:kotlin-compiler:2.2.21", transitive=True)
    return [jar for jar in jars if jar.name.startswith(prefix)]


@pytest.fixture(scope="module", params=robolectric.FRAMEWORKS)
def api_level(request):
    return request.param


@pytest.fixture(scope="module")
def seen(built, api_level):
    """What OnAndroid.java printed, by name. It starts the activity four times."""
    class_path = [built / "classes", *jvm.artifacts(jvm.NEWEST), *kotlin("kotlin-stdlib")]
    files = {"assets": built / "assets.apk", "older": built / "older", "newer": built / "newer"}
    builds = ";".join(CHIPS[api_level])
    lines = robolectric.run("OnAndroid", api_level, built / "frameworks", class_path, builds=builds, **files)
    values = defaultdict(list)
    for _, name, value in (
        line.lstrip(".").split(" ", 2) for line in lines if line.lstrip(".").startswith("> ")
    ):
        values[name].append(value)
    return values


def report(seen, start):
    return json.loads(seen[f"{start}-report"][0])


def test_the_api_level_selects_the_rule(seen, api_level):
    rule = {25: "no-nnapi", 31: "nnapi", 35: "nnapi-deprecated"}[api_level]
    assert seen["first"] == [f"rule {rule}, on cpu"]


def test_the_report_has_the_facts_of_build(seen, api_level):
    facts = report(seen, "first")["facts"]
    assert facts["android.api_level"] == api_level
    assert facts["os.version"] == {25: "7.1", 31: "12", 35: "15"}[api_level]


def test_the_first_start_tunes(seen):
    (decision,) = report(seen, "first")["decisions"]
    assert decision["latency_ms"] > 0


def test_the_second_start_uses_the_saved_choice(seen):
    assert report(seen, "second")["decisions"] == report(seen, "first")["decisions"]


def test_the_choice_is_kept_out_of_backups(seen):
    assert ".trials" in seen["saved"][0]


def test_a_signed_update_takes_effect(seen):
    assert seen["updated"] == ["rule newer, on cpu"]


def test_a_replayed_update_is_refused_and_logged(seen):
    assert seen["replayed"] == ["rule newer, on cpu"]
    assert "refused: the rules are older" in seen["log"][0]


def test_the_chip_comes_from_build(seen, api_level):
    assert seen["chip"] == list(CHIPS[api_level].values())
