import json
import re
import shlex

import pytest

from tests.support.commands import ROOT, cli

PHONE = {"os.name": "android", "android.api_level": 31, "cpu.usable": 4}


@pytest.fixture
def phone(write_policy):
    return write_policy(json.dumps(PHONE), "phone.json")


def export(name, *arguments, policy="builtin:android"):
    return cli("export", "--format", name, "--policy", policy, *arguments)


def test_json_is_the_plan_of_a_device(phone, conv_model):
    plan = json.loads(export("json", "--facts", phone, "--model", conv_model).stdout)
    assert (plan["version"], plan["rule"], plan["measure"]["tolerance"]) == (1, "nnapi", 0.2)
    assert [candidate["name"] for candidate in plan["candidates"]] == ["npu", "xnnpack", "cpu"]
    assert set(plan["candidates"][0]["flags"]) == {"USE_FP16", "CPU_DISABLED"}
    assert plan["estimates"][0]["blockers"][0]["code"] == "dynamic-shape"


def test_out_may_be_a_new_folder_and_unused_facts_get_a_warning(phone, tmp_path):
    export("json", "--facts", phone, "--out", f"{tmp_path}/new/")
    assert (tmp_path / "new/plan.json").exists()
    assert "--facts has no effect" in export("java", "--facts", phone).stderr


def test_perf_test_has_a_command_for_each_candidate(phone, conv_model, tmp_path):
    model = conv_model.rename(tmp_path / "it's $(a) model.onnx")
    text = export("perf-test", "--facts", phone, "--model", model).stdout
    commands = list(filter(None, (shlex.split(line, comments=True) for line in text.splitlines())))
    assert [(command[2], command[-1]) for command in commands] == [
        (e, str(model)) for e in ("nnapi", "xnnpack", "cpu")
    ]
    assert set(commands[0][4].split()) == {"NNAPI_FLAG_USE_FP16", "NNAPI_FLAG_CPU_DISABLED"}
    assert commands[1][3:5] == ["-x", "4"]


def test_perf_test_says_what_it_cannot_express(phone, write_policy):
    policy = write_policy("""
        version: 1
        candidates:
          c: {provider: nnapi, then: [xnnpack], session: {enable_cpu_mem_arena: false, logid: "a\\nb"}}
        rules: [{id: r, prefer: [c]}]
    """)
    comment, line = export("perf-test", "--facts", phone, policy=policy).stdout.splitlines()
    assert comment == '# c, without ["then xnnpack", "logid"]'
    assert "-A" in line.split()


def test_the_shipped_policy_exports_to_java(tmp_path, conv_model):
    result = export("Java", "--out", tmp_path, "--set", "package=com.example", "--model", conv_model)
    rules = (tmp_path / "com/example/Rules.java").read_text()
    (warning,) = re.findall("warning: .*", result.stderr)  # the model's shapes are open
    assert "the app will not try npu: by an estimate, it takes 0% of the nodes" in warning
    assert "(provider nnapi USE_FP16 CPU_DISABLED)" in rules
    assert "(estimate 30 0.0 0)" in (tmp_path / "policy.rules").read_text()
    assert all(file.read_text().startswith("package com.example;") for file in tmp_path.rglob("*.java"))


def test_java_warns_that_coverage_limits_need_the_model(tmp_path):
    assert "builtin:android:20: Java cannot see node placement" in export("java", "--out", tmp_path).stderr
    assert "hold for npu only if the app was exported with --model" in export("java-rules").stderr


@pytest.mark.parametrize(
    ("rule", "warned"),
    [
        ("prefer: [auto]", "do not hold for qnn"),
        ("prefer: [nnapi]", "hold only with --model"),
        ("prefer: [qnn, nnapi], require: {min_coverage: 0%}", None),
    ],
)
def test_the_default_coverage_limit_is_not_dropped_in_silence(write_policy, rule, warned):
    said = export("java", policy=write_policy(f"version: 1\nrules: [{{id: r, {rule}}}]")).stderr
    assert warned in said if warned else said == ""


def test_out_overwrites_no_input(write_policy, phone):
    base = write_policy("version: 1\nrules: [{id: r, prefer: [cpu]}]", "base.yaml")
    policy = write_policy("version: 1\ninclude: base.yaml")
    causes = {policy: "the policy", base: "the policy", phone: "the facts file"}
    before = [file.read_text() for file in causes]
    for out, cause in causes.items():
        assert (
            f"would overwrite {cause}" in export("json", "--facts", phone, "--out", out, policy=policy).stderr
        )
    assert "is a file, and export needs a folder" in export("java", "--out", phone, policy=policy).stderr
    assert [file.read_text() for file in causes] == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prefer: [cpu], measure: {objective: memory}", "cannot measure the objective memory"),
        ("prefer: [cpu], require: {max_memory: 1GB}", "cannot enforce max_memory"),
        ("prefer: [cpu], measure: {rewrite: true}", "cannot rewrite"),
        ("prefer: [cpu], require: {accuracy: {min_agreement: 99%}}", "cannot enforce min_agreement"),
        ("prefer: [cpu], require: {accuracy: {outputs: [y]}}", "some `outputs`"),
        ("prefer: [cpu], match: {gpu.model: x}", "cannot read the fact gpu.model"),
        ("prefer: [cpu], match: {model.quantized: true}", "export with --model"),
    ],
)
def test_java_refuses_what_it_cannot_enforce_and_names_the_line(write_policy, tmp_path, line, cause):
    policy = write_policy(f"version: 1\nrules:\n  - {{id: r, {line}}}\n")
    result = export("java", "--out", tmp_path / "out", policy=policy)
    assert (result.exit_code, cause in result.stderr, "policy.yaml:3:" in result.stderr) == (2, True, True)
    assert not (tmp_path / "out").exists()


def test_a_fact_that_the_app_supplies_is_accepted(write_policy):
    policy = write_policy("version: 1\nrules: [{id: r, prefer: [cpu], match: {gpu.model: x}}]")
    assert "(text gpu.model x)" in export("java", "--set", "facts=GPU.model", policy=policy).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["jav"], "did you mean"),
        (["java", "--set", "pakage=a"], "no setting 'pakage'"),
        (["java", "--set", "package=../x"], "not a Java package"),
        (["java", "--set", "package=com.new"], "not a Java package"),
        (["json", "--set", "a=b"], "leave out --set"),
        (["model"], "add --model"),
        (["json", "--shape", "x=1"], "--shape needs a model"),
        (["armnn"], "--set board="),
    ],
)
def test_bad_arguments_get_their_cause(arguments, cause):
    result = export(*arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_the_rules_alone_are_those_of_the_java(tmp_path):
    export("java", "--out", tmp_path)
    assert export("java-rules").stdout == (tmp_path / "policy.rules").read_text()


def test_the_manuals_deny_exports(write_policy):
    policy = write_policy(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/android.md").read_text(), re.S)[1])
    assert "(deny mt6789-crashes (text soc.model mt6789) nnapi)" in export("java-rules", policy=policy).stdout


def test_rules_that_no_app_would_accept_are_refused(write_policy):
    values = [f"{index}{'é' * 200}" for index in range(250)]
    rules = [{"id": "r", "match": {"device.model": values}, "prefer": ["cpu"]}]
    result = export("java-rules", policy=write_policy(json.dumps({"version": 1, "rules": rules})))
    assert (result.exit_code, "an app accepts 260,096" in result.stderr) == (2, True)


def test_qnn_s_coverage_limits_are_not_dropped_in_silence(write_policy, conv_model):
    policy = write_policy("version: 1\nrules: [{id: r, prefer: [qnn, cpu], require: {min_coverage: 90%}}]")
    warned = export("java", "--model", conv_model, policy=policy).stderr
    assert "policy.yaml:2: coverage limits do not hold for qnn" in warned
    assert "note[no-estimate]" in cli("lint", policy, "--model", conv_model).stdout


def test_a_policy_that_includes_the_shipped_one_keeps_its_names(write_policy):
    policy = write_policy("""
        version: 1
        include: builtin:android
        candidates: {htp: {provider: qnn}, qnn-htp: {provider: qnn}, hexagon: {provider: qnn}}
        rules:
          - {id: qnn, match: {label.a: a}, prefer: [htp]}
          - {id: snapdragon, match: {label.a: b}, prefer: [cpu]}
    """)
    assert export("java-rules", policy=policy).exit_code == 0


MIXED = """
    version: 1
    candidates:
      trt: {provider: tensorrt}
      small: {provider: cpu, transform: int8, accuracy: {min_cosine: 0.9}}
    deny: [{id: old-driver, match: {nvidia.driver: {lt: 500}}, providers: all}]
    rules:
      - {id: gpus, match: {gpu.vendor: nvidia}, prefer: [trt], measure: {objective: throughput}}
      - {id: servers, match: {os.name: linux, cpu.model: x}, prefer: [small]}
      - {id: pool, match: {label.pool: gpu}, prefer: [cuda], require: {max_memory: 1GB}, on_failure: error}
      - {id: phones, match: {os.name: android}, prefer: [openvino, xnnpack, cpu]}
      - {id: rest, match: {gpu.model: x}, prefer: [auto]}
"""


def test_a_mixed_fleets_policy_exports_and_says_what_it_left_out(write_policy):
    result = export("java-rules", policy=write_policy(MIXED))
    assert re.findall(r"^\((?:rule|candidate) (\S+)", result.stdout, re.M) == [
        "cpu",
        "xnnpack",
        "pool",
        "phones",
    ]
    assert re.findall(r"policy.yaml:\d+: (.*)", result.stderr) == [
        "left out the rule gpus: no phone can match it",
        "left out the rule servers: no phone can match it",
        "left cuda out of the rule pool: ONNX Runtime for Android has no provider cuda",
        "the rule pool has no candidate left, so a phone that matches it cannot open the model",
        "left openvino out of the rule phones: ONNX Runtime for Android has no provider openvino",
        "left out the rule rest: every phone stops at the rule phones",
        "left out the candidate trt: no rule for phones prefers it",
        "left out the candidate small: no rule for phones prefers it",
        "left out the deny old-driver: it applies to no phone",
    ]


@pytest.mark.parametrize(
    ("match", "left"),
    [
        ("{not: {os.name: linux}}", "(all)"),
        ("{not: {nvidia.driver: {gte: 1}}}", "(all)"),
        ("{cuda.version: {exists: false}}", "(all)"),
        ("{os.name: {glob: 'an*'}}", "(all)"),
        ("{any: [{os.name: windows, gpu.model: x}, {soc.vendor: google}]}", "(any (text soc.vendor google))"),
        ("{not: {os.name: android, label.a: b}}", "(not (all (text label.a b)))"),
        ("{cpu.arch: x86_64}", "(text cpu.arch x86_64)"),  # an emulator
        ("{not: {os.name: [android, linux]}, gpu.model: x}", None),
        ("{android.api_level: {exists: false}}", None),
        ("{ort.providers: {contains: cuda}}", None),
    ],
)
def test_only_what_every_phone_answers_alike_is_decided_beforehand(write_policy, match, left):
    policy = write_policy(f"version: 1\nrules: [{{id: r, match: {match}, prefer: [cpu]}}]")
    result = export("java-rules", policy=policy)
    found = re.search(r"\(rule r (.*) \(prefer", result.stdout)
    assert (result.exit_code, found and found[1]) == (0, left)


def test_nothing_is_assumed_of_a_fact_that_the_app_supplies(write_policy):
    policy = write_policy("version: 1\nrules: [{id: r, match: {os.name: linux}, prefer: [cpu]}]")
    assert (
        "(rule r (text os.name linux)" in export("java-rules", "--set", "facts=os.name", policy=policy).stdout
    )


def test_a_plugin_adds_a_format(install_plugin):
    source = """
        from policy_engine.plugin import Exporter, hookimpl

        @hookimpl
        def ort_policy_exporters():
            return [Exporter("ids", lambda export: {"ids.txt": export.policy.rules[0].id})]
    """
    install_plugin("ids_plugin", source)
    assert export("ids").stdout == "builtin-qnn-and-nnapi"
