"""What `tune` shows of a decision."""

import json
import os
import re
import sys

import numpy as np
import pytest

from tests.support import models, transforming
from tests.support.commands import ROOT, cli, command
from tests.support.pages import Page

ONE_THREAD = "--workers", 1024


def test_latency_is_that_of_one_run_however_many_samples_there_are(conv_model, policy_of, tmp_path):
    for size in (1, 2, 3, 4):
        np.savez(tmp_path / f"{size}.npz", x=np.ones((size, 3, 32, 32), np.float32))
    policy = policy_of(["steady"], {"steady": {"sleep_ms": 5}})
    result = cli("tune", conv_model, "--policy", policy, "--inputs", tmp_path, *ONE_THREAD, "--json")
    (trial,) = json.loads(result.stdout)["trials"]
    assert trial["latency_ms"] == pytest.approx(np.mean([shape["latency_ms"] for shape in trial["by_shape"]]))


@pytest.mark.parametrize(
    ("objective", "heading", "figure"),
    [
        ("memory", "memory", r"\d+ MiB"),
        ("throughput", "throughput", r"\d+ requests/s"),
        ("cpu_time", "CPU time", " ms"),
    ],
)
@pytest.mark.slow
def test_each_objective_shows_its_own_unit(conv_model, policy_of, tmp_path, objective, heading, figure):
    policy = policy_of(["cpu"], measure={"objective": objective})
    shown = cli("tune", conv_model, "--policy", policy, *ONE_THREAD, "--html", tmp_path / "page.html").stdout
    assert re.search(f"status +{heading} +cost.*\ncpu +chosen .*{figure} ", shown)
    assert any(re.search(figure, text) for text in Page(tmp_path / "page.html").texts)


@pytest.mark.slow
def test_a_rewritten_model_is_shown_as_such_beside_plain_ort(
    policy_of, install_plugin, tmp_path, monkeypatch
):
    install_plugin("transforming_plugin", transforming.SOURCE)
    monkeypatch.setenv("STANDIN_REWRITES", "lighten")
    model, page = models.with_ballast(tmp_path / "m.onnx"), tmp_path / "page.html"
    shown = cli("tune", model, "--policy", policy_of(["cpu"]), *ONE_THREAD, "--html", page).stdout
    assert shown.startswith("Chose cpu, rewritten, measured now")
    assert re.search(r"plain ORT +baseline .* ms .* 1\.00", shown)
    assert "profile" not in shown
    assert "cpu, rewritten" in Page(page).texts
    assert Page(page).tags.count("circle") == 2


def test_without_a_gain_it_points_to_profile(conv_model, policy_of):
    assert "ort-policy profile" in cli("tune", conv_model, "--policy", policy_of(["cpu"]), *ONE_THREAD).stdout


@pytest.mark.slow
def test_learn_without_a_gain_points_to_profile_and_can_demand_a_settled_decision(
    conv_model, policy_of, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    code = f"""import numpy, onnxruntime
onnxruntime.InferenceSession({str(conv_model)!r}).run(None, {{"x": numpy.ones((1, 3, 32, 32), "f")}})"""
    rest = *ONE_THREAD, "--require-settled", "--", sys.executable, "-c", code
    assert "ort-policy profile" in command("learn", "--policy", policy_of(["cpu"]), *rest).stdout

    done = command("learn", "--policy", policy_of(["cpu", "dead"], {"dead": {"on_open": "abort"}}), *rest)
    assert "ort-policy profile" not in done.stdout  # `dead` may yet win
    assert (done.returncode, "is provisional: dead is crashed" in done.stderr) == (1, True)


def test_a_build_fails_without_a_settled_decision(conv_model, policy_of):
    policy = policy_of(["cpu", "dead"], {"dead": {"on_open": "abort"}})
    arguments = "tune", conv_model, "--policy", policy, *ONE_THREAD
    assert cli(*arguments).exit_code == 0
    result = cli(*arguments, "--require-settled")
    assert (result.exit_code, "is provisional: dead is crashed" in result.stderr) == (1, True)


@pytest.mark.parametrize(("folder", "status"), [("cache", 0), ("conv.onnx/cache", 1)])
def test_a_decision_is_settled_only_once_a_cache_has_it(conv_model, policy_of, tmp_path, folder, status):
    flags = "--cache-dir", tmp_path / folder, "--require-settled", *ONE_THREAD
    assert cli("tune", conv_model, "--policy", policy_of(["cpu"]), *flags).exit_code == status


@pytest.mark.parametrize("name", ["tune", "profile"])
def test_a_page_never_takes_the_place_of_another_file(conv_model, children, name):
    before = conv_model.read_bytes()
    result = cli(name, conv_model, "--html", conv_model)
    assert (result.exit_code, "did not write it" in result.stderr) == (2, True)
    assert (conv_model.read_bytes(), children) == (before, [])


def test_a_page_replaces_an_earlier_page(conv_model, policy_of, tmp_path):
    for name in ("first", "second"):
        flags = "--name", name, "--html", tmp_path / "page.html"
        assert cli("tune", conv_model, "--policy", policy_of(["cpu"], measure=False), *flags).exit_code == 0
    assert "second runs on" in Page(tmp_path / "page.html").texts
