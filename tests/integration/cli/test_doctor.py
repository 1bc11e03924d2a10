import json
import os

import pytest

from policy_engine.doctor.evidence import evidence
from policy_engine.doctor.examine import _wasted_installs
from policy_engine.doctor.report import Standing
from policy_engine.registry.plugins import load_registry
from tests.support.commands import cli, command, write_files
from tests.support.phone import PHONE, getprop


def summary(output):
    report = json.loads(output)
    return {each["provider"]: each for each in report["providers"]}, {
        each["code"]: each for each in report["findings"]
    }


def doctor_with(folder, files):
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(write_files(folder, files)), os.getenv("PYTHONPATH", "")])
    }
    result = command("doctor", "--json", env=env)
    return result.returncode, *summary(result.stdout)


def test_each_provider_is_usable_or_has_its_reason():
    providers, _ = summary(cli("doctor", "--json").stdout)
    assert providers["cpu"]["status"] == "usable"
    assert (providers["nnapi"]["status"], providers["nnapi"]["reason"]) == ("absent", "it needs Android")
    assert "--use_xnnpack" in providers["xnnpack"]["repair"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("import os; os.kill(os.getpid(), 4)", "SIGILL"), ("raise ImportError('libcudart.so.13')", "libcudart")],
)
def test_it_survives_an_ort_that_dies_on_import(tmp_path, source, cause):
    status, providers, findings = doctor_with(tmp_path, {"onnxruntime/__init__.py": source})
    assert (status, providers["cpu"]["status"]) == (1, "unknown")
    assert cause in findings["ort-broken"]["message"]


def test_two_builds_over_one_another_are_found(tmp_path):
    files = {}
    for name in ("onnxruntime_gpu", "onnxruntime_directml"):
        files[f"{name}-1.24.4.dist-info/METADATA"] = f"Name: {name}\nVersion: 1.24.4\n"
        files[f"{name}-1.24.4.dist-info/RECORD"] = "onnxruntime/__init__.py,,\n"
    status, _, findings = doctor_with(tmp_path, files | {"onnxruntime/__init__.py": ""})
    assert status == 1
    assert findings["overlapping-builds"]["help"].startswith(
        "pip uninstall onnxruntime-directml onnxruntime-gpu"
    )


def test_a_wheel_that_is_too_new_is_found(tmp_path):
    metadata = "Name: onnxruntime-qnn\nVersion: 9.0\nRequires-Dist: onnxruntime>=7.1\n"
    status, providers, _ = doctor_with(tmp_path, {"onnxruntime_qnn-9.0.dist-info/METADATA": metadata})
    assert (status, providers["qnn"]["status"]) == (1, "unusable")
    assert providers["qnn"]["repair"].endswith('>=7.1"')


@pytest.mark.parametrize(("level", "nnapi"), [(33, "possible"), (25, "denied")])
def test_a_dump_is_judged_by_its_facts(tmp_path, level, nnapi):
    dump = write_files(tmp_path, PHONE | {"getprop.txt": getprop(ro__build__version__sdk=level)})
    providers, _ = summary(cli("doctor", "--dump", dump, "--json").stdout)
    assert (providers["nnapi"]["status"], providers["cuda"]["status"]) == (nnapi, "absent")


CHECKS = """
from policy_engine.plugin import DeviceCheck, Finding, hookimpl
@hookimpl
def ort_policy_checks():
    def level(host, facts):
        yield Finding("acme-level", f"level {facts['android.api_level']}", "raise it", "error")
    return [DeviceCheck("broken", lambda host, facts: 1 / 0), DeviceCheck("level", level)]
"""


def test_a_plugin_adds_checks_and_a_broken_one_costs_only_itself(tmp_path, install_plugin):
    install_plugin("acme_checks", CHECKS)
    result = cli("doctor", "--dump", write_files(tmp_path / "dump", PHONE))
    assert result.exit_code == 1
    assert "error[acme-level]: level 33\nhelp: raise it" in result.stdout
    assert "check 'broken' of plugin 'acme_checks' raised ZeroDivisionError" in result.stdout


PRIVATE = r"""
import getpass, socket
from policy_engine.plugin import DeviceCheck, Fact, Finding, Probe, hookimpl
@hookimpl
def ort_policy_probes():
    return [Probe(name="acme", facts=[Fact("acme.user", "text")], read=lambda host: {"acme.user": "secret"})]
@hookimpl
def ort_policy_checks():
    words = "/home/secret x/liba.so, C:\\Users\\secret x\\b.dll; GPU-5ec4e700-1111-2222-3333-444444444444"
    message = f"{words} for {getpass.getuser()} on {socket.gethostname()}, see https://example.org/a/b"
    return [DeviceCheck("leak", lambda host, facts: [Finding("leak", message)])]
"""


def test_a_report_has_no_private_data(tmp_path, install_plugin, write_policy, monkeypatch):
    install_plugin("acme_private", PRIVATE)
    monkeypatch.setenv("ORT_POLICY", str(write_policy("{version: 1, deny: [{id: secret, providers: all}]}")))
    cli("doctor", "--dump", write_files(tmp_path / "dump", PHONE), "--report", tmp_path / "report.json")
    text = (tmp_path / "report.json").read_text()
    report = json.loads(text)
    assert ("secret" in text, report["facts"]["android.api_level"], report["models"]) == (False, 33, [])
    [message] = [each["message"] for each in report["checks"]["findings"] if each["code"] == "leak"]
    assert message == "…/liba.so, …/b.dll; … for … on …, see https://example.org/a/b"


@pytest.mark.external
def test_a_report_measures_small_models_and_leaves_the_cache_alone(tmp_path, cache_dir, monkeypatch):
    monkeypatch.setenv("ORT_POLICY_LABELS", "customer=secret")
    command("doctor", "--report", tmp_path / "report.json")
    text = (tmp_path / "report.json").read_text()
    models = json.loads(text)["models"]
    assert [(each["source"], each["trials"][0]["latency_ms"] > 0) for each in models] == [
        ("measured", True)
    ] * 3
    assert ("secret" in text, cache_dir.exists()) == (False, False)


@pytest.mark.parametrize(
    ("message", "left"),
    [
        ("searched /opt/a/lib:/srv/acme/lib", "searched …/lib:…/lib"),
        ("in file:///srv/acme/a.so", "in …/a.so"),
        (r"'C:\\Users\\Pat O'Neil\\a.dll' or 'b/c'", "'…/a.dll' or 'b/c'"),
        ("HOME is /home/pat.corp", "HOME is …/…"),
        ("cache_pat_1 has no path", "cache_…_1 has no path"),
        ("device R58M12ABCDE is offline", "device … is offline"),
    ],
)
def test_a_report_hides_private_names_in_every_spelling(message, left, monkeypatch):
    monkeypatch.setenv("LOGNAME", "pat")
    monkeypatch.setenv("HOME", "/home/pat.corp")
    assert evidence({"message": message}, {}, [], None, "R58M12ABCDE")["checks"] == {"message": left}


def test_a_wheel_whose_device_is_absent_is_only_a_warning():
    reason = "Failed to get a WebGPU adapter: No supported adapters"
    [finding] = _wasted_installs([Standing("webgpu", "unusable", reason)], load_registry())
    assert finding.severity == "warning"
