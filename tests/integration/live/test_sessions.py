"""A live session is ORT's session, whatever it is asked and whenever it switches."""

import gc
import inspect
import pickle
import queue
import threading
import weakref

import numpy as np
import onnxruntime
import pytest
from onnxruntime import InferenceSession as ImportedEarly

from policy_engine import Engine, InferenceSession, NoCandidateError, PolicyEngineWarning, create_session
from policy_engine.live import session_args
from tests.integration.live.conftest import FEED, RIGHT, answer, is_rewritten, serve_until
from tests.support.commands import run_python
from tests.support.processes import TAG, eventually, tagged


@pytest.mark.slow
def test_it_opens_at_once_and_switches_under_many_threads_and_the_next_start_is_tuned(live, jobs):
    session, done, wrong = live(), threading.Event(), []
    assert (session.decision, jobs) == (None, [])

    def call():
        buffer, replies = np.zeros((1, 3), np.float32), queue.Queue()
        while not done.wait(0.05):
            buffer[:] = FEED["x"]
            value = onnxruntime.OrtValue.ortvalue_from_numpy(buffer)
            session.run_async(None, {"x": buffer}, lambda *reply: replies.put(reply[0][0].tolist()), None)
            answers = [
                replies.get(timeout=30),
                answer(session, {"x": buffer.tolist()}),
                answer(session, {"x": value}),
                session.run_with_ort_values(None, {"x": value})[0].numpy().tolist(),
            ]
            wrong.extend(each for each in answers if each != RIGHT)
            buffer[:] = np.nan

    threads = [threading.Thread(target=call) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        serve_until(session, lambda: is_rewritten(session))
        done.wait(0.2)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert (wrong, session.decision.notes) == ([], ())
    assert (is_rewritten(again := live()), again.decision.source, answer(again)) == (True, "cache", RIGHT)


def test_it_has_orts_signature_and_methods(live, tuned, model):
    session, plain = live(), onnxruntime.InferenceSession(model)
    assert isinstance(session, onnxruntime.InferenceSession)
    for name in ("__init__", "run", "run_async", "run_with_ort_values", "set_providers"):
        ours, theirs = (
            list(inspect.signature(getattr(type(each), name)).parameters) for each in (session, plain)
        )
        assert [each for each in ours if each != "engine"] == theirs
    assert [each.shape for each in session.get_inputs()] == [each.shape for each in plain.get_inputs()]
    assert session.get_modelmeta().producer_name == plain.get_modelmeta().producer_name
    assert (session.get_providers(), session._model_path) == (plain.get_providers(), str(model))
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})
    assert is_rewritten(session)
    with pytest.raises(Exception, match="NO_SUCHFILE"):
        InferenceSession("absent.onnx")


@pytest.mark.slow
def test_tune_measures_now_with_the_callers_settings(live):
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = live(
        options, providers=[("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    )
    answer(session)
    settings = session.tune().to_dict()["settings"]
    assert (
        settings["session"].items()
        >= {"enable_cpu_mem_arena": False, "graph_optimization_level": "extended"}.items()
    )
    assert (settings["config"], is_rewritten(session)) == ({"session.disable_prepacking": "1"}, True)


def test_tune_gives_up_at_its_timeout(live):
    session = live()
    with pytest.warns(PolicyEngineWarning, match="keeps its session"):
        assert session.tune(timeout=0.01) is None
    assert answer(session) == RIGHT


@pytest.mark.parametrize("is_seen", [True, False])
def test_weights_that_the_options_replace_are_never_lost(live, tuned, is_seen):
    options, gain = (
        onnxruntime.SessionOptions(),
        onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([1, 1, 1])),
    )
    if not is_seen:  # as if they had been made before the import
        del session_args._calls[id(options)]
    options.add_initializer("gain", gain)
    session = live(options)
    serve_until(session, lambda: session._ort_policy_dispatcher.why_left_alone, right=[[1, 2, 3]])
    assert session.decision is None


def test_a_profiled_session_is_left_alone(live, tuned, tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = live(options)
    assert (answer(session), session.tune()) == (RIGHT, None)
    with open(session.end_profiling()) as file:
        assert "Sin" in file.read()


class Wrapped(ImportedEarly):
    """As libraries write them."""

    def __init__(self, path):
        super().__init__(path, providers=["CPUExecutionProvider"])
        self.path = path

    def run(self, *arguments):
        return [-each for each in super().run(*arguments)]

    def __getstate__(self):
        return {"path": self.path}

    def __setstate__(self, state):
        self.__init__(state["path"])


def test_a_patch_reaches_early_imports_and_subclasses_and_ends(engine, model, tuned):
    with engine.patch():
        sessions = ImportedEarly(model), Wrapped(model), pickle.loads(pickle.dumps(Wrapped(model)))
        own = engine.create_session(model)
    assert [(is_rewritten(each), answer(each)[0][0]) for each in sessions] == [
        (True, 2),
        (True, -2),
        (True, -2),
    ]
    assert isinstance(sessions[1], Wrapped)
    assert not any(isinstance(each, InferenceSession) for each in (own, ImportedEarly(model)))


def test_the_obvious_monkeypatch_does_not_recurse(model, policy_of, monkeypatch):
    policy = policy_of(["cpu"], measure=False)
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda path, *_, **__: create_session(path, policy))
    assert answer(onnxruntime.InferenceSession(model)) == RIGHT


def test_the_default_policy_yields_to_the_variable(model, write_policy, monkeypatch):
    ours, theirs = (
        write_policy(f"version: 1\nrules: [{{id: {name}, prefer: [cpu], measure: false}}]", f"{name}.yaml")
        for name in ("ours", "theirs")
    )
    assert InferenceSession(model, engine=Engine(default_policy=ours)).decision.rule == "ours"
    monkeypatch.setenv("ORT_POLICY", str(theirs))
    assert InferenceSession(model, engine=Engine(default_policy=ours)).decision.rule == "theirs"


def test_a_broken_policy_costs_a_warning(model, write_policy, monkeypatch):
    monkeypatch.setenv("ORT_POLICY", str(write_policy("rules: 7")))
    with pytest.warns(PolicyEngineWarning, match="runs on plain ONNX Runtime"):
        assert answer(InferenceSession(model)) == RIGHT


def test_what_the_policy_denies_is_not_opened(live, policy_of, monkeypatch):
    deny = [{"id": "d", "providers": ["cuda"], "reason": "bad driver"}]
    asked, real = [], session_args.SessionArgs.open
    monkeypatch.setattr(
        session_args.SessionArgs, "open", lambda self, *_: asked.append(self.providers) or real(self)
    )
    live(
        providers=["CUDAExecutionProvider", "CPUExecutionProvider"],
        engine=Engine(policy_of(["cpu"], top={"deny": deny})),
    )
    assert asked == [[("CPUExecutionProvider", {})]]
    deny[0]["providers"] = ["cpu"]
    with pytest.raises(NoCandidateError, match="bad driver"):
        live(engine=Engine(policy_of(["cpu"], top={"deny": deny})))


def test_cached_only_never_tunes(live, policy_of, jobs):
    session = live(engine=Engine(policy_of(["cpu"]), cached_only=True))
    assert ([answer(session) for _ in range(20)], session.tune(), jobs) == ([RIGHT] * 20, None, [])


def test_a_dropped_session_is_freed_and_its_tuning_ends(live, jobs):
    session = live()
    serve_until(session, lambda: jobs)
    gone = weakref.ref(session._ort_policy_dispatcher)
    del session
    eventually(lambda: gc.collect() is not None and gone() is None and jobs[0]._worker.is_closed)


SERVICE = """
    import json, os, sys, time
    from policy_engine import Engine, InferenceSession
    from policy_engine.live import background, neighbours
    background._lower_priority, neighbours.CALM_BEFORE_TUNING = lambda pid: None, 0
    session = InferenceSession(sys.argv[1], engine=Engine(sys.argv[2]))

    def serve_until(condition, size=1):
        while not condition():
            assert session.run(None, {"x": [[1, 2, 3]] * size})[0].tolist() == [[2, 6, 12]] * size
            time.sleep(0.01)
"""


@pytest.mark.slow
def test_forked_workers_measure_once_and_all_switch(model, policy_of, cache_dir):
    code = """
    serve_until(iter([0, 0, 1]).__next__)
    for worker in range(3):
        if not os.fork():
            serve_until(lambda: session.decision, 3 + worker)
            sys.exit(0)
    session._sess
    print(json.dumps([os.wait()[1] for _ in range(3)]))
    """
    assert run_python(SERVICE + code, model, policy_of(["cpu"])) == [0, 0, 0]
    assert len(list(cache_dir.glob("*/decisions/*/*.json"))) == 1


def test_a_process_that_exits_meanwhile_leaves_nothing(model, policy_of, tmp_path, monkeypatch):
    monkeypatch.setenv(TAG, tmp_path.name)
    code = """
    from tests.support.processes import TAG, tagged
    serve_until(lambda: len(tagged(os.environ[TAG])) > 2)
    print(json.dumps(session.decision))
    """
    assert run_python(SERVICE + code, model, policy_of(["stuck"], {"stuck": {"on_open": "hang"}})) is None
    eventually(lambda: not tagged(tmp_path.name), 5)


def test_options_that_the_caller_goes_on_to_change_stay_as_they_were(live, tuned):
    options = type("Unhashable", (onnxruntime.SessionOptions,), {"__hash__": None})()
    session = live(options)
    options.intra_op_num_threads = 3
    options.add_free_dimension_override_by_name("n", 7)
    assert answer(session._ort_policy_dispatcher.as_asked().session) == RIGHT
    assert session.get_session_options().intra_op_num_threads == 0


def test_an_applications_own_patches_keep_working(engine, model, tuned):
    class Own(ImportedEarly):
        def __init_subclass__(cls, kind): ...

    plain_run = ImportedEarly.run
    with engine.patch(), pytest.MonkeyPatch.context() as patches:
        init = ImportedEarly.__init__
        patches.setattr(ImportedEarly, "__init__", lambda self, path: init(self, path))
        patches.setattr(ImportedEarly, "run", lambda self, names, feed: plain_run(self, names, feed))
        session = ImportedEarly(model)
        assert (answer(session), is_rewritten(session), answer(Own(model))) == (RIGHT, True, RIGHT)
    session.decision = "mine"
    del session._sess
    assert session.decision == "mine"


def test_a_change_to_the_options_that_it_shows_reaches_no_session(live, tuned):
    session = live(onnxruntime.SessionOptions())
    session.get_session_options().add_free_dimension_override_by_name("n", 7)
    assert answer(session._ort_policy_dispatcher.as_asked().session) == RIGHT


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending",
    [
        """
    import threading
    class Last:
        def __del__(self, session=session):
            session.run(None, {"x": [[1, 2, 3]]})
    last, session._ort_policy_dispatcher.next_look = Last(), 0
    session._ort_policy._pace.is_eager = True
    threading.Thread(target=time.sleep, args=(999,), daemon=True).start()
    """,
        """
    def again(*_):
        session.run_async(None, {"x": [[1, 2, 3]]}, again, None)
    again()
    """,
    ],
    ids=["a run from __del__", "callbacks that ask for more"],
)
def test_requests_during_the_exit_do_not_hang_it(model, policy_of, ending, monkeypatch):
    monkeypatch.setenv("ORT_POLICY_WORKERS", "1024")
    assert run_python(SERVICE + ending + "print(0)", model, policy_of(["cpu"], measure=False)) == 0
