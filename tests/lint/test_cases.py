import re
from xml.etree import ElementTree

import pytest

from tests.phone import PHONE
from tests.policy.support import EXAMPLE
from tests.support import ROOT, cli, write_files


@pytest.fixture
def run(tmp_path):
    def run(*cases, flags=()):
        text = "version: 1\ncases:\n" + "".join(f"  - {{{case}}}\n" for case in cases)
        write_files(
            tmp_path,
            {"policy.yaml": EXAMPLE, "policy.test.yaml": text, "old.json": '{"android.api_level": 25}'},
        )
        write_files(tmp_path / "phone", PHONE)
        return cli("test", tmp_path / "policy.yaml", *flags)

    return run


def test_facts_come_from_a_file_or_a_dump_and_unreached_rules_are_named(run):
    result = run(
        "name: a, facts: old.json, expect: {rule: old-phones, candidates: [lean]}",
        "name: b, dump: phone, expect: {rule: flagships}",
        "name: c, dump: phone, facts: {android.api_level: 28}, expect: {rule: rest}",
    )
    assert result.exit_code == 0
    assert re.findall(r"no case reaches (\S+)", result.stdout) == ["servers"]


@pytest.mark.parametrize(
    ("npu", "winner"),
    [
        ("latency: 12ms", "npu"),
        ("latency: 13ms", "cpu"),
        ("coverage: 74%", "cpu"),
        ("latency: 1ms, p95: 41ms", "cpu"),
        ("status: crashed", "cpu"),
    ],
)
def test_the_winner_follows_tolerance_and_limits(run, npu, winner):
    trials = f"trials: {{npu: {{{npu}}}, cpu: {{latency: 10ms}}}}"
    assert run(f"name: a, dump: phone, {trials}, expect: {{winner: {winner}}}").exit_code == 0


def test_a_failure_says_why_in_the_terminal_and_in_junit(run, tmp_path):
    result = run(
        'name: "<a>\\x01", expect: {rule: servers}',
        "name: b, expect: {rule: rest}",
        flags=("--junit", tmp_path / "j.xml"),
    )
    assert result.exit_code == 1
    assert "expected rule servers, got rest" in result.stdout
    assert "label.pool is missing" in result.stdout
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite[0].get("name")) == ("2", "1", "<a>\ufffd")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("expect: {}", "expects nothing"),
        ("expect: {rule: rset}", "did you mean 'rest'"),
        ("facts: absent.json, expect: {rule: rest}", "cannot read"),
        ("trials: {cpu: {latency: 3}}, expect: {winner: cpu}", "needs a unit"),
        ("trials: {cpu: {p95: 3ms}}, expect: {winner: cpu}", "without the `latency` of cpu"),
    ],
)
def test_a_wrong_case_is_an_error_with_its_line(run, case, message):
    result = run(f"name: a, {case}")
    assert (result.exit_code, message in result.stderr, "policy.test.yaml:3" in result.stderr) == (
        2,
        True,
        True,
    )


def test_the_manuals_case_passes(write_policy):
    [example] = re.findall(r"```yaml\n(version[^`]*)```", (ROOT / "docs" / "review.md").read_text())
    assert cli("test", write_policy(example, "manual.test.yaml")).exit_code == 0


def test_figures_for_a_candidate_that_is_not_tried_fail_the_case(run):
    result = run(
        "name: a, dump: phone, trials: {nnapi: {latency: 1ms}, cpu: {latency: 5ms}}, expect: {winner: cpu}"
    )
    assert (result.exit_code, "figures for nnapi" in result.stdout) == (1, True)
