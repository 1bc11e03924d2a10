"""Help for a wrong name leads to what was meant, or to a list, and never to its opposite."""

import pytest

from policy_engine.policy.parser.loader import read_policy
from policy_engine.policy.problems import nearest
from policy_engine.registry.plugins import load_registry


def helps(write_policy, text):
    problems = read_policy(str(write_policy(f"version: 1\n{text}\n")), load_registry().vocabulary)[1]
    return [problem.help for problem in problems]


@pytest.mark.parametrize(
    ("word", "name"),
    [
        ("max_coverage", "min_coverage"),
        ("minimum_latency", "max_latency"),
        ("npu", "cpu"),
        ("gpu.cores", "cpu.cores"),
        ("gte", "lte"),
        ("exclude", "include"),
        ("disable_mem_pattern", "enable_mem_pattern"),
        ("session.prepacking", "session.disable_prepacking"),
        ("not_match", "match"),
        ("nofallback", "fallback"),
        ("nonfallback", "fallback"),
        ("fallback_off", "fallback"),
        ("dont_fallback", "fallback"),
        ("mismatch", "match"),
        ("unmatch", "match"),
        ("signed", "unsigned"),
        ("isnt", "in"),
        ("doesn't_contain", "contains"),
        ("bf16", "fp16"),
        ("uint8", "int8"),
        ("x86", "x86_64"),
        ("use_fp32", "use_fp16"),
        ("max_p99", "max_p95"),
        ("session.inter_op_thread_affinities", "session.intra_op_thread_affinities"),
    ],
)
def test_a_name_of_another_meaning_is_not_suggested(word, name):
    assert nearest(word, [name]) is None


@pytest.mark.parametrize(
    ("word", "name"),
    [
        ("minimum_coverage", "min_coverage"),
        ("mx_latency", "max_latency"),
        ("cup.cores", "cpu.cores"),
        ("session.disabel_prepacking", "session.disable_prepacking"),
        ("fp_16", "fp16"),
        ("nomral", "normal"),
        ("falback", "fallback"),
    ],
)
def test_a_misspelling_is_repaired(word, name):
    assert nearest(word, [name]) == name


@pytest.mark.parametrize("word", ["npu", "gpu", "tpu", "cpus", "al", "auto"])
def test_a_deny_is_never_led_to_the_cpu(write_policy, word):
    (help,) = helps(write_policy, f"deny: [{{id: d, providers: [{word}]}}]")
    assert "cpu" not in help


def test_a_deny_of_an_included_candidate_is_led_to_its_provider(write_policy):
    assert helps(write_policy, "include: builtin:android\ndeny: [{id: d, providers: [npu]}]") == [
        "use 'nnapi'"
    ]


def test_a_deny_of_a_cpu_candidate_is_led_to_a_rule(write_policy):
    text = "candidates: {lean: {provider: cpu}}\ndeny: [{id: d, providers: [lean]}]"
    assert helps(write_policy, text) == ["write a rule that does not prefer it"]


@pytest.mark.parametrize(
    ("word", "providers"),
    [("NPU", "coreml, nnapi, openvino, qnn"), ("nvidia", "cuda, tensorrt, tensorrt-rtx")],
)
def test_hardware_is_led_to_its_providers(write_policy, word, providers):
    (help,) = helps(write_policy, f"rules: [{{id: a, prefer: [{word}]}}]")
    assert help.endswith(f": {providers}")


@pytest.mark.parametrize(
    ("entry", "repair"),
    [
        *(
            (f"match: {{cpu.arch: {{{word}: arm}}}}", "`not`")
            for word in ("ne", "neq", "'!='", "not", "not_in", "isnt", "unequal")
        ),
        ("match: {ort.providers: {doesnt_contain: cuda}}", "`not`"),
        ("match: {cpu.cores: {under: 4}}", "use 'lt'"),
        ("match: {ort.providers: {not_contains: cuda}}", "`not`"),
        ("match:\n    cpu.arch: != arm", "`not`"),
        ("match: {cpu.cores: {ge: 4}}", "use 'gte'"),
        ("match: {cpu.cores: {max: 4}}", "use 'lte'"),
        ("match: {cpu.model: {regex: a}}", "use 'glob'"),
        ("match: {or: [{cpu.cores: 4}]}", "use 'any'"),
        ("match: {label.site: fra, ams}", "[brackets]"),
        ("match:\n    label.site: {{ site }}", "expands no variables"),
        ("match:\n  cpu.arch: arm", "indent it"),
        ("match:\n    not:\n    cpu.arch: arm", "indent its entries"),
        ("match:\n    cpu.arch: arm\n    on_failure: error", "as far as `match:`"),
        ("label.site: fra", "indent it under `match:`"),
        ("max_p95: 4ms", "indent it under `require:`"),
        ("require: {min_cosine: 0.9}", "indent it under `accuracy:`"),
    ],
)
def test_a_slip_in_a_rule_is_led_to_its_repair(write_policy, entry, repair):
    found = helps(write_policy, f"rules:\n- id: a\n  prefer: [cpu]\n  {entry}")
    assert found
    assert all(repair in help for help in found)
