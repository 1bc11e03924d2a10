"""The search, on a benchmark and a clock that follow a script.

A script names a config by its candidate, its changed settings and its transforms: "cpu threads=2 fuse".
"""

import random
from dataclasses import asdict, replace
from typing import NamedTuple

import pytest

from policy_engine import PolicyEngineWarning
from policy_engine.policy.limits import limit_fault
from policy_engine.runtime.settings import describe, without
from policy_engine.tuning.search import Outcome, Search
from policy_engine.types.declarations import Provider, Settings
from policy_engine.types.plan import BASELINE, Candidate, Measure, Require
from policy_engine.types.trial import Status, Trial, winner_of
from tests.support.contexts import make_context, make_trial

CPU, GPU, NPU = BASELINE, Candidate("gpu", "gpu"), Candidate("npu", "npu")
LADDER = [Settings(session={"threads": count}) for count in (3, 2, 1)]
NO_SPIN = [Settings(session={"spin": False})]
REMEDIES = [Settings(session={"precision": name}) for name in ("mixed", "full")]
TUNED = "cpu spin=false"
CRASHED, FAILED, WRONG = Status.CRASHED, Status.FAILED, Status.WRONG_OUTPUT


class Disturbed(float):
    """A cost that was measured on a busy machine."""


class Fault(NamedTuple):
    status: Status
    may_pass: bool = False
    is_shortage: bool = False


class Script:
    """A benchmark on which each call takes a second. A config costs what its candidate does, unless listed.

    `pairs` lists what confirming a config finds, `large` what it costs on a large input, and `losses` the
    config that crashes while it is measured.
    """

    def __init__(self, context, costs, pairs=(), large=(), losses=(), rewrites=()):
        self.measured, self.confirmed, self.to_beat = [], [], {}
        self.seconds = 0
        self._context = context
        self._costs = {"cpu": 1.0, **costs}
        self._pairs = {name: list(found) for name, found in dict(pairs).items()}
        self._large, self._losses, self._rewrites = dict(large), dict(losses), rewrites
        self._configs = {}

    def measure(self, config, to_beat=None):
        name = self.name(config)
        self.measured.append(name)
        self.to_beat[name], self._configs[name] = to_beat, config
        outcome = self._outcome(config, self._cost(config))
        outcome = outcome._replace(trial=within_limits(outcome.trial, self._context))
        if name not in self._losses:
            return outcome
        lost = self._configs[self._losses[name]]
        return outcome._replace(lost=((lost, self._outcome(lost, Fault(CRASHED, may_pass=True))),))

    def rewrite(self, config, names=None):
        return [name for name in self._rewrites if names is None or name in names]

    def confirm(self, config):
        name = self.name(config)
        self.confirmed.append(name)
        return self._outcome(config, self._pairs[name].pop(0) if name in self._pairs else self._cost(config))

    def compare_on_large_input(self, config):
        found = self._large.get(self.name(config))
        return found and self._outcome(config, found)

    def name(self, config):
        changes = without(config.settings, self._context.untuned(self._context.candidate_of(config)))
        words = [config.candidate, *describe(changes).split(", "), *config.transform_names]
        return " ".join(filter(None, words))

    def _cost(self, config):
        return self._costs.get(self.name(config), self._costs.get(config.candidate))

    def _outcome(self, config, found):
        self.seconds += 1
        fields = {"settings": asdict(config.settings), "transforms": config.transform_names}
        if isinstance(found, Status):
            found = Fault(found)
        if isinstance(found, Fault):
            trial = make_trial(config.candidate, None, found.status, reason=f"it is {found.status}", **fields)
            return Outcome(trial, found.may_pass, found.is_shortage)
        trial = make_trial(config.candidate, float(found), **fields)
        return Outcome(trial, is_disturbed=isinstance(found, Disturbed))


class Result(NamedTuple):
    trials: dict[str, Trial]
    winner: str | None  # as a script names it
    script: Script
    notes: list[str]
    is_settled: bool


def within_limits(trial, context):
    fault = limit_fault(trial, context.plan.require)
    return replace(trial, status=Status.OVER_LIMIT, reason=fault) if fault else trial


def search(
    costs=(),
    prefer=(CPU,),
    variants=(),
    remedies=(),
    budget=1000,
    may_rewrite=True,
    require=None,
    measure=None,
    benchmark=Script,
    **script,
):
    """Runs a search in which every provider has these variants and remedies."""
    declared = {
        "variants": variants if callable(variants) else lambda _: variants,
        "remedies": lambda *_: remedies,
        "precision_hint": "turn off TF32",
    }
    providers = [Provider(name=name, ort_name=name, **declared) for name in ("cpu", "gpu", "npu")]
    context = make_context(*prefer, measure=measure, require=require, providers=providers)
    scripted = benchmark(context, dict(costs), **script)
    baseline = make_trial(context.baseline.name, 1.0, provider="cpu")
    searching = Search(context, scripted, lambda: budget - scripted.seconds, lambda _: None)
    trials = searching.run(within_limits(baseline, context), may_rewrite)
    winner = winner_of(trials)
    return Result(
        {trial.candidate: trial for trial in trials},
        winner and scripted.name(context.config_of(winner)),
        scripted,
        searching.notes,
        searching.is_settled,
    )


def with_gain(cost=0.9, **script):
    """A search in which one setting of the CPU seems to gain."""
    return search({TUNED: cost}, variants=[NO_SPIN], **script)


class TestOrder:
    def test_the_baseline_is_not_measured_again(self):
        assert search().script.measured == []

    def test_candidates_come_first_then_settings_then_rewrites_from_the_best_down(self):
        result = search({"gpu": 0.9}, (CPU, GPU), [NO_SPIN], rewrites=["fuse"])
        assert result.script.measured == ["gpu", "gpu spin=false", TUNED, "gpu fuse", "cpu fuse"]

    def test_trials_come_back_in_order_of_preference(self):
        assert list(search({"gpu": 2, "npu": 0.5}, (GPU, CPU, NPU)).trials) == ["gpu", "cpu", "npu"]

    def test_a_baseline_that_is_no_candidate_cannot_win(self):
        assert search({"gpu": 2}, (GPU,)).winner == "gpu"

    def test_a_group_is_tried_on_top_of_the_best_so_far(self):
        result = search({"cpu threads=2": 0.8}, variants=[LADDER, NO_SPIN])
        assert result.script.measured[-1] == "cpu threads=2 spin=false"

    def test_a_variant_has_to_beat_the_best_by_more_than_a_tie(self):
        result = search({"cpu threads=3": 0.5}, variants=[LADDER])
        assert result.script.to_beat["cpu threads=2"] == pytest.approx(0.485)

    def test_a_tie_keeps_the_default(self):
        assert with_gain(0.98).winner == "cpu"

    def test_a_variant_with_wrong_answers_has_no_cost(self):
        assert with_gain(WRONG).trials["cpu"].variants == {"spin=false": None}

    def test_a_setting_that_the_policy_fixed_is_not_tuned(self):
        own = CPU._replace(name="own", session={"spin": True})
        assert search({"own": 1}, (own,), [NO_SPIN]).script.measured == ["own"]

    def test_a_plugin_that_cannot_list_its_variants_keeps_its_untuned_trial(self):
        with pytest.warns(PolicyEngineWarning, match="could not list its variants"):
            assert search({"gpu": 0.5}, (CPU, GPU), variants=lambda _: 1 / 0).winner == "gpu"

    def test_a_candidate_with_flags_gets_no_trial(self):
        assert search(prefer=(CPU, GPU._replace(flags=("FP16",)))).trials["gpu"].status == Status.UNAVAILABLE

    def test_a_lossy_candidate_gets_no_trial_on_seeded_inputs(self):
        assert search(prefer=(CPU, GPU._replace(transform="int8"))).trials["gpu"].status == Status.SKIPPED


class TestRemedies:
    def test_the_first_remedy_that_passes_is_the_last_one_tried(self):
        result = search({"gpu": WRONG, "gpu precision=mixed": 0.5}, (CPU, GPU), remedies=REMEDIES)
        assert result.script.measured == ["gpu", "gpu precision=mixed"]

    def test_a_note_says_why_a_remedy_is_needed(self):
        result = search({"gpu": WRONG, "gpu precision=full": 0.5}, (CPU, GPU), remedies=REMEDIES)
        assert result.notes == ["gpu needs precision=full. Without that, it is wrong_output."]

    def test_variants_keep_the_remedy(self):
        result = search({"gpu": WRONG, "gpu precision=full": 0.5}, (CPU, GPU), [NO_SPIN], REMEDIES)
        assert result.script.measured[-1] == "gpu precision=full spin=false"

    def test_the_first_fault_stands_where_no_remedy_passes(self):
        result = search({"gpu": WRONG, "gpu precision=full": FAILED}, (CPU, GPU), remedies=REMEDIES)
        assert result.trials["gpu"].status == WRONG

    def test_the_reason_names_each_remedy_that_failed(self):
        reason = search({"gpu": WRONG}, (CPU, GPU), remedies=REMEDIES).trials["gpu"].reason
        assert "with precision=mixed" in reason and "with precision=full" in reason

    def test_wrong_answers_with_no_remedy_get_the_providers_hint(self):
        assert search({"gpu": WRONG}, (CPU, GPU)).notes == ["gpu may pass in full precision: turn off TF32."]

    @pytest.mark.parametrize("fault", [FAILED, CRASHED, Status.TIMED_OUT])
    def test_a_missing_device_or_a_dead_process_gets_no_remedy(self, fault):
        assert search({"gpu": fault}, (CPU, GPU), remedies=REMEDIES).script.measured == ["gpu"]

    def test_an_error_on_a_device_that_is_there_gets_a_remedy(self):
        costs = {"gpu": Fault(FAILED, may_pass=True), "gpu precision=full": 0.5}
        assert search(costs, (CPU, GPU), remedies=REMEDIES).winner == "gpu precision=full"


class TestLadders:
    def test_a_ladder_ends_at_its_first_clear_loss(self):
        result = search({"cpu threads=2": 1.2}, variants=[LADDER])
        assert result.script.measured == ["cpu threads=3", "cpu threads=2"]

    @pytest.mark.parametrize("first_step", [1.1, CRASHED])
    def test_a_ladder_goes_on_after_a_slight_loss_or_a_failure(self, first_step):
        costs = {"cpu threads=3": first_step, "cpu threads=1": 0.5}
        assert search(costs, variants=[LADDER]).winner == "cpu threads=1"

    @pytest.mark.parametrize("group", [REMEDIES, LADDER[::-1], [LADDER[0], Settings(session={"block": 1})]])
    def test_other_groups_go_on_after_a_clear_loss(self, group):
        result = search({f"cpu {describe(group[0])}": 3}, variants=[group])
        assert len(result.script.measured) == len(group)


class TestReach:
    @pytest.mark.parametrize(
        ("effort", "cost", "is_tuned"),
        [
            ("rapid", 1.15, True),
            ("rapid", 1.2, False),
            ("normal", 1.3, True),
            ("normal", 1.35, False),
            ("exhaustive", 4, True),
            ("exhaustive", 4.5, False),
        ],
    )
    def test_more_effort_tunes_candidates_further_behind(self, effort, cost, is_tuned):
        result = search({"gpu": cost}, (CPU, GPU), [NO_SPIN], measure=Measure(effort=effort))
        assert ("gpu spin=false" in result.script.measured) == is_tuned

    def test_rewrites_reach_further_than_settings(self):
        result = search({"gpu": 0.5}, (CPU, GPU), [NO_SPIN], rewrites=["fuse"])
        assert [name for name in result.script.measured if name.startswith("cpu")] == ["cpu fuse"]

    def test_tuning_can_bring_a_candidate_within_a_limit(self):
        assert with_gain(0.5, require=Require(min_speedup=1.5)).winner == TUNED


class TestRewrites:
    def test_rewrites_that_win_together_are_each_left_out_once(self):
        result = search({"cpu a b c": 0.5}, rewrites="abc")
        assert result.script.measured == ["cpu a b c", "cpu b c", "cpu a c", "cpu a b"]

    def test_a_rewrite_that_does_harm_is_dropped(self):
        assert search({"cpu a b c": 0.8, "cpu a c": 0.5}, rewrites="abc").winner == "cpu a c"

    def test_rewrites_that_lose_together_are_added_one_by_one(self):
        result = search({"cpu a b c": 2, "cpu a": 0.8, "cpu a b": 2, "cpu a c": 0.6}, rewrites="abc")
        assert result.script.measured == ["cpu a b c", "cpu a", "cpu a b", "cpu a c"]

    @pytest.mark.parametrize("together", [0.5, 2])
    def test_a_rapid_search_tries_rewrites_only_together(self, together):
        result = search({"cpu a b": together}, rewrites="ab", measure=Measure(effort="rapid"))
        assert result.script.measured == ["cpu a b"]

    def test_a_rapid_search_saves_the_sound_rewrite_from_a_wrong_one(self):
        result = search({"cpu a b": WRONG, "cpu a": 0.5}, rewrites="ab", measure=Measure(effort="rapid"))
        assert result.winner == "cpu a"

    @pytest.mark.parametrize(
        ("together", "effort", "then"),
        [
            (0.5, "normal", []),
            (1.0, "normal", []),
            (1.2, "normal", ["hard-swish fold-affine", "fast-conv"]),
            (WRONG, "normal", ["hard-swish", "fold-affine", "fast-conv"]),
            (0.5, "exhaustive", ["fast-conv", "hard-swish fold-affine"]),
        ],
    )
    def test_groups_are_raced_only_where_that_can_pay(self, together, effort, then):
        every = "hard-swish fold-affine fast-conv"
        result = search({f"cpu {every}": together}, rewrites=every.split(), measure=Measure(effort=effort))
        assert result.script.measured == [f"cpu {names}" for names in (every, *then)]

    def test_a_note_names_the_rewrite_with_wrong_answers(self):
        result = search({"cpu a b": WRONG, "cpu a": WRONG, "cpu b": 1}, rewrites="ab")
        assert result.notes == ["The rewrite a was left out on cpu: it is wrong_output."]

    def test_a_note_names_a_wrong_rewrite_that_follows_a_sound_one(self):
        result = search({"cpu a b": WRONG, "cpu a": 0.5, "cpu b": WRONG}, rewrites="ab")
        assert result.notes == ["The rewrite b was left out on cpu: it is wrong_output."]

    def test_rewrites_are_tried_without_the_tuned_settings_and_with_them(self):
        assert with_gain(rewrites=["fuse"]).script.measured[1:] == ["cpu fuse", f"{TUNED} fuse"]

    def test_no_rewrite_is_tried_where_none_may_be(self):
        assert search(rewrites=["fuse"], may_rewrite=False).script.measured == []

    def test_a_rewritten_winner_keeps_the_best_way_to_run_the_original(self):
        result = search({TUNED: 0.8, "cpu fuse": 0.5}, variants=[NO_SPIN], rewrites=["fuse"])
        assert result.trials["cpu"].without_rewrites().variant == "spin=false"


class TestLostBest:
    def test_a_best_that_crashes_later_is_reported_as_crashed(self):
        result = search({"gpu": 0.5, "npu": 0.8}, (CPU, GPU, NPU), losses={"npu": "gpu"})
        assert result.trials["gpu"].status == CRASHED

    def test_the_next_best_takes_the_place_of_a_lost_one(self):
        assert search({"gpu": 0.5, "npu": 0.8}, (CPU, GPU, NPU), losses={"npu": "gpu"}).winner == "npu"

    def test_a_lost_candidate_is_tuned_no_further(self):
        result = search({"gpu": 0.5}, (CPU, GPU), [LADDER], losses={"gpu threads=3": "gpu"})
        assert result.script.measured == ["gpu", "gpu threads=3"]

    def test_a_lost_rewrite_spares_the_original(self):
        result = search({"gpu": 0.8, "gpu a b": 0.3}, (CPU, GPU), rewrites="ab", losses={"gpu b": "gpu a b"})
        assert result.winner == "gpu"

    def test_a_lost_rewrite_is_listed_as_rejected(self):
        result = search({"cpu fuse": 0.5}, rewrites=["fuse"], pairs={"cpu fuse": [CRASHED]})
        assert result.trials["cpu"].variants == {"fuse": None}

    def test_a_lost_setting_of_the_baseline_lets_no_slower_candidate_win(self):
        result = search({TUNED: 0.8, "gpu": 3}, (CPU, GPU), [NO_SPIN], pairs={TUNED: [CRASHED]})
        assert result.winner == "cpu"


class TestSettling:
    @pytest.mark.parametrize("found", [0.5, 2, WRONG, FAILED, Status.LOW_COVERAGE])
    def test_a_search_is_settled_where_another_would_end_alike(self, found):
        assert search({"gpu": found}, (CPU, GPU)).is_settled

    @pytest.mark.parametrize(
        "found", [CRASHED, Status.TIMED_OUT, Fault(FAILED, may_pass=True), Fault(FAILED, is_shortage=True)]
    )
    def test_a_search_is_unsettled_where_another_may_end_otherwise(self, found):
        assert not search({"gpu": found}, (CPU, GPU)).is_settled

    def test_an_error_that_a_remedy_mends_leaves_the_search_settled(self):
        costs = {"gpu": Fault(FAILED, may_pass=True), "gpu precision=mixed": 0.5}
        assert search(costs, (CPU, GPU), remedies=REMEDIES).is_settled


class TestBudget:
    def test_a_candidate_whose_turn_comes_too_late_is_skipped(self):
        result = search({"gpu": 2, "npu": 0.5}, (CPU, GPU, NPU), budget=1)
        assert result.trials["npu"].status == Status.SKIPPED

    def test_tuning_leaves_time_to_confirm_its_best(self):
        groups = [[Settings(session={f"knob{number}": True})] for number in range(30)]
        result = search({"cpu knob0=true": 0.9}, variants=groups, budget=12)
        assert result.winner == "cpu knob0=true"

    def test_a_gain_with_no_time_to_confirm_it_is_dropped(self):
        assert with_gain(budget=2).winner == "cpu"

    def test_a_candidate_with_no_time_to_confirm_it_shows_no_gain(self):
        assert search({"gpu": 0.5}, (GPU, CPU), budget=1).trials["gpu"].speedup is None

    def test_a_search_that_ran_out_of_time_is_unsettled(self):
        assert not with_gain(budget=2).is_settled

    def test_a_note_says_that_the_budget_ran_out(self):
        assert "The budget ran out, so the best proven candidate won." in with_gain(budget=2).notes


class TestConfirming:
    def test_a_default_that_wins_needs_no_confirming(self):
        assert search({"gpu": 2}, (CPU, GPU), [NO_SPIN]).script.confirmed == []

    @pytest.mark.parametrize("pairs", [[1.0], [0.98], [1.2], [0.9, 1.0], [0.9, 0.9, 0.99]])
    def test_a_gain_that_any_pair_does_not_show_is_dropped(self, pairs):
        assert with_gain(0.54, pairs={TUNED: pairs}).winner == "cpu"

    @pytest.mark.parametrize("pairs", [[0.98], [0.9, 1.0]])
    def test_a_lucky_setting_shows_no_figure_under_1(self, pairs):
        assert with_gain(0.54, pairs={TUNED: pairs}).trials["cpu"].variants == {"spin=false": 1}

    def test_a_lucky_candidate_shows_no_gain(self):
        trial = search({"gpu": 0.54}, (CPU, GPU), pairs={"gpu": [0.99]}).trials["gpu"]
        assert trial.cost == trial.speedup == 1

    def test_a_variant_that_lost_to_a_lucky_one_shows_no_figure_under_1(self):
        costs = {"cpu threads=3": 0.5, "cpu threads=2": 0.55}
        result = search(costs, variants=[LADDER], pairs={"cpu threads=3": [1.0]})
        assert min(result.trials["cpu"].variants.values()) == 1

    def test_a_lucky_gain_leaves_the_search_settled(self):
        assert with_gain(pairs={TUNED: [1.0]}).is_settled

    def test_a_real_gain_wins(self):
        assert with_gain().winner == TUNED

    def test_a_real_gain_gets_the_figures_of_its_pairs(self):
        trial = with_gain(0.5, pairs={TUNED: [0.95, 0.9, 0.85]}).trials["cpu"]
        mean = pytest.approx((0.95 * 0.9 * 0.85) ** (1 / 3))
        assert trial.cost == trial.variants["spin=false"] == mean == 1 / trial.speedup

    @pytest.mark.parametrize(("cost", "pairs"), [(0.6, 1), (0.8, 2), (0.95, 3)])
    def test_a_smaller_gain_needs_more_pairs(self, cost, pairs):
        assert with_gain(cost).script.confirmed == [TUNED] * pairs

    def test_the_runner_up_is_confirmed_when_the_winner_was_lucky(self):
        costs = {"cpu threads=3": 0.6, "cpu threads=2": 0.5}
        result = search(costs, variants=[LADDER], pairs={"cpu threads=2": [1.0]})
        assert result.script.confirmed == ["cpu threads=2", "cpu threads=3"]

    def test_a_preferred_candidate_that_was_only_lucky_to_tie_loses(self):
        assert search({"gpu": 1.02}, (GPU, CPU), pairs={"gpu": [1.3]}).winner == "cpu"

    def test_a_preferred_candidate_keeps_the_setting_that_brings_it_level(self):
        result = search({"gpu": 1.2, "gpu spin=false": 1.02}, (GPU, CPU), [NO_SPIN])
        assert result.winner == "gpu spin=false"

    def test_an_only_candidate_that_claims_no_gain_needs_no_confirming(self):
        assert search({"gpu": 1.5}, (GPU,)).script.confirmed == []

    def test_an_only_candidate_has_to_confirm_its_gain(self):
        assert search({"gpu": 0.5}, (GPU,), pairs={"gpu": [1.0]}).trials["gpu"].cost == 1

    def test_a_winner_that_crashes_in_a_pair_loses(self):
        assert search({"gpu": 0.5}, (GPU, CPU), pairs={"gpu": [CRASHED]}).winner == "cpu"

    def test_a_gain_whose_pair_could_not_run_is_dropped(self):
        assert with_gain(pairs={TUNED: [Fault(Status.SKIPPED, may_pass=True)]}).winner == "cpu"

    def test_the_winner_on_the_original_file_is_confirmed_too(self):
        result = search({TUNED: 0.6, "cpu fuse": 0.3}, variants=[NO_SPIN], rewrites=["fuse"])
        assert result.script.confirmed == ["cpu fuse", TUNED]

    def test_a_lucky_setting_is_not_kept_for_the_original_file(self):
        costs = {TUNED: 0.6, "cpu fuse": 0.3}
        result = search(costs, variants=[NO_SPIN], rewrites=["fuse"], pairs={TUNED: [1.0]})
        assert result.trials["cpu"].without_rewrites().variant == ""

    def test_min_speedup_is_held_against_the_confirmed_figure(self):
        result = search({"gpu": 0.4}, (GPU,), pairs={"gpu": [0.6]}, require=Require(min_speedup=2))
        assert result.trials["gpu"].status == Status.OVER_LIMIT

    def test_a_setting_that_met_min_speedup_by_luck_does_not_win(self):
        assert with_gain(0.4, pairs={TUNED: [0.6]}, require=Require(min_speedup=2)).winner is None

    def test_a_saving_of_memory_wins_without_a_pair(self):
        result = with_gain(measure=Measure(objective="memory"))
        assert result.winner == TUNED and not result.script.confirmed


class TestDisturbedPairs:
    @pytest.mark.parametrize("pairs", [[Disturbed(0.5)], [Disturbed(0.9), 0.9, 0.9], [0.9, Disturbed(0.5)]])
    def test_a_setting_is_dropped_if_any_pair_was_disturbed(self, pairs):
        assert with_gain(pairs={TUNED: pairs}).winner == "cpu"

    def test_a_disturbed_pair_leaves_the_search_unsettled(self):
        assert not with_gain(pairs={TUNED: [Disturbed(0.5)]}).is_settled

    def test_a_candidate_that_is_ahead_shows_no_gain(self):
        assert search({"gpu": 0.5}, (GPU, CPU), pairs={"gpu": [Disturbed(0.5)]}).trials["gpu"].speedup is None

    def test_a_preferred_candidate_that_is_ahead_wins(self):
        assert search({"gpu": 0.5}, (GPU, CPU), pairs={"gpu": [Disturbed(0.5)]}).winner == "gpu"

    def test_a_preferred_candidate_that_is_not_ahead_gives_way_to_the_baseline(self):
        assert search({"gpu": 0.5}, (GPU, CPU), pairs={"gpu": [Disturbed(1.0)]}).winner == "cpu"

    def test_an_only_candidate_that_is_not_ahead_still_wins(self):
        assert search({"gpu": 0.5}, (GPU,), pairs={"gpu": [Disturbed(1.2)]}).winner == "gpu"


class TestLargeInput:
    @pytest.mark.parametrize("found", [1.11, 2, CRASHED, Status.SKIPPED])
    def test_a_setting_that_loses_or_fails_there_is_dropped(self, found):
        assert with_gain(large={TUNED: found}).winner == "cpu"

    def test_a_setting_may_lose_a_tenth_there(self):
        assert with_gain(large={TUNED: 1.1}).winner == TUNED

    def test_a_config_that_wins_only_once_another_is_dropped_is_checked_there(self):
        costs, pairs = {TUNED: 0.8, "cpu a": 0.7, "cpu spin=false a": 0.9}, {"cpu a": [0.9] * 3, TUNED: [1.0]}
        assert (
            search(costs, variants=[NO_SPIN], rewrites="a", pairs=pairs, large={"cpu a": 2}).winner == "cpu"
        )

    def test_a_note_gives_the_loss(self):
        (note,) = with_gain(large={TUNED: 2}).notes
        assert "spin=false" in note and "2.00 times" in note

    def test_a_candidate_that_the_policy_names_is_judged_on_the_samples_alone(self):
        assert search({"gpu": 0.5}, (CPU, GPU), large={"gpu": 2}).winner == "gpu"

    @pytest.mark.parametrize("cost", [1.0, 2.0])
    def test_a_disturbed_comparison_leaves_the_search_unsettled(self, cost):
        assert not with_gain(large={TUNED: Disturbed(cost)}).is_settled


class Noisy(Script):
    """Each config has a true cost, often 1, which every timing misses by a tenth or so."""

    def __init__(self, context, costs, seed):
        super().__init__(context, costs, rewrites="abc")
        self.pairs = {}
        self._random = random.Random(seed)

    def confirm(self, config):
        pairs = self.pairs.setdefault(self.name(config), [])
        pairs.append(super().confirm(config))
        return pairs[-1]

    def _cost(self, config):
        assert self.seconds < 200, "the search does not end"
        truth = self._costs.setdefault(self.name(config), self._random.choice([0.8, 1, 1, 1, 1.2]))
        cost = truth * self._random.lognormvariate(0, 0.1)
        outcomes = [cost, Disturbed(cost), cost if self.name(config) in self.pairs else WRONG]
        return self._random.choices(outcomes, [0.9, 0.07, 0.03])[0]


def test_under_noise_only_a_gain_in_every_undisturbed_pair_replaces_the_default():
    results = [
        search({}, (CPU, GPU), [LADDER, NO_SPIN], REMEDIES, 10**6, benchmark=Noisy, seed=seed)
        for seed in range(100)
    ]
    changed = [result for result in results if result.winner != "cpu"]
    assert 20 < len(changed) < 100
    for result in changed:
        pairs = result.script.pairs[result.winner]
        assert all(pair.trial.cost < 0.97 and not pair.is_disturbed for pair in pairs)
