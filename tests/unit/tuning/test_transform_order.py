from collections import Counter

from policy_engine.tuning.transform_order import apply_in_order
from policy_engine.types.declarations import Rewrite, Transform

UNUSED = {"applies": None, "apply": None}
TRANSFORMS = [
    Rewrite(name="first", **UNUSED),
    Transform(name="plugin", exact=True, **UNUSED),
    Rewrite(name="second", **UNUSED),
    Transform(name="lossy", exact=False, **UNUSED),
]


def run(**times_it_matches):
    calls = []

    def apply(transform):
        calls.append(transform.name)
        return Counter(calls)[transform.name] <= times_it_matches.get(transform.name, 0)

    return apply_in_order(TRANSFORMS, apply), calls


def test_passes_repeat_until_none_matches_and_the_others_follow_once():
    changed, calls = run(second=2, lossy=9)
    assert calls == [*["first", "second"] * 3, "plugin", "lossy"]
    assert changed == ["second", "lossy"]


def test_a_pass_that_always_matches_is_stopped():
    assert run(first=999)[1].count("first") == 8
