import pytest

from policy_engine.runtime.settings import BUFFER_REUSE, DISABLED_PASSES, LEVEL
from policy_engine.tuning.workarounds import _PASSES, AS_WRITTEN, find_workaround
from policy_engine.types.declarations import Settings

NOTHING = Settings()


def broken_by(*passes, below="disable"):
    """Returns the test of a model that is right without all these passes, or at that level."""

    def mends(settings):
        disabled = settings.config.get(DISABLED_PASSES, "").split(";")
        return set(passes) <= set(disabled) or settings.session.get(LEVEL) in (below, "disable")

    return mends


def test_buffer_reuse_is_the_first_thing_turned_off():
    assert find_workaround(lambda _: True, NOTHING).settings == Settings(session={BUFFER_REUSE: False})


def test_whichever_pass_is_at_fault_is_the_only_one_turned_off():
    found = [find_workaround(broken_by(name), NOTHING).settings for name in _PASSES]
    assert found == [Settings(config={DISABLED_PASSES: name}) for name in _PASSES]


def test_the_effect_names_the_pass():
    assert find_workaround(broken_by("Pad_Fusion"), NOTHING).effect == "the optimizer pass Pad_Fusion is off"


def test_a_narrow_pass_is_blamed_before_a_broad_one_that_hides_its_fault():
    def mends(settings):
        return broken_by("ConvBNFusion")(settings) or broken_by("ConstantFolding")(settings)

    assert find_workaround(mends, NOTHING).settings.config == {DISABLED_PASSES: "ConvBNFusion"}


def test_finding_a_pass_takes_a_dozen_sessions_at_most():
    tried, mends = [], broken_by(_PASSES[-1])
    find_workaround(lambda settings: tried.append(settings) or mends(settings), NOTHING)
    assert len(tried) <= 12


@pytest.mark.parametrize("passes", [("UnknownFusion",), ("Pad_Fusion", "AttentionFusion")])
@pytest.mark.parametrize("level", ["extended", "basic", "disable"])
def test_the_highest_level_that_works_serves_where_no_single_pass_is_at_fault(passes, level):
    assert find_workaround(broken_by(*passes, below=level), NOTHING).settings.session == {LEVEL: level}


def test_the_model_runs_as_written_where_nothing_less_mends_it():
    assert find_workaround(lambda settings: settings == AS_WRITTEN, NOTHING).settings == AS_WRITTEN


def test_there_is_no_workaround_where_nothing_mends_the_model():
    assert find_workaround(lambda _: False, NOTHING) is None


def test_the_applications_own_list_of_passes_is_left_alone():
    fixed = Settings(config={DISABLED_PASSES: "GeluFusionL1"})
    assert find_workaround(broken_by("Pad_Fusion"), fixed).settings == Settings(session={LEVEL: "disable"})


def test_the_applications_own_level_is_left_alone():
    assert find_workaround(broken_by("UnknownFusion"), Settings(session={LEVEL: "all"})) is None
