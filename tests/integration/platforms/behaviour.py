"""What must hold on every platform. Emulators are slow, so nothing here depends on a time."""

import json
import platform
import subprocess
import sys

import numpy as np
import onnxruntime
import psutil
import pytest

from policy_engine import Engine, InferenceSession
from policy_engine.cache.starts import Pull, read_starts
from policy_engine.cache.store import Store
from policy_engine.facts.cgroups import available_memory
from policy_engine.facts.hosts import LocalHost
from policy_engine.live import background
from policy_engine.tuning.worker import Worker
from tests.integration.resolver.test_transforms import FEED, applied
from tests.support import transforming
from tests.support.commands import cli, start_python, statuses, trial_of
from tests.support.models import with_ballast
from tests.support.processes import eventually

PATIENT = {"timeout": "10min", "budget": "30min"}
RIGHT = [[2, 6, 12]]
COMMAND = [sys.executable, "-c", "from policy_engine.cli.main import main; main()"]


@pytest.fixture
def heavy(tmp_path, install_plugin, monkeypatch):
    """A model that a stand-in rewrite makes a hundred times faster."""
    calm = "from policy_engine.tuning import stats; stats._DISTURBED = 2"
    install_plugin("transforming_plugin", f"{transforming.SOURCE}\n{calm}")
    monkeypatch.setenv("STANDIN_REWRITES", "lighten")
    return with_ballast(tmp_path / "modèle.onnx")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_facts_describe_this_platform():
    facts = json.loads(cli("facts", "--json").stdout)
    assert (facts["os.name"], facts["cpu.arch"]) in {("windows", "x86_64"), ("linux", "aarch64")}
    assert facts["os.name"] == platform.system().lower()
    assert facts["cpu.cores"] >= facts["cpu.usable"] >= 1
    assert 0 < available_memory(LocalHost()) <= facts["memory.limit"]


def test_a_cold_decision_survives_a_crash_and_a_warm_one_starts_nothing(conv_model, policy_of, children):
    policy = policy_of(["crash", "cpu"], {"crash": {"on_run": "abort"}}, PATIENT)
    feed = {"x": np.random.default_rng(0).random((1, 3, 32, 32), np.float32)}
    cold = Engine(policy, workers=1024).create_session(conv_model, inputs=feed)
    assert statuses(cold.decision) == {"crash": "crashed", "cpu": "chosen"}
    assert trial_of(cold.decision, "cpu").memory_bytes > 2**20
    assert children and all(child.poll() is not None for child in children)
    children.clear()
    warm = Engine(policy, workers=1024, cached_only=True).create_session(conv_model, inputs=feed)
    assert (cold.decision.source, warm.decision.source, children) == ("measured", "cache", [])
    plain = onnxruntime.InferenceSession(conv_model).run(None, feed)[0]
    np.testing.assert_allclose(warm.run(None, feed)[0], plain, rtol=1e-4, atol=1e-5)


def test_a_trial_that_is_stuck_in_native_code_dies_with_its_parent(conv_model, policy_of, tmp_path):
    sign = tmp_path / "pid"
    policy = policy_of(["stuck"], {"stuck": {"on_open": "spin", "touch": str(sign)}}, PATIENT)
    code = """
        import os, sys, policy_engine
        print(os.getpid(), flush=True)
        policy_engine.Engine(sys.argv[1], workers=1024).decide(sys.argv[2])
    """
    with start_python(code, policy, conv_model) as launcher:
        parent = psutil.Process(int(launcher.stdout.readline()))
        try:
            trial = int(eventually(sign.read_text, 600))
        finally:
            assert launcher.poll() is None
            parent.kill()
    assert eventually(lambda: is_gone(trial))


@pytest.mark.parametrize(("end", "deaths", "exits"), [("os._exit(1)", 1, 0), ("pass", 0, 1)])
def test_a_service_is_counted_as_living_and_then_by_its_end(tmp_path, end, deaths, exits):
    def counts():
        starts = read_starts(Store([str(tmp_path)]), "release", Pull())
        return starts.total, starts.living, len(starts.deaths), len(starts.exits)

    code = f"""
        import os, sys, time
        from policy_engine.cache.starts import Store, note_start
        note_start(Store([sys.argv[1]]), "release", "host")
        print(flush=True)
        while not os.path.exists(sys.argv[1] + "/stop"):
            time.sleep(0.1)
        {end}
    """
    with start_python(code, tmp_path) as service:
        service.stdout.readline()
        while_serving = counts()
        (tmp_path / "stop").touch()
    assert (while_serving, counts()) == ((1, 1, 0, 0), (1, 0, deaths, exits))


def test_a_rewrite_wins_and_is_cached(heavy, policy_of):
    policy = policy_of(["cpu"], measure=PATIENT)
    for source in ("measured", "cache"):
        session = Engine(policy, workers=1024).create_session(heavy, inputs=FEED)
        assert (session.decision.source, applied(session)) == (source, ["lighten"])
        assert session.run(None, FEED)[0].tolist() == RIGHT
    assert cli("cache", "clear").exit_code == 0


def test_a_live_session_switches(heavy, policy_of, monkeypatch):
    monkeypatch.setattr(background, "_lower_priority", lambda pid: None)  # this loop leaves no idle CPU
    session = InferenceSession(heavy, engine=Engine(policy_of(["cpu"], measure=PATIENT), workers=1024))

    def has_switched():
        assert session.run(None, FEED)[0].tolist() == RIGHT
        return session.decision and applied(session)

    assert eventually(has_switched, 900) == ["lighten"]
    assert session.run(None, FEED)[0].tolist() == RIGHT


def test_tuning_has_the_lowest_priority():
    with Worker() as child:
        background._lower_priority(child.pid)
        assert psutil.Process(child.pid).nice() == getattr(psutil, "IDLE_PRIORITY_CLASS", 19)


def test_run_serves_what_learn_measured_to_an_unchanged_program(heavy, policy_of):
    program = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
answer = session.run(None, {"x": numpy.float32([[1, 2, 3]])})[0].tolist()
print(answer, session.decision and list(session.decision.trials[0].transforms))
sys.exit(int(sys.argv[2]))
"""
    options = ["--policy", policy_of(["cpu"], measure=PATIENT), "--workers", "1024"]
    for name, status in (("learn", 0), ("run", 7)):
        command = [*COMMAND, name, *options, "--", sys.executable, "-c", program, heavy, str(status)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert result.returncode == status, result.stderr
    assert result.stdout.strip() == "[[2.0, 6.0, 12.0]] ['lighten']"
