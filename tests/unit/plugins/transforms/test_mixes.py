import pytest

from policy_engine_plugins.transforms.quantize.mixes import Option, first_to_pass, ladder, worth_trying


def test_the_layer_with_most_noise_for_its_saving_goes_back_first():
    options = {0: [Option("int8", 0.3, 2)], 1: [Option("int8", 0.1, 1)], 2: [Option("int8", 0.2, 0.1)]}
    assert [sorted(mix) for mix in ladder(options)] == [[0, 1, 2], [0, 2], [2]]


def test_a_quieter_precision_comes_before_float():
    options = {0: [Option("coarse", 0.3, 9), Option("fine", 0.25, 1)]}
    assert ladder(options) == [{0: "coarse"}, {0: "fine"}]


def test_a_slower_and_louder_precision_is_never_in_a_mix():
    assert ladder({0: [Option("good", 0.3, 1), Option("bad", 0.2, 2)]}) == [{0: "good"}]


def test_a_mix_that_saves_next_to_nothing_is_left_out():
    assert ladder({0: [Option("int8", 0.5, 9)], 1: [Option("int8", 0.01, 0)]}) == [{0: "int8", 1: "int8"}]


def test_a_louder_precision_has_to_be_clearly_faster():
    fine, tie, fast = Option("fine", 0.5, 1), Option("tie", 0.51, 2), Option("fast", 0.6, 3)
    assert worth_trying([tie, fast, Option("slow", 0, 0), fine]) == [fine, fast]


@pytest.mark.parametrize("first", [1, 2, 50, 99])
def test_bisecting_finds_the_first_mix_that_passes(first):
    assert first_to_pass(100, lambda index: index >= first, lambda: True) == first


def test_without_time_the_most_accurate_mix_is_left():
    assert first_to_pass(100, lambda _: True, lambda: False) == 99
