from types import SimpleNamespace

import numpy as np
import pytest

from policy_engine.live import sampler
from policy_engine.live.sampler import Samples, feed_size, size_class
from policy_engine.runtime.ort import import_ort


def sampled(*sizes, seconds=0.001):
    samples = Samples("m")
    for size in sizes:
        samples.traffic[size_class(size)] += 1
        samples.offer({"x": np.zeros(size, np.uint8)}, size, seconds)
    return samples


def sizes_of(samples, everything=True):
    feeds, _ = samples.pick(len(samples) if everything else 0)
    return [feed["x"].size for feed in feeds]


def ort_value(array):
    return import_ort().OrtValue.ortvalue_from_numpy(array)


@pytest.mark.parametrize(
    ("value", "size"),
    [(np.zeros((2, 3)), 6), ([[1, 2, 3], [4, 5, 6]], 6), ([], 0), (1.5, 1), (np.int64(7), 1)],
)
def test_a_feeds_size_is_its_number_of_values(value, size):
    assert feed_size({"x": value, "y": np.zeros(10)}) == size + 10


def test_an_ort_value_counts_as_its_array():
    assert feed_size({"x": ort_value(np.zeros((2, 3), np.float32))}) == 6


def test_sizes_half_again_as_large_never_share_a_class():
    assert all(size_class(size) < size_class(size * 3 // 2) for size in range(2, 2000, 2))


@pytest.mark.parametrize("wrap", [np.asarray, ort_value])
def test_a_sample_does_not_change_when_the_caller_reuses_its_buffer(wrap):
    samples, buffer = Samples("m"), np.ones(4, np.float32)
    samples.offer({"x": wrap(buffer)}, 4, 0.001)
    buffer[:] = 0
    (feed,), _ = samples.pick()
    assert feed["x"].tolist() == [1, 1, 1, 1]


def test_no_more_than_sixteen_feeds_are_kept():
    assert len(sampled(*[10] * 40)) == 16


def test_a_new_size_pushes_out_a_repeated_one():
    assert sorted(sizes_of(sampled(*[10] * 16, 1000))) == [10] * 15 + [1000]


def test_a_new_size_does_not_push_out_the_only_sample_of_another():
    first = [2**power for power in range(16)]
    assert sorted(sizes_of(sampled(*first, 2**17))) == first


def test_samples_stay_within_their_memory(monkeypatch):
    monkeypatch.setattr(sampler, "MOST_BYTES", 1000)
    assert sizes_of(sampled(400, 400, 400)) == [400, 400]


def test_a_feed_that_is_too_large_pushes_out_nothing(monkeypatch):
    monkeypatch.setattr(sampler, "MOST_BYTES", 1000)
    assert sizes_of(sampled(10, 10, 1001)) == [10, 10]


def test_an_offer_does_not_wait_for_another_thread():
    samples = Samples("m")
    with samples._lock:
        assert not samples.offer({"x": np.zeros(1)}, 1, 0.001)


@pytest.mark.parametrize(
    ("count", "seconds", "are_enough"), [(16, 0, True), (15, 2, False), (1, 4, True), (0, 99, False)]
)
def test_a_few_samples_are_enough_only_after_a_while(monkeypatch, count, seconds, are_enough):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(sampler, "time", clock)
    samples = sampled(*[10] * count)
    clock.monotonic = lambda: seconds
    assert samples.are_enough == are_enough


def test_a_slow_model_is_measured_on_its_two_commonest_sizes():
    assert sizes_of(sampled(1, 10, 10, 100, 100, 100, seconds=1), everything=False) == [100, 10]


def test_the_samples_of_a_size_share_its_traffic():
    samples = sampled(10, 10, 1000)
    samples.traffic[size_class(10)] = 90
    _, weights = samples.pick()
    assert weights == [45, 1, 45]


def collected(needed, values):
    samples = Samples("m", needed)
    for value in values:
        samples.offer({"x": np.int64([value])}, 1, 1.0)
    return samples


def test_a_bound_gets_as_many_samples_as_it_needs():
    assert (len(collected(100, range(500)).pick(100)[0]), collected(100, range(99)).are_enough) == (
        100,
        False,
    )


def test_a_repeated_feed_is_kept_once_for_a_bound():
    assert len(collected(100, [1, 2, 1, 1, 3])) == 3


def test_collecting_ends_at_the_limit_of_memory(monkeypatch):
    monkeypatch.setattr(sampler, "MOST_BYTES", 8 * 30)
    assert (len(samples := collected(100, range(500))), samples.are_enough) == (30, True)
