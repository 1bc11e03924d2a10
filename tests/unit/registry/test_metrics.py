import pytest

from policy_engine.registry.validation import metric_fault
from policy_engine.types.declarations import Metric


def metric(name="word_error_rate", **more):
    return Metric(name=name, **{"measure": lambda *_: 0} | more)


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ("wer", "in place of a Metric"),
        (metric("Word Error"), "lower-case letters"),
        (metric("cosine"), "is taken"),
        (metric("bleu"), "is taken"),
        (metric(measure=None), "no function"),
    ],
)
def test_a_wrong_declaration_is_named(declared, words):
    assert words in metric_fault(declared, {"bleu": "other"})


def test_a_policy_bounds_a_metric_from_the_side_on_which_it_gets_worse():
    assert (metric().key, metric("bleu", higher_is_better=True).key) == ("max_word_error_rate", "min_bleu")
