"""The finder beside the plain matcher."""

from fnmatch import fnmatchcase
from random import Random

import pytest

from policy_engine.policy.matcher import matches
from policy_engine.review.analysis import domains, finder
from policy_engine.review.analysis.finder import Finder
from tests.support.commands import cli
from tests.unit.review import generated

GLOBS = ("a*", "*x", "a?", "*", "*b*", "a*x", "?", "[ab]*x", "*[!a]", "?b?", "*[]")


@pytest.mark.parametrize("most_branches", [2, 32])
@pytest.mark.parametrize("seed", range(100))
def test_it_finds_what_the_matcher_does(monkeypatch, seed, most_branches):
    monkeypatch.setattr(finder, "_MOST_BRANCHES", most_branches)
    random = Random(seed)
    facts = random.sample(sorted(generated.VALUES), 3)
    conditions = generated.loaded(generated.document(random, facts, GLOBS)).conditions
    found = Finder(conditions)
    for device in generated.devices(facts):
        plain = [position for position, condition in enumerate(conditions) if matches(condition, device)]
        assert list(found.matching(device)) == plain, device


@pytest.mark.parametrize("seed", range(30))
def test_it_fits_globs_as_the_matcher_does(seed):
    random = Random(seed)

    def text(pieces):
        return "".join(random.choices(pieces, k=random.randint(1, 5)))

    tests = [{"glob": text([*"ab-**?[]!", "[ab]", "[!a]"])} for _ in range(40)]
    tests += [{"eq": text("ab-")} for _ in range(10)]
    rules = [{"id": n, "match": {"label.a": test}, "prefer": ["cpu"]} for n, test in enumerate(tests)]
    conditions = generated.loaded({"version": 1, "rules": rules}).conditions
    found = Finder(conditions)
    for device in ({"label.a": text("aabbA-[]!")} for _ in range(100)):
        plain = [position for position, condition in enumerate(conditions) if matches(condition, device)]
        assert list(found.matching(device)) == plain, device


@pytest.mark.parametrize("glob", ["*-m{}-*", "*-m{}-y", "x*-m{}-?"])
def test_a_text_is_tried_only_on_globs_with_a_piece_of_it(monkeypatch, glob):
    tests = [{"glob": glob.format(n)} for n in range(200)] + [f"named{n}" for n in range(200)]
    rules = [{"id": n, "match": {"label.a": test}, "prefer": ["cpu"]} for n, test in enumerate(tests)]
    conditions, tried = generated.loaded({"version": 1, "rules": rules}).conditions, []
    monkeypatch.setattr(domains, "fnmatchcase", lambda *pair: tried.append(pair) or fnmatchcase(*pair))
    list(Finder(conditions).matching({"label.a": "x-m7-y"}))
    assert tried == [("x-m7-y", glob.format(7))]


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
        ("label.site: {{glob: '*-s{0}-*'}}", "label.site: a-s{0}-a"),
        ("any: [{{label.a: a{0}}}, {{label.b: b{0}}}]", "label.b: b{0}"),
        ("any: [{{label.a: a{0}}}, {{cpu.cores: {{lte: {0}}}}}]", "cpu.cores: {0}"),
        ("any: [{{label.a: a{0}, label.c: x}}, {{label.b: b{0}, label.c: y}}]", "label.b: b{0}, label.c: y"),
        ("label.c: x, any: [{{label.a: a{0}}}, {{label.b: b{0}}}]", "label.b: b{0}, label.c: x"),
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
