import contextvars
import sys
import threading

import pytest

from policy_engine.registry.guard import run_all_guarded, run_guarded


def test_quick_calls_share_one_thread():
    results = run_all_guarded([threading.current_thread] * 5, limit=30, stagger=30)
    assert len({result.value for result in results}) == 1


def test_a_slow_call_holds_up_no_other():
    released = threading.Event()
    waiter, _ = run_all_guarded([released.wait, released.set], limit=30, stagger=0.01)
    assert waiter.value is True


def test_a_call_that_overruns_is_abandoned():
    released = threading.Event()
    result = run_guarded(released.wait, limit=0.01)
    released.set()
    assert result.overran


@pytest.mark.parametrize("failing", [sys.exit, [].pop])
def test_a_failure_does_not_stop_the_next_call(failing):
    assert run_all_guarded([failing, lambda: 1], limit=30, stagger=30)[1].value == 1


def test_a_call_sees_the_callers_context():
    variable = contextvars.ContextVar("variable")
    variable.set("the caller's")
    assert run_guarded(variable.get, limit=30).value == "the caller's"
