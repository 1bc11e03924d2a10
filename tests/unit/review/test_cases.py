import re
from xml.etree import ElementTree

import pytest

from tests.support.commands import cli, write_files
from tests.support.phone import PHONE
from tests.unit.policy.support import EXAMPLE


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


def test_facts_come_from_a_file_or_a_dump(run):
    result = run(
        "name: a, facts: old.json, expect: {rule: old-phones, candidates: [lean]}",
        "name: b, dump: phone, expect: {rule: flagships}",
        "name: c, dump: phone, facts: {android.api_level: 28}, expect: {rule: rest}",
    )
    assert result.exit_code == 0


def test_unreached_rules_are_named(run):
    result = run("name: a, dump: phone, expect: {rule: flagships}")
    assert re.findall(r"no case reaches (\S+)", result.stdout) == ["old-phones", "servers", "rest"]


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
def test_the_winner_follows_the_rules_terms(run, npu, winner):
    trials = f"trials: {{npu: {{{npu}}}, cpu: {{latency: 10ms}}}}"
    assert run(f"name: a, dump: phone, {trials}, expect: {{winner: {winner}}}").exit_code == 0


def test_a_failure_says_why(run):
    result = run("name: a, expect: {rule: servers}")
    assert result.exit_code == 1
    assert "expected rule servers, got rest" in result.stdout
    assert "label.pool is missing" in result.stdout


def test_junit_counts_the_failures(run, tmp_path):
    cases = "name: a, expect: {rule: servers}", "name: b, expect: {rule: rest}"
    run(*cases, flags=("--junit", tmp_path / "j.xml"))
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")


def test_junit_takes_any_name(run, tmp_path):
    run('name: "<a>\\x01", expect: {rule: servers}', flags=("--junit", tmp_path / "j.xml"))
    assert ElementTree.parse(tmp_path / "j.xml").find("testsuite/testcase").get("name") == "<a>\ufffd"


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


def test_cases_may_name_a_built_in_policy(write_policy):
    example = """
        version: 1
        policy: builtin:android
        cases:
          - name: NNAPI wins when it is nearly as fast
            facts: {android.api_level: 31}
            trials: {npu: {latency: 23ms, coverage: 90%}, xnnpack: {status: crashed}, cpu: {latency: 20ms}}
            expect: {rule: nnapi, candidates: [npu, xnnpack, cpu], winner: npu}
    """
    assert cli("test", write_policy(example, "manual.test.yaml")).exit_code == 0


@pytest.mark.parametrize(("least", "status"), [("50", 0), ("50%", 0), ("50.1%", 1), ("101", 2), ("half", 2)])
def test_fail_under_takes_the_share_of_rules_that_cases_reach(run, least, status):
    cases = "name: a, facts: old.json, expect: {rule: old-phones}", "name: b, expect: {rule: rest}"
    assert run(*cases, flags=("--fail-under", least)).exit_code == status


def test_the_tests_of_other_tools_are_passed_over(tmp_path):
    cli("init", tmp_path)
    write_files(tmp_path, {"alerts.test.yml": "rule_files: [a]\ntests: []"})
    assert cli("test", tmp_path).exit_code == 0


def test_a_policy_without_cases_fails_only_a_demand_for_coverage(tmp_path):
    cli("init", tmp_path)
    write_files(tmp_path, {"more.yaml": EXAMPLE})
    assert cli("test", tmp_path).exit_code == 0
    result = cli("test", tmp_path, "--fail-under", "1")
    assert result.exit_code == 1
    assert re.search(r"0% of the rules of .*more\.yaml", result.stderr)


def test_an_impossible_fact_gets_only_a_hint(run, tmp_path):
    write_files(tmp_path, {"mac.yaml": "os.name: Darwin"})
    result = run(
        "name: a, facts: {cpu.features: [avx2, avx512], ort.providers: [cpu, cudda]}, expect: {rule: rest}",
        "name: b, facts: mac.yaml, expect: {rule: rest}",
    )
    assert (result.exit_code, re.findall(r"did you mean '(.*)'", result.stdout)) == (
        0,
        ["avx512f", "cuda", "macos"],
    )


def test_figures_for_a_candidate_that_is_not_tried_fail_the_case(run):
    result = run(
        "name: a, dump: phone, trials: {nnapi: {latency: 1ms}, cpu: {latency: 5ms}}, expect: {winner: cpu}"
    )
    assert (result.exit_code, "figures for nnapi" in result.stdout) == (1, True)


def test_a_wrong_winner_says_why_a_candidate_was_never_tried(run):
    result = run("name: a, dump: phone, facts: {ort.providers: [cpu]}, expect: {winner: npu}")
    assert "npu: unavailable (nnapi is not installed" in result.stdout


def test_every_mistake_in_the_cases_is_shown_at_once(run):
    result = run("name: a, expect: {rule: rset}", "name: b, labels: {}, expect: {provider: cpu}")
    helps = ["did you mean 'rest'?", "use 'facts'", "use 'winner'"]
    assert (result.exit_code, re.findall("help: (.*)", result.stderr)) == (2, helps)


@pytest.mark.parametrize("named", ["p.json", "p.test.json", ""])
def test_a_policy_and_its_cases_may_both_be_json(tmp_path, named):
    files = {
        "p.json": '{"version": 1, "rules": [{"id": "a", "prefer": ["cpu"]}]}',
        "p.test.json": '{"version": 1, "cases": [{"name": "a", "expect": {"rule": "a"}}]}',
        "other.test.json": '{"cases": [{"input": 1}]}',
    }
    result = cli("test", write_files(tmp_path, files) / named)
    assert (result.exit_code, "1 of 1 case passed" in result.stdout) == (0, True)


def test_a_wrong_rule_is_the_only_failure_of_its_case(run):
    result = run(
        "name: a, trials: {npu: {p95: 1ms}, cpu: {p95: 3ms}}, expect: {winner: npu, rule: flagships}"
    )
    assert (
        result.exit_code,
        re.findall("a: (.*)", result.stdout)[0],
        result.stdout.count("case-failed"),
    ) == (
        1,
        "expected rule flagships, got rest",
        1,
    )
