"""The finder beside the plain matcher."""

from random import Random

import pytest

from policy_engine.policy.matcher import matches
from policy_engine.review.analysis import finder
from policy_engine.review.analysis.finder import Finder
from tests.support.commands import cli
from tests.unit.review import generated


@pytest.mark.parametrize("seed", range(60))
def test_it_finds_what_the_matcher_does(seed):
    random = Random(seed)
    facts = random.sample(sorted(generated.VALUES), 3)
    conditions = generated.loaded(generated.document(random, facts, ("a*", "*x", "a?", "*"))).conditions
    found = Finder(conditions)
    for device in generated.devices(facts):
        plain = [position for position, condition in enumerate(conditions) if matches(condition, device)]
        assert list(found.matching(device)) == plain, device


def test_a_value_outside_every_cell_is_still_matched():
    rule = {"id": "r", "match": {"android.api_level": {"lt": 0}}, "prefer": ["cpu"]}
    conditions = generated.loaded({"version": 1, "rules": [rule]}).conditions
    assert list(Finder(conditions).matching({"android.api_level": -1})) == [0]


@pytest.mark.parametrize(
    ("test", "fact"),
    [
        ("label.site: s{0}", "label.site: s{0}"),
        ("cpu.cores: {{lte: {0}}}", "cpu.cores: {0}"),
        ("label.site: {{glob: 's{0}-*'}}", "label.site: s{0}-a"),
    ],
)
def test_each_case_tries_only_the_rule_that_it_gets(write_policy, monkeypatch, test, fact):
    numbers, tried = range(1, 201), []
    monkeypatch.setattr(finder, "matches", lambda *pair: tried.append(pair) or matches(*pair))
    rules = "".join(f"- {{id: r{n}, match: {{{test.format(n)}}}, prefer: [cpu]}}\n" for n in numbers)
    cases = "".join(f"- {{name: c, facts: {{{fact.format(n)}}}, expect: {{rule: r{n}}}}}\n" for n in numbers)
    write_policy(f"version: 1\ncases:\n{cases}", "p.test.yaml")
    assert (
        "200 of 200 cases passed"
        in cli("test", write_policy(f"version: 1\nrules:\n{rules}", "p.yaml")).stdout
    )
    assert sum(condition.span.file.endswith("p.yaml") for condition, _ in tried) == len(numbers)
