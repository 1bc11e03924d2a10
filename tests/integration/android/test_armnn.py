"""Situation 4: an integrator adds the Arm NN driver to a board."""

import json
import re
import subprocess

import pytest

from tests.support.commands import ROOT, cli, write_files
from tests.support.phone import adb_server, getprop

BOARD = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/android.md").read_text().split("## Arm NN")[1], re.S)[1]
RC, MANIFEST = "vendor/etc/init/armnn.rc", "vendor/etc/vintf/manifest/armnn.xml"
PROPERTIES = "vendor/build.prop"


@pytest.fixture
def exported(tmp_path, write_policy):
    def write(android="12", level=31, board=BOARD):
        path = write_policy(board.replace("android: 12", f"android: {android}"), "board.yaml")
        result = cli("export", "--format", "armnn", "--set", f"board={path}", "--out", tmp_path / "out")
        assert result.exit_code == 0, result.stderr
        return write_files(tmp_path / "out", {"getprop.txt": getprop(ro__build__version__sdk=level)})

    return write


def findings(*arguments):
    return {
        found["code"]: found for found in json.loads(cli("doctor", "--json", *arguments).stdout)["findings"]
    }


@pytest.mark.parametrize(
    ("android", "level", "hal", "count"),
    [("8.1", 27, "1.0", 4), ("9", 28, "1.1", 6), ("10", 29, "1.2", 22), ("13", 33, "1.3", 28)],
)
def test_what_export_writes_passes_doctor(exported, android, level, hal, count):
    folder = exported(android, level)
    assert findings("--dump", folder) == {}
    assert f"@{hal}-service-armnn -c GpuAcc,CpuAcc" in (folder / RC).read_text()
    assert (folder / "device.mk").read_text().count("PRODUCT_PROPERTY_OVERRIDES") == count


def test_the_ratios_become_facts(exported):
    facts = json.loads(cli("facts", "--json", "--dump", exported()).stdout)
    assert (facts["armnn.tensor_float32.exec_time"], facts["armnn.tensor_float16.power_usage"]) == (0.6, 0.5)
    assert facts["armnn.tensor_int32.exec_time"] == 1


@pytest.mark.parametrize(
    ("file", "old", "new", "code", "words"),
    [
        ("getprop.txt", "[31]", "[29]", "armnn-hal-version", "goes with 1.2"),
        ("getprop.txt", "[31]", "[34]", "armnn-hal-version", "takes no HIDL driver"),
        (MANIFEST, "1.3", "1.2", "armnn-manifest", "declares @1.2::IDevice/armnn"),
        (MANIFEST, ">armnn<", ">default<", "armnn-manifest", "IDevice/default"),
        (RC, "-c GpuAcc,CpuAcc", "", "armnn-no-backend", "has no -c"),
        (RC, "GpuAcc,", "gpuacc,", "armnn-no-backend", "names the backend gpuacc"),
        (RC, "-c GpuAcc,CpuAcc", "--compute=CpuAcc,GpuAcc", "armnn-backend-order", "CPU_DISABLED"),
        (RC, "UseTuned", "UpdateTuned", "armnn-tuning-on", "left in tuning mode"),
        (RC, "UseTuned", "usetuned", "armnn-tuning-ignored", "which the driver ignores"),
        (
            PROPERTIES,
            "Armnn.operandTypeInt32",
            "ArmNN.operandTypeInt32",
            "armnn-property-misspelt",
            "never reads",
        ),
        (PROPERTIES, "=0.6", "=0,6", "armnn-property-misspelt", "not a number"),
        (PROPERTIES, "=0.6", "=0.1", "armnn-property-default", "2 of the 28"),
    ],
)
def test_doctor_finds_each_mistake(exported, file, old, new, code, words):
    path = (folder := exported()) / file
    path.write_bytes(path.read_text().replace(old, new).replace("\n", "\r\n").encode())
    assert words in findings("--dump", folder)[code]["message"]


def test_the_export_overrides_the_drivers_own_service(exported):
    name = "android.hardware.neuralnetworks@1.3-service-armnn"
    stock = f"service neuralnetworks_hal_service_armnn /vendor/bin/hw/{name}\n    class hal\n"
    folder = write_files(exported(), {f"vendor/etc/init/{name}.rc": stock})
    assert findings("--dump", folder) == {}
    (folder / RC).unlink()
    assert list(findings("--dump", folder)) == ["armnn-no-backend"]


@pytest.mark.external
def test_doctor_reads_a_board_over_adb(exported, monkeypatch):
    folder = exported()
    (folder / RC).write_text((folder / "tuning/armnn.rc").read_text())
    with adb_server(monkeypatch, {"board": ("device", folder)}):
        assert "armnn-tuning-on" in findings("--adb")


@pytest.mark.external
def test_make_picks_the_service_for_tuning_or_production(exported):
    makefile = f"include {exported()}/device.mk\nall: ; @echo $(PRODUCT_COPY_FILES)"
    for switch, source in [("true", "/tuning/armnn.rc:"), ("", f"/{RC}:")]:
        make = ["make", "-f-", f"ARMNN_TUNING={switch}"]
        assert source in subprocess.run(make, input=makefile, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("android: 12", "android: 14", "not for Android"),
        ("[GpuAcc, CpuAcc]", "[CpuAcc, GpuAcc]", "put GpuAcc first"),
        ("[GpuAcc, CpuAcc]", "[CpuAcc]", "only GpuAcc is tuned"),
        ("/vendor/etc/", "/vendor/$(shell x) ", "cannot be the tuning file"),
        ("float32", "flaot32", "float32"),
    ],
)
def test_a_bad_board_gets_its_line(write_policy, old, new, cause):
    path = write_policy(BOARD.replace(old, new), "board.yaml")
    result = cli("export", "--format", "armnn", "--set", f"board={path}")
    assert (result.exit_code, cause in result.stderr, "board.yaml:" in result.stderr) == (2, True, True)
