"""Comparisons, on blocks and a clock that are made up."""

import itertools
from types import SimpleNamespace

import pytest

from policy_engine.model.timed_feeds import Timed
from policy_engine.tuning.stats import Block, relative_cost
from policy_engine.tuning.timer import SHORTEST_WIN, Runner, Timer
from policy_engine.types.plan import Measure, Require

TIMER = Timer(Measure(), Require(), {"cpu.usable": 2}, Timed((0,), (1,)), background=False)
pytestmark = pytest.mark.usefixtures("shipped_settings")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("policy_engine.tuning.timer.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def compare(clock):
    def runner(seconds, waits, wall, deadline):
        script = zip(itertools.cycle(seconds), itertools.cycle(waits))

        def receive(*_):
            time, wait = next(script)
            clock.now += wall
            return Block([(time,)], wall, wall, wait * wall)

        worker = SimpleNamespace(send=lambda *_: None, receive=receive, silence=lambda: None)
        return Runner(worker, 1, SimpleNamespace(time=deadline))

    def compare(ours, waits=(0,), wall=1 / 32, deadline=120, background=False):
        runners = [runner(seconds, waits, wall, deadline) for seconds in (ours, [1])]
        return TIMER._replace(background=background).compare(*runners, [0.97], SHORTEST_WIN)

    return compare


def test_only_undisturbed_rounds_count_where_there_are_enough(compare):
    rounds = compare([0.5, 9, 9], waits=[0, 1, 1])
    assert set(rounds.ratios("latency")) == {0.5}


def test_a_comparison_that_always_waits_is_disturbed_however_clear(compare):
    assert compare([0.5], waits=[1]).is_disturbed


def test_a_comparison_gives_up_on_a_busy_machine_after_eight_rounds(compare):
    assert len(compare([0.5], waits=[1]).ours) == 8


def test_a_comparison_in_the_background_waits_for_a_gap_in_the_traffic(compare):
    assert not compare([0.5], waits=[1] * 20 + [0] * 30, background=True).is_disturbed


def test_a_moment_on_a_faster_core_wins_no_comparison(compare):
    assert relative_cost(compare([0.7] * 8 + [1] * 22, wall=0.02), "latency", took_turns=True) == 1


@pytest.mark.parametrize(("ours", "wall", "rounds"), [(0.7, 1 / 32, 16), (0.7, 0.25, 6), (1.1, 1 / 32, 6)])
def test_only_a_win_must_last_a_second(compare, ours, wall, rounds):
    assert len(compare([ours], wall=wall).ours) == rounds


def test_a_comparison_ends_before_its_deadline(compare, clock):
    compare([0.9, 1.1], wall=0.1, deadline=1.5)
    assert clock.now < 1.5


def test_a_block_of_cpu_time_spans_many_ticks_of_windows_clock():
    timer = TIMER._replace(measure=Measure(objective="cpu_time"), facts={"os.name": "windows"})
    assert timer.block_seconds >= 32 * 0.015625


@pytest.mark.parametrize(("objective", "system"), [("latency", "windows"), ("cpu_time", "linux")])
def test_a_block_is_short_where_the_clock_is_fine(objective, system):
    timer = TIMER._replace(measure=Measure(objective=objective), facts={"os.name": system})
    assert timer.block_seconds == 0.02


def test_a_block_spans_several_periods_of_a_cpu_quota():
    assert TIMER._replace(facts={"cpu.quota": 0.5}).block_seconds >= 0.3
