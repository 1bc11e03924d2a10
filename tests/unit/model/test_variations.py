import numpy as np
import pytest

from policy_engine.model.variations import (
    enlarged,
    open_dimensions,
    resized,
    with_other_sizes,
    with_seeded_values,
)
from policy_engine.types.model_info import Tensor
from tests.support.contexts import model_info


def declaring(**shapes):
    return model_info(Tensor(name, "float32", shape) for name, shape in shapes.items())


def seeded(value):
    return next(with_seeded_values({"x": value})).feed["x"]


def shapes(info, feed):
    return {
        variation.feed["x"].shape for variation in (*with_seeded_values(feed), *with_other_sizes(info, feed))
    }


def test_a_warm_up_of_zeros_becomes_values_of_both_signs():
    values = seeded(np.zeros(100, np.float32))
    assert values.min() < -1 and values.max() > 1


def test_one_variation_has_positive_values_only():
    _, positive = with_seeded_values({"x": np.zeros(100)})
    assert positive.feed["x"].min() > 0


def test_seeded_values_are_the_same_every_time():
    assert np.array_equal(seeded(np.zeros(100)), seeded(np.zeros(100)))


def test_seeded_values_have_the_samples_scale():
    assert 500 < seeded(np.full(1000, 1000.0)).std() < 2000


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "uint8", "int64", "uint64", "bool"]
)
@pytest.mark.parametrize("shape", [(), (0,), (100,)])
def test_seeded_values_keep_the_type_and_shape(dtype, shape):
    values = seeded(np.ones(shape, dtype))
    assert values.dtype == dtype and values.shape == shape


def test_a_sample_of_nan_gives_finite_values():
    assert np.isfinite(seeded(np.full(100, np.nan))).all()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_an_additive_mask_gives_finite_values(dtype):
    assert np.isfinite(seeded(np.array([0, np.finfo(dtype).min] * 500, dtype))).all()


def test_a_setting_such_as_a_speed_stays_near_1():
    assert np.abs(np.abs(seeded(np.zeros(16))) - 1).max() <= 0.5


def test_indices_keep_to_the_samples_range():
    assert set(seeded(np.arange(1000) % 5)) == {0, 1, 2, 3, 4}


def test_a_few_integers_such_as_a_sample_rate_stay_as_they_are():
    assert seeded(np.array([16000])) == 16000


def test_a_black_image_of_bytes_gets_their_whole_range():
    assert seeded(np.zeros(1000, np.uint8)).max() > 250


def test_an_open_dimension_is_tried_empty_single_halved_and_one_larger():
    assert shapes(declaring(x=("n", 3)), {"x": np.ones((8, 3))}) == {(n, 3) for n in (0, 1, 4, 8, 9)}


def test_a_label_names_the_changed_shape():
    *_, last = with_other_sizes(declaring(x=("n", 3)), {"x": np.ones((8, 3))})
    assert last.label == "the shape x=[9, 3]"


@pytest.mark.parametrize(
    ("x", "y", "dimensions"),
    [
        (("n", 2), (2, "n"), [{"x": (0,), "y": (1,)}]),
        (("n", "n"), (2, 2), [{"x": (0, 1)}]),
        (("n", 2), ("m", 2), [{"x": (0,)}, {"y": (0,)}]),
        ((None, 2), ("?", 2), [{"x": (0,), "y": (0,)}]),
        (None, (2, 2), [{"x": (0,)}, {"x": (1,)}]),
    ],
)
def test_axes_of_one_name_are_one_dimension(x, y, dimensions):
    assert open_dimensions(declaring(x=x, y=y), {"x": np.ones((2, 2)), "y": np.ones((2, 2))}) == dimensions


def test_axes_of_one_name_and_different_sizes_are_two_dimensions():
    assert len(open_dimensions(declaring(x=("n",), y=("n",)), {"x": np.ones(2), "y": np.ones(3)})) == 2


def test_a_sequence_has_no_open_dimension():
    assert open_dimensions(declaring(x=None), {"x": [np.ones(2)]}) == []


@pytest.mark.parametrize(
    ("values", "size", "result"), [([4, 5], 5, [4, 5, 4, 5, 4]), ([4, 5], 1, [4]), ([], 2, [1, 1])]
)
def test_resizing_repeats_or_cuts_the_values(values, size, result):
    assert resized({"x": np.array(values)}, {"x": (0,)}, size)["x"].tolist() == result


@pytest.mark.parametrize(
    ("factor", "grown"), [(1.4, []), (10, [(20, 3), (2, 30)]), (10**6, [(256, 3), (2, 384)])]
)
def test_a_feed_grows_along_each_dimension_in_turn_within_a_limit(factor, grown):
    feeds = enlarged(declaring(x=("n", "m")), {"x": np.ones((2, 3))}, factor)
    assert [feed["x"].shape for feed in feeds] == grown


def test_a_scalar_stays_an_array_which_ort_takes():
    assert all(
        type(feed["x"]) is np.ndarray for _, feed in with_seeded_values({"x": np.ones((), np.float32)})
    )


@pytest.mark.parametrize("declared", [("n", "m"), ("n", "n")])
def test_an_enlarged_input_takes_32_mib_at_most(declared):
    grown = list(enlarged(declaring(x=declared), {"x": np.ones((512, 512), np.float32)}, 128))
    assert grown and all(2**22 < feed["x"].nbytes <= 2**25 for feed in grown)
