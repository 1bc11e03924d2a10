import numpy as np
import pytest

from policy_engine.tuning.accuracy import compare, right_answer
from policy_engine.types.plan import Accuracy

NAN, INF = float("nan"), float("inf")


def fault(wanted, got, **bound):
    return compare([right_answer([{"y": wanted}])], [{"y": got}], Accuracy(**bound)).fault


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("wanted", "got", "words"),
    [
        (floats(10, 10, 0), floats(10, 10, 0.001), None),
        (floats(10, 10, 0), floats(10, 10, 0.0012), "differs by 0.0012"),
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


def test_false_checks_nothing():
    assert fault(floats(1), floats(NAN, 2), check=False) is None


def test_a_random_output_keeps_only_the_sizes_that_held_still():
    runs = [{"y": np.ones((1, n), np.float32), "z": floats(1)} for n in (3, 4)]
    references = [right_answer(runs)]

    def check(y, z=1):
        return compare(references, [{"y": np.float32(y), "z": floats(z)}], Accuracy()).fault

    assert check([[5] * 9]) is None
    assert "shape" in check([[1], [1]])
    assert "NaN" in check([[NAN]])
    assert "'z' differs" in check([[1]], z=2)


def test_an_output_outside_the_bound_keeps_its_form():
    references = [right_answer([{"y": floats(1), "z": floats(1)}])]
    assert "NaN" in compare(references, [{"y": floats(1), "z": floats(NAN)}], Accuracy(outputs=("y",))).fault


def test_rounding_in_a_saturated_sigmoid_is_no_fault_and_tiny_values_still_count():
    rounded = floats(0, 2**-25, 3 * 2**-24, 0)
    assert fault(rounded, floats(2e-8, 6e-8, 1e-7, 1e-9)) is None
    assert fault(rounded, floats(0, 0, 0, 1e-3))
    assert fault(floats(1e-7, -3e-7), floats(0, 0))


def test_a_bound_that_allows_no_rounding_is_kept():
    assert fault(floats(0.5, 0.75), floats(0.5, 0.75 + 2**-23), atol=0, rtol=0)
