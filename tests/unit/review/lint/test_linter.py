import json

import pytest

from tests.support.commands import ROOT, cli, run_python, write_files
from tests.unit.policy.support import EXAMPLE
from tests.unit.review.mutation import lint_mutant

FLAWED = """\
version: 1
candidates:
  npu: &npu {provider: nnapi, flags: [CPU_DISABLED]}
rules:
  - {id: phones, match: {android.api_level: {gte: 28}}, prefer: [npu, cpu]}
  - {id: "new,er\\n::error", match: {android.api_level: 30}, prefer: [cpu]}
"""


def findings(*arguments):
    return json.loads(cli("lint", *arguments, "--format", "json").stdout)


def codes(*arguments):
    return [finding["code"] for finding in findings(*arguments)]


def test_the_shipped_policies_lint_clean():
    assert cli("lint", ROOT / "policies", "--strict").exit_code == 0
    assert "undecided" not in codes(ROOT / "policies")


def test_the_cases_of_the_shipped_policies_reach_every_rule():
    for path in (ROOT / "policies").glob("*.yaml"):
        result = cli("test", path)
        assert (result.exit_code, "no case reaches" in result.stdout) == (0, False)


def test_the_example_policy_lints_clean(write_policy):
    assert cli("lint", write_policy(EXAMPLE), "--strict").exit_code == 0


def test_an_example_is_confirmed_by_explain(write_policy, tmp_path):
    policy, rules = write_policy(FLAWED), {}
    for finding in (finding for finding in findings(policy) if "example" in finding):
        facts = write_policy(json.dumps(finding["example"]), "facts.json")
        rules[finding["code"]] = json.loads(
            cli("explain", "--policy", policy, "--facts", facts, "--json").stdout
        )["rule"]
    assert rules == {"flag-below-api-level": "phones", "uncovered-devices": None}


def test_an_error_hides_no_proof(write_policy):
    policy = write_policy(
        FLAWED + "  - {id: z, match: {soc.vender: x}, prefer: [cpu], measure: {timeout: 3}}"
    )
    assert codes(policy) == ["flag-below-api-level", "hidden-rule", "unknown-fact", "missing-unit"]


def test_only_the_rules_that_hide_one_are_named(write_policy):
    tests = {"a": "{lt: 20}", "b": "{lt: 29}", "c": "{gte: 29}", "d": "{gt: 3}"}
    rules = "".join(
        f"- {{id: {n}, match: {{android.api_level: {t}}}, prefer: [cpu]}}\n" for n, t in tests.items()
    )
    assert "rules b, c together" in findings(write_policy(f"version: 1\nrules:\n{rules}"))[0]["message"]


COMMENTED = "version: 1\nrules:\n- {id: a, match: {%s: x}, prefer: [cpu]}  # ort-policy: ignore[a, %s]"


def test_a_comment_silences_only_the_warning_that_it_names(write_policy):
    assert codes(write_policy(COMMENTED % ("os.name", "uncovered-devices"))) == []
    assert codes(write_policy(COMMENTED % ("os.name", "hidden-rule"))) == ["uncovered-devices"]


def test_a_comment_silences_no_error(write_policy):
    assert codes(write_policy(COMMENTED % ("os.nam", "unknown-fact"))) == ["unknown-fact"]


def test_sarif_names_the_place(write_policy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_policy(FLAWED, "a b,c.yaml")
    [run] = json.loads(cli("lint", "a b,c.yaml", "--format", "sarif").stdout)["runs"]
    assert run["results"][0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%20b%2Cc.yaml"},
        "region": {"startLine": 5, "startColumn": 66, "endColumn": 69},
    }


def test_an_annotation_names_the_place(write_policy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_policy(FLAWED, "a b,c.yaml")
    lines = cli("lint", "a b,c.yaml", "--format", "github").stdout.splitlines()
    assert [line.partition(",col")[0] for line in lines] == [
        f"::warning file=a b%2Cc.yaml,line={n}" for n in (5, 6, 6)
    ]


def test_braces_in_a_sarif_message_are_no_placeholder(write_policy):
    policy = write_policy('version: 1\nrules: [{id: a, prefer: ["{0}"]}]')
    [run] = json.loads(cli("lint", policy, "--format", "sarif").stdout)["runs"]
    assert run["results"][0]["message"] == {"text": "unknown candidate '{{0}}'"}


OTHER_YAML = {"deploy/role.yaml": "kind: Role\nrules: []", "compose.yml": "version: 3\nservices: {}"}


def test_a_folder_yields_only_its_policies(tmp_path):
    files = OTHER_YAML | {"sub/broken.YML": "version: 1\nrules: ["}
    assert codes(write_files(tmp_path, files)) == ["yaml-syntax"]


def test_a_part_is_checked_through_its_includer(tmp_path):
    files = {
        "main.yaml": "version: 1\ninclude: part.yaml\ncandidates: {lean: {provider: cpu}}",
        "part.yaml": "version: 1\nrules: [{id: a, prefer: [lean]}]",
    }
    assert codes(write_files(tmp_path, files)) == []


@pytest.mark.parametrize("path", ["deploy", "absent.yaml"])
def test_a_path_without_a_policy_is_refused(tmp_path, path):
    assert cli("lint", write_files(tmp_path, OTHER_YAML) / path).exit_code == 2


@pytest.mark.parametrize(
    "saved",
    [
        FLAWED.replace("\n", "\r\n").encode(),
        FLAWED.encode("utf-8-sig"),
        FLAWED.encode("utf-16"),
        FLAWED.upper().replace("\\N", "\\n").encode(),
        FLAWED.replace("&npu {provider: nnapi,", "{<<: {provider: nnapi},").encode(),
    ],
)
def test_a_policy_as_users_save_it_gives_the_same_findings(tmp_path, saved):
    results = [findings(write_files(tmp_path, {"p.yaml": text})) for text in (FLAWED, saved)]
    clean, other = (
        [(f["code"], f["line"], f["column"], f.get("example")) for f in result] for result in results
    )
    assert clean == other


CHECK = """
from policy_engine.plugin import Finding, PolicyCheck, hookimpl
def owners(subject):
    return [Finding("acme-owner", "no owner", span=rule.span) for rule in subject.policy.rules]
@hookimpl
def ort_policy_checks():
    return [PolicyCheck("owners", owners), PolicyCheck("broken", lambda subject: 1 / 0)]
"""


def test_a_plugin_adds_checks(write_policy, install_plugin):
    install_plugin("acme_lint", CHECK)
    assert codes(write_policy("version: 1\nrules: [{id: a, prefer: [cpu]}]")) == [
        "broken-check",
        "acme-owner",
    ]


def test_past_the_work_limit_nothing_is_claimed(write_policy):
    """Ten pigeons in nine holes: the last rule is hidden, and no short proof shows it."""
    rules = [
        {"match": {f"label.p{a}": hole, f"label.p{b}": hole}}
        for hole in range(9)
        for a in range(10)
        for b in range(a)
    ]
    rules += [{"match": {f"label.p{a}": list(range(9)) for a in range(10)}}, {}]
    document = {"version": 1, "rules": [{"id": n, "prefer": ["cpu"], **rule} for n, rule in enumerate(rules)]}
    assert set(codes(write_policy(json.dumps(document, indent=1)))) == {"undecided"}


def test_mutated_policies_give_no_traceback():
    assert len({finding.code for seed in range(400) for finding in lint_mutant(seed)}) > 15


def test_the_tools_need_no_onnx_runtime():
    code = """
        import sys
        sys.modules["onnxruntime"] = None
        from tests.support.commands import cli
        runs = [("lint", "policies"), ("test", "policies"), ("diff", "builtin:default", "builtin:android")]
        print([cli(*run).exit_code for run in runs])
    """
    assert run_python(code) == [0, 0, 1]


def test_a_misspelt_installed_provider_is_found(write_policy):
    rule = "{id: a, match: {ort.providers: {contains: CUDAExecutionProvider}}, prefer: [cpu]}"
    assert "unknown-provider" in codes(write_policy(f"version: 1\nrules: [{rule}]"))


def test_a_finding_that_an_error_holds_back_is_undecided(write_policy):
    rules = "{id: b, match: {soc.vender: x}, prefer: [cpu]}, {id: c, prefer: [cuda]}"
    assert codes(write_policy(f"version: 1\nrules: [{rules}]")) == ["unknown-fact", "undecided"]
