"""What works with plain ORT works with the engine's sessions."""

import _thread
import gc
import multiprocessing
import os
import pickle
import queue
import subprocess
import sys
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest

from policy_engine import Engine, PolicyEngineWarning
from tests.support import models
from tests.support.commands import run_python

FEED = {"x": np.ones((1, 3, 32, 32), np.float32)}


@pytest.mark.parametrize("threads", [1, 2])
def test_run_async(policy_of, conv_model, threads):
    overrides = {"session": {"intra_op_num_threads": threads}}
    session = Engine(policy_of(["cpu"], measure=False)).create_session(conv_model, overrides=overrides)
    replies = queue.Queue()
    session.run_async(None, FEED, lambda *reply: replies.put(reply), "mine")
    [output], data, error = replies.get(timeout=30)
    assert (data, error) == ("mine", "")
    np.testing.assert_array_equal(output, session.run(None, FEED)[0])
    wrong = {"x": FEED["x"][0]}
    session.run_async(None, wrong, lambda *reply: replies.put(reply), None)
    assert "rank" in replies.get(timeout=30)[2]


def test_a_session_is_freed_with_its_last_reference(policy_of, conv_model):
    gc.disable()
    try:
        session = weakref.ref(
            Engine(policy_of(["cpu"], measure=False), workers=1024).create_session(conv_model)
        )
        assert session() is None
    finally:
        gc.enable()


def serve(engine, decision, model):
    return engine.decide(model).source, decision.create_session().run(None, FEED)[0].shape


def test_engines_and_decisions_reach_spawned_workers_without_the_policy_file(write_policy, conv_model):
    policy = write_policy("version: 1\nrules: [{id: a, prefer: [cpu], measure: {effort: rapid}}]")
    engine = Engine(policy, workers=1024)
    decision = engine.decide(conv_model, inputs={"x": onnxruntime.OrtValue.ortvalue_from_numpy(FEED["x"])})
    policy.unlink()
    assert pickle.loads(pickle.dumps(decision)).to_dict() == decision.to_dict()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(serve, (engine, decision, conv_model)).get(60) == ("cache", (1, 8, 32, 32))


def test_a_session_of_one_thread_survives_a_fork(policy_of, conv_model):
    code = """
        import os, sys, numpy
        from policy_engine import create_session
        session = create_session(*sys.argv[1:], workers=1024)
        if not os.fork():
            sys.exit(session.run(None, {"x": numpy.ones((7, 3, 32, 32), "f")})[0].shape[0])
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(code, conv_model, policy_of(["cpu"], measure=False)) == 7


def test_a_fallback_keeps_the_limits_of_the_rules_cpu_candidate(decide):
    limits = {"intra_op_num_threads": 3, "enable_cpu_mem_arena": False}
    quiet = {"session.intra_op.allow_spinning": "0"}
    lean = {
        "provider": "cpu",
        "session": limits | {"graph_optimization_level": "basic"},
        "config": quiet | {"optimization.enable_gelu_approximation": "1"},
    }
    with pytest.warns(PolicyEngineWarning, match="falls back"):
        decision = decide(["lean"], candidates={"lean": lean}, require={"max_latency": "1us"})
    settings = decision.to_dict()["settings"]
    assert (settings["session"], settings["config"]) == (limits, quiet)


def test_orts_own_thread_variable_is_obeyed(policy_of, conv_model, monkeypatch):
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", "1")
    assert (
        Engine(policy_of(["cpu"], measure=False)).decide(conv_model).session_options().intra_op_num_threads
        == 1
    )


def test_inputs_that_no_trial_can_take_follow_on_failure(tmp_path, policy_of):
    engine = Engine(policy_of(["cpu"]), workers=1024)
    vast = models.from_text(tmp_path / "a.onnx", "g (float[a,b,c,d,e,f,g] x) => (float[] y) { y = Abs(x) }")
    with pytest.warns(PolicyEngineWarning, match="elements"):
        assert engine.create_session(vast).decision.source == "fallback"
    odd = models.from_text(tmp_path / "b.onnx", "g (bfloat16[1] x) => (float[1] y) { y = Cast<to=1>(x) }")
    value = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
        np.uint16([0x4000]), onnx.TensorProto.BFLOAT16
    )
    with pytest.warns(PolicyEngineWarning, match="bfloat16"):
        assert engine.create_session(odd, inputs={"x": value}).run(None, {"x": value})[0] == 2


@pytest.mark.parametrize("allowed", [0, 2])
def test_at_a_thread_limit_the_rules_decide(decide, children, monkeypatch, allowed):
    start, running = _thread.start_new_thread, set()

    def limited(function, arguments):
        if len(running) >= allowed:
            raise RuntimeError("can't start new thread")
        running.add(function)
        start(lambda: function() or running.discard(function), arguments)

    monkeypatch.setattr(_thread, "start_new_thread", limited)
    with pytest.warns(PolicyEngineWarning, match="rules alone"):
        assert decide(["cpu"]).create_session().decision.source == "rules"
    assert all(child.poll() is not None for child in children)


def test_a_dead_trial_does_not_kill_a_program_that_obeys_sigpipe():
    code = """
        import json, signal, time
        from policy_engine.tuning.worker import Deadline, Worker, WorkerError
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        child = Worker()
        child._process.kill()
        child._process.wait()
        try:
            child.call(Deadline(time.monotonic() + 30), print)
        except WorkerError as fault:
            print(json.dumps(fault.status))
    """
    assert run_python(code) == "crashed"


def test_trials_ignore_the_variables_that_an_isolated_program_ignores(conv_model):
    code = "import sys, policy_engine; print(policy_engine.Engine(workers=1024).decide(sys.argv[1]).source)"
    env = {**os.environ, "PYTHONHOME": "/absent"}
    assert subprocess.check_output([sys.executable, "-Ic", code, conv_model], env=env).strip() == b"measured"


def test_a_cache_that_may_not_be_read_is_not_called_empty(policy_of, conv_model, monkeypatch):
    Engine(policy_of(["cpu"]), workers=1024).decide(conv_model)
    listdir = os.listdir

    def closed(path="."):
        if "decisions" in str(path):
            raise PermissionError(13, "Permission denied", path)
        return listdir(path)

    monkeypatch.setattr(os, "listdir", closed)
    with pytest.warns(PolicyEngineWarning, match="may not read.*chmod"):
        Engine(policy_of(["cpu"]), workers=1024, cached_only=True).decide(conv_model)
