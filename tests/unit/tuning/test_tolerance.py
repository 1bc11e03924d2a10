import numpy as np
import pytest

from policy_engine.tuning.tolerance import allowed_errors
from policy_engine.types.plan import Accuracy

RANDOM = np.random.default_rng(0)


def allowed(values):
    return allowed_errors(np.float64(values), Accuracy())


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3.4e38])
@pytest.mark.parametrize("masked", [1, 3, 1000])
def test_a_mask_loosens_no_logit(mask, masked):
    assert allowed([-3, 8, 3, *(mask + RANDOM.normal(size=masked))])[:3].max() < 0.01


def test_a_box_does_not_loosen_its_score():
    assert allowed([320, 240, 640, 480, 0.1])[4] < 0.001


def test_a_table_of_boxes_does_not_loosen_its_column_of_scores():
    table = RANDOM.random((500, 5)) * [640, 640, 640, 640, 1]
    assert allowed(table)[:, 4].max() < 0.002


def test_a_value_near_zero_is_judged_by_the_values_around_it():
    values = RANDOM.normal(scale=100, size=1000)
    values[0] = 0
    assert allowed(values)[0] == pytest.approx(0.067 / 30, rel=0.2)


def test_a_large_value_is_judged_by_its_own_size():
    assert allowed([1, 1, 5000])[2] == pytest.approx(5, abs=0.001)


def test_a_mask_does_not_let_zeros_pass_for_tiny_values():
    assert allowed([5e-5, 1e-5, -2e-5, -1e4])[0] < 1e-5


def test_a_score_is_not_judged_by_the_coordinates_in_its_one_row():
    assert allowed([0.9, 8, 60, 300, 640, 640, 500])[0] < 0.011
