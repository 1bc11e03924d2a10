from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from policy_engine import FleetError
from policy_engine.fleet import rollout
from policy_engine.fleet.manifest import Canary, Change, Manifest, Release

THEN, NOW = (datetime(2030, 1, day, tzinfo=UTC) for day in (1, 2))
R1, R2, R3 = (Release(f"r{number}", {}) for number in (1, 2, 3))
STABLE = Manifest(9, NOW, R2, earlier=("r1",))
STAGED = replace(STABLE, canary=Canary(R3, 0.1, since=THEN))


def promote(share=None):
    return rollout.promote(STAGED, share, (), (), NOW)


def test_a_promotion_keeps_the_release_to_return_to():
    assert promote() == replace(STABLE, stable=R3, earlier=("r2", "r1"))


def test_widening_starts_the_bake_again():
    assert promote(0.5).canary == Canary(R3, 0.5, since=NOW)


def test_the_same_share_changes_nothing():
    assert promote(0.1) == STAGED


def test_a_canary_is_never_narrowed():
    with pytest.raises(FleetError, match="only widens"):
        promote(0.01)


def test_a_second_rollback_does_not_return_to_what_the_first_took_back():
    with pytest.raises(FleetError, match="no release came before r1"):
        rollout.rollback_target(rollout.roll_back(STABLE, R1))


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        (STAGED, promote(), Change("promote", "r3")),
        (STAGED, promote(0.5), Change("widen", "r3")),
        (STAGED, rollout.roll_back(STAGED, R2), Change("withdraw", "r3")),
        (STABLE, rollout.roll_back(STABLE, R1), Change("rollback", "r2")),
        (STABLE, STABLE, Change("renew")),
    ],
)
def test_two_manifests_show_what_was_done(before, after, change):
    assert rollout.change_between(before, after) == change
