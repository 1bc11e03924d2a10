import queue
import threading
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from policy_engine.runtime import async_runs
from policy_engine.runtime.async_runs import snapshot, with_own_async
from tests.support import models
from tests.support.commands import run_python


class Echo:
    """A session whose runs wait for its gate."""

    def __init__(self):
        self.gate, self.replies = threading.Event(), queue.Queue()

    def get_inputs(self):
        return [SimpleNamespace(name="x", type="tensor(float)"), SimpleNamespace(name="o", type="optional()")]

    def run(self, names, feed, options):
        self.gate.wait(60)
        return [1 / feed["x"], *names]

    def ask(self, feed, data=None, names=None):
        self.run_async(names, feed, lambda *reply: self.replies.put(reply), data)

    def answers(self, count, seconds=60):
        self.gate.set()
        return [self.replies.get(timeout=seconds) for _ in range(count)]


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr(async_runs, "_busy", set())  # a stuck queue must not hold up pytest's exit
    return with_own_async(Echo)()


def test_requests_are_answered_in_order_as_they_were_at_the_call(session):
    feed, names = {}, [None]
    for number in (1, 2, 4):
        feed["x"], names[0] = number, f"y{number}"
        session.ask(feed, number, names)
    assert session.answers(3) == [([1 / number, f"y{number}"], number, "") for number in (1, 2, 4)]


def test_a_missing_input_raises_at_once(session):
    with pytest.raises(ValueError, match=r"\['x'\]\) are missing"):
        session.ask({"o": 1})


def test_a_failed_run_reaches_its_callback(session):
    session.ask({"x": 0}, "data")
    assert session.answers(1) == [([], "data", "division by zero")]


def test_a_callback_that_raises_costs_no_later_request(session, capsys):
    session.run_async(None, {"x": 1}, lambda *_: {}[0], None)
    session.ask({"x": 1})
    assert session.answers(1) == [([1], None, "")]
    assert "KeyError" in capsys.readouterr().err


def test_a_callback_may_ask_again(session):
    session.run_async(None, {"x": 1}, lambda *_: session.ask({"x": 2}), None)
    assert session.answers(1) == [([0.5], None, "")]


def refuse(_):
    raise RuntimeError("can't create new thread at interpreter shutdown")


def test_a_refused_thread_fails_that_request_alone(session, monkeypatch):
    with monkeypatch.context() as patches, pytest.raises(RuntimeError):
        patches.setattr(async_runs, "start_hidden", refuse)
        session.ask({"x": 1})
    session.ask({"x": 2})
    assert session.answers(1) == [([0.5], None, "")]


def test_waiting_requests_are_answered_once_no_thread_can_start(session, monkeypatch):
    """Python 3.12 starts none during `atexit`, where the exit waits for these."""
    session.ask({"x": 1})
    session.ask({"x": 2})
    monkeypatch.setattr(async_runs, "start_hidden", refuse)
    assert len(session.answers(2, seconds=10)) == 2


def test_an_exit_waits_for_the_requests():
    code = """
        import atexit, threading
        done, gate = [], threading.Event()
        atexit.register(lambda: print(done))
        from policy_engine.runtime.async_runs import with_own_async
        atexit.register(gate.set)
        methods = {"get_inputs": lambda _: [], "run": lambda *_: gate.wait()}
        session = with_own_async(type("Plain", (), methods))()
        for number in range(3):
            session.run_async(None, {}, lambda _, data, error: done.append(data), number)
    """
    assert run_python(code) == [0, 1, 2]


def test_a_snapshot_shares_what_ort_shares_and_copies_the_rest():
    array = np.zeros((2, 2), np.float32)
    value = onnxruntime.OrtValue.ortvalue_from_numpy(array)
    feed = {"array": array, "value": value, "strided": array[:, 0], "list": [[0]]}
    taken = snapshot(feed)
    array[:], feed["list"][0][0] = 1, 1
    assert taken["array"] is array and taken["value"] is value
    assert (taken["strided"].tolist(), taken["list"]) == ([0, 0], [[0]])


def test_a_snapshot_keeps_a_bindings_output_through_its_next_run(tmp_path):
    model = models.from_text(tmp_path / "m.onnx", "g (float[1] x) => (float[1] y) { y = Neg(x) }")
    session = onnxruntime.InferenceSession(model)
    binding = session.io_binding()

    def negate(number):
        binding.bind_cpu_input("x", np.float32([number]))
        binding.bind_output("y")
        session.run_with_iobinding(binding)

    negate(1)
    [reference] = binding.get_outputs_as_ortvaluevector()
    taken = snapshot({"x": onnxruntime.OrtValue(reference)})
    negate(5)
    assert taken["x"].numpy().tolist() == [-1]
