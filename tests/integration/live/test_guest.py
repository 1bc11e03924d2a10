"""The application does not see the engine, and the engine takes only what is spare."""

import queue
import sys
import threading

import numpy as np
import onnxruntime
import pytest

from policy_engine import Engine
from policy_engine.live import scheduler, switcher
from tests.integration.live.conftest import RIGHT, answer, is_rewritten, serve_until
from tests.integration.live.steering import (
    any_release_switches,  # noqa: F401
    cached_only,
    cold,
    in_a_service,
    listed,
    look,
)
from tests.support import models
from tests.support.processes import eventually

pytestmark = pytest.mark.filterwarnings("ignore:.*no decision is cached")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def test_async_runs_that_reuse_one_dict_get_their_own_answers(live, policy_of):
    session = live(engine=Engine(policy_of(["cpu"], measure=False), workers=1024))
    arrays = [np.full((1, 3), number, np.float32) for number in range(8)]
    feed, replies, all_asked = {}, queue.Queue(), threading.Event()

    def reply(outputs, number, error):
        all_asked.wait(60)
        replies.put((number, error or outputs[0][0, 0] / 2))

    for number, feed["x"] in enumerate(arrays):
        session.run_async(None, feed, reply, number)
    all_asked.set()
    assert [replies.get(timeout=60) for _ in arrays] == [(number, number) for number in range(8)]


@pytest.mark.slow
def test_an_async_run_is_answered_after_the_main_thread_has_ended(model, policy_of):
    code = """
        session = InferenceSession(model, engine=Engine(policy, workers=1024))
        def serve():
            threading.main_thread().join()
            done = threading.Event()
            reply = lambda outputs, *_: print(outputs[0].tolist()) or done.set()
            session.run_async(None, {"x": np.float32([[1, 2, 3]])}, reply, None)
            done.wait(60)
        threading.Thread(target=serve).start()
    """
    assert in_a_service(code, model, policy_of(["cpu"], measure=False)) == RIGHT


def test_a_subclass_or_a_mixin_may_have_its_own_getattr(model, policy_of):
    class Extras:
        def __getattr__(self, name):
            if name != "extra":
                raise AttributeError(name)
            return 7

    class Before(Extras, onnxruntime.InferenceSession): ...

    class After(onnxruntime.InferenceSession, Extras): ...

    with Engine(policy_of(["cpu"], measure=False)).patch():
        for session in (Before(model), After(model)):
            onnxruntime.IOBinding(session)
            assert (session.extra, answer(session), session.decision.candidate) == (7, RIGHT, "cpu")
            assert session._sess and session._inputs_meta and not hasattr(session, "absent")


@on_linux
@pytest.mark.slow
def test_no_child_thread_or_signal_shows_while_it_tunes(model, policy_of):
    code = """
        import signal
        sampler._PATIENCE, seen, states = 0.1, set(), set()
        signal.signal(signal.SIGCHLD, lambda *_: seen.add("SIGCHLD"))
        session = InferenceSession(model, engine=Engine(policy, workers=1024))
        def serve():
            answer(session)
            states.add(session._ort_policy.state)
            seen.update(thread.name for thread in threading.enumerate())
            try:
                seen.add(str(os.waitpid(-1, os.WNOHANG)))
            except ChildProcessError:
                pass
            return session.decision
        eventually(serve, 120)
        print(json.dumps([sorted(seen), "tuning" in states]))
    """
    assert in_a_service(code, model, policy_of(["cpu"])) == [["MainThread"], True]


SLOW_SWITCH = """
        cache, step = os.environ["ORT_POLICY_CACHE_DIR"], arguments[0]
        os.rename(cache, cache + ".aside")
        controller.Controller.wants_tuning, scheduler._LONGEST_TURN = False, 600
        session = InferenceSession(model, engine=Engine(policy, workers=1024))
        answer(session)
        main, inside, called_off = threading.get_ident(), threading.Event(), []

        def stall(_, *given):  # the background's first such call lasts until it is called off
            if threading.get_ident() != main and not inside.is_set():
                inside.set()
                request = scheduler._scheduler.interruption
                called_off.append(eventually(lambda: given[2].terminate if step == "run" else request.is_set))

        before_each(step, stall)
        with session._ort_policy.lock:
            os.path.exists(cache) and os.rename(cache, cache + ".meanwhile")
            os.rename(cache + ".aside", cache)
        eventually(lambda: answer(session) and inside.is_set())
"""
steps = pytest.mark.parametrize("step", ["_create_inference_session", "run"], ids=["opening", "warm-up"])


@steps
@pytest.mark.slow
def test_a_fork_calls_off_a_switch_which_happens_later(model, tuned, policy_of, step):
    code = """
        child = in_a_child(lambda: [session.decision, answer(session)])
        eventually(lambda: answer(session) and session.decision)
        print(json.dumps([called_off, child, bool(session.decision.trials[0].transforms)]))
    """
    assert in_a_service(SLOW_SWITCH + code, model, policy_of(["cpu"]), step) == [[True], [None, RIGHT], True]


@steps
@pytest.mark.slow
def test_an_exit_calls_off_a_switch_and_blames_no_candidate(live, model, tuned, policy_of, step):
    code = """
        import atexit
        atexit.unregister(scheduler._stop)
        atexit.register(lambda: print(json.dumps([called_off, session.decision])))
        atexit.register(scheduler._stop)
    """
    assert in_a_service(SLOW_SWITCH + code, model, policy_of(["cpu"]), step) == [[True], None]
    assert is_rewritten(live())


@pytest.fixture
def held_back(live, tuned, cache_dir, policy_of, monkeypatch):
    """A session that has seen a better decision, on an ORT that would stop all threads to open it."""
    monkeypatch.setattr(switcher, "holds_gil_while_opening", lambda: True)
    with cold(cache_dir):
        session = live(engine=Engine(policy_of(["cpu"]), workers=1024))
        session._ort_policy_dispatcher.original.opening_seconds = 5
    return session


def test_a_slow_opening_that_holds_the_gil_waits_for_the_next_start(held_back):
    assert look(held_back).decision is None
    assert "stops all threads" in listed(held_back).reason


@pytest.mark.slow
def test_tune_switches_even_so(held_back):
    look(held_back)
    with held_back._ort_policy.lock:
        answer(held_back)
        held_back.tune()
    assert is_rewritten(held_back)


@pytest.mark.slow
def test_a_forked_child_of_a_large_model_opens_nothing(tmp_path, policy_of):
    code = """
        neighbours.thread_budget = lambda *_: 2
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = InferenceSession(model, options, engine=Engine(policy))
        def work():
            session.run(None, {"x": np.ones((1, 1100), np.float32)})
            look(session)
            return openings.count(os.getpid())
        print(json.dumps([in_a_child(work), in_a_child(work), len(openings)]))
    """
    path = models.dense(tmp_path / "large.onnx", width=1100)
    assert in_a_service(code, path, policy_of(["cpu"], measure=False)) == [0, 0, 1]


@pytest.mark.slow
def test_a_child_that_shares_large_weights_takes_up_no_decision(model, tuned, policy_of):
    code = """
        cache = os.environ["ORT_POLICY_CACHE_DIR"]
        os.rename(cache, cache + ".aside")
        session = InferenceSession(model, engine=Engine(policy, workers=1024, cached_only=True))
        os.rename(cache, cache + ".meanwhile")
        os.rename(cache + ".aside", cache)
        def work(worth_sharing):
            switcher._WORTH_SHARING = worth_sharing
            look(session)
            return [answer(session), openings.count(os.getpid()), bool(session.decision)]
        print(json.dumps([in_a_child(lambda: work(0)), in_a_child(lambda: work(2**24))]))
    """
    assert in_a_service(code, model, policy_of(["cpu"])) == [[RIGHT, 0, False], [RIGHT, 1, True]]


@pytest.mark.slow
def test_children_share_one_session_as_asked_where_the_engine_chose_an_accelerator(model, policy_of):
    code = """
        session = InferenceSession(model, engine=Engine(policy, workers=1024))
        def work():
            first = [answer(session), session.decision]
            look(session)
            return [*first, openings.count(os.getpid())]
        children = [in_a_child(work) for _ in range(3)]
        print(json.dumps([children, len(openings), session.decision.candidate]))
    """
    found = in_a_service(code, model, policy_of(["standin"], measure=False))
    assert found == [[[RIGHT, None, 0]] * 3, 2, "standin"]


def holds_nothing(session):
    dispatcher = session._ort_policy_dispatcher
    return dispatcher.samples is None and not dispatcher.retired and not scheduler._scheduler._has_thread


@pytest.mark.slow
def test_a_stable_session_holds_no_samples_no_old_session_and_no_thread(live, tuned, cache_dir, monkeypatch):
    monkeypatch.setattr("policy_engine.live.controller.Controller.wants_tuning", False)
    with cold(cache_dir):
        session = live()
        assert [answer(session) for _ in range(4)] == [RIGHT] * 4
        assert look(session)._ort_policy_dispatcher.samples
    serve_until(session, lambda: listed(session).state == "stable" and session.decision)
    eventually(lambda: holds_nothing(session), 30)


def test_a_cached_only_session_holds_no_samples_and_no_thread(live, policy_of):
    session = live(engine=cached_only(policy_of))
    for _ in range(3):
        assert (answer(session), look(session)._ort_policy_dispatcher.samples) == (RIGHT, None)
    eventually(lambda: holds_nothing(session), 30)


@on_linux
@pytest.mark.slow
def test_a_limit_on_the_address_space_prevents_a_switch(model, policy_of, write_policy):
    code = """
        import mmap, resource
        session = InferenceSession(model, engine=Engine(policy, workers=1024))
        answer(session)
        used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + 60 * 2**20, resource.RLIM_INFINITY))
        os.replace(arguments[0], policy)
        look(session)
        print(json.dumps([len(openings), answer(session), session._ort_policy.switcher.why_not]))
    """
    other = write_policy("version: 1\nrules: [{id: a, prefer: [standin], measure: false}]", "other.yaml")
    openings, answered, reason = in_a_service(code, model, policy_of(["cpu"], measure=False), other)
    assert (openings, answered, "no memory for a second session" in reason) == (1, RIGHT, True)
