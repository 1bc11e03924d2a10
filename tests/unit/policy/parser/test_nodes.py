import random

import pytest

from policy_engine.types.plan import Measure
from tests.unit.policy.support import EXAMPLE, codes, load, plan, problems, with_rule

PHONE = {"soc.vendor": "Qualcomm", "soc.model": "sm8650", "android.api_level": 34}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_change_neither_the_result_nor_the_places(encoding, newline):
    assert load(EXAMPLE.replace("\n", newline).encode(encoding)) == load(EXAMPLE)


@pytest.mark.parametrize("facts", [PHONE, {"android.api_level": 21}, {"label.pool": "gpu"}])
def test_letter_case_changes_only_the_id(facts):
    assert plan(EXAMPLE.swapcase(), facts)._replace(rule="") == plan(EXAMPLE, facts)._replace(rule="")


def test_merged_keys_follow_the_precedence_of_yaml():
    policy = load("""
version: 1
rules:
  - {id: a, prefer: [cpu], measure: &a {effort: rapid, timeout: 1s}}
  - {id: b, prefer: [cpu], measure: &b {effort: exhaustive, budget: 9s}}
  - {id: c, prefer: [cpu], measure: {Timeout: 2s, <<: [*a, *b]}}
""")
    assert policy.rules[2].measure == Measure(effort="rapid", timeout=2, budget=9)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
DEEP_BY_ALIAS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))
BROKEN = {
    "empty-file": "# nothing\n",
    "not-text": b"\x08\x07\xff\xfe",
    "yaml-syntax": "version: [1\n",
    "several-documents": "version: 1\n---\nversion: 1\n",
    "duplicate-key": "version: 1\nVersion: 1\n",
    "tab-indentation": "version: 1\nrules:\n\t- id: a\n",
    "unknown-alias": "version: &a [*a]\n",
    "yaml-tag": "version: !custom 1\n",
    "alias-bomb": BOMB,
}


@pytest.mark.parametrize("code", BROKEN)
def test_broken_yaml_is_named(code):
    assert codes(BROKEN[code]) == [code]


def test_depth_is_limited_also_through_aliases():
    assert codes("[" * 100_000) == codes(DEEP_BY_ALIAS) == ["too-deep"]


@pytest.mark.parametrize("layout", ["match: {android.api_level: %s}", "match:\n      android.api_level: %s"])
@pytest.mark.parametrize(
    ("written", "fix"),
    [
        (">=29", "{gte: 29}"),
        ('">= 29"', "{gte: 29}"),
        (">5", "{gt: 5}"),
        (">29", "{gt: 29}"),
        ("<29", "{lt: 29}"),
    ],
)
def test_inline_comparison_gets_the_operator(layout, written, fix):
    [problem] = problems(with_rule(layout % written))
    assert (problem.code, problem.help) == ("inline-comparison", f"write {fix}")


def test_mutated_policies_give_only_problems_with_places():
    chance = random.Random(1)
    pieces = [*"{}[]:,-&*!>|#'\"\t\n ", "", "<<: ", "null", "&a ", "*a", "\u2028", "\\ud800", "1e999"]
    for _ in range(1000):
        text = EXAMPLE
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.randint(0, 8) :]
        assert all(problem.span.line >= 1 and problem.message for problem in problems(text))
