"""Races, on blocks that are made up."""

import itertools
import time
from types import SimpleNamespace

import pytest

from policy_engine.model.timed_feeds import Timed
from policy_engine.tuning import stats
from policy_engine.tuning.stats import Block
from policy_engine.tuning.timer import BLOCK, Runner, Track, block_seconds
from policy_engine.types.plan import Measure, Require


def runner(seconds, waits, wall=1):
    blocks = (
        Block([(each,)], wall, wall, wait)
        for each, wait in zip(itertools.cycle(seconds), itertools.cycle(waits))
    )
    return Runner(SimpleNamespace(call=lambda *_: next(blocks), silence=lambda: None), 1)


def duel(ours, waits, monkeypatch, wall=1):
    monkeypatch.undo()
    track, deadline = Track(Measure(), Require(), BLOCK, 2, Timed((0,), (1,)), True), time.monotonic() + 0.02
    monkeypatch.setattr(time, "monotonic", itertools.count(deadline - 0.02, 0.0001).__next__)
    return track.duel(runner(ours, waits, wall), runner([1], waits, wall), [0.97], deadline, deadline)


def test_only_undisturbed_rounds_count_where_there_are_enough(monkeypatch):
    race = duel([0.5, 9, 9], [0, 1, 1], monkeypatch)
    assert (race.disturbed, {block.cost("latency") for block in race.ours}) == (False, {0.5})


@pytest.mark.parametrize(("ours", "is_clear"), [([0.5, 0.6, 0.7], True), ([0.5, 0.97, 2], False)])
def test_a_race_that_is_always_disturbed_is_clear_only_beyond_doubt(monkeypatch, ours, is_clear):
    race = duel(ours, [1], monkeypatch)
    assert (race.disturbed, race.is_clear) == (True, is_clear)


def test_a_moment_on_a_faster_core_wins_no_race(monkeypatch):
    race = duel([0.7] * 8 + [1] * 22, [0], monkeypatch, BLOCK)
    assert stats.ratio(race.ours, race.theirs, "latency", paired=True) == 1


@pytest.mark.parametrize(("ours", "wall", "rounds"), [(0.7, 1 / 32, 16), (0.7, 0.25, 6), (1.1, 1 / 32, 6)])
def test_only_a_win_must_last_a_second(monkeypatch, ours, wall, rounds):
    assert len(duel([ours], [0], monkeypatch, wall).ours) == rounds


def test_a_block_of_cpu_time_spans_many_ticks_of_windows_clock():
    assert block_seconds("cpu_time", {"os.name": "windows"}) >= 32 * 0.015625
    assert block_seconds("latency", {"os.name": "windows"}) == BLOCK
    assert block_seconds("cpu_time", {"os.name": "linux"}) == BLOCK
