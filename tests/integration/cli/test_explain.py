"""`explain --fleet`, and the descriptions that `explain` shows."""

import json
import os
import subprocess

import pytest

from policy_engine.fleet import reports
from tests.support.commands import COMMAND, cli, write_files

POLICY = """
version: 1
candidates: {quiet: {provider: cpu, description: Sleeps between runs.}}
rules:
  - {id: ocr, match: {model.name: ocr}, prefer: [cpu]}
  - {id: arm, description: "Boards [and] phones.", match: {cpu.arch: aarch64}, prefer: [quiet]}
  - {id: gold, match: {label.tier: gold}, prefer: [cpu]}
  - {id: macs, match: {os.name: macos}, prefer: [cpu]}
"""


def report(arch, *models):
    outcomes = tuple(reports.Outcome(name, "w", "passed") for name in models)
    return reports.to_bytes(reports.Report(1, {"cpu.arch": arch}, "r1", outcomes)).decode()


@pytest.fixture
def explain(tmp_path, monkeypatch):
    hosts = {
        "hosts/both.report.json": report("aarch64", "ocr", "embed"),
        "hosts/only-ocr.report.json": report("aarch64", "ocr"),
        "hosts/gold.yaml": "{cpu.arch: aarch64, label.tier: gold}",
        "hosts/server.json": '{"cpu.arch": "x86_64"}',
        "hosts/bad.json": "{",
    }
    monkeypatch.chdir(write_files(tmp_path, {"policy.yaml": POLICY, **hosts}))
    monkeypatch.setenv("ORT_POLICY_LABELS", "tier=gold")  # describes this machine, and no other
    return lambda *flags: cli("explain", "--policy", "policy.yaml", *flags)


def counts(result):
    found = json.loads(result.stdout)
    return {rule["id"]: (rule["hosts"], rule["shadowed"]) for rule in found["rules"]}, found


def test_a_host_counts_for_each_rule_that_serves_one_of_its_models(explain):
    result = explain("--fleet", "hosts", "--json")
    by_rule, found = counts(result)
    assert by_rule == {"ocr": (2, 0), "arm": (2, 1), "gold": (0, 1), "macs": (0, 0)}
    assert (found["hosts"], found["unmatched"], found["unreached"]) == (4, 1, ["gold", "macs"])
    assert "malformed JSON" in result.stderr and "model.name, which is unknown for 2 hosts" in result.stderr


def test_the_table_says_why_no_host_reaches_a_rule(explain):
    lines = [" ".join(line.split()) for line in explain("--fleet", "hosts").stdout.splitlines()]
    assert {"arm 2 50.0% Boards [and] phones.", "(no rule) 1 25.0%"} <= set(lines)
    assert lines[-2:] == [
        "No host reaches gold: it matches 1 host, but an earlier rule wins.",
        "No host reaches macs: none matches it.",
    ]


def test_a_name_and_a_label_apply_to_every_host(explain):
    result = explain("--fleet", "hosts", "--name", "embed", "--label", "tier=gold", "--json")
    assert counts(result)[0] == {"ocr": (0, 0), "arm": (3, 0), "gold": (1, 3), "macs": (0, 0)}
    assert "unknown for" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["hosts", "--facts", "hosts/gold.yaml"], "cannot be used with --facts"),
        (["nowhere"], "nowhere does not exist"),
        (["policy.yaml"], "is not a folder"),
    ],
)
def test_a_fleet_that_cannot_be_counted_is_an_error(explain, flags, message):
    result = explain("--fleet", *flags)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_descriptions_are_shown(explain):
    shown = explain("--facts", "hosts/gold.yaml").stdout
    assert "Boards [and] phones." in shown and "Sleeps between runs." in shown


@pytest.mark.parametrize("flags", [("--facts", "hosts/mac.yaml"), ("--fleet", "hosts")])
def test_a_fact_that_no_device_has_gets_one_hint(explain, tmp_path, flags):
    write_files(tmp_path, dict.fromkeys(["hosts/mac.yaml", "hosts/z.yaml"], "cpu.arch: arm64"))
    result = explain(*flags)
    assert (result.exit_code, result.stderr.count("did you mean 'aarch64'?")) == (0, 1)


def test_text_that_the_locale_lacks_is_spelt_out(explain):
    command = [*COMMAND, "explain", "--policy", "policy.yaml", "--facts", "hosts/server.json"]
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    done = subprocess.run([*command, "--label", "tier=金"], env=environment, capture_output=True)
    assert (done.returncode, rb"\u91d1" in done.stdout) == (0, True)
