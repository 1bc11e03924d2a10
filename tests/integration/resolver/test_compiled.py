"""A compiled model is a faithful stand-in, and damaged weights are never served."""

import os
import shutil

import numpy as np
import onnxruntime
import pytest

from policy_engine import Engine, PolicyEngineError
from policy_engine.runtime import compiled
from policy_engine.tuning import artifacts
from tests.support import environments, models
from tests.support.commands import run_python

POLICY = "version: 1\nrules: [{id: a, prefer: [cpu], measure: {effort: rapid}}]"


@pytest.fixture
def model(tmp_path, monkeypatch):
    # Kept whatever it saves, so that no test here depends on a timing.
    monkeypatch.setattr(artifacts, "_LEAST_GAIN", -100)
    monkeypatch.setattr(artifacts, "_LEAST_SHARE", -(10**6))
    return models.dense(tmp_path / "dense.onnx")


@pytest.fixture
def start(model, write_policy):
    policy = write_policy(POLICY)
    return lambda **keywords: Engine(policy, workers=1024, **keywords).create_session(model)


def assert_faithful(session, model):
    original = onnxruntime.InferenceSession(model)
    assert compiled.signature_of(session) == compiled.signature_of(original)
    for rows in (1, 37):
        feed = {"x": np.random.default_rng(rows).random((rows, 256), np.float32)}
        np.testing.assert_allclose(session.run(None, feed)[0], original.run(None, feed)[0], atol=1e-5)


def is_compiled(session):
    return f"{os.sep}compiled{os.sep}" in session._model_path


def zero_the_middle(cache_dir):
    [weights] = cache_dir.rglob("weights.bin")
    before = weights.stat()
    with weights.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(300_000))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_the_compiled_model_serves_any_shape_through_orts_own_run(start, model):
    for source in ("measured", "cache"):
        session = start()
        assert (session.decision.source, is_compiled(session)) == (source, True)
        assert_faithful(session, model)
        assert session.run.__func__ is onnxruntime.InferenceSession.run


def test_it_serves_from_a_copy_of_the_cache(start, model, cache_dir, tmp_path):
    start()
    shutil.copytree(cache_dir, tmp_path / "copy")
    shutil.rmtree(cache_dir)
    session = start(cache_dir=tmp_path / "copy", cached_only=True)
    assert is_compiled(session)
    assert_faithful(session, model)


def test_damaged_weights_are_a_miss_and_are_replaced(start, model, cache_dir):
    start()
    zero_the_middle(cache_dir)
    session = start()
    assert (session.decision.source, is_compiled(session)) == ("measured", True)
    assert_faithful(session, model)
    assert len(list(cache_dir.rglob("weights.bin"))) == 1


def test_with_damaged_weights_and_no_trials_the_original_serves(start, model, cache_dir):
    start()
    zero_the_middle(cache_dir)
    session = start(cached_only=True)
    assert (session.decision.source, is_compiled(session)) == ("cache", False)
    assert_faithful(session, model)


def test_damage_between_deciding_and_opening_is_noticed(start, model, cache_dir):
    decision = start().decision
    zero_the_middle(cache_dir)
    assert_faithful(decision.create_session(), model)


def test_none_is_kept_where_it_saves_nothing(start, monkeypatch, cache_dir):
    monkeypatch.setattr(artifacts, "_LEAST_SHARE", 1)
    assert not is_compiled(start())
    assert list(cache_dir.glob("*/compiled/*")) == []


def test_what_a_compiled_model_tells_differently_is_corrected(model):
    session = onnxruntime.InferenceSession(model)
    original = compiled.signature_of(session)
    original["get_modelmeta"]["producer_name"] = "someone"
    changes = compiled.signature_changes(original, compiled.signature_of(session))
    compiled.show_signature(session, changes)
    assert (list(changes), session.get_modelmeta().producer_name) == (["get_modelmeta"], "someone")


def test_a_warm_start_imports_no_parser_and_reads_neither_model_nor_weights_for_a_hash(
    start, model, write_policy
):
    rules = "".join(f"- {{id: r{n}, match: {{label.site: s{n}}}, prefer: [cpu]}}\n" for n in range(1000))
    policy = write_policy(
        f"version: 1\nrules:\n{rules}- {{id: a, prefer: [cpu], measure: {{effort: rapid}}}}", "big.yaml"
    )
    Engine(policy, workers=1024).decide(model)
    code = """
        import json, sys
        opened = []
        sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
        from policy_engine import create_session
        session = create_session(*sys.argv[1:], workers=1024)
        heavy = {"onnx", "google.protobuf", "jsonschema", "yaml", "loguru", "rich"}
        hashed = [path for path in opened if path.endswith((".onnx", ".bin"))]
        print(json.dumps([session.decision.source, sorted(heavy & set(sys.modules)), hashed]))
    """
    assert run_python(code, model, policy) == ["cache", [], []]


@pytest.mark.external
@pytest.mark.parametrize(
    ("name", "provider"), [("minilm", "cpu"), ("ocr_det", "cpu"), ("ocr_det", "openvino")]
)
def test_real_models_stand_in_on_another_shape(name, provider, write_policy):
    code = """
        import json, sys
        import numpy as np, onnxruntime
        from policy_engine import create_session
        from policy_engine.runtime.compiled import signature_of
        from tests.support import testbed
        model, feeds = testbed.fetch(sys.argv[1]), testbed.feeds(sys.argv[1])
        session = create_session(model, sys.argv[2], inputs=feeds)
        original = onnxruntime.InferenceSession(model)
        other = {name: np.concatenate([value[..., :32]] * 3) for name, value in feeds.items()}
        error = np.abs(session.run(None, other)[0] - original.run(None, other)[0]).max()
        same = signature_of(session) == signature_of(original)
        print(json.dumps([session._model_path, same, float(error)]))
    """
    policy = write_policy(POLICY.replace("[cpu]", f"[{provider}], on_failure: error"))
    env = environments.with_openvino() if provider == "openvino" else None
    path, same_signature, error = run_python(code, name, policy, env=env)
    # The full OpenVINO build cannot load the EP contexts that it writes for a CPU, so none is kept there.
    assert "compiled" in path or env not in (None, dict(os.environ))
    assert same_signature
    assert error < 1e-3


def test_set_providers_is_refused_and_leaves_the_session_whole(start, model):
    session = start()
    with pytest.raises(PolicyEngineError, match="compiled for its provider"):
        session.set_providers(["CPUExecutionProvider"])
    assert_faithful(session, model)
