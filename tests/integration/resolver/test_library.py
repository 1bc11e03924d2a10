import json
import os
import subprocess

import jsonschema
import numpy as np
import onnxruntime
import pytest

from policy_engine import Engine, PolicyEngineWarning, create_session
from tests.support import models
from tests.support.commands import ROOT, run_python, start_python, statuses

FEED = {"x": np.random.default_rng(0).random((2, 3, 32, 32), np.float32)}
RULES_ONLY = "version: 1\nrules: [{id: a, prefer: [cpu], measure: false}]"


def plain_output(model):
    return onnxruntime.InferenceSession(model).run(None, FEED)[0]


def test_the_default_policy_gives_a_real_session_and_a_decision_that_follows_the_schema(conv_model):
    session = create_session(conv_model)
    assert isinstance(session, onnxruntime.InferenceSession)
    np.testing.assert_allclose(session.run(None, FEED)[0], plain_output(conv_model), atol=1e-4)
    assert "guessed (x=[1, 3, 32, 32])" in session.decision.explain()
    schema = json.loads((ROOT / "schemas/decision.schema.json").read_text())
    jsonschema.validate(json.loads(json.dumps(session.decision.to_dict())), schema)


def test_options_and_providers_carry_the_settings(conv_model, policy_of):
    lean = {
        "provider": "cpu",
        "session": {"enable_cpu_mem_arena": False, "graph_optimization_level": "basic"},
        "config": {"session.intra_op.allow_spinning": False},
    }
    overrides = {"session": {"intra_op_num_threads": 3}, "config": {"session.disable_prepacking": True}}
    decision = Engine(policy_of(["lean"], candidates={"lean": lean})).decide(conv_model, overrides=overrides)
    options = decision.session_options()
    assert options is not decision.session_options()
    assert (options.intra_op_num_threads, options.enable_cpu_mem_arena) == (3, False)
    assert options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert options.get_session_config_entry("session.disable_prepacking") == "1"
    assert decision.providers == ["CPUExecutionProvider"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_on_one_cpu_the_session_has_one_thread(conv_model):
    code = """
        import os, sys
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        from policy_engine import create_session
        print(create_session(sys.argv[1]).get_session_options().intra_op_num_threads)
    """
    assert run_python(code, conv_model) == 1


def test_expected_outputs_replace_the_baselines(conv_model, policy_of, tmp_path):
    np.savez(tmp_path / "in.npz", **FEED)
    engine = Engine(policy_of(["cpu", "shifted"], {"shifted": {"error": 1}}))
    expected = [plain_output(conv_model).astype(np.float64) + 1]
    decision = engine.decide(conv_model, inputs=tmp_path / "in.npz", expected=expected)
    assert statuses(decision) == {"cpu": "wrong_output", "shifted": "chosen"}


def test_labels_and_the_name_are_facts(conv_model, write_policy, monkeypatch):
    policy = write_policy(RULES_ONLY.replace("id: a,", "id: a, match: {label.tier: edge, model.name: eyes},"))
    monkeypatch.setenv("ORT_POLICY", str(policy.parent))
    monkeypatch.setenv("ORT_POLICY_LABELS", "Tier=Edge, zone=1")
    assert Engine().decide(conv_model, name="eyes").rule == "a"
    assert Engine().decide(conv_model).rule is None
    assert Engine(labels={}).decide(conv_model, name="eyes").rule is None


def test_a_model_replaced_after_the_decision_is_decided_again(conv_model, write_policy):
    decision = Engine(write_policy(RULES_ONLY)).decide(conv_model)
    models.conv(conv_model, seed=1)
    assert decision.create_session().decision is not decision


def test_plugins_see_each_decision_and_cannot_break_it(conv_model, write_policy, install_plugin):
    source = """
        from policy_engine.plugin import hookimpl
        @hookimpl
        def ort_policy_on_decision(decision):
            raise RuntimeError("saw " + decision.candidate)
    """
    install_plugin("watcher", source)
    with pytest.warns(PolicyEngineWarning, match="watcher.*saw cpu"):
        assert create_session(conv_model, write_policy(RULES_ONLY)).decision.candidate == "cpu"


@pytest.mark.parametrize(
    ("setup", "logs"),
    [
        ("", False),
        ("from loguru import logger", False),
        ("from loguru import logger; logger.enable('policy_engine')", True),
        ("import os; os.environ['ORT_POLICY_LOG'] = 'info'", True),
    ],
)
def test_nothing_is_logged_until_asked(conv_model, write_policy, setup, logs):
    code = f"import sys, policy_engine\n{setup}\npolicy_engine.create_session(*sys.argv[1:])"
    with start_python(code, conv_model, write_policy(RULES_ONLY), stderr=subprocess.PIPE) as process:
        _, errors = process.communicate()
    assert process.returncode == 0
    assert "conv: cpu" in errors if logs else errors == ""
