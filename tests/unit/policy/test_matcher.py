import pytest

from policy_engine.policy.matcher import describe, matches, why_not
from tests.unit.policy.support import load, with_rule

FACTS = {
    "soc.vendor": "Qualcomm",
    "android.api_level": 28,
    "nvidia.driver": "580.10.2-beta",
    "memory.limit": 2**31,
    "model.quantized": False,
    "ort.providers": frozenset({"cpu", "cuda"}),
    "label.mode": "off",
}


def condition(text):
    return load(with_rule(f"match: {{{text}}}")).rules[0].match


@pytest.mark.parametrize(
    "text",
    [
        "",
        "soc.vendor: [arm, QUALCOMM], label.Mode: off",
        "soc.vendor: {glob: 'Q*m'}",
        "nvidia.driver: {lte: 580, gt: 580.9}",
        "nvidia.driver: [580.10.2.0]",
        "memory.limit: {gt: 2GB, lte: 2GiB}",
        "model.quantized: false",
        "ort.providers: {contains: [CUDA, cpu]}",
        "not: {gpu.vendor: nvidia}, gpu.vendor: {exists: false}",
        "any: [{cpu.load: 1e-4}, {all: [{android.api_level: 28}]}]",
    ],
)
def test_holds(text):
    assert matches(condition(text), FACTS)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("soc.vendor: qualcomm, android.api_level: {gte: 29}", "android.api_level is 28, not at least 29"),
        ("nvidia.driver: 580.1", "nvidia.driver is 580.10.2-beta, not 580.1"),
        ("nvidia.driver: {gt: 580}", "nvidia.driver is 580.10.2-beta, not above 580"),
        ("memory.limit: {lt: 512MiB}", "memory.limit is 2GiB, not below 512MiB"),
        ("ort.providers: {contains: nnapi}", "ort.providers does not contain nnapi"),
        ("not: {soc.vendor: qualcomm}", "soc.vendor is Qualcomm, which `not` rules out"),
        ("any: [{cpu.load: {lt: 1}}, {label.mode: on}]", "cpu.load is missing; label.mode is off, not on"),
    ],
)
def test_a_failed_match_says_why(text, reason):
    assert not matches(condition(text), FACTS)
    assert why_not(condition(text), FACTS) == reason


def test_description_keeps_the_nesting():
    text = "soc.vendor: [a, b], any: [{cpu.load: {lt: 1.5}}, {not: {label.x: y}}]"
    assert (
        describe(condition(text)) == "soc.vendor is one of [a, b] and (cpu.load < 1.5 or not (label.x is y))"
    )
