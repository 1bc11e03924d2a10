"""The exported runtime on a JVM, with the real ORT. Settings of the CPU stand in for accelerators."""

import json
import os

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.integration.android import jvm
from tests.support import models, testbed
from tests.support.commands import cli

pytestmark = pytest.mark.external

CANDIDATES = {
    "slow": {"provider": "cpu", "session": {"graph_optimization_level": "disable"}},
    "rough": {
        "provider": "cpu",
        "config": {"optimization.enable_gelu_approximation": True},
        "accuracy": {"atol": 1e-6, "rtol": 1e-6},
    },
    "single": {
        "provider": "cpu",
        "session": {"intra_op_num_threads": 1, "enable_mem_pattern": False, "execution_mode": "sequential"},
    },
    "npu": {"provider": "nnapi", "flags": ["USE_FP16"]},
}
RULES = {
    "race": {"prefer": ["npu", "xnnpack", "slow", "rough", "cpu"]},
    "ballpark": {"prefer": ["single", "cpu"], "measure": {"tolerance": "900%"}},
    "limits": {"prefer": ["slow"], "require": {"min_speedup": 0.5}},
    "strict": {"prefer": ["slow"], "require": {"max_latency": "1us"}, "on_failure": "error"},
    "unmeasured": {"prefer": ["npu", "single"], "measure": False},
}
PHONE = ("os.name=android", "android.api_level=31", "ort.providers=cpu,nnapi,xnnpack")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    rules = [{"id": name, "match": {"label.case": name}, **rule} for name, rule in RULES.items()]
    policy = {"candidates": CANDIDATES, "defaults": {"measure": {"effort": "rapid"}}, "rules": rules}
    (folder / "policy.yaml").write_text(json.dumps({"version": 1, **policy}))
    return jvm.App(folder, folder / "policy.yaml")


def gelu_with_foldable_work(path, size=512):
    """Without optimization it multiplies two large constants at every run."""
    nodes = [
        helper.make_node("MatMul", ["w", "w"], ["square"]),
        helper.make_node("ReduceMax", ["square"], ["zero"], keepdims=0),
        helper.make_node("Gelu", ["x"], ["g"], domain="com.microsoft"),
        helper.make_node("Add", ["g", "zero"], ["y"]),
    ]
    ends = [[(name, models.FLOAT, (1, 64, 64))] for name in "xy"]
    weights = {"w": np.zeros((size, size), np.float32)}
    return models.save(path, nodes, *ends, weights, opsets=[("com.microsoft", 1)])


@pytest.fixture
def drive(app, tmp_path):
    model = gelu_with_foldable_work(tmp_path / "model.onnx")

    def run(case, *steps, shape="1,64,64", **keywords):
        start = ("Drive", model, tmp_path / "saved", shape)
        return app.run(*start, *PHONE, f"label.case={case}", *steps, **keywords)

    return run


@pytest.mark.parametrize("ort", [jvm.OLDEST, jvm.NEWEST])
def test_situation_1_the_cpu_wins_where_it_is_faster(drive, ort):
    trials = ["npu unavailable", "xnnpack unavailable", "slow slower", "rough wrong_output", "cpu chosen"]
    assert drive("race", "open", "tune", "open", ort=ort) == ["open cpu untuned", *trials, "open cpu tuned"]


def test_situation_1_the_preferred_one_is_kept_in_the_same_ballpark_and_saved(drive):
    assert drive("ballpark", "tune") == ["single chosen", "cpu not_preferred"]
    assert drive("ballpark", "open") == ["open single tuned"]


def test_the_choice_is_keyed_by_build_ort_and_model(drive, tmp_path):
    drive("ballpark", "tune")
    assert drive("ballpark", "android.fingerprint=updated", "open") == ["open cpu untuned"]
    assert drive("ballpark", "open", ort=jvm.OLDEST) == ["open cpu untuned"]
    gelu_with_foldable_work(tmp_path / "model.onnx", size=8)
    assert drive("ballpark", "open") == ["open cpu untuned"]


@pytest.mark.parametrize("location", ["weights", f"{'é' * 100}.data"])
def test_the_choice_is_keyed_by_external_data(app, tmp_path, location, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    path = gelu_with_foldable_work(tmp_path / "model.onnx", size=64)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=location)
    start = ("Drive", path, tmp_path / "saved", "1,64,64", *PHONE, "label.case=ballpark", "from-file")
    assert app.run(*start, "tune", "open")[-1] == "open single tuned"
    (tmp_path / location).write_bytes(np.ones((64, 64), np.float32).tobytes())
    assert app.run(*start, "open") == ["open cpu untuned"]


def test_a_native_crash_is_never_repeated(drive):
    assert drive("ballpark", "single", status=139) == []
    after = ["open cpu untuned", "single crashed", "cpu chosen", "open cpu tuned"]
    assert drive("ballpark", "open", "tune", "open") == after
    assert drive("ballpark", "forget", "tune")[0] == "single chosen"


def test_a_kill_in_the_baselines_trial_is_made_up_for_a_day_later(drive, tmp_path):
    drive("ballpark", "cpu", status=139)
    assert drive("ballpark", "tune", "open") == ["single skipped", "cpu crashed", "open cpu tuned"]
    for file in (tmp_path / "saved").iterdir():
        os.utime(file, (1e9, 1e9))
    after = ["open cpu untuned", "single chosen", "cpu not_preferred", "open single tuned"]
    assert drive("ballpark", "open", "tune", "open") == after


def test_outputs_too_large_for_the_heap_do_not_end_the_app(drive, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Xmx32m")
    shape = (3, 2048, 2048)
    ends = [("x", models.FLOAT, (1,))], [("y", models.FLOAT, shape)]
    nodes = [helper.make_node("Expand", ["x", "shape"], ["y"])]
    models.save(tmp_path / "model.onnx", nodes, *ends, {"shape": np.array(shape)})
    assert drive("ballpark", "tune", "open", shape="1") == [
        "single skipped",
        "cpu over_limit",
        "open cpu tuned",
    ]


def test_a_damaged_choice_is_a_miss(drive, tmp_path):
    drive("ballpark", "tune")
    (saved,) = (tmp_path / "saved").iterdir()
    saved.write_bytes(saved.read_bytes()[:-9])
    assert drive("ballpark", "open") == ["open cpu untuned"]


def test_thresholds_and_on_failure_hold(drive):
    assert drive("limits", "tune", "open") == ["slow over_limit", "open cpu tuned"]
    untuned, trial, failed = drive("strict", "open", "tune", "open")
    assert "tune() has not chosen yet" in untuned
    assert (trial, "no candidate passed" in failed) == ("slow over_limit", True)


def test_without_measuring_the_first_that_attaches_serves(drive):
    assert drive("unmeasured", "open") == ["open single tuned"]


def test_wrong_inputs_raise_and_save_nothing(drive, tmp_path):
    assert "does not run on the CPU" in drive("ballpark", "tune", shape="2,2")[0]
    assert not list((tmp_path / "saved").iterdir())


def test_a_rewritten_real_model_runs_on_the_oldest_ort(tmp_path):
    shipped, shape = tmp_path / "shipped.onnx", "1,3,48,192"
    source = ("--model", testbed.fetch("ocr_cls"), "--shape", f"x={shape}")
    assert "applied the rewrite" in cli("export", "--format", "model", *source, "--out", shipped).stderr
    app = jvm.App(tmp_path, "builtin:android", *source)
    lines = app.run("Drive", shipped, tmp_path / "saved", shape, *PHONE, "tune", "open", ort=jvm.OLDEST)
    assert (lines[0], lines[-1]) == ("npu unavailable", "open cpu tuned")  # a desktop has no NNAPI


def test_the_shipped_policy_tunes_a_real_model_with_its_coverage_built_in(tmp_path):
    model = testbed.fetch("ocr_cls")
    app = jvm.App(tmp_path, "builtin:android", "--model", model)
    lines = app.run("Drive", model, tmp_path / "saved", "1,3,48,192", *PHONE, "tune", "open")
    assert (lines[0], *lines[2:]) == ("npu low_coverage", "cpu chosen", "open cpu tuned")
    another = models.conv(tmp_path / "another.onnx", shape=(1, 3, 8, 8))
    assert app.run("Drive", another, tmp_path / "saved", "1,3,8,8", *PHONE, "tune")[0] == "npu unavailable"
