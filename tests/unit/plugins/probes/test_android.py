import json
import shutil
import subprocess

import pytest

from policy_engine.errors import PolicyEngineWarning
from policy_engine.testing import FakeHost, read_facts
from policy_engine_plugins.probes import android
from policy_engine_plugins.probes.android import drivers
from tests.support.commands import cli, write_files
from tests.support.phone import HAL, PHONE, getprop, manifest


def dumped(folder, files):
    result = cli("facts", "--dump", write_files(folder, files), "--json")
    assert result.stderr == ""
    return json.loads(result.stdout)


def test_a_phone_is_read_from_its_dump(tmp_path):
    assert dumped(tmp_path, PHONE) == {
        "android.api_level": 33,
        "cpu.cores": 8,
        "cpu.count": 8,
        "cpu.usable": 8,
        "device.manufacturer": "Acme",
        "device.model": "Téléphone 3",
        "gpu.count": 1,
        "gpu.driver": "615.07",
        "gpu.model": "Adreno (TM) 730",
        "gpu.vendor": "qualcomm",
        "nnapi.accelerated": True,
        "nnapi.accelerators": ["qti-dsp", "qti-gpu"],
        "nnapi.drivers": ["nnapi-sample_all", "qti-dsp", "qti-gpu"],
        "nnapi.hal_version": "2.0",
        "os.name": "android",
        "os.version": "13",
        "soc.model": "sm8450",
        "soc.vendor": "qualcomm",
    }


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r\r\n").encode("utf-8-sig"),
        lambda text: (text * 2 if text[0] == "[" else text).encode(),
        lambda text: (f"[a.b]: [open\n]\nphone:/ $ {text}phone:/ $ " if text[0] == "[" else text).encode(),
    ],
)
def test_a_dump_as_people_save_it_gives_the_same_facts(tmp_path, save):
    saved = {name if "/" in name else name.upper(): save(text) for name, text in PHONE.items()}
    assert dumped(tmp_path / "saved", saved) == dumped(tmp_path / "clean", PHONE)


def test_a_value_that_is_cut_short_is_missing():
    assert read_facts(android, FakeHost({}, {"getprop": "[ro.build.version.sdk]: [3"})) == {}


def test_a_wrong_dump_is_named(tmp_path):
    assert "is not a folder" in cli("facts", "--dump", tmp_path / "absent").stderr
    assert "no fact was found" in cli("facts", "--dump", tmp_path).stderr


INTERFACE = "<interface><name>IDevice</name><instance>npu</instance></interface>"


@pytest.mark.parametrize(
    ("text", "names", "version"),
    [
        (manifest(f"<version>1.2</version>{INTERFACE}<fqname>@1.2::IDevice/npu</fqname>"), {"npu"}, "1.2"),
        (manifest("<version>4</version><fqname>IDevice/npu</fqname>", "aidl"), {"npu"}, "2.4"),
        (manifest(INTERFACE, "aidl"), {"npu"}, "2.1"),
        (manifest(INTERFACE).replace("manifest", "compatibility-matrix"), set(), None),
        (f"<manifest><!-- {manifest(INTERFACE)} --></manifest>", set(), None),
    ],
)
def test_vintf_names_a_driver_in_each_of_its_ways(text, names, version):
    facts = read_facts(android, FakeHost({"/vendor/etc/vintf/manifest.xml": text}))
    assert (facts["nnapi.drivers"], facts.get("nnapi.hal_version")) == (names, version)


def test_a_malformed_manifest_costs_a_warning():
    with pytest.raises(PolicyEngineWarning, match="xml is malformed"):
        read_facts(android, FakeHost({"/vendor/manifest.xml": f"<manifest>{HAL}"}))


@pytest.mark.parametrize(
    ("level", "commands", "accelerators", "feature_level"),
    [
        (25, {}, set(), None),
        (29, {}, None, 3),
        (30, {"lshal": "a@1.0::IAudio/default"}, set(), 4),
        (33, {"lshal": "a@1.0::IAudio/default"}, None, None),
        (33, {"lshal": f"{HAL}@1.3::IDevice/nnapi-reference", "service list": "0 a: [IAudio]"}, set(), None),
    ],
)
def test_no_driver_is_claimed_only_where_the_lists_were_read(level, commands, accelerators, feature_level):
    facts = read_facts(android, FakeHost({}, {"getprop": getprop(ro__build__version__sdk=level), **commands}))
    assert (facts.get("nnapi.accelerators"), facts.get("nnapi.feature_level")) == (
        accelerators,
        feature_level,
    )


RUNTIME = """
struct device { const char *name; int type; } all[] = {{"edge", 4}, {"armnn", 2}, {"nnapi-reference", 2}};
int ANeuralNetworks_getDeviceCount(unsigned *count) { *count = 3; return 0; }
int ANeuralNetworks_getDevice(unsigned index, struct device **out) { *out = all + index; return 0; }
int ANeuralNetworksDevice_getName(struct device *d, const char **out) { *out = d->name; return 0; }
int ANeuralNetworksDevice_getType(struct device *d, int *out) { *out = d->type; return 0; }
long long ANeuralNetworks_getRuntimeFeatureLevel(void) { return 1000008; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_on_the_device_the_runtime_tells_the_types(tmp_path, monkeypatch):
    library = str(tmp_path / "runtime.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=RUNTIME.encode(), check=True)
    monkeypatch.setattr(drivers, "LIBRARY", library)
    assert drivers.discover(33) == {
        "nnapi.drivers": {"edge", "armnn"},
        "nnapi.accelerators": {"edge"},
        "nnapi.feature_level": 8,
    }


def test_a_complaint_is_not_an_empty_list_of_drivers():
    commands = {"getprop": getprop(ro__build__version__sdk=29), "lshal": "lshal: inaccessible or not found"}
    assert "nnapi.accelerated" not in read_facts(android, FakeHost(commands=commands))
    commands["lshal"] = "Y android.hardware.audio@5.0::IDevicesFactory/default"
    assert read_facts(android, FakeHost(commands=commands))["nnapi.accelerated"] is False
