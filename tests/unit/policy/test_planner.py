from dataclasses import replace

import pytest

from policy_engine.errors import PolicyError
from policy_engine.policy.planner import forced_plan, make_plan
from policy_engine.types.plan import Accuracy, Candidate, Measure, Require
from tests.unit.policy.support import EXAMPLE, VOCABULARY, load, plan, with_rule


def names(made):
    return [candidate.name for candidate in made.candidates]


def excluded(made):
    return [(entry.candidate, entry.status) for entry in made.excluded]


def test_the_first_matching_rule_gives_the_plan():
    made = plan(EXAMPLE, {"soc.vendor": "qualcomm", "soc.model": "SM8650", "android.api_level": 34})
    assert (made.rule, names(made)) == ("flagships", ["npu", "xnnpack", "cpu"])
    flags = ("USE_FP16", "CPU_DISABLED")
    assert made.candidates[0] == Candidate("npu", "nnapi", flags=flags, accuracy=Accuracy(min_cosine=0.999))
    assert made.measure == Measure(tolerance=0.2)
    assert made.require == Require(min_coverage=0.75, max_partitions=2, max_p95=0.04)


def test_auto_reports_only_the_denied_as_excluded():
    facts = {
        "ort.providers": frozenset({"cpu", "cuda", "xnnpack"}),
        "gpu.vendor": "nvidia",
        "nvidia.driver": "550",
    }
    made = plan(EXAMPLE, facts)
    assert (names(made), excluded(made)) == (["cpu", "xnnpack"], [("cuda", "denied")])


def test_auto_skips_providers_of_named_candidates():
    made = plan(EXAMPLE.replace("[cpu, auto]", "[auto, lean, gpu]"), {})
    assert names(made) == ["cuda", "nnapi", "xnnpack", "lean", "gpu"]


def test_a_missing_device_counts_only_on_a_whole_machine():
    pool = {"label.pool": "gpu"}
    assert names(plan(EXAMPLE, pool)) == ["gpu", "cuda"]
    assert names(plan(EXAMPLE, pool | {"gpu.vendor": "amd"})) == []
    whole = plan(EXAMPLE, pool | {"ort.providers": frozenset({"cuda"})})
    assert whole.excluded[1].reason == "cuda needs an NVIDIA GPU (gpu.vendor is missing)"


@pytest.mark.parametrize(
    ("requires", "facts"),
    [
        ({"tpu.count": 1}, {"ort.providers": frozenset({"cuda"})}),
        ({"not": {"gpu.vendor": {"exists": False}}}, {}),
    ],
)
def test_a_requirement_that_cannot_be_judged_is_met(requires, facts):
    providers = {**VOCABULARY.providers, "cuda": replace(VOCABULARY.providers["cuda"], requires=requires)}
    assert "cuda" in names(make_plan(load(EXAMPLE), facts, VOCABULARY._replace(providers=providers)))


def test_a_chain_needs_all_its_providers():
    made = plan(
        EXAMPLE, {"label.pool": "gpu", "gpu.vendor": "nvidia", "ort.providers": frozenset({"tensorrt"})}
    )
    assert made.excluded[0].reason == "then cuda: cuda is not installed: install onnxruntime-gpu"


def test_without_a_matching_rule_the_cpu_is_the_answer_unless_denied_by_name():
    text = with_rule("match: {label.a: b}") + "deny: [{id: d, providers: %s, reason: too slow}]"
    spared, denied = plan(text % "all", {}), plan(text % "[cpu]", {})
    assert (spared.rule, names(spared), spared.cpu_denied, spared.measure.enabled) == (
        None,
        ["cpu"],
        None,
        False,
    )
    assert (names(denied), denied.cpu_denied) == ([], "too slow (deny d)")


def test_forcing_skips_the_rules():
    assert names(forced_plan(load(EXAMPLE), "GPU", {}, VOCABULARY)) == ["gpu"]


def test_forcing_obeys_a_deny():
    forced = forced_plan(load(EXAMPLE), "gpu", {"nvidia.driver": "550"}, VOCABULARY)
    assert excluded(forced) == [("gpu", "denied")]


def test_forcing_an_unknown_name_suggests_another():
    with pytest.raises(PolicyError, match="did you mean 'lean'"):
        forced_plan(load(EXAMPLE), "laen", {}, VOCABULARY)
