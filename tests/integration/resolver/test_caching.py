import os
import shutil
import time

import numpy as np
import onnxruntime
import pytest

from policy_engine import Engine, NoCandidateError, PolicyEngineWarning
from tests.support import models
from tests.support.commands import run_python

POLICY = "version: 1\nrules:\n- {id: a, prefer: [cpu], measure: {effort: rapid}}\n"
MANY = 1024  # workers: one thread each, so there is no variant to try


@pytest.fixture
def source(write_policy):
    def decide(model, policy=POLICY, workers=MANY, cache_dir=None, **keywords):
        return (
            Engine(write_policy(policy), workers=workers, cache_dir=cache_dir)
            .decide(model, **keywords)
            .source
        )

    return decide


def feed(batch):
    return {"x": np.ones((batch, 3, 32, 32), np.float32)}


def test_a_second_process_is_served_from_the_cache_and_starts_no_child(conv_model):
    code = """
        import json, sys
        spawned = []
        sys.addaudithook(lambda event, _: event in ("subprocess.Popen", "os.fork") and spawned.append(event))
        from policy_engine import create_session
        print(json.dumps([create_session(sys.argv[1]).decision.source, len(spawned)]))
    """
    assert run_python(code, conv_model)[0] == "measured"
    assert run_python(code, conv_model) == ["cache", 0]


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("linked", [False, True])
def test_changed_weights_measure_again(tmp_path, source, external, linked):
    for name in ("real", "other", "links"):
        (tmp_path / name).mkdir()
    model = models.conv(tmp_path / "real/m.onnx", external=external)
    models.conv(tmp_path / "other/m.onnx", seed=1, external=external)
    if linked:
        for file in (tmp_path / "real").iterdir():
            (tmp_path / "links" / file.name).symlink_to(file)
        model = tmp_path / "links/m.onnx"
    assert [source(model), source(model)] == ["measured", "cache"]
    weights = tmp_path / "real" / ("m.data" if external else "m.onnx")
    before = weights.stat()
    weights.write_bytes((tmp_path / "other" / weights.name).read_bytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert source(model) == "measured"


def test_another_ort_version_measures_again_and_the_log_says_so(conv_model, source, monkeypatch):
    from loguru import logger

    source(conv_model)
    monkeypatch.setattr(onnxruntime, "__version__", "9.0.0")
    monkeypatch.setenv("ORT_POLICY_LOG", "info")
    lines = []
    sink = logger.add(lines.append)
    assert source(conv_model) == "measured"
    logger.remove(sink)
    assert any("changed: ort.version" in line and "9.0.0" in line for line in lines)


@pytest.mark.slow
def test_another_cpu_budget_measures_its_threads(conv_model, source):
    source(conv_model)
    if Engine().decide(conv_model, name="x").facts["cpu.usable"] == 1:
        pytest.skip("one CPU has only one budget")
    assert source(conv_model, workers=1) == "measured"


def test_only_an_edit_that_changes_this_devices_plan_measures_again(conv_model, source):
    source(conv_model)
    elsewhere = POLICY.replace("rules:\n", "rules:\n- {id: b, match: {os.name: plan9}, prefer: [openvino]}\n")
    assert source(conv_model, POLICY + "# a comment\n") == "cache"
    assert source(conv_model, elsewhere) == "cache"
    assert source(conv_model, POLICY.replace("id: a", "id: renamed")) == "cache"
    assert source(conv_model, POLICY.replace("rapid", "rapid, tolerance: 9%")) == "measured"


def test_an_edited_include_is_noticed(conv_model, write_policy):
    root = write_policy("version: 1\ninclude: [other.yaml]\n")
    for name in ("first", "second"):
        write_policy(f"version: 1\nrules: [{{id: {name}, prefer: [cpu], measure: false}}]", "other.yaml")
        assert Engine(root).decide(conv_model).rule == name


def test_the_policy_is_read_once(conv_model, write_policy):
    path = write_policy("version: 1\nrules: [{id: a, match: {label.x: y}, prefer: [cpu], measure: false}]")
    Engine(path).decide(conv_model)
    engine = Engine(path, labels={"x": "y"})
    path.unlink()
    assert engine.decide(conv_model).rule == "a"


def test_shapes_key_the_decision_and_a_call_without_inputs_takes_the_newest(conv_model, source):
    assert source(conv_model, inputs=feed(2)) == "measured"
    assert source(conv_model, shapes={"x": [2, 3, 32, 32]}) == "cache"
    assert source(conv_model) == "cache"
    assert source(conv_model, inputs=[feed(2), feed(3)]) == "measured"


def test_one_callers_wrong_expectation_does_not_spoil_other_calls(conv_model, source):
    source(conv_model, inputs=feed(1))
    with pytest.warns(PolicyEngineWarning):
        assert source(conv_model, inputs=feed(1), expected={"y": np.zeros((1, 8, 32, 32))}) == "fallback"
    assert source(conv_model) == "cache"


def test_a_copied_cache_serves_a_copied_model(conv_model, source, cache_dir, tmp_path):
    source(conv_model)
    shutil.copytree(cache_dir, tmp_path / "copy")
    shutil.copy(conv_model, tmp_path / "moved.onnx")
    assert source(tmp_path / "moved.onnx", cache_dir=[tmp_path / "empty", tmp_path / "copy"]) == "cache"
    assert source(conv_model.read_bytes()) == "cache"


def test_the_cache_names_no_path_but_that_of_a_decisions_model(conv_model, source, cache_dir, tmp_path):
    source(conv_model)
    naming = {file: file.read_text().count(str(tmp_path)) for file in cache_dir.rglob("*.json")}
    assert [(file.parents[1].name, count) for file, count in naming.items() if count] == [("decisions", 1)]


def test_a_cache_that_anyone_can_write_is_ignored(conv_model, source, cache_dir):
    source(conv_model)
    (cache_dir / "ort-policy").chmod(0o777)
    with pytest.warns(PolicyEngineWarning) as caught:
        assert source(conv_model) == "measured"
    assert "anyone can write" in str(caught[0].message)


def test_without_a_writable_cache_a_process_still_measures_once(conv_model, source):
    with pytest.warns(PolicyEngineWarning, match="cannot write to the cache"):
        assert source(conv_model, cache_dir=conv_model / "inside-a-file") == "measured"
    assert source(conv_model, cache_dir=conv_model / "inside-a-file") == "cache"


def test_cached_only_follows_on_failure_on_a_miss(conv_model, policy_of, children):
    with pytest.warns(PolicyEngineWarning, match="cached_only"):
        assert Engine(policy_of(["cpu"]), cached_only=True).decide(conv_model).source == "fallback"
    with pytest.raises(NoCandidateError, match="cached_only"):
        Engine(policy_of(["cpu"], on_failure="error"), cached_only=True).decide(conv_model)
    assert children == []
    Engine(policy_of(["cpu"])).decide(conv_model)
    assert Engine(policy_of(["cpu"]), cached_only=True).decide(conv_model).source == "cache"


def test_a_provisional_decision_is_retried_with_growing_waits(decide, monkeypatch):
    def source_after(minutes):
        then = time.time()
        monkeypatch.setattr(time, "time", lambda: then + minutes * 60)
        return decide(["bad", "cpu"], {"bad": {"on_open": "abort"}}).source

    sources = [source_after(minutes) for minutes in (0, 4, 2, 19, 2)]
    assert sources == ["measured", "cache", "measured", "cache", "measured"]


def test_a_cached_winner_that_no_longer_attaches_is_a_miss(decide, monkeypatch):
    policy = (["standin", "cpu"], {}, {"tolerance": "10000%"})
    assert decide(*policy).candidate == "standin"
    monkeypatch.setenv("STANDIN_GONE", "1")
    decision = decide(*policy).create_session().decision
    assert (decision.candidate, decision.source) == ("cpu", "measured")
