import numpy as np
import pytest

from policy_engine.tuning.accuracy import right_answer
from policy_engine.tuning.judge import Judge
from policy_engine.tuning.objections import Standard
from policy_engine.types.declarations import Metric
from policy_engine.types.model_info import ModelInfo, Tensor
from policy_engine.types.plan import Accuracy

MASK = np.int64([[1, 1, 1, 1], [1, 1, 0, 0]])
GAP = Metric(name="gap", measure=lambda feed, wanted, got: abs(wanted["y"] - got["y"]).max())


def info_of(shape=None, mask="attention_mask"):
    inputs = (Tensor(mask, "int64", ("batch", "length")),)
    return ModelInfo(0, (), (), inputs, (), (Tensor("y", "float32", shape),), ())


def verdict(pairs, info=None, feed=None, measured=(), is_cautious=False, least_items=1, **bound):
    """Each pair is one sample's reference and answer, with the batch as their first axis."""
    pairs = [
        [np.float32(side) if np.asarray(side).dtype.kind == "f" else np.asarray(side) for side in pair]
        for pair in pairs
    ]
    inputs = [feed or {"x": normal(len(one), 5, seed=seed)} for seed, (one, _) in enumerate(pairs)]
    rights = [right_answer([{"y": one}], own) for (one, _), own in zip(pairs, inputs, strict=True)]
    judge = Judge(Accuracy(**bound), info or info_of(), measured, Standard(is_cautious, least_items))
    return judge.verdict(rights, [{"y": got} for _, got in pairs])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def labels(count, misses=0):
    """One sample of so many items, each with two classes."""
    wanted = np.tile([0.0, 1.0], (count, 1))
    return wanted, np.concatenate([wanted[:misses, ::-1], 2 * wanted[misses:]])


def test_a_small_error_keeps_a_cosine():
    assert (
        verdict([(normal(4, 50), normal(4, 50) + 0.01 * normal(4, 50, seed=1))], min_cosine=0.999).fault
        is None
    )


def test_one_wrong_item_is_not_hidden_by_its_batch():
    got = (wanted := normal(500, 50)).copy()
    got[7] = normal(50, seed=1)
    assert "has cosine" in verdict([(wanted, got)], min_cosine=0.99).fault


def test_an_offset_that_logits_share_hides_no_change():
    offsets = -100 + 20 * normal(1, 6, 1)
    found = verdict([(offsets + normal(1, 6, 50), offsets + normal(1, 6, 50, seed=1))], min_cosine=0.999)
    assert found.cosine < 0.2


def test_an_offset_hides_no_change_in_two_logits():
    assert verdict([([[100.0, 101.0]], [[100.0, 103.0]])], min_cosine=0.999).fault


@pytest.mark.parametrize("shape", [(2, 40, 2), (2, 5, 16, 16)])
def test_an_offset_for_each_token_or_pixel_hides_no_change(shape):
    offsets = 100 * normal(*shape).mean(axis=2 if len(shape) == 3 else 1, keepdims=True)
    assert verdict([(offsets + normal(*shape, seed=1), offsets + normal(*shape, seed=2))]).cosine < 0.5


def test_two_logits_near_a_tie_keep_a_cosine():
    assert verdict([([[1.001, 1.0]], [[1.0, 1.002]])], min_cosine=0.9999).fault is None


@pytest.mark.parametrize("bias", [-1e3, -1e9])
def test_masked_logits_hide_no_change(bias):
    mask = np.where(np.arange(50) < 10, bias, 0)
    assert verdict([(normal(1, 50) + mask, normal(1, 50, seed=1) + mask)], min_cosine=0.9).fault


def test_logits_that_are_filled_in_hide_no_change():
    sides = [np.where(np.arange(50) < 10, -100, normal(1, 50, seed=seed)) for seed in (0, 1)]
    assert verdict([sides], min_cosine=0.9).fault


def test_a_cosine_on_traffic_needs_several_items():
    assert verdict([(normal(2, 50), 2 * normal(2, 50))], least_items=8, min_cosine=0.9).shortage == 4


@pytest.mark.parametrize("shape", [(2, 5, 16, 16), (2, 5, 16, 24), (2, 16, 16, 5), (2, 24, 16, 5)])
def test_the_labels_of_a_map_are_its_classes(shape):
    favoured = np.reshape([0, 0, 0, 0, 99], [size if size == 5 else 1 for size in shape])
    assert verdict([(normal(*shape), normal(*shape) + favoured)]).agreement < 0.3


def test_a_map_of_one_channel_has_no_labels():
    assert (
        "use min_cosine" in verdict([(normal(1, 1, 9, 9), normal(1, 1, 9, 9) / 99)], min_agreement=0.1).fault
    )


def test_repeated_rows_count_once():
    assert verdict([labels(300)], feed={"x": np.tile(normal(2, 5), (150, 1))}, min_agreement=0.9).shortage


def test_one_swap_in_a_small_last_batch_is_no_reversal():
    pairs = [(np.arange(32.0), 2 * np.arange(32.0)), ([1.0, 1.1], [1.1, 1.0])]
    assert verdict(pairs, min_rank_correlation=0.99).fault is None


def test_small_batches_that_are_far_apart_still_show_their_own_order():
    pairs = [([9.0 * n, 9.0 * n + 1], [9.0 * n + 1, 9.0 * n]) for n in range(8)]
    assert verdict(pairs).rank_correlation == pytest.approx(-1)


def test_rounding_among_equal_scores_keeps_a_rank_correlation():
    scores = np.repeat([1.0, 2.0], 8)
    assert verdict([(scores, scores + 1e-6 * normal(16))], min_rank_correlation=0.999).fault is None


def test_rounding_in_a_flat_output_keeps_a_cosine():
    flat = [0.5 + 1e-7 * normal(1, 50, seed=seed) for seed in (0, 1)]
    assert verdict([flat], min_cosine=0.999).fault is None


def test_a_cosine_lets_rounding_in_a_saturated_sigmoid_pass():
    assert (
        verdict([([[0, 2**-25, 3 * 2**-24, 0]], [[2e-8, 6e-8, 1e-7, 1e-9]])], min_cosine=0.999).fault is None
    )


@pytest.mark.parametrize("got", [[[0.0, 0, 0]], [[1, np.nan, 3]]])
def test_zeros_and_nan_miss_a_cosine(got):
    assert verdict([([[1.0, 2, 3]], got)], min_cosine=0.5).fault


@pytest.mark.parametrize("shape", [(1, 1), (8, 1), (8,)])
@pytest.mark.parametrize("key", ["min_cosine", "min_agreement"])
def test_a_bound_that_cannot_see_a_single_score_is_refused(shape, key):
    found = verdict([(scores := 5 + normal(*shape), scores / 100)], **{key: 0.9})
    assert f"{key} cannot see damage in a single score: use min_rank_correlation" in found.fault


def test_a_single_score_that_is_only_rounded_passes_a_cosine():
    assert verdict([([[3.0]], [[3.00001]])], min_cosine=0.9999).fault is None


def test_the_rank_correlation_is_spearmans():
    wanted = np.arange(8.0)[:, None]
    assert verdict([(wanted, np.exp(wanted[[1, 0, 2, 3, 4, 5, 6, 7]]))]).rank_correlation == pytest.approx(
        1 - 12 / 504
    )


def test_equal_scores_share_a_rank():
    assert verdict([([1.0, 1, 2, 3], [1.0, 2, 3, 4])]).rank_correlation == pytest.approx(0.9**0.5)


def test_each_batch_is_ranked_by_itself():
    scores = np.arange(8.0)
    found = verdict([(scores, 2 * scores), (100 + scores, 107 - scores)], min_rank_correlation=0.5)
    assert "has rank correlation -1" in found.fault


def test_batches_of_one_are_ranked_together():
    assert verdict([([float(n)], [n / 2]) for n in range(8)], min_rank_correlation=0.99).fault is None


def test_a_few_scores_are_too_few_to_rank():
    assert verdict([([1.0, 2], [2.0, 4])], min_rank_correlation=0.99).shortage == 4


def test_two_classes_are_ranked_by_the_lead_of_the_second():
    wanted = normal(16, 2)
    assert verdict([(wanted, wanted + normal(16, 1, seed=1))], min_rank_correlation=0.999).fault is None


def test_a_rank_correlation_is_refused_on_an_embedding():
    assert (
        "nothing for min_rank_correlation"
        in verdict([(normal(8, 50), 2 * normal(8, 50))], min_rank_correlation=0.9).fault
    )


@pytest.mark.parametrize(("count", "is_short"), [(8, True), (267, True), (268, False)])
def test_a_share_must_hold_at_its_lower_confidence_bound(count, is_short):
    assert bool(verdict([labels(count)], min_agreement=0.99).shortage) == is_short


def test_a_shortage_says_how_many_more_would_do():
    assert 8 * verdict([labels(8)], min_agreement=0.99).shortage == pytest.approx(267.9, abs=0.1)


def test_many_misses_are_no_shortage():
    found = verdict([labels(8, misses=3)], min_agreement=0.99)
    assert (found.fault, found.shortage) == ("output 'y' agrees on 62.50% of 8 labels, under 99%", 0)


def test_one_miss_in_a_few_labels_may_be_luck():
    assert verdict([labels(16, misses=1)], min_agreement=0.95).shortage > 1


def test_the_pixels_of_one_image_are_not_enough():
    assert verdict([[side[None] for side in labels(10_000)]], min_agreement=0.99).shortage


def test_misses_that_gather_in_one_item_count_for_more():
    def found(*misses):
        return verdict([[side[None] for side in labels(32, count)] for count in misses], min_agreement=0.85)

    assert not found(*[2] * 16).fault and found(32, *[0] * 15).shortage


def test_all_labels_can_be_asked_for():
    assert verdict([labels(3000)], min_agreement=1).fault is None
    assert verdict([labels(3000, misses=1)], min_agreement=1).shortage == 0


def test_answers_within_the_default_tolerance_need_no_more_samples():
    assert verdict([([[0.0, 1]], [[0, 1.00001]])], min_agreement=0.99).fault is None


def test_integers_are_labels():
    assert verdict([(np.arange(40), np.arange(40).clip(1))], min_agreement=0.5).agreement == 39 / 40


def test_integers_must_be_equal_under_a_cosine():
    assert "differs in 1 of 2" in verdict([([1, 2], [1, 3])], min_cosine=0.5).fault


def test_an_unknown_output_is_named():
    assert "'z', which the model does not have" in verdict([labels(1)], outputs=("z",)).fault


def test_figures_are_found_without_a_check():
    found = verdict([labels(8, misses=2)], check=False)
    assert (found.fault, found.agreement) == (None, 0.75)


def padded():
    wanted = normal(2, 4, 50)
    return wanted, np.where(MASK[..., None], wanted, np.nan)


@pytest.mark.parametrize("bound", [{}, {"min_cosine": 0.999}, {"min_agreement": 0.5}])
def test_ignored_padding_may_hold_anything(bound):
    assert verdict([padded()], feed={"attention_mask": MASK}, ignore_padding=True, **bound).fault is None


def test_padding_counts_by_default():
    assert verdict([padded()], feed={"attention_mask": MASK}).fault


def test_ignored_padding_does_not_flatter_a_figure():
    wanted = normal(2, 4, 50) * np.where(MASK, 1, 1000)[..., None]
    got = wanted * np.where(MASK & [[0], [1]], -1, 1)[..., None]
    assert verdict(
        [(wanted, got)], feed={"attention_mask": MASK}, ignore_padding=True
    ).cosine == pytest.approx(-1)


@pytest.mark.parametrize(
    ("name", "mask", "shape"),
    [
        ("key_padding_mask", MASK, None),
        ("attention_mask", -1e4 * (1 - MASK), None),
        ("attention_mask", 0 * MASK, None),
        ("attention_mask", MASK, ("batch", 4, 50)),
    ],
    ids=["another sense", "a bias", "nothing shown", "four by chance"],
)
def test_nothing_is_ignored_where_the_padding_is_in_doubt(name, mask, shape):
    assert verdict([padded()], info_of(shape, name), {name: mask}, ignore_padding=True).fault


def test_a_pooled_output_as_wide_as_the_batch_is_long_has_no_padding():
    pair = normal(2, 4), normal(2, 4) * MASK
    assert verdict([pair], info_of(("batch", "width")), {"attention_mask": MASK}, ignore_padding=True).fault


def gaps(*sizes):
    return [([[1.0]], [[1.0 + size]]) for size in sizes]


def with_gap(pairs, limit, metric=GAP):
    return verdict(pairs, measured=[metric], metrics=((metric.key, limit),))


def test_a_metric_is_shown_though_it_is_not_bounded():
    assert verdict(gaps(0.25, 0.75), measured=[GAP]).metrics == {"gap": 0.5}


def test_a_metric_replaces_the_tolerance():
    assert with_gap(gaps(*[0.1, 0.2] * 4), 0.3).fault is None


def test_a_metric_vouches_only_for_the_outputs_that_it_reads():
    metric = Metric(name="gap", measure=lambda *_: 0)
    assert "cannot see damage" in with_gap(gaps(*[0.1] * 8), 0.3, metric).fault


def test_a_metric_over_its_limit_is_a_fault():
    assert with_gap(gaps(0.5), 0.3).fault == "gap is 0.5, over 0.3"


@pytest.mark.parametrize("sizes", [[0.1], [0, 0.55] * 4])
def test_a_metric_must_hold_at_its_confidence_bound(sizes):
    assert with_gap(gaps(*sizes), 0.3).shortage > 1


@pytest.mark.parametrize(
    ("measure", "words"),
    [
        (lambda *_: 1 / 0, "raised ZeroDivisionError"),
        (lambda *_: None, "no figure"),
        (lambda *_: np.nan, "not finite"),
    ],
)
def test_a_metric_that_gives_nothing_is_no_evidence(measure, words):
    assert words in with_gap(gaps(0.5), 9, Metric(name="gap", measure=measure)).fault


def test_a_cautious_judge_wants_room_for_other_samples():
    pairs = [(normal(8, 50), normal(8, 50) + 0.1 * normal(8, 50, seed=1))]
    least = verdict(pairs).cosine - 1e-4
    assert not verdict(pairs, min_cosine=least).fault
    assert "too near" in verdict(pairs, min_cosine=least, is_cautious=True).fault
