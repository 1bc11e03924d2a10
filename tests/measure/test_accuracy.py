import numpy as np
import pytest

from policy_engine.measure.accuracy import build_reference, compare
from policy_engine.policy.plan import Accuracy

NAN, INF = float("nan"), float("inf")


def fault(wanted, got, **bound):
    return compare([build_reference([{"y": wanted}], None)], [{"y": got}], Accuracy(**bound)).fault


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("wanted", "got", "words"),
    [
        (floats(10, 0), floats(10, 0.01), None),
        (floats(10, 0), floats(10, 0.011), "differs by 0.011"),
        (floats(1e-6, 0), floats(0, 0), "differs"),
        (floats(0, 0), floats(0, 9e-5), None),
        (floats(0, 0), floats(0, 2e-4), "differs"),
        (floats(1, NAN, -INF), floats(1, NAN, -INF), None),
        (floats(1, 2), floats(1, NAN), "NaN"),
        (floats(1, INF), floats(1, -INF), "infinity"),
        (floats(1, 2), floats(1), "shape"),
        (floats(1), np.float16([1]), "float16"),
        (floats(), floats(), None),
        (np.array([10**6]), np.array([10**6 + 1]), "1 of 1"),
        (np.array(["a"]), np.array(["a"], object), None),
        ([{0: 0.5, 1: 0.5}], [{0: 0.5, 1: 0.7}], "differs"),
        ([floats(1)], [floats(1), floats(1)], "number of items"),
    ],
)
def test_the_default_bound(wanted, got, words):
    found = fault(wanted, got)
    assert words in found if words else found is None


def test_cosine_replaces_the_distance_and_nothing_else():
    assert fault(floats(1, 0), floats(1, 0.01), min_cosine=0.999) is None
    assert "cosine" in fault(floats(1, 0), floats(1, 0.1), min_cosine=0.999)
    assert "cosine" in fault(floats(1, 0), floats(0, 0), min_cosine=0.999)
    assert "NaN" in fault(floats(1, 0), floats(1, NAN), min_cosine=0.999)


def test_false_checks_nothing():
    assert fault(floats(1), floats(NAN, 2), check=False) is None


def test_a_random_output_keeps_only_the_sizes_that_held_still():
    runs = [{"y": np.ones((1, n), np.float32), "z": floats(1)} for n in (3, 4)]
    references = [build_reference(runs, None)]

    def check(y, z=1):
        return compare(references, [{"y": np.float32(y), "z": floats(z)}], Accuracy()).fault

    assert check([[5] * 9]) is None
    assert "shape" in check([[1], [1]])
    assert "NaN" in check([[NAN]])
    assert "'z' differs" in check([[1]], z=2)
