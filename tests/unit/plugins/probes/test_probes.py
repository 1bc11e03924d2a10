import os
import subprocess
import sys

import pytest

from policy_engine.errors import PolicyEngineError
from policy_engine.facts.hosts import LocalHost
from policy_engine.testing import FakeHost
from policy_engine.types.model_info import ModelInfo, Tensor
from policy_engine_plugins.probes import ort
from policy_engine_plugins.probes.host import read_host
from policy_engine_plugins.probes.host_desktop import read_macos
from policy_engine_plugins.probes.model import read_model

SERVER = {
    "/proc/cpuinfo": "".join(
        f"processor\t: {n}\nmodel name\t: Acme  X1\nphysical id\t: 0\ncore id\t: {n % 4}\nflags\t: lm\n\n"
        for n in range(8)
    ),
    "/proc/sys/kernel/osrelease": "6.8.0-45-generic\n",
    "/proc/self/cgroup": "0::/\n",
}


def test_a_server_is_read_from_its_files():
    facts = read_host(FakeHost(SERVER))
    assert (facts["os.name"], facts["os.version"], facts["cpu.arch"]) == ("linux", "6.8.0", "x86_64")
    assert (facts["cpu.model"], facts["cpu.count"], facts["cpu.cores"]) == ("Acme X1", 8, 4)


@pytest.mark.parametrize(
    ("files", "usable"),
    [
        ({}, 4),
        ({"/sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({"/sys/fs/cgroup/cpu.max": "10000 100000"}, 1),
        ({"/proc/self/status": "Cpus_allowed:\t00000000,00000007\n"}, 3),
        (
            {f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n}-{n + 3}" for n in (0, 4)},
            2,
        ),
    ],
)
def test_usable_is_the_least_of_cores_affinity_and_quota(files, usable):
    assert read_host(FakeHost(SERVER | files))["cpu.usable"] == usable


def test_a_phone_counts_its_sleeping_cores():
    cpuinfo = "processor: 0\nFeatures: neon\nCPU implementer: 0x41\nCPU architecture: 8\nCPU part: 0xd03\n"
    files = {"/proc/cpuinfo": cpuinfo, "/sys/devices/system/cpu/present": "0-7\n"}
    facts = read_host(FakeHost(files, {"getprop": "[ro.build.version.release]: [8.1.0]\n"}))
    assert (facts["os.name"], facts["os.version"], facts["cpu.arch"]) == ("android", "8.1.0", "aarch64")
    assert (facts["cpu.count"], facts["cpu.model"]) == (8, "Cortex-A53")
    assert "asimd" in facts["cpu.features"]


def test_an_empty_device_borrows_nothing_from_this_machine():
    assert set(read_host(FakeHost({})).values()) == {None}
    assert ort.read_ort(FakeHost({})) == {}


def test_macos_features_take_their_linux_names():
    host = FakeHost({})
    host.run = lambda _: "hw.physicalcpu: 8\nhw.optional.arm.FEAT_DotProd: 1\nhw.optional.arm.FEAT_SME: 0\n"
    facts = read_macos(host)
    assert (facts["cpu.cores"], facts["cpu.features"]) == (8, {"asimddp"})


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_real_affinity_bounds_usable():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert read_host(LocalHost())["cpu.usable"] == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_without_ort_there_are_no_ort_facts(monkeypatch):
    def absent():
        raise PolicyEngineError("not installed")

    monkeypatch.setattr(ort, "import_ort", absent)
    assert ort.read_ort(LocalHost()) == {}


def test_registering_a_plugin_library_changes_no_ort_fact():
    pytest.importorskip("onnxruntime_ep_openvino")
    script = """
import onnxruntime, onnxruntime_ep_openvino as wheel
from policy_engine.facts.hosts import LocalHost
from policy_engine_plugins.probes.ort import read_ort
before = read_ort(LocalHost())
onnxruntime.register_execution_provider_library("OpenVINOExecutionProvider", wheel.get_library_path())
print(before == read_ort(LocalHost()), before["ort.providers"] >= {"cpu", "openvino"})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True True\n"


def test_a_library_that_the_application_registered_is_not_built_in(monkeypatch):
    listed = ["CPUExecutionProvider", "OpenVINOExecutionProvider"]
    monkeypatch.setattr(ort.import_ort(), "get_available_providers", lambda: listed)
    monkeypatch.setattr(ort, "installed_version", {}.get)
    assert ort.read_ort(LocalHost())["ort.providers"] == {"cpu"}


@pytest.mark.parametrize(
    ("op", "shape", "quantized", "dynamic"),
    [
        ("Conv", (1, 3), False, False),
        ("MatMulInteger", ("n", 3), True, True),
        ("DequantizeLinear", None, True, True),
        ("MatMulNBits", (), True, False),
    ],
)
def test_model_facts(op, shape, quantized, dynamic):
    facts = read_model("m", ModelInfo(10, (op,), ("float32",), (Tensor("x", "float32", shape),), (), (), ()))
    assert facts["model.ops"] == {op.lower()}
    assert (facts["model.quantized"], facts["model.dynamic"]) == (quantized, dynamic)
