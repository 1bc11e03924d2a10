import copy
from random import Random

import pytest

from policy_engine.policy.matcher import matches
from policy_engine.policy.planner import make_plan
from policy_engine.review.diff import count_hosts, describe_differences, diff, treatment
from policy_engine.review.hosts import Host
from policy_engine.review.lint.proofs import prove
from tests.unit.policy.support import VOCABULARY
from tests.unit.review.generated import VALUES, devices, document, loaded

ODD_GLOBS = ("*b", "a?", "*x*", "[ab]*", "a*x", "a*", "?")


def plans(policy, facts):
    return [make_plan(policy, device, VOCABULARY) for device in devices(facts)]


def check_lint(seed, globs=None):
    random = Random(seed)
    facts = ["soc.model", "model.quantized"] if globs else random.sample(sorted(VALUES), 2)
    policy = loaded(document(random, facts, *filter(None, [globs])))
    findings, every_plan = list(prove(policy, VOCABULARY)), plans(policy, facts)
    for rule in policy.rules:
        codes = {finding.code for finding in findings if finding.span == rule.span}
        own = [plan for plan in every_plan if plan.rule == rule.id]
        if not globs:
            assert bool(codes & {"hidden-rule", "never-matches"}) == (not own)
            assert ("no-candidate" in codes) == (bool(own) and not any(plan.candidates for plan in own))
            assert ("never-matches" in codes) != any(matches(rule.match, device) for device in devices(facts))
        assert not (own and codes & {"hidden-rule", "never-matches"})
        if any(not plan.candidates and all(e.status == "denied" for e in plan.excluded) for plan in own):
            assert codes & {"no-candidate", "sometimes-no-candidate", "undecided"}
    codes = {finding.code for finding in findings}
    if not globs:
        assert "undecided" not in codes
        assert ("uncovered-devices" in codes) == any(plan.rule is None for plan in every_plan)
    for finding in (finding for finding in findings if finding.example is not None):
        plan = make_plan(policy, finding.example, VOCABULARY)
        if finding.code == "uncovered-devices":
            assert plan.rule is None
        elif finding.code == "flag-below-api-level":
            assert finding.example["android.api_level"] < 29
            assert "npu" in [candidate.name for candidate in plan.candidates]
        else:
            assert f"rule {plan.rule} " in finding.message
            assert not plan.candidates


def check_diff(seed):
    random = Random(seed)
    facts = random.sample(sorted(VALUES), 2)
    one, spare = document(random, facts), document(random, facts)
    other = copy.deepcopy(one)
    match random.randrange(4):
        case 0:
            random.shuffle(other["rules"])
        case 1:
            other["deny"] = spare["deny"]
        case 2:
            key = random.choice(["match", "prefer"])
            random.choice(other["rules"])[key] = spare["rules"][0][key]
        case 3:
            other = spare
    old, new = loaded(one), loaded(other)
    changes, undecided = diff(old, new, VOCABULARY)
    assert not undecided
    for change in changes.values():
        assert (
            len({repr(treatment(make_plan(policy, change.example, VOCABULARY))) for policy in (old, new)})
            == 2
        )
        assert describe_differences(change.old, change.new)
    proven = set(changes)
    census = count_hosts(old, new, VOCABULARY, map(Host, devices(facts)), changes)
    pairs = zip(plans(old, facts), plans(new, facts), strict=True)
    assert census.changed == sum(treatment(before) != treatment(after) for before, after in pairs)
    assert {cause for cause, change in changes.items() if change.hosts} == proven


@pytest.mark.parametrize("batch", range(4))
def test_lint_finds_exactly_what_is_true(batch):
    for seed in range(batch * 60, batch * 60 + 60):
        check_lint(seed)


def test_lint_claims_nothing_false_about_odd_globs():
    for seed in range(100):
        check_lint(seed, ODD_GLOBS)


@pytest.mark.parametrize("batch", range(4))
def test_diff_finds_exactly_the_changes(batch):
    for seed in range(batch * 30, batch * 30 + 30):
        check_diff(seed)
