import json
import shlex

import pytest

from tests.support import cli

PHONE = {"os.name": "android", "android.api_level": 31, "cpu.usable": 4}


@pytest.fixture
def phone(write_policy):
    return write_policy(json.dumps(PHONE), "phone.json")


def export(name, *arguments, policy="builtin:android"):
    return cli("export", "--format", name, "--policy", policy, *arguments)


def test_json_is_the_plan_of_a_device(phone, conv_model):
    plan = json.loads(export("json", "--facts", phone, "--model", conv_model).stdout)
    assert (plan["version"], plan["rule"], plan["measure"]["tolerance"]) == (1, "nnapi", 0.2)
    assert [each["name"] for each in plan["candidates"]] == ["npu", "xnnpack", "cpu"]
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
    assert [(each[2], each[-1]) for each in commands] == [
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
    assert (result.exit_code, "warning" in result.stderr) == (0, False)
    assert '.provider("nnapi", "USE_FP16", "CPU_DISABLED")' in rules
    assert ".estimate(30, 0.0, 0)" in rules
    assert all(each.read_text().startswith("package com.example;") for each in tmp_path.rglob("*.java"))


def test_java_warns_that_coverage_limits_need_the_model(tmp_path):
    assert "builtin:android:14: Java cannot see node placement" in export("java", "--out", tmp_path).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prefer: [cuda]", "has no provider cuda"),
        ("prefer: [cpu], measure: {objective: memory}", "cannot measure the objective memory"),
        ("prefer: [cpu], require: {max_memory: 1GB}", "cannot enforce max_memory"),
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
    assert 'Match.text("gpu.model", "x")' in export("java", "--set", "facts=GPU.model", policy=policy).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["jav"], "did you mean"),
        (["java", "--set", "pakage=a"], "no setting 'pakage'"),
        (["java", "--set", "package=../x"], "not a Java package"),
        (["java", "--set", "package=com.new"], "not a Java package"),
        (["armnn"], "--set board="),
    ],
)
def test_bad_arguments_get_their_cause(arguments, cause):
    result = export(*arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_a_plugin_adds_a_format(install_plugin):
    source = """
        from policy_engine.plugin import Exporter, hookimpl

        @hookimpl
        def ort_policy_exporters():
            return [Exporter("ids", lambda export: {"ids.txt": export.policy.rules[0].id})]
    """
    install_plugin("ids_plugin", source)
    assert export("ids").stdout == "no-accelerator"
