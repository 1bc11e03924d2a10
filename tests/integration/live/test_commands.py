"""`ort-policy run` and `learn`, around real Python processes."""

import ast
import contextlib
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import termios
import textwrap
import venv
from pathlib import Path

import numpy as np
import pytest

from policy_engine.cli.launcher import STARTUP
from policy_engine.runtime.ort import IN_WORKER
from tests.support import models
from tests.support.commands import COMMAND, ROOT, cli, command
from tests.support.models import with_ballast
from tests.support.processes import eventually, parent_and_state

PRELUDE = """
import os, sys
import numpy as np
from onnxruntime import InferenceSession, SessionOptions
def ask(session, rows=1):
    return session.run(None, {"x": [[1.0, 2.0, 3.0]] * rows})[0][0].tolist()
def is_live(session):
    return hasattr(session, "decision")
"""


def python(code, *arguments, prelude=PRELUDE):
    return ["--", sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]


@pytest.fixture(autouse=True)
def plugins_can_import_tests(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)


@pytest.fixture
def small(tmp_path):
    return with_ballast(tmp_path / "small.onnx", ballast=False)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


@pytest.fixture
def by_rules(policy_of, monkeypatch):
    monkeypatch.setenv("ORT_POLICY", str(policy_of(["cpu"], measure=False)))


def test_run_keeps_streams_status_and_signals():
    done = command("run", "sh", "-c", "cat; echo oh >&2; exit 7", input="hello")
    assert (done.stdout, done.stderr, done.returncode) == ("hello", "oh\n", 7)
    assert command("run", "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


@pytest.mark.parametrize("name", ["run", "learn"])
def test_a_missing_program_is_named(name, tmp_path):
    done = command(name, "--", tmp_path / "absent")
    assert done.returncode == 127 and "absent: No such file" in done.stderr


def test_a_label_that_no_variable_can_hold_is_refused():
    done = command("run", "--label", "a=b,c", "--", "true")
    assert done.returncode == 2 and "'a=b,c'" in done.stderr


def test_a_process_without_ort_keeps_its_sitecustomize_and_imports_nothing_of_ours(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("OWN = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    code = f"""
        import os, sys, sitecustomize, importlib.util
        assert sitecustomize.OWN and importlib.util.find_spec("onnxruntime").origin
        assert not {{"policy_engine", "onnxruntime"}} & set(sys.modules) and {STARTUP!r} not in sys.path
        print(os.environ["PYTHONPATH"])
    """
    done = command("run", "--", *COMMAND, "run", *python(code, prelude=""))
    assert (done.stdout, done.stderr) == (f"{STARTUP}{os.pathsep}{tmp_path}\n", "")


def test_options_hold_in_a_child_in_another_folder(small, policy_of, tmp_path):
    policy_of(["cpu"], measure=False)
    child = f"""{PRELUDE}
options = SessionOptions()
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
session = InferenceSession({str(small)!r}, options)
print(ask(session), session.decision.rule, session.decision.facts["label.tier"])
"""
    parent = python("import subprocess; subprocess.run([sys.executable, '-c', sys.argv[1]], cwd='/')", child)
    given = ["--policy", "policy.yaml", "--cache-dir", "here", "--label", "tier=edge"]
    done = command("run", *given, *parent, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("[2.0, 6.0, 12.0] only edge\n", "")
    assert (tmp_path / "here").is_dir()


def test_the_engine_may_be_what_imports_ort(small):
    code = f"""
        import os, sys
        from policy_engine import Engine, InferenceSession, create_session
        import onnxruntime as ort
        with Engine(workers=3).patch():
            assert ort.InferenceSession(sys.argv[1])._ort_policy.resolver.options.workers == 3
        assert isinstance(ort.InferenceSession(sys.argv[1]), InferenceSession)
        assert not isinstance(create_session(sys.argv[1], cached_only=True), InferenceSession)
        os.environ[{IN_WORKER!r}] = "1"
        assert not isinstance(ort.InferenceSession(sys.argv[1]), InferenceSession)
    """
    done = command("run", *python(code, small, prelude=""))
    assert done.returncode == 0 and "ort-policy:" not in done.stderr, done.stderr


TWO_SESSIONS = "for _ in 'ab': session = InferenceSession(sys.argv[1]); print(ask(session), is_live(session))"


def test_a_broken_policy_is_reported_once_by_run_and_stops_learn(small, write_policy):
    policy = write_policy("version: 1\nrules: 3")
    done = command("run", "--policy", policy, *python(TWO_SESSIONS, small))
    assert (done.stdout, done.returncode) == ("[2.0, 6.0, 12.0] False\n" * 2, 0)
    assert done.stderr.count("runs on plain ONNX Runtime") == 1 and "policy.yaml" in done.stderr
    assert cli("learn", "--policy", policy, "--", "true").exit_code == 2


def test_an_interpreter_without_the_engine_runs_anyway(small, tmp_path, monkeypatch):
    venv.create(tmp_path / "other")
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(np.__path__[0]))
    code = "import sys; sys.modules['policy_engine'] = None" + PRELUDE + TWO_SESSIONS
    done = command("run", "--", tmp_path / "other/bin/python", "-c", code, small)
    assert (done.stdout, done.returncode) == ("[2.0, 6.0, 12.0] False\n" * 2, 0)
    assert done.stderr.count("cannot import the engine") == 1


def test_an_old_python_can_parse_the_hook():
    tree = ast.parse(Path(STARTUP, "sitecustomize.py").read_text(), feature_version=(3, 4))
    assert not any(isinstance(node, ast.JoinedStr) for node in ast.walk(tree))


@pytest.mark.slow
def test_learn_tunes_a_deleted_model_of_a_forked_child_for_run_and_tune(model, policy_of, tmp_path, scratch):
    code = """
        import shutil, tempfile
        options = SessionOptions()
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with tempfile.TemporaryDirectory() as folder:
            session = InferenceSession(shutil.copy(sys.argv[1], folder), options)
            if os.fork() == 0:
                answers = [ask(session, rows) for rows in (1, 1, 2)]
                decision = session.decision
                is_stable = session._ort_policy.state == "stable"
                print(answers[0], decision and decision.source, is_stable, flush=True)
                os._exit(0)
            os.wait()
    """
    given = ["--policy", policy_of(["cpu"]), "--workers", 1024]
    done = command("learn", *given, "--json", "--save-inputs", tmp_path / "saved", *python(code, model))
    assert done.returncode == 0 and "[2.0, 6.0, 12.0] None" in done.stderr, done.stderr
    [learned] = json.loads(done.stdout)["models"]
    assert (learned["model"], learned["status"], learned["runs"]) == ("m", "tuned", 3)
    assert learned["decision"]["trials"][0]["transforms"] == ["lighten"]
    assert not list(scratch.iterdir())
    assert command("run", *given, *python(code, model)).stdout == "[2.0, 6.0, 12.0] cache True\n"

    assert np.load(f"{learned['inputs']}/00.npz")["x"].dtype == np.float32
    assert "enable_cpu_mem_arena=False" in learned["tune_command"]
    tuned = cli(*learned["tune_command"][1:], "--cached-only", "--json")
    assert json.loads(tuned.stdout)["model"] == "m"
    assert "share of the traffic" in tuned.stdout  # all that its key lacks
    assert "own SessionOptions" not in tuned.stdout


@pytest.mark.slow
def test_learn_measures_a_cached_model_again_only_on_refresh(model, policy_of):
    program = ["--policy", policy_of(["cpu"]), *python("ask(InferenceSession(sys.argv[1]))", model)]
    shown = [cli("learn", *flags, *program).stdout for flags in ([], [], ["--refresh"])]
    assert ["from the cache" in each for each in shown] == [False, True, False]
    assert all("cpu, rewritten" in each for each in (*shown, cli("cache", "list").stdout))


def test_learn_tells_models_apart_and_says_what_it_left(tmp_path, by_rules, scratch):
    paths = []
    for gain, folder in enumerate(["bert", "a/twin", "b/twin", "read", "unused"], 1):
        (tmp_path / folder).mkdir(parents=True)
        paths.append(with_ballast(tmp_path / folder / "model.onnx", gain=(gain,) * 3, ballast=False))
    code = """
        used, idle, bound, as_bytes, idle_bytes = sys.argv[1:]
        ask(InferenceSession(used)), ask(InferenceSession(used))
        InferenceSession(idle)
        InferenceSession(bound).set_providers(["CPUExecutionProvider"])
        ask(InferenceSession(open(as_bytes, "rb").read()))
        InferenceSession(open(idle_bytes, "rb").read())
        sys.exit(5)
    """
    done = cli("learn", "--save-inputs", tmp_path / "saved", *python(code, *paths))
    assert done.exit_code == 1 and "ended with status 5" in done.stderr
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()[1:5]]
    assert rows[0] == "1 bert/model 2 cpu" and re.fullmatch(r"4 model \w{8} 1 cpu", rows[3])
    assert re.fullmatch(r"2 twin/model \w{8} 0 never ran", rows[1])
    assert re.fullmatch(r"3 twin/model \w{8} 0 left alone", rows[2])
    assert rows[1].split()[2] != rows[2].split()[2]
    assert "3: its caller set its providers" in done.stdout and "#4, #5: given as bytes" in done.stdout
    assert [path.name for path in (tmp_path / f"saved/model-{rows[3].split()[2]}").iterdir()] == ["00.npz"]
    assert not list(scratch.iterdir())


def test_learn_says_when_it_saw_no_session():
    done = cli("learn", "--json", "--", "true")
    assert done.exit_code == 1 and "opened no ONNX Runtime session" in done.stderr
    assert json.loads(done.stdout) == {"version": 1, "exit_status": 0, "models": []}


# Python handles a signal that comes just before a blocking call only once that call returns.
SERVER = """
    import time
    ask(InferenceSession(sys.argv[1]))
    print("ready", flush=True)
    for _ in range(600):
        time.sleep(0.1)
"""
# It stays a while after a SIGINT, to see whether another follows.
COUNTING_SERVER = """
    import signal
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print("ready", flush=True)
    count = 0
    while signal.sigtimedwait([signal.SIGINT], 1 if count else 30):
        count += 1
    print(count)
"""


def ignoring(*numbers):
    """How to start a process that ignores these, and no other ending."""

    def prepare():
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN if number in numbers else signal.SIG_DFL)

    return {"preexec_fn": prepare}


@contextlib.contextmanager
def learning(program, **keywords):
    """`learn`, once its program is ready."""
    start = [*COMMAND, "learn", *program]
    with subprocess.Popen(start, text=True, stdout=subprocess.PIPE, **keywords) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


@pytest.mark.parametrize(
    ("number", "ignored"),
    [(signal.SIGINT, ()), (signal.SIGINT, [signal.SIGINT]), (signal.SIGTERM, [signal.SIGINT])],
    ids=["SIGINT", "SIGINT in the background", "SIGTERM in the background"],
)
def test_sigint_or_sigterm_ends_the_command_and_the_tuning_follows(number, ignored, small, by_rules):
    with learning(python(SERVER, small), **ignoring(*ignored)) as process:
        process.send_signal(number)
        assert process.wait(30) == 0 and "small" in process.stdout.read()


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGQUIT])
def test_sighup_or_sigquit_ends_all_and_leaves_no_samples(number, small, by_rules, scratch, tmp_path):
    with learning(python(SERVER, small), cwd=tmp_path, **ignoring()) as process:
        [folder] = scratch.glob("ort-policy-*")
        assert folder.stat().st_mode & 0o077 == 0
        process.send_signal(number)
        assert (process.wait(30), process.stdout.read()) == (128 + number, "")
    assert not folder.exists()


def test_a_killed_learn_leaves_no_samples(small, by_rules, scratch, tmp_path):
    with learning(python(SERVER, small), cwd=tmp_path, start_new_session=True) as process:
        [folder] = scratch.glob("ort-policy-*")
        os.killpg(process.pid, signal.SIGKILL)
    eventually(lambda: not folder.exists())


def test_sighup_stays_ignored_under_nohup(small, by_rules):
    with learning(python(SERVER, small), **ignoring(signal.SIGHUP)) as process:
        process.send_signal(signal.SIGHUP)
        process.terminate()
        assert process.wait(30) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who sent a signal")
@pytest.mark.parametrize("sender", ["kill", "the terminal"])
def test_at_a_terminal_the_command_gets_a_sigint_once(sender):
    keyboard, terminal = os.openpty()
    in_front = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    with (
        open(keyboard, "wb", buffering=0) as keys,
        open(terminal, "rb") as stdin,
        learning(python(COUNTING_SERVER, prelude=""), stdin=stdin, **in_front) as process,
    ):
        eventually(lambda: parent_and_state(process.pid)[1] == "S")  # it has begun to wait
        if sender == "kill":
            process.send_signal(signal.SIGINT)
        else:
            keys.write(b"\x03")
        assert process.communicate(timeout=60)[0] == "1\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_stops_the_tuning_and_leaves_no_samples(number, small, scratch):
    with learning(python(SERVER, small), stderr=subprocess.PIPE, **ignoring(signal.SIGINT)) as process:
        process.send_signal(number)
        assert any(line.startswith("[1/1] small: ") for line in process.stderr)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert not list(scratch.glob("ort-policy-*"))


@pytest.mark.slow
@pytest.mark.parametrize("is_better", [True, pytest.param(False, marks=pytest.mark.external)])
def test_learn_stops_the_spinning_of_models_in_one_process_where_that_is_faster(
    tmp_path, policy_of, monkeypatch, is_better
):
    monkeypatch.setattr("policy_engine.tuning.stats.relative_cost", lambda *_, **__: 0.5 if is_better else 1)
    paths = [models.dense(tmp_path / f"{seed}.onnx", 1, seed=seed) for seed in (1, 2)]
    code = """
        options = SessionOptions()
        options.intra_op_num_threads = 2
        for session in [InferenceSession(path, options) for path in sys.argv[1:]]:
            session.run(None, {"x": np.ones((1, 256), np.float32)})
            print(session.decision and "force_spinning_stop" in str(session.decision.to_dict()["settings"]))
    """
    program = ["--policy", policy_of(["cpu"]), *python(code, *paths)]
    assert cli("learn", *program).exit_code == 0
    assert command("run", *program).stdout.split() == [str(is_better)] * 2
