import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from policy_engine.cli.decision import show_decision
from policy_engine.errors import NoCandidateError
from policy_engine.types.trial import Trial
from tests.support.commands import cli

POLICY = """\
version: 1
rules:
  - {id: edge, match: {label.tier: edge}, prefer: [cpu]}
  - {id: rest, prefer: [openvino, cpu]}
"""
CPU_ONLY = "version: 1\nrules:\n  - {id: only, prefer: [cpu], measure: {effort: rapid}}\n"
MAIN = "from policy_engine.cli.main import main; main()"


def test_facts_are_a_facts_file_for_explain(tmp_path):
    (tmp_path / "facts.json").write_text(cli("facts", "--json").stdout)
    assert cli("explain", "--facts", tmp_path / "facts.json").stdout == cli("explain").stdout != ""
    assert "cpu.usable" in cli("facts").stdout


def test_explain_says_why_a_rule_does_not_match(write_policy):
    result = cli("explain", "--policy", write_policy(POLICY), "--label", "tier=[bold]\x1b[2J")
    assert "Rule rest matches" in result.stdout
    assert r"label.tier is [bold]\x1b[2J, not edge" in result.stdout


def test_explain_works_without_ort(write_policy, tmp_path):
    (tmp_path / "facts.yaml").write_text("label.tier: edge\n")
    script = f"import sys; sys.modules['onnxruntime'] = None; {MAIN}"
    arguments = ["explain", "--policy", write_policy(POLICY), "--facts", tmp_path / "facts.yaml", "--json"]
    found = json.loads(subprocess.check_output([sys.executable, "-c", script, *arguments]))
    assert (found["rule"], found["candidates"]) == ("edge", ["cpu"])
    assert [rule["status"] for rule in found["rules"]] == ["matched", "shadowed"]


def test_explain_matches_on_the_model(write_policy, conv_model):
    policy = write_policy(POLICY.replace("label.tier: edge", "model.ops: {contains: Conv}"))
    assert "Rule edge matches" in cli("explain", "--policy", policy, "--model", conv_model).stdout


def test_a_policy_error_underlines_its_place(write_policy):
    result = cli("explain", "--policy", write_policy(POLICY.replace("label.tier", "cpu.arhc")))
    _, _, source, underline, help = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (2, "")
    assert source[underline.index("^") : len(underline)] == "cpu.arhc"
    assert "cpu.arch" in help


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune m.onnx --shape x=1,a", "not a list of sizes"),
        ("tune m.onnx --label tier", "KEY=VALUE"),
        ("tune m.onnx --refresh --cached-only", "not both"),
        ("tune missing.onnx", "missing.onnx"),
        ("cache prune --max-size 5", "with its unit"),
        ("tnue", "No such command"),
    ],
)
def test_a_bad_argument_exits_with_2(arguments, message):
    result = cli(*arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (RuntimeError("oops"), 2, "error: unexpected RuntimeError: oops"),
        (NoCandidateError("none"), 1, "error: none"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_no_failure_is_a_traceback(error, status, message, monkeypatch):
    def fail():
        raise error

    monkeypatch.setattr("policy_engine.cli.facts.load_registry", fail)
    result = cli("facts")
    assert result.exit_code == status
    assert message in result.stderr


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_is_silent(options):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-c", MAIN, "facts", *options]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.filterwarnings("always")
def test_a_warning_is_one_line(install_plugin):
    install_plugin("acme", "raise ValueError('two\\nlines')")
    [line] = cli("facts", "--json").stderr.splitlines()
    assert line.startswith("warning: plugin 'acme'")


def test_tune_fills_the_cache_and_clear_empties_it(conv_model, write_policy):
    tune = ["tune", conv_model, "--policy", write_policy(CPU_ONLY), "--shape", "x=1,3,32,32"]
    assert "Chose cpu, measured now" in cli(*tune).stdout
    assert json.loads(cli(*tune, "--json").stdout)["source"] == "cache"
    assert json.loads(cli(*tune, "--json", "--refresh").stdout)["source"] == "measured"
    assert [entry["provider"] for entry in json.loads(cli("cache", "list", "--json").stdout)] == ["cpu"]
    assert conv_model.stem in cli("cache", "list").stdout
    assert "Removed 0 entries" in cli("cache", "prune", "--max-size", "1GiB").stdout
    assert "Removed 1 entry" in cli("cache", "clear").stdout
    assert "empty" in cli("cache", "list").stdout


@pytest.mark.filterwarnings("always")
def test_a_fallback_exits_with_1(conv_model):
    result = cli("tune", conv_model, "--cached-only")
    assert result.exit_code == 1
    assert "as the fallback" in result.stdout


def test_bars_are_in_proportion_and_fit_80_columns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    trials = [
        Trial(candidate=name, provider="cpu", status=status, cost=cost, latency_ms=cost, reason="why " * 30)
        for name, status, cost in [
            ("npu", "chosen", 0.5),
            ("cpu", "not_preferred", 1.0),
            ("gpu", "slower", 40.0),
            ("dsp", "crashed", None),
        ]
    ]
    verdict = {"candidate": "npu", "provider": "qnn", "rule": "r", "source": "cache", "provisional": True}
    data = {
        "trials": [trial.to_dict() for trial in trials],
        "baseline": None,
        "measure": {"objective": "latency"},
    }
    show_decision(SimpleNamespace(**verdict, notes=["[red]kept"], trials=trials, to_dict=lambda: data))
    lines = capsys.readouterr().out.splitlines()
    assert [line.count("█") for line in lines if line.startswith(("npu", "cpu", "gpu", "dsp"))] == [
        3,
        6,
        17,
        0,
    ]
    assert lines[4].split() == ["why"] * 19
    assert max(map(len, lines)) <= 80
    assert "note: [red]kept" in lines
