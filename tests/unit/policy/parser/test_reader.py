"""The repair that is offered for each mistake that new authors make."""

import pytest

from policy_engine.policy.parser.loader import read_policy
from policy_engine.registry.plugins import load_registry
from tests.unit.policy.support import ROOT, reading, with_rule

HELP = {
    "match: {labels.tier: a}": "write label.tier",
    "match: {os: linux}": "choose from: os.name, os.version",
    "match: {gpu.memory: 1}": "choose from: gpu.count, gpu.driver,",
    "match: {cpu_arch: arm}": "did you mean 'cpu.arch'?",
    "match: {tier: a}": "label.<name>",
    "match: '*'": "leave `match` out",
    "match: {nvidia.driver: '535.*'}": "write 535, which matches every 535.x",
    "match: {nvidia.driver: {glob: '535.*'}}": "leading numbers",
    "match: {nvidia.compute_capability: {gte: sm_80}}": "write 8.0",
    "match: {memory.limit: 2147483648}": "write 2GiB",
    "match: {memory.limit: 4000000000}": "write 4000000000B",
    "match: {memory.limit: 512}": "write 512MiB or 512GiB",
    "measure: {tolerance: 0.1}": "write 10% or 0.1%",
    "require: {min_coverage: 50}": "write 50%",
    "require: {max_latency: 50}": "write 50ms or 50s",
    "require: {min_speedup: 1.2x}": "digits only",
    "when: {os.name: linux}": "use 'match'",
    "description: slow: see the ticket": "put quotes around a value that has a colon",
}


def helps(text):
    return [problem.help for problem in read_policy(ROOT, load_registry().vocabulary, reading(text))[1]]


@pytest.mark.parametrize("line", HELP)
def test_the_help_gives_the_repair(line):
    [help] = helps(with_rule(line))
    assert HELP[line] in help


def test_another_tools_word_for_a_required_key_is_one_mistake():
    assert helps("version: 1\nrules: [{name: a, providers: [cpu]}]") == ["use 'id'", "use 'prefer'"]


@pytest.mark.parametrize("text", ["```yaml\nversion: 1\n```", '// ours\n{\n  "version": 1\n}'])
def test_a_line_of_another_language_is_named(text):
    [problem] = read_policy(ROOT, load_registry().vocabulary, reading(text))[1]
    assert (problem.span.line, problem.help) == (1, "remove it")


def test_a_deny_of_a_candidate_is_told_its_provider():
    text = "version: 1\ncandidates: {trt: {provider: tensorrt}}\ndeny: [{id: a, providers: [trt]}]"
    assert helps(text) == ["use 'tensorrt'"]
