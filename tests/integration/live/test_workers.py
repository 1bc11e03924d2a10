"""Workers of one model make room for each other, and `status` and the log say what each does."""

import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap

import onnxruntime
import pytest
from loguru import logger

from policy_engine import Engine, InferenceSession, PolicyEngineWarning
from policy_engine.live import checks, neighbours, sharing, switcher
from policy_engine.live.session_list import read_sessions
from policy_engine.live.sharing import Pool
from tests.integration.live.conftest import RIGHT, answer
from tests.integration.live.steering import (
    PRELUDE,
    any_release_switches,  # noqa: F401
    cached_only,
    have_two_cores,
    in_a_service,
    listed,
    look,
    neighbour,
    pool_of,
)
from tests.support import models
from tests.support.commands import ROOT, cli, command, record_of, start_python
from tests.support.models import with_ballast
from tests.support.processes import eventually

pytestmark = pytest.mark.filterwarnings("ignore:.*no decision is cached")


@pytest.fixture(autouse=True)
def own_list(monkeypatch):
    """Sessions of earlier tests may still be listed in those tests' folders."""
    monkeypatch.setattr("policy_engine.live.session_list._file", None)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)


@pytest.fixture
def as_asked(live, policy_of, monkeypatch):
    have_two_cores(monkeypatch)
    return lambda: live(engine=cached_only(policy_of, workers=1))


@pytest.mark.parametrize("is_cached_only", [False, True])
def test_a_given_number_of_workers_applies_before_any_decision(live, policy_of, is_cached_only):
    session = live(engine=Engine(policy_of(["cpu"]), workers=1024, cached_only=is_cached_only))
    assert (session.decision, pool_of(session)[0]) == (None, 1)


def test_threads_stop_spinning_once_there_is_another_worker(as_asked):
    session = as_asked()
    with neighbour(session):
        assert (pool_of(session), pool_of(look(session)), answer(session)) == ((0, True), (0, False), RIGHT)
        assert "other workers share its cores" in listed(session).reason


def test_a_worker_that_comes_and_goes_costs_one_change(as_asked, monkeypatch):
    session = as_asked()
    with neighbour(session):
        look(session)
    assert pool_of(look(session)) == (0, False)
    monkeypatch.setattr(neighbours, "_WORKERS_REMEMBERED", 0)
    assert pool_of(look(session)) == (0, True)


@pytest.fixture
def under_load(as_asked, monkeypatch):
    """A worker, and a function that returns its thread count after each reading of the load."""
    session, verdicts = as_asked(), [None]
    monkeypatch.setattr(sharing, "is_conclusive", lambda *_: True)
    monkeypatch.setattr(sharing, "share_of", lambda *_: verdicts[-1])
    session._ort_policy_dispatcher.ask_for_look = lambda: None

    def threads_after(*shares):
        return [verdicts.append(share) or pool_of(look(session))[0] for share in shares]

    with neighbour(session):
        answer(session)
        look(session)
        yield session, threads_after


def test_a_gap_between_bursts_does_not_cost_the_share(under_load):
    assert under_load[1](1, None, 1, None, 1) == [1] * 5


def test_each_time_it_waits_longer_to_give_its_share_up(under_load):
    assert under_load[1](1, None, None, 1, None, None, None, None) == [1, 1, 0, 1, 1, 1, 1, 0]


def test_a_share_comes_back_after_the_model_is_removed(under_load, model):
    session, threads_after = under_load
    threads_after(1)
    model.unlink()
    assert (threads_after(None, None, None)[-1], answer(session)) == (0, RIGHT)


def test_a_share_comes_back_once_there_is_memory_for_that(under_load, monkeypatch):
    _, threads_after = under_load
    monkeypatch.setattr(switcher, "_RETRY", 0)
    threads_after(1)
    with monkeypatch.context() as short:
        short.setattr(checks, "has_memory_to_open", lambda *_: False)
        assert threads_after(None, None) == [1, 1]
    assert threads_after(None) == [0]


def test_a_session_that_its_caller_ties_keeps_no_share(under_load):
    session, threads_after = under_load
    threads_after(1)
    assert session._sess.session_options.intra_op_num_threads == 0


def test_a_later_worker_opens_without_spinning(as_asked):
    with neighbour(as_asked()):
        assert pool_of(as_asked()) == (0, False)


@pytest.mark.parametrize("change", [{"graph": "else"}, {"cores": "else"}])
def test_another_model_or_other_cores_change_nothing(as_asked, change):
    session = as_asked()
    with neighbour(session, **change):
        assert pool_of(look(session)) == (0, True)


def test_two_sessions_of_one_process_are_one_worker(as_asked):
    assert [pool_of(look(session)) for session in (as_asked(), as_asked())] == [(0, True)] * 2


@pytest.mark.parametrize("external", [False, True])
def test_a_cold_worker_and_one_that_has_parsed_the_model_find_each_other(
    tmp_path, policy_of, external, monkeypatch
):
    have_two_cores(monkeypatch)
    path, policy = models.dense(tmp_path / "m.onnx", width=4, external=external), policy_of(["cpu"])
    parsed = InferenceSession(path, engine=Engine(policy, cached_only=True, cache_dir=tmp_path / "own"))
    with neighbour(parsed):
        assert pool_of(InferenceSession(path, engine=Engine(policy))) == (0, False)


WORKER = """
    import select
    neighbours.thread_budget = lambda *_: 2
    if arguments:
        os.sched_getaffinity = lambda _: {int(arguments[0])}
    session = InferenceSession(model, engine=Engine(policy, cached_only=True))
    feed = {"x": np.ones((4096, 256), np.float32)}
    print("open", flush=True)
    orders = open(0, "rb", buffering=0)  # `select` cannot see a line that a buffer holds
    while order := orders.readline().decode().strip():  # it serves so until the next order
        while not select.select([sys.stdin], [], [], 0 if order == "busy" else 0.05)[0]:
            session.run(None, feed if order == "busy" else {"x": feed["x"][:1]})
"""


@contextlib.contextmanager
def workers(*arguments):
    with contextlib.ExitStack() as stack:
        started = []
        for own in arguments:
            code = PRELUDE + textwrap.dedent(WORKER)
            started.append(stack.enter_context(start_python(code, *own, stdin=subprocess.PIPE)))
            stack.callback(started[-1].kill)
        assert [each.stdout.readline() for each in started] == ["open\n"] * len(started)
        yield started


def order(processes, word):
    for process in processes:
        print(word, file=process.stdin, flush=True)


def all_say(processes, words):
    reasons = {each.pid: each.reason or "" for each in read_sessions()}
    return all(words in reasons.get(process.pid, "") for process in processes)


@pytest.mark.slow
def test_two_processes_take_a_share_while_they_are_busy_and_give_it_back(tmp_path, policy_of):
    with workers(*[(models.dense(tmp_path / "m.onnx"), policy_of(["cpu"]))] * 2) as both:
        for word, reason in (("calm", "do not spin"), ("busy", "takes 1 of"), ("calm", "do not spin")):
            order(both, word)
            eventually(lambda reason=reason: all_say(both, reason), 90)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_processes_on_other_cores_or_of_another_model_are_listed_as_such(tmp_path, policy_of):
    one, other = (models.dense(tmp_path / f"{seed}.onnx", layers=1, seed=seed) for seed in (1, 2))
    policy = policy_of(["cpu"])
    with workers((one, policy, 0), (one, policy, 1), (other, policy, 0)):
        sessions = read_sessions()
    assert len({(each.model_id, each.cores) for each in sessions}) == 3
    assert not any("workers" in each.reason for each in sessions)


def status():
    return json.loads(cli("status", "--json").stdout)["sessions"]


def test_status_has_a_sessions_fields_and_exact_runs(live, tuned, model):
    session = live()
    for _ in range(70):
        answer(session)
    [found] = status()
    assert {name: found[name] for name in ("pid", "model", "path", "state", "runs")} == {
        "pid": os.getpid(),
        "model": "m",
        "path": str(model),
        "state": "stable",
        "runs": 70,
    }
    assert re.fullmatch(r"cpu\b.*rewritten.*", found["choice"]) and {"reason", "speedup"} <= found.keys()


def test_status_has_a_speedup_with_a_share_only_if_it_was_measured_under_load(live, tuned):
    session = live()
    assert status()[0]["speedup"] is None
    session._ort_policy_dispatcher.pool = Pool()
    session._ort_policy.plan_ahead()
    assert status()[0]["speedup"] == record_of(session.decision).speedup > 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_status_claims_no_speedup_for_a_forked_worker(model, tuned, policy_of):
    code = """
        from policy_engine.live.sharing import Pool
        session = InferenceSession(model, engine=Engine(policy, workers=1024))
        def speedup():
            session._ort_policy_dispatcher.pool = Pool()
            session._ort_policy.plan_ahead()
            return session._ort_policy_dispatcher.entry.listed.speedup
        print(json.dumps([speedup() > 1, in_a_child(speedup)]))
    """
    assert in_a_service(code, model, policy_of(["cpu"])) == [True, None]


def test_the_table_tells_models_apart_and_gives_the_reasons(tmp_path, policy_of):
    engine, sessions = Engine(policy_of(["cpu"], measure=False)), []
    for name in ("bert/model.onnx", "a/twin.onnx", "b/twin.onnx"):
        (tmp_path / name).parent.mkdir()
        sessions.append(InferenceSession(with_ballast(tmp_path / name, ballast=False), engine=engine))
    answer(sessions[0])
    assert sessions[0]._sess
    text = cli("status", columns=250).stdout
    assert re.search(rf"1\W+{os.getpid()}\W+bert/model\W+left alone\W+1\W+cpu", text)
    assert all(part in text for part in ("#1: its caller uses `_sess`", "a/twin.onnx", "b/twin.onnx"))


def test_status_says_when_there_is_no_session():
    assert (status(), "no live sessions" in cli("status").stdout) == ([], True)


@pytest.mark.slow
def test_a_process_is_gone_from_status_after_an_exit_or_a_kill(tmp_path, policy_of):
    folder = os.environ["_ORT_POLICY_SESSIONS"]
    with workers(*[(models.dense(tmp_path / "m.onnx", layers=1), policy_of(["cpu"]))] * 2) as (ends, dies):
        assert {each["pid"] for each in status()} == {ends.pid, dies.pid}
        ends.stdin.close()
        assert (ends.wait(60), len(os.listdir(folder))) == (0, 1)
        dies.kill()
        dies.wait(60)
        assert (status(), os.listdir(folder)) == ([], [])


def test_a_miss_under_cached_only_names_what_differs(live, tuned, policy_of):
    engine = Engine(policy_of(["cpu"], measure={"objective": "p95"}), workers=1024, cached_only=True)
    with pytest.warns(PolicyEngineWarning, match=r"no decision is cached \(changed: \w") as caught:
        session = live(engine=engine)
    assert listed(session).reason.partition(";")[0] in str(caught[0].message)


def test_a_miss_under_cached_only_says_that_the_model_changed(live, tuned, model, policy_of):
    with_ballast(model, gain=(7, 7, 7))
    with pytest.warns(PolicyEngineWarning, match="the model's content changed"):
        live(engine=cached_only(policy_of))


def test_log_lines_name_the_process_and_the_model(as_asked, monkeypatch):
    monkeypatch.setenv("ORT_POLICY_LOG", "info")
    lines, sink = [], logger.add(lambda message: lines.append(message.record["message"]), level="INFO")
    try:
        session = as_asked()
        with neighbour(session):
            assert look(session)._sess
    finally:
        logger.remove(sink)
        logger.disable("policy_engine")
    prefix = f"[pid {os.getpid()}, m {listed(session).model_id}] "
    assert len(lines) >= 3 and [line for line in lines if not line.startswith(prefix)] == []


def learn(code, model, policy, *options):
    program = ["--", sys.executable, "-c", textwrap.dedent(code), model]
    done = command("learn", "--json", "--policy", policy, *options, *program)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["models"][0]["decision"]


@pytest.mark.external
@pytest.mark.long
def test_learn_reports_the_speedup_of_busy_workers(model, policy_of):
    code = """
        import sys, onnxruntime
        onnxruntime.InferenceSession(sys.argv[1]).run(None, {"x": [[1.0, 2.0, 3.0]]})
    """
    notes = learn(code, model, policy := policy_of(["cpu"]), "--workers", 2)["notes"]
    session = InferenceSession(model, engine=Engine(policy, workers=2))
    count, speedup = record_of(session.decision).under_load
    assert (count, listed(session).speedup) == (2, speedup)
    assert any("2 busy workers" in note and "plain" in note for note in notes), notes


@pytest.mark.external
@pytest.mark.long
def test_learn_caches_that_the_program_is_faster_without_spinning(tmp_path, policy_of):
    code = """
        import sys, time, onnxruntime
        from policy_engine.live import sharing
        sharing.is_crowded = lambda *_: True
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        session, end = onnxruntime.InferenceSession(sys.argv[1], options), time.time() + 60
        while not session._ort_policy.dispatcher.backend.threads.config and time.time() < end:
            session.run(None, {"x": [[1.0, 2.0, 3.0]]})
            time.sleep(0.005)
    """
    path, policy = with_ballast(tmp_path / "small.onnx", ballast=False), policy_of(["cpu"])
    learn(code, path, policy)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    decision = InferenceSession(path, options, engine=Engine(policy)).decision
    assert (decision.source, record_of(decision).stops_spinning) == ("cache", True)
    assert "session.force_spinning_stop" in decision.to_dict()["settings"]["config"]
