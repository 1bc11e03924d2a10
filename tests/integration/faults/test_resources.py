"""Tuning takes only spare disk and memory, and leaves nothing behind."""

import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from policy_engine import Engine, PolicyEngineWarning
from policy_engine.tuning import worker
from policy_engine.tuning.worker import Deadline, Worker
from tests.integration.resolver.test_transforms import FEED, applied
from tests.support import transforming
from tests.support.commands import start_python, statuses
from tests.support.models import with_ballast
from tests.support.processes import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def model(tmp_path, install_plugin, monkeypatch):
    install_plugin("transforming_plugin", transforming.SOURCE)
    monkeypatch.setenv("STANDIN_REWRITES", "lighten")
    return with_ballast(tmp_path / "m.onnx")


def test_no_model_is_written_to_a_nearly_full_disk(model, policy_of, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=40 * 2**20, free=4 * 2**20))
    session = Engine(policy_of(["cpu"]), workers=1024).create_session(model, inputs=FEED)
    assert (applied(session), session.decision.provisional) == ([], True)


def test_a_trial_is_stopped_before_memory_runs_out(model, policy_of, monkeypatch):
    monkeypatch.setattr(worker, "available_memory", lambda _: 2**20)
    with pytest.warns(PolicyEngineWarning, match="ran out of memory"):
        decision = Engine(policy_of(["cpu"]), workers=1024).decide(model, inputs=FEED)
    assert statuses(decision) == {"cpu": "skipped"}


def test_the_kernel_kills_a_trial_first():
    with Worker() as trial:
        score = trial.call(Deadline(time.monotonic() + 60), Path("/proc/self/oom_score_adj").read_text)
    assert int(score) == 1000


@pytest.mark.parametrize(
    ("program", "ending"),
    [
        ("engine.decide(model)", signal.SIGKILL),
        (
            "live = InferenceSession(model, engine=engine); live.run(None, {'x': [[1, 2, 3]]}); input()",
            None,
        ),
    ],
    ids=["a killed decision", "a live session's exit"],
)
def test_no_staging_folder_outlives_its_program(model, policy_of, cache_dir, monkeypatch, program, ending):
    monkeypatch.setenv("STANDIN_REWRITES", "hangs")
    code = f"""
        import sys
        from policy_engine import Engine, InferenceSession
        from policy_engine.live import background, sampler
        background._lower_priority, sampler._PATIENCE = lambda pid: None, 0
        model, engine = sys.argv[1], Engine(sys.argv[2], workers=1024)
        {program}
    """
    with start_python(code, model, policy_of(["cpu"]), stdin=-1) as process:
        eventually(lambda: list(cache_dir.glob("*/compiled/*.tmp")))
        process.send_signal(ending) if ending else process.stdin.close()
    eventually(lambda: not list(cache_dir.glob("*/compiled/*")), 5)
