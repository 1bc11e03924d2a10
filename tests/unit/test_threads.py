import queue
import sys
import threading

from policy_engine.registry import guard
from policy_engine.threads import start_hidden


def is_listed(ident):
    return ident in [thread.ident for thread in threading.enumerate()]


def test_a_hidden_thread_is_not_listed_while_it_runs():
    seen = []
    assert start_hidden(lambda: seen.append(is_listed(threading.get_ident()))).wait(60)
    assert seen == [False]


def test_it_stays_hidden_after_a_logger_asked_for_its_name():
    seen = []

    def work():
        threading.current_thread()
        seen.append(is_listed(threading.get_ident()))

    assert start_hidden(work).wait(60)
    assert seen == [False]


def test_it_leaves_no_entry_and_tells_its_end_even_if_it_raises(monkeypatch):
    idents, raised = [], queue.Queue()
    monkeypatch.setattr(sys, "unraisablehook", lambda event: raised.put(event.exc_type))
    assert start_hidden(lambda: idents.append(threading.current_thread().ident) or 1 / 0).wait(60)
    assert (raised.get(timeout=60), is_listed(idents[0])) == (ZeroDivisionError, False)


def test_an_applications_thread_is_never_hidden():
    seen = []
    assert start_hidden(threading.current_thread).wait(60)
    (thread := threading.Thread(target=lambda: seen.append(is_listed(threading.get_ident())))).start()
    thread.join()
    assert seen == [True]


def test_a_guarded_call_starts_one_thread(monkeypatch):
    started = []
    monkeypatch.setattr(guard, "start_hidden", lambda work: started.append(work) or start_hidden(work))
    for _ in range(20):
        guard.run_guarded(list, 60)
    assert len(started) == 20
