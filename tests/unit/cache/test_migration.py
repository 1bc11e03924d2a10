"""Records that the released commits wrote. tests/fixtures/write_records.py has their models."""

import pytest

from policy_engine.cache import published
from policy_engine.cache.records import Rank, read_record
from policy_engine.cache.store import Stored, read_file
from policy_engine.types.declarations import Settings
from tests.support.releases import COMMITS, FIXTURES, SECOND

EVERY = [(commit, name) for commit in COMMITS for name in ("default", "tuned", "guessed", "compiled")]
EVERY += [(SECOND, "rewritten"), (SECOND, "corrected")]
AMPLIFIES = "The model amplifies rounding, so a candidate may match its optimized or its unoptimized answers."


def stored(commit, name):
    return read_file(str(FIXTURES / commit / "records" / f"{name}.json"))


def opened(content):
    return read_record(Stored("", "", content))


def with_winner(content, **changes):
    winner, *others = content["trials"]
    return content | {"trials": [winner | changes, *others]}


@pytest.mark.parametrize(("commit", "name"), EVERY)
class TestEveryRecord:
    @pytest.fixture
    def old(self, commit, name):
        return stored(commit, name)

    def test_it_keeps_every_field_of_every_trial(self, old):
        for before, after in zip(old["trials"], opened(old).trials, strict=True):
            assert before == {field: after.to_dict()[field] for field in before}

    def test_it_keeps_every_note(self, old):
        record = opened(old)
        assert [*record.notes, *filter(None, [record.guess])] == old["notes"]

    def test_it_keeps_every_warning(self, old):
        record = opened(old)
        assert [*record.workaround_reasons, *record.warnings] == old.get("warnings", [])

    def test_it_keeps_every_artifact(self, old):
        artifacts = [old[kind] for kind in ("transformed", "compiled") if old.get(kind)]
        assert [artifact._asdict() for artifact in opened(old).artifacts] == artifacts

    @pytest.mark.parametrize("field", ["key", "model", "created", "setbacks", "pinned"])
    def test_it_keeps_the_fields_that_did_not_change(self, old, field):
        assert getattr(opened(old), field) == old[field]

    def test_it_has_no_path(self, old):
        assert opened(old).path is None

    def test_it_is_the_same_after_being_stored_again(self, old):
        assert opened(opened(old).to_dict()) == opened(old)


@pytest.mark.parametrize("commit", COMMITS)
def test_a_default_winner_needs_no_confirming(commit):
    assert opened(stored(commit, "default")).confirmed


@pytest.mark.parametrize(
    ("commit", "name"), [*((commit, "tuned") for commit in COMMITS), (SECOND, "rewritten")]
)
def test_a_tuned_winner_is_marked_as_never_confirmed(commit, name):
    assert not opened(stored(commit, name)).confirmed


def test_a_gain_of_a_cpu_candidate_that_the_policy_names_is_marked_as_never_confirmed():
    old = with_winner(stored(SECOND, "default"), candidate="single", cost=0.54, speedup=1.85)
    assert not opened(old).confirmed


@pytest.mark.parametrize("commit", COMMITS)
@pytest.mark.parametrize(("name", "rank"), [("default", Rank.REAL), ("guessed", Rank.GUESSED)])
def test_the_rank_follows_from_the_old_flags(commit, name, rank):
    assert opened(stored(commit, name)).rank == rank


@pytest.mark.parametrize("commit", COMMITS)
def test_the_note_on_guessed_sizes_becomes_the_guess(commit):
    assert "x=[1, 3, 224, 224]" in opened(stored(commit, "guessed")).guess


@pytest.mark.parametrize("commit", COMMITS)
def test_a_compiled_model_is_still_the_winners(commit):
    assert opened(stored(commit, "compiled")).compiled.candidate == "cpu"


def test_a_rewritten_model_is_still_the_winners():
    assert opened(stored(SECOND, "rewritten")).transformed.candidate == "cpu"


def test_a_correction_becomes_the_workaround():
    workaround = Settings(session={"graph_optimization_level": "disable"})
    assert opened(stored(SECOND, "corrected")).workaround == workaround


def test_the_warning_of_a_correction_becomes_the_workarounds_reason():
    (reason,) = opened(stored(SECOND, "corrected")).workaround_reasons
    assert "optimizer changes this model's answers" in reason


def test_the_warning_of_nan_is_no_reason_for_a_workaround():
    (warning,) = opened(stored(SECOND, "default")).warnings
    assert "NaN" in warning


def test_a_rewritten_winner_has_the_first_version_of_its_rewrite():
    record = opened(stored(SECOND, "rewritten"))
    assert {name: record.transforms[name] for name in record.winner.transforms} == {"conv-2d": "1"}


def test_a_record_from_before_rewrites_has_tried_none():
    assert "conv-2d" not in opened(stored(COMMITS[0], "tuned")).transforms


def test_a_plugins_transform_moves_from_the_key_to_the_versions():
    old = stored(SECOND, "default")
    record = opened(old | {"key": old["key"] | {"version of transform mine": "2.0"}})
    assert record.key == old["key"] and record.transforms["mine"] == "1/2.0"


def test_the_rewrites_of_a_model_that_amplifies_rounding_are_outdated():
    assert opened(stored(SECOND, "rewritten") | {"notes": [AMPLIFIES]}).transforms["conv-2d"] != "1"


@pytest.fixture
def with_moved_answers():
    old = stored(SECOND, "compiled") | {"notes": [AMPLIFIES]}
    settings = {"config": {"session.disable_quant_qdq": "1"}}
    return opened(with_winner(old, variant="session.disable_quant_qdq=1", settings=settings))


def test_a_setting_that_moved_the_answers_is_dropped(with_moved_answers):
    assert with_moved_answers.winner.settings == {}


def test_a_model_compiled_with_a_setting_that_moved_the_answers_is_dropped(with_moved_answers):
    assert with_moved_answers.compiled is None


def test_a_published_record_opens_as_the_cached_one_does():
    data = (FIXTURES / SECOND / "records" / published.FILE).read_bytes()
    cached = opened(stored(SECOND, "tuned"))
    assert list(published.read(data, cached.key)) == [cached]


@pytest.mark.parametrize("commit", COMMITS)
def test_the_times_of_several_samples_become_those_of_one_run(commit):
    old = stored(commit, "default")
    timed = {"by_shape": [{"shapes": {}, "latency_ms": ms, "weight": 1.0} for ms in (1, 2, 6)]}
    old = with_winner(old, latency_ms=9, quantiles_ms=[6, 12], **(timed if commit == SECOND else {}))
    winner = opened(old | {"key": old["key"] | {"input shapes": [{}] * 3}}).winner
    assert (winner.latency_ms, winner.quantiles_ms) == (3, [2, 4])
    assert [sample["weight"] for sample in winner.by_shape] in ([], [1 / 3] * 3)
