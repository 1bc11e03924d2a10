import pytest

from policy_engine.errors import PolicyError
from policy_engine.policy.parser.loader import read_policy
from policy_engine.types.plan import Accuracy, Measure, Require
from tests.unit.policy.support import (
    ROOT,
    VOCABULARY,
    codes,
    load,
    problems,
    reading,
    with_candidate,
    with_rule,
)

DENY = "version: 1\ndeny: [{id: bug, providers: [cuda], reason: crashes}]"


def part(name, *includes):
    return f"version: 1\ninclude: [{', '.join(includes)}]\nrules: [{{id: {name}, prefer: [cpu]}}]"


def test_an_error_points_at_the_word():
    with pytest.raises(PolicyError) as caught:
        load(with_rule("match: {soc.vendr: x}"))
    assert caught.value.span == (ROOT, 5, 13, 9, "    match: {soc.vendr: x}")


def test_an_error_suggests_the_nearest_word():
    with pytest.raises(PolicyError) as caught:
        load(with_rule("match: {soc.vendr: x}"))
    assert caught.value.help == "did you mean 'soc.vendor'?"


FLAWED = """version: 1
rules:
  - {id: a, match: {soc.vendr: x}, prefer: [cdua]}
  - {id: b, mach: {soc.vendor: x}, prefer: [cpu]}
  - {id: c, prefr: [cpu], match: {}, measure: {timeout: 5}}
"""


def test_one_pass_finds_every_problem():
    assert codes(FLAWED) == [
        "unknown-fact",
        "unknown-candidate",
        "unknown-key",
        "unknown-key",
        "missing-unit",
    ]


def test_a_match_that_could_not_be_read_is_marked_as_damaged():
    policy, _ = read_policy(ROOT, VOCABULARY, reading(FLAWED))
    assert [rule.damaged for rule in policy.rules] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("version: 2\nnovelty: 1", "newer-version"),
        ("version: 1\ninclude: [/policies/a.yaml]", "bad-include"),
        ("version: 1\ninclude: [gone.yaml]\nrules: [{id: a, prefer: [theirs]}]", "unreadable-include"),
        ("version: 1\nwaive: [nothing]", "unknown-waiver"),
        ("version: 1\ncandidates: {cuda: {provider: cuda}}", "reserved-name"),
        (with_rule("match: {ort.providers: cuda}"), "wrong-operator"),
        (with_rule("match: {memory.limit: {lt: 4}}"), "missing-unit"),
        (with_rule("require: {min_coverage: 101%}"), "out-of-range"),
        (with_rule("measure: {timeout: 0s}"), "out-of-range"),
        (with_rule("require: {min_speedup: .nan}"), "wrong-type"),
        (with_candidate("provider: CUDAExecutionProvider"), "unknown-provider"),
        (with_candidate("provider: nnapi, flags: [FP16]"), "unknown-flag"),
        (with_candidate("provider: cuda, options: {tf32: true}"), "unknown-option"),
        (with_candidate("provider: cuda, options: {stream: 1}"), "pointer-option"),
        (with_candidate("provider: cuda, config: {ep.cuda.stream: 1}"), "pointer-option"),
        (with_candidate("provider: cuda, then: [c]"), "then-cycle"),
        (with_candidate("provider: cuda, then: [cuda]"), "repeated-provider"),
        (with_candidate("provider: cpu, then: [cuda]"), "then-after-cpu"),
    ],
)
def test_each_mistake_is_one_problem(text, code):
    assert codes(text) == [code]


def test_options_are_read_by_their_declared_type():
    written = (
        "CUDNN_conv_algo_search: heuristic, gpu_mem_limit: 2gib, use_tf32: off, loadconfig: {A: [1, '2']}"
    )
    assert load(with_candidate(f"provider: cuda, options: {{{written}}}")).candidates[
        "c"
    ].candidate.options == {
        "cudnn_conv_algo_search": "HEURISTIC",
        "gpu_mem_limit": 2**31,
        "use_tf32": False,
        "loadConfig": '{"A": [1, "2"]}',
    }


def test_an_unknown_config_key_loads_with_a_warning():
    text = with_candidate("provider: cpu, config: {session.disable_prepaking: true}")
    assert load(text).candidates["c"].candidate.config == {"session.disable_prepaking": "1"}
    assert [(p.severity, p.help) for p in problems(text)] == [
        ("warning", "did you mean 'session.disable_prepacking'?")
    ]


def test_a_chain_is_a_flat_list_without_the_cpu():
    text = with_candidate("provider: tensorrt, then: [d, cpu]") + "  d: {provider: cuda, then: [xnnpack]}"
    assert [(c.name, c.then) for c in load(text).candidates["c"].candidate.then] == [
        ("d", ()),
        ("xnnpack", ()),
    ]


DEFAULTS = "defaults: {measure: false, require: {accuracy: {rtol: 0.5}, max_memory: 1MB}}"


def test_defaults_merge_key_by_key():
    [rule] = load(with_rule("require: {accuracy: {atol: 1e-2}}") + DEFAULTS).rules
    assert not rule.measure.enabled
    assert rule.require == Require(Accuracy(atol=0.01, rtol=0.5), max_memory=10**6)


def test_defaults_stay_in_their_file():
    [included] = load(f"version: 1\ninclude: [a.yaml]\n{DEFAULTS}", a=part("a")).rules
    assert (included.measure, included.require) == (Measure(), Require())


def test_a_diamond_loads_once_with_the_includer_first():
    policy = load(
        part("root", "a.yaml", "b.yaml"), a=part("a", "c.yaml"), b=part("b", "./c.yaml"), c=part("c")
    )
    assert [rule.id for rule in policy.rules] == ["root", "a", "c", "b"]
    assert policy.sources == (
        (ROOT, "a.yaml"),
        ("/policies/a.yaml", "c.yaml"),
        (ROOT, "b.yaml"),
        (ROOT, "builtin:known-issues"),
    )


def test_a_cycle_shows_its_chain():
    with pytest.raises(PolicyError, match=f"{ROOT} -> /policies/a.yaml -> {ROOT}"):
        load(part("root", "a.yaml"), a=part("a", "root.yaml"))


def test_names_are_unique_across_files():
    assert codes(part("same", "a.yaml"), a=part("Same")) == ["duplicate-id"]
    text = with_candidate("provider: cpu")
    assert codes(text + "include: a.yaml", a=text) == ["duplicate-candidate"]


def test_known_issues_apply_until_waived():
    assert [deny.id for deny in load("version: 1", known_issues=DENY).denies] == ["bug"]
    assert load("version: 1\nwaive: [bug]", known_issues=DENY).denies == ()


def test_a_file_may_waive_what_it_includes():
    assert load("version: 1\ninclude: [a.yaml]\nwaive: [bug]", a=DENY).denies == ()


def test_a_file_cannot_waive_a_deny_of_its_includer():
    assert codes(DENY + "\ninclude: [a.yaml]", a="version: 1\nwaive: [bug]") == ["unknown-waiver"]


def test_a_known_issue_about_a_missing_plugin_breaks_no_policy():
    issue = "version: 1\ndeny: [{id: bug, match: {tpu.model: x}, providers: [tpu]}]"
    assert load("version: 1", known_issues=issue).denies[0].damaged
