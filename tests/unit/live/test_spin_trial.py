from types import SimpleNamespace

import pytest

from policy_engine.live import spin_trial
from policy_engine.live.spin_trial import SpinTrial, verdict


@pytest.mark.parametrize("turns", [[], [10], [10, 5], [10, 5, 10]])
def test_a_gain_needs_four_turns(turns):
    assert (verdict(turns), verdict([10, 5, 10, 5])) == (None, True)


@pytest.mark.parametrize("turns", [[10, 9], [10, 20], [10, 5, 5], [10, 5, 10, 9], [0, 0]])
def test_one_turn_without_a_clear_gain_ends_it(turns):
    assert verdict(turns) is False


def test_a_program_that_only_warms_up_shows_no_gain():
    assert verdict([16, 8, 4, 2]) is False


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(wall=0.0, cpu=0.0, waited=0.0, thread=1)
    time = SimpleNamespace(monotonic=lambda: now.wall, thread_time=lambda: now.cpu + 1000 * now.thread)
    monkeypatch.setattr(spin_trial, "time", time)
    monkeypatch.setattr(spin_trial, "waited", lambda _: now.waited)
    monkeypatch.setattr(spin_trial, "threading", SimpleNamespace(**vars(spin_trial.threading)))
    spin_trial.threading.get_native_id = lambda: now.thread
    return now


def serve(clock, cost, threads=1):
    """Return the verdict, and whether each turn spun. `cost` gives a request's seconds of each kind."""
    trial, turns, began = SpinTrial(), [True], clock.wall
    for count in range(1000):
        if trial.is_better_without is not None:
            break
        if trial.wants_spinning != turns[-1]:
            turns, began = [*turns, trial.wants_spinning], clock.wall
        cpu, waited, idle = cost(trial.wants_spinning, clock.wall - began)
        clock.cpu, clock.waited, clock.thread = clock.cpu + cpu, clock.waited + waited, count % threads
        clock.wall += cpu + waited + idle
        trial.ran()
    assert trial.wants_spinning == (not trial.is_better_without)
    return trial.is_better_without, turns


@pytest.mark.parametrize("threads", [1, 3])
def test_time_spent_waiting_for_a_core_counts_against_spinning(clock, threads):
    found = serve(clock, lambda spins, _: (0.01, 0.01 * spins, 0), threads)
    assert found == (True, [True, False, True, False])


def test_idle_time_does_not_count(clock):
    assert serve(clock, lambda spins, _: (0.01, 0, 0.5 * spins)) == (False, [True, False])


def test_the_start_of_a_turn_does_not_count(clock):
    def cost(spins, age):
        return (0.0001 if not spins and age < 0.07 else 0.01), 0, 0

    assert serve(clock, cost)[0] is False


def test_a_verdict_stands(clock):
    trial = SpinTrial()
    for count in range(500):
        clock.wall += 0.01
        clock.cpu += 0.01 if count < 100 else 0.01 + trial.wants_spinning
        trial.ran()
    assert (trial.is_better_without, trial.wants_spinning) == (False, True)
