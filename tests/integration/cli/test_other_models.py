"""What the commands make of transforms, sibling models and their bounds."""

import json
import os
import shlex
import subprocess
from importlib.resources import files

import jsonschema
import numpy as np
import pytest

from policy_engine import Engine
from policy_engine.fleet.contents import file_options
from policy_engine.policy.parser.loader import load_policy
from policy_engine.registry.plugins import load_registry
from policy_engine.types.trial import Trial
from policy_engine.wording import detail_lines
from tests.support import models
from tests.support.commands import COMMAND, cli

POLICY = """\
version: 1
candidates:
  small: {provider: cpu, transform: int8, accuracy: {min_cosine: 0.98}}
  shipped: {provider: cpu, model: "q/{stem}.onnx", accuracy: {min_agreement: 50%, outputs: [y]}}
rules:
  - {id: all, prefer: [small, shipped, cpu], measure: {effort: rapid}}
"""
UNMEASURED = POLICY.replace("{effort: rapid}", "false")


def test_tune_explain_and_the_page_tell_the_loss_and_each_shape(write_policy, tmp_path):
    model, policy = models.dense(tmp_path / "m.onnx", width=64), write_policy(POLICY)
    (tmp_path / "q").mkdir()
    models.dense(tmp_path / "q/m.onnx", width=64)
    (samples := tmp_path / "samples").mkdir()
    for rows in (2, 16):
        np.savez(samples / f"{rows}.npz", x=np.random.default_rng(0).standard_normal((rows, 64), np.float32))
    tune = ["tune", model, "--policy", policy, "--inputs", samples]
    table = cli(*tune, "--html", tmp_path / "page.html").stdout
    decision = Engine(policy).decide(model, inputs=samples)
    for text in (table, decision.explain(), (tmp_path / "page.html").read_text("utf-8")):
        for words in (
            "transform: int8",
            f"cosine {decision.trials[0].cosine:.5g}",
            "100.00% of labels agree",
        ):
            assert words in text
        assert "[2x64]" in text and "[16x64]" in text
    assert max(map(len, table.splitlines())) <= 80
    schema = json.loads(files("policy_engine_schemas").joinpath("decision.schema.json").read_text())
    jsonschema.validate(json.loads(cli(*tune, "--json").stdout), schema)
    assert decision.to_dict()["trials"][0].keys() == schema["$defs"]["trial"]["properties"].keys()


@pytest.mark.parametrize(
    ("status", "gain"), [("passed", "cost 0.80 -> 0.50"), ("over_limit", "otherwise p95 is 9 ms")]
)
def test_rewrites_are_told_apart_from_the_transform_with_their_gain(status, gain):
    names = {"candidate": "small", "provider": "cpu"}
    before = Trial(**names, status=status, reason="p95 is 9 ms", cost=0.8, transforms=["int8"]).summary()
    trial = Trial(**names, status="chosen", cost=0.5, transforms=["int8", "a", "b"], unrewritten=before)
    assert detail_lines(trial.to_dict()) == ["transform: int8", f"rewrites: a, b ({gain})"]


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("int8", "fp16", "small: transform: int8 -> fp16"),
        ("q/", "", "shipped: model: q/{stem}.onnx -> {stem}.onnx"),
        ("50%, outputs: [y]", "60%", "shipped: accuracy: min_agreement 50% for [y] -> min_agreement 60%"),
        ("rapid", "rapid, rewrite: false", "measure.rewrite: true -> false"),
    ],
)
def test_diff_names_the_change_and_hosts_measure_again(write_policy, tmp_path, old, new, difference):
    (tmp_path / "hosts").mkdir()
    (tmp_path / "hosts/one.json").write_text("{}")
    policies = write_policy(POLICY, "old.yaml"), write_policy(POLICY.replace(old, new), "new.yaml")
    (change,) = json.loads(cli("diff", *policies, "--fleet", tmp_path / "hosts", "--json").stdout)
    assert (change["differences"], change["measure_again"]) == ([difference], 1)


def test_lint_knows_that_a_transform_misses_the_default_bound(write_policy):
    assert cli("lint", write_policy(POLICY), "--strict").exit_code == 0
    loose = write_policy(POLICY.replace("min_cosine: 0.98", "outputs: [y]"))
    assert "int8 lowers precision" in cli("lint", loose).stdout


def test_explain_and_test_skip_another_model_that_is_not_measured(write_policy):
    assert (
        "transform int8, accuracy min_cosine 0.98" in cli("explain", "--policy", write_policy(POLICY)).stdout
    )
    policy = write_policy(UNMEASURED)
    assert cli("explain", "--policy", policy).stdout.count("skipped") == 2
    write_policy("version: 1\ncases: [{name: a, expect: {winner: cpu}}]", "policy.test.yaml")
    assert "1 of 1 case passed" in cli("test", policy).stdout


def test_java_refuses_each_key(write_policy):
    result = cli("export", "--format", "java", "--policy", write_policy(POLICY))
    assert result.exit_code == 2
    assert all(key in result.stderr for key in ("`transform`", "`model`", "min_agreement", "`outputs`"))


def test_perf_test_runs_the_sibling_and_not_the_original_in_its_place(write_policy, conv_model):
    result = cli("export", "--format", "perf-test", "--policy", write_policy(POLICY), "--model", conv_model)
    commands = filter(None, (shlex.split(line, comments=True) for line in result.stdout.splitlines()))
    assert [each[-1] for each in commands] == [str(conv_model.parent / "q/conv.onnx"), str(conv_model)]
    assert "# small: onnxruntime_perf_test cannot apply int8" in result.stdout


def test_a_release_that_names_a_model_needs_the_hosts_consent(write_policy):
    vocabulary = load_registry().vocabulary
    assert list(file_options(load_policy(str(write_policy(POLICY)), vocabulary), vocabulary)) == ["model"]


def test_every_file_is_exported_though_the_reader_has_gone(write_policy, tmp_path):
    policy = write_policy("version: 1\nrules: [{id: a, prefer: [cpu]}]")
    export = ["export", "--format", "java", "--policy", policy, "--out"]
    cli(*export, tmp_path / "whole")
    reading, writing = os.pipe()
    os.close(reading)
    subprocess.run([*COMMAND, *export, tmp_path / "cut"], stdout=writing, stderr=writing)
    os.close(writing)
    assert sorted(os.listdir(tmp_path / "cut/ortpolicy")) == sorted(os.listdir(tmp_path / "whole/ortpolicy"))
