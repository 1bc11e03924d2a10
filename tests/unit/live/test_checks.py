import onnxruntime
import pytest

from policy_engine.live import session  # noqa: F401  (it starts the watch on options)
from policy_engine.live.backend import Backend
from policy_engine.live.checks import is_worth_a_switch, threads_to_match
from policy_engine.live.session_args import SessionArgs
from policy_engine.resolver.resolver import Resolution
from policy_engine.runtime.settings import NO_SPINNING, THREADS
from policy_engine.types.declarations import Settings
from policy_engine.types.trial import Status
from tests.unit.live.selections import CORES, measured, rewritten, select

ASKED = SessionArgs("m.onnx", None, None, None, {})
LEAN = {"session": {"enable_cpu_mem_arena": False}}


def as_asked(**threads):
    return Backend(None, None, Settings(**threads))


@pytest.fixture
def plain(policy_of, conv_model):
    return select(policy_of, conv_model)


@pytest.fixture
def lean(policy_of, conv_model):
    return select(policy_of, conv_model, **LEAN)


@pytest.fixture
def on_a_gpu(monkeypatch):
    monkeypatch.setattr(SessionArgs, "available_accelerators", ["CUDAExecutionProvider"])


def test_the_callers_session_is_the_baseline_already(plain):
    assert threads_to_match(as_asked(), plain, ASKED) == Settings()


def test_room_that_was_made_for_other_workers_carries_over(plain):
    threads = {"session": {THREADS: 2}, "config": NO_SPINNING}
    assert threads_to_match(as_asked(**threads), plain, ASKED) == Settings(**threads)


def test_a_share_that_is_the_budget_is_no_difference(plain):
    assert threads_to_match(as_asked(session={THREADS: CORES}), plain, ASKED) == Settings()


def test_orts_default_does_not_match_where_the_process_may_use_fewer_cores(plain):
    context = plain.context._replace(facts={**plain.context.facts, "cpu.cores": 64})
    assert threads_to_match(as_asked(), plain._replace(context=context), ASKED) is None


def test_the_callers_own_thread_count_matches(policy_of, conv_model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    selection = select(policy_of, conv_model, overrides={"session": {THREADS: 3}})
    assert threads_to_match(as_asked(), selection, ASKED._replace(options=options)) == Settings()


def test_other_settings_or_a_rewrite_do_not_match(plain, lean):
    assert [threads_to_match(as_asked(), each, ASKED) for each in (lean, rewritten(plain))] == [None, None]


def test_the_callers_accelerator_does_not_match(plain, on_a_gpu):
    assert threads_to_match(as_asked(), plain, ASKED) is None


def test_a_choice_in_force_matches_only_itself(plain, lean):
    old = Backend(None, Resolution(None, lean, None), Settings(config=NO_SPINNING))
    found = [threads_to_match(old, each, ASKED) for each in (lean, plain, rewritten(lean))]
    assert found == [old.threads, None, None]


def test_a_measured_choice_is_worth_a_switch_only_for_a_gain(lean):
    assert [is_worth_a_switch(measured(lean, cost), ASKED) for cost in (0.9, 1, 1.1)] == [True, False, False]


def test_a_choice_by_rules_or_in_place_of_a_failed_baseline_needs_no_gain(lean):
    assert is_worth_a_switch(lean, ASKED)
    assert is_worth_a_switch(measured(lean, 2, baseline=Status.FAILED), ASKED)


def test_the_baseline_with_its_thread_budget_needs_no_gain(plain):
    assert is_worth_a_switch(measured(plain, 1), ASKED)


def test_a_cost_against_the_cpu_says_nothing_of_the_callers_accelerator(lean, on_a_gpu):
    assert is_worth_a_switch(measured(lean, 1.1), ASKED)
