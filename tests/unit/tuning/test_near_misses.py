import pytest

from policy_engine.tuning.near_misses import NearMiss, looser_bound, offers
from policy_engine.types.plan import Accuracy, Measure
from tests.support.contexts import make_trial

WINNER = make_trial("cpu", 1.0, "chosen")
BOUND = Accuracy(min_cosine=0.999)


def miss(cost, variant="", bound=BOUND, has_own_bound=False):
    return NearMiss(make_trial("gpu", cost, reason="it differs"), variant, bound, has_own_bound)


@pytest.mark.parametrize(("cosine", "offered"), [(0.99987, 0.9997), (0.9962, 0.992), (0.981, 0.96)])
def test_a_looser_cosine_is_round_and_has_room_for_twice_the_error(cosine, offered):
    assert looser_bound(Accuracy(), make_trial("gpu", None, cosine=cosine)).min_cosine == offered


def test_a_looser_cosine_is_under_1_however_small_the_error():
    assert looser_bound(Accuracy(), make_trial("gpu", None, cosine=1.0)).min_cosine < 1


@pytest.mark.parametrize("cosine", [0.97, None])
def test_no_bound_is_offered_for_a_wrong_answer(cosine):
    assert looser_bound(Accuracy(), make_trial("gpu", None, cosine=cosine)) is None


def test_a_bound_on_labels_is_loosened_on_labels():
    bound = looser_bound(Accuracy(min_agreement=1), make_trial("gpu", None, cosine=0.5, agreement=0.9962))
    assert bound == Accuracy(min_agreement=0.992)


def test_a_bound_on_ranks_is_loosened_on_ranks():
    bound = looser_bound(
        Accuracy(min_rank_correlation=0.999), make_trial("gpu", None, rank_correlation=0.9962)
    )
    assert bound == Accuracy(min_rank_correlation=0.992)


def test_no_bound_is_offered_for_many_wrong_labels():
    assert looser_bound(Accuracy(min_agreement=1), make_trial("gpu", None, cosine=1.0, agreement=0.9)) is None


def test_an_offer_gives_the_gain_and_the_line_of_policy():
    assert offers([miss(0.5)], WINNER, Measure()) == [
        "gpu ran 2.00 times as fast as cpu, but it differs. "
        "If that is close enough, give the rule `require: {accuracy: {min_cosine: 0.999}}`."
    ]


def test_a_candidates_own_bound_is_the_one_to_change():
    bound = Accuracy(min_agreement=0.99, outputs=("y",))
    (note,) = offers([miss(0.5, bound=bound, has_own_bound=True)], WINNER, Measure())
    assert note.endswith("give the candidate `accuracy: {min_agreement: 99%, outputs: ['y']}`.")


def test_only_a_candidates_fastest_miss_is_offered():
    (note,) = offers([miss(0.8, "a=1"), miss(0.4, "a=2"), miss(0.6, "a=3")], WINNER, Measure())
    assert note.startswith("gpu with a=2 ")


def test_a_miss_within_the_tolerance_of_the_winner_is_not_offered():
    assert offers([miss(0.96)], WINNER, Measure()) == []


def test_a_miss_is_compared_with_the_cpu_where_nothing_won():
    assert "as fast as the CPU" in offers([miss(0.5)], None, Measure())[0]


def test_an_offer_speaks_of_the_objective():
    assert "took 50% of the memory of cpu" in offers([miss(0.5)], WINNER, Measure(objective="memory"))[0]
