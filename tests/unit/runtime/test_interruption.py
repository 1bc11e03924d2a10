import threading

import pytest

from policy_engine.runtime import interruption as module
from policy_engine.runtime.interruption import Interrupted, Interruption, interruptible


@pytest.fixture
def obeyed(monkeypatch):
    monkeypatch.setattr(module, "_own", threading.local())
    interruption = Interruption()
    interruption.obey()
    return interruption


def test_no_call_begins_until_the_request_is_cleared(obeyed):
    calls = []
    obeyed.set()
    with pytest.raises(Interrupted), interruptible(list):
        calls.append("set")
    obeyed.clear()
    with interruptible(list):
        calls.append("cleared")
    assert calls == ["cleared"]


def test_the_error_of_a_cancelled_call_is_an_interruption_even_once_the_request_is_cleared(obeyed):
    cancelled = threading.Event()
    with pytest.raises(Interrupted), interruptible(cancelled.set):
        obeyed.set()
        obeyed.clear()
        raise RuntimeError("terminate flag")
    assert cancelled.is_set()


def test_a_calls_own_error_stays_as_it_is(obeyed):
    with pytest.raises(KeyError), interruptible(list):
        raise KeyError


def test_a_call_that_ends_in_spite_of_the_request_keeps_its_result(obeyed):
    with interruptible(list):
        obeyed.set()


def test_a_call_that_is_over_is_not_cancelled(obeyed):
    with interruptible(pytest.fail):
        pass
    obeyed.set()


def test_other_threads_are_neither_refused_nor_cancelled(obeyed):
    events = []

    def request():
        with interruptible(lambda: events.append("cancelled")):
            obeyed.set()
            events.append("ran")

    obeyed.set()
    (thread := threading.Thread(target=request)).start()
    thread.join()
    assert events == ["ran"]


def test_a_handler_of_a_candidates_faults_does_not_catch_it():
    assert not issubclass(Interrupted, Exception)
