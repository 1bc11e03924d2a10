import pytest
from msgspec.structs import replace

from policy_engine.fleet.survey import class_of, in_this_store
from tests.support.fleet_simulation import MANIFEST, report


@pytest.mark.parametrize(
    ("facts", "name"),
    [
        ({"soc.model": "rk3588", "cpu.model": "a76"}, "rk3588"),
        ({"cpu.model": "xeon", "gpu.model": "t4"}, "xeon + t4"),
        ({}, "unknown"),
    ],
)
def test_a_class_is_named_for_its_chips(facts, name):
    assert class_of(facts, by=()) == name


@pytest.mark.parametrize(("epoch", "release"), [(5, "an earlier r2"), (6, "r2"), (0, "r2")])
def test_a_host_that_still_follows_the_lost_store_says_nothing_about_the_new_canary(epoch, release):
    assert in_this_store(report("", "r2", (), epoch=epoch), replace(MANIFEST, epoch=6)).release == release
