from dataclasses import asdict

import pytest

from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.crashes import CPU_ARTIFACTS
from policy_engine.cache.records import Rank, Record
from policy_engine.errors import NoCandidateError
from policy_engine.resolver.request import Request
from policy_engine.resolver.select import select
from policy_engine.types.declarations import Settings
from policy_engine.types.plan import BASELINE, Candidate
from policy_engine.types.trial import Status
from tests.support.contexts import make_context, make_trial

THREADS = "intra_op_num_threads"
GPU = Candidate("cuda", "cuda")
CONTEXT = make_context(BASELINE, transforms={"fuse": "1"})
COMPILED = Artifact("compiled", "cpu", {}, {})
TRANSFORMED = Artifact("transformed", "cpu", {}, {})


def threads(count):
    return asdict(Settings(session={THREADS: count}))


def record(*trials, **fields):
    return Record(CONTEXT.key, "m", 0, trials, Rank.REAL, **fields)


TUNED = record(make_trial("cpu", 0.8, "chosen", settings=threads(2)), compiled=COMPILED)
REWRITTEN = record(
    make_trial(
        "cpu", 0.5, "chosen", settings=threads(1), transforms=["fuse"], unrewritten=TUNED.winner.summary()
    ),
    transforms={"fuse": "1"},
    transformed=TRANSFORMED,
    compiled=COMPILED,
)
ON_GPU = record(make_trial("cuda", 0.2, "chosen"), make_trial("cpu", 1.0, "slower"))


def selected(record, context=CONTEXT, failures=(), crashes=()):
    return select(Request("m.onnx"), context, record, dict(failures), dict(crashes))


def threads_of(spec):
    return spec.candidate.session[THREADS]


def with_plan(context, **changes):
    return context._replace(plan=context.plan._replace(**changes))


def test_the_winner_runs_with_the_settings_that_were_measured():
    assert threads_of(selected(TUNED).spec) == 2


def test_a_rewritten_winner_runs_its_stored_model():
    assert selected(REWRITTEN).transformed == TRANSFORMED


def test_the_original_file_has_the_settings_that_were_best_for_it():
    assert threads_of(selected(REWRITTEN).original_spec) == 2


class TestRejected:
    def test_a_rejected_setting_gives_way_to_the_default(self):
        assert threads_of(selected(TUNED._replace(rejected=0)).spec) == CONTEXT.threads

    def test_no_stored_model_serves(self):
        selection = selected(REWRITTEN._replace(rejected=0))
        assert selection.transformed is None and selection.compiled is None

    def test_a_rejected_candidate_gives_way_to_the_baseline(self):
        assert selected(ON_GPU._replace(rejected=0), make_context(GPU, BASELINE)).winner.candidate == "cpu"

    def test_no_gain_is_shown(self):
        assert selected(TUNED._replace(rejected=0)).winner.speedup == 1

    def test_the_decision_is_provisional(self):
        assert selected(TUNED._replace(rejected=0)).is_provisional

    def test_the_choice_stands_where_the_cpu_is_denied(self):
        context = with_plan(make_context(GPU), cpu_denied="too slow")
        assert selected(record(ON_GPU.winner, rejected=0), context).winner.candidate == "cuda"

    def test_the_workaround_stays(self):
        rejected = TUNED._replace(rejected=0, workaround=Settings(session={"enable_mem_reuse": False}))
        assert selected(rejected).spec.candidate.session["enable_mem_reuse"] is False


@pytest.mark.parametrize("versions", [{"fuse": "2"}, {}], ids=["repaired", "removed"])
class TestOutdatedRewrite:
    def test_no_model_that_it_made_serves(self, versions):
        selection = selected(REWRITTEN, CONTEXT._replace(transforms=versions))
        assert selection.transformed is None and selection.compiled is None

    def test_the_best_way_to_run_the_original_serves(self, versions):
        assert threads_of(selected(REWRITTEN, CONTEXT._replace(transforms=versions)).spec) == 2

    def test_a_winner_that_did_not_use_it_keeps_its_compiled_model(self, versions):
        held = TUNED._replace(transforms={"fuse": "1"})
        assert selected(held, CONTEXT._replace(transforms=versions)).compiled == COMPILED


def test_a_new_rewrite_leaves_the_old_choice_serving():
    context = CONTEXT._replace(transforms={"fuse": "1", "new": "1"})
    assert selected(REWRITTEN, context).transformed == TRANSFORMED


def test_a_random_model_is_not_served_from_a_compiled_graph():
    assert selected(TUNED, make_context(ops=["RandomNormalLike"])).compiled is None


def test_a_random_model_keeps_its_tuned_settings():
    assert threads_of(selected(TUNED, make_context(ops=["RandomNormalLike"])).spec) == 2


def test_a_random_model_keeps_a_providers_own_cache():
    context = make_context(Candidate("coreml", "coreml"), ops=["RandomNormalLike"])
    compiled = COMPILED._replace(candidate="coreml")
    assert (
        selected(record(make_trial("coreml", 0.5, "chosen"), compiled=compiled), context).compiled == compiled
    )


def test_no_stored_model_serves_after_one_crashed_a_start():
    assert selected(REWRITTEN, crashes={CPU_ARTIFACTS: 1}).transformed is None


def test_a_winner_that_does_not_open_gives_way_with_a_warning():
    selection = selected(ON_GPU, make_context(GPU, BASELINE), {"cuda": (Status.FAILED, "no driver")})
    assert selection.warnings == ("m runs on cpu instead: cuda is failed (no driver)",)


def test_the_cpu_is_the_fallback_where_nothing_passed():
    assert selected(record(make_trial("cuda", None, "failed")), make_context(GPU)).source == "fallback"


@pytest.mark.parametrize("terms", [{"on_failure": "error"}, {"cpu_denied": "too slow"}])
def test_nothing_passing_is_an_error_where_the_policy_allows_no_fallback(terms):
    with pytest.raises(NoCandidateError, match="no candidate can run m"):
        selected(record(make_trial("cuda", None, "failed")), with_plan(make_context(GPU), **terms))


def test_one_death_is_no_reason_to_refuse_to_start():
    context = with_plan(make_context(GPU), on_failure="error")
    assert selected(record(ON_GPU.winner), context, crashes={"cuda": 1}).winner.candidate == "cuda"
