import codecs
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from policy_engine.comparing.checks import Check
from policy_engine.comparing.comparison import Comparison
from tests.support import environments, models
from tests.support.commands import cli, command


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.with_ballast(tmp_path / "old.onnx", ballast=False)
    models.with_ballast(tmp_path / "near.onnx", gain=(2.02, 3, 4), ballast=False)
    models.with_ballast(tmp_path / "slow.onnx")
    os.mkdir("samples")
    for index in (1, 2):
        np.savez(f"samples/{index}.npz", x=np.float32([[index, 2, 3]]))


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(Comparison, "_compare_latency", lambda *_: Check("passed", "not timed"))


def compare(*arguments):
    result = cli("compare", *arguments, "--inputs", "samples", "--json")
    return result.exit_code, json.loads(result.stdout) if result.stdout else result.stderr


def record(model="old.onnx"):
    return cli("compare", model, "--inputs", "samples", "--record", "goldens")


@pytest.mark.slow
def test_a_faster_model_with_the_same_answers_may_ship():
    status, result = compare("slow.onnx", "old.onnx")
    low, high = result["latency"]["interval"]
    assert (status, result["status"]) == (0, "passed")
    assert low < result["latency"]["ratio"] < high < 1
    assert all(
        result[side][key] > 0 for side in ("old", "new") for key in ("latency_ms", "memory_bytes", "open_ms")
    )


@pytest.mark.slow
def test_a_slower_model_fails_in_every_format(tmp_path):
    result = cli(
        "compare", "old.onnx", "slow.onnx", "--inputs", "samples", "--junit", "j.xml", "--markdown", "c.md"
    )
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, "The change must not ship")
    assert [case.get("name") for case in ElementTree.parse("j.xml").findall(".//testcase[failure]")] == [
        "latency"
    ]
    assert "**latency: failed.**" in (tmp_path / "c.md").read_text()


@pytest.mark.external
def test_a_busy_machine_cannot_tell(tmp_path):
    model = models.dense(tmp_path / "dense.onnx", width=512)
    np.savez("rows.npz", x=np.ones((64, 512), np.float32))
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2 * os.cpu_count())]
    try:
        done = command("compare", model, model, "--inputs", "rows.npz", "--junit", "j.xml")
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()
    assert (done.returncode, "kept the CPU busy" in done.stdout) == (3, True)
    assert ElementTree.parse("j.xml").find(".//error") is not None


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ((), 1),
        (("--accuracy", "{min_cosine: 0.999}"), 0),
        (("--accuracy", "rtol: 0.02"), 0),
        (("--policy", "p.yaml"), 0),
    ],
)
def test_answers_are_held_to_a_policys_bounds(untimed, tmp_path, flags, status):
    rule = "{id: a, match: {model.name: old}, prefer: [cpu], require: {accuracy: {min_cosine: 0.999}}}"
    (tmp_path / "p.yaml").write_text(f"version: 1\nrules: [{rule}]")
    assert compare("old.onnx", "near.onnx", *flags)[0] == status


def test_too_few_samples_for_a_share_cannot_tell(untimed):
    status, result = compare("old.onnx", "near.onnx", "--accuracy", "min_agreement: 99%")
    assert (status, result["answers"]["reason"].startswith("too few samples")) == (3, True)


def test_a_random_output_cannot_tell(untimed, tmp_path):
    model = models.from_text(
        tmp_path / "r.onnx", "g (float[n,3] x) => (float[n,3] y) { y = RandomNormalLike(x) }"
    )
    assert compare(model, model)[0] == 3


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("g (float[n,3] x) => (float[n,3] z) { z = Abs(x) }", "its outputs are ['z'], and were ['y']"),
        ("g (float[n,3] w) => (float[n,3] y) { y = Abs(w) }", "does not run"),
        ("g (float[n,3] x) => (float[n,3] y) { y = Absurd(x) }", "does not run"),
    ],
)
def test_a_new_model_that_breaks_its_callers_fails(untimed, tmp_path, graph, reason):
    status, result = compare("old.onnx", models.from_text(tmp_path / "new.onnx", graph))
    assert (status, reason in result["answers"]["reason"]) == (1, True)


def test_texts_and_sequences_cross_to_the_workers(untimed, tmp_path):
    graph = (
        "g (string[n] x) => (string[n] y, seq(string[n]) z) { y = Identity(x) z = SequenceConstruct(x, x) }"
    )
    model = models.from_text(tmp_path / "s.onnx", graph)
    for index in (1, 2):
        np.savez(f"samples/{index}.npz", x=np.array(["größer", "b" * index]))
    assert compare(model, model)[0] == 0
    assert "goldens hold only tensors" in record(model).stderr


def test_goldens_pass_the_same_answers_and_fail_others():
    assert record().exit_code == 0
    assert [compare("goldens", new)[0] for new in ("slow.onnx", "near.onnx")] == [0, 1]


def test_goldens_hold_after_a_checkout_changes_line_ends_and_samples_are_renamed(tmp_path):
    record()
    index = tmp_path / "goldens/goldens.json"
    index.write_bytes(codecs.BOM_UTF8 + index.read_bytes().replace(b"\n", b"\r\n"))
    os.rename("samples/1.npz", "samples/3.npz")
    assert compare("goldens", "old.onnx")[0] == 0
    assert record("near.onnx").exit_code == 0
    assert compare("goldens", "old.onnx")[0] == 1


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("samples/2.npz", None, "for other inputs: 0 of these are new, and 1 of theirs are missing"),
        ("goldens/000001.npz", "x", "is not as it was recorded"),
        ("goldens/goldens.json", "[]", "holds no sound goldens.json"),
        ("goldens/goldens.json", '{"version": 2}', "have format 2"),
    ],
)
def test_goldens_that_do_not_fit_are_refused(tmp_path, path, content, message):
    record()
    (tmp_path / path).write_text(content) if content else os.remove(path)
    status, error = compare("goldens", "old.onnx")
    assert (status, message in error) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["old.onnx"], "give NEW"),
        (["old.onnx", "gone.onnx"], "cannot read the model"),
        (["old.onnx", "samples/1.npz"], "is not an ONNX model"),
        (["old.onnx", "old.onnx", "--max-slowdown", "-5%"], "is not a percentage"),
        (["old.onnx", "old.onnx", "--max-slowdown", "0.1"], "with its sign"),
        (["old.onnx", "old.onnx", "--accuracy", "min_cosin: 1"], "did you mean 'min_cosine'"),
        (["old.onnx", "old.onnx", "--accuracy", "outputs: [z]"], "which the model does not have"),
        (["old.onnx", "--new-python", "no-such-python"], "is no program"),
        (["old.onnx", "--new-python", "true"], "cannot run ONNX Runtime"),
        (["old.onnx", "old.onnx", "--junit", "near.onnx"], "did not write it"),
        (["old.onnx", "old.onnx", "--markdown", "near.onnx/a.md"], "a folder is needed"),
    ],
)
def test_bad_input_gets_a_clear_error(arguments, message):
    status, error = compare(*arguments)
    assert (status, message in error) == (2, True), error


def test_recording_keeps_other_files(tmp_path):
    os.mkdir("goldens")
    (tmp_path / "goldens/000001.npz").write_text("mine")
    assert (record().exit_code, os.listdir("goldens")) == (2, ["000001.npz"])


@pytest.mark.external
def test_one_model_on_two_installations(tmp_path):
    """The other Python has an ORT that is too old for the engine, and numpy 1, and no ort-policy."""
    older = environments.packages("onnxruntime==1.17.3", "numpy==1.26.4")["PYTHONPATH"].split(os.pathsep)[0]
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={older} exec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    status, result = compare("slow.onnx", "--new-python", python, "--max-slowdown", "5000%")
    assert (status, result["new"]["ort"]) == (0, "1.17.3")
    assert result["old"]["ort"] != "1.17.3"


@pytest.mark.slow
def test_a_slowdown_on_one_sample_of_many_is_seen(tmp_path):
    graph = """g (float[n,3] x) => (float[n,3] y) {
        top = ReduceMax<keepdims=0>(x)  is_rare = Greater(top, limit)
        y = If(is_rare) <
            then_branch = a () => (float[n,3] p) {
                many = Expand(top, size)  sines = Sin(many)  one = ReduceMax<keepdims=0>(sines)
                zero = Sub(one, one)  p = Add(x, zero) },
            else_branch = b () => (float[n,3] q) { q = Identity(x) }> }"""
    for name, limit in (("a", 99), ("b", 11)):
        models.from_text(
            tmp_path / f"{name}.onnx", graph, limit=np.float32(limit), size=np.int64([1000, 1000])
        )
    for index in range(1, 13):
        np.savez(f"samples/{index}.npz", x=np.float32([[index, 2, 3]]))
    status, result = compare("a.onnx", "b.onnx", "--max-slowdown", "200%")
    assert (status, result["latency"]["status"]) == (1, "failed")


def test_a_generative_model_is_judged_on_the_samples_that_get_no_text_too(untimed, tmp_path, monkeypatch):
    monkeypatch.setattr("policy_engine.model.generation.MOST_TEXTS", 1)
    graph = """g (int64[b,t] input_ids, float[b,p] past) => (float[b,t,9] logits, float[b,p] present) {
        logits = Gather(table, input_ids)  present = Identity(past) }"""
    table = np.float32(np.eye(9)[[0, 1, 2, 3, 4, 5, 6, 7, 8, 0]] * 50)
    models.from_text(tmp_path / "a.onnx", graph, table=table)
    models.from_text(tmp_path / "b.onnx", graph, table=np.vstack([table[:9], table[1:2]]))
    for index, token in ((1, 1), (2, 9)):
        np.savez(f"samples/{index}.npz", input_ids=np.int64([[token]]), past=np.zeros((1, 0), np.float32))
    assert [compare("a.onnx", new, "--accuracy", "min_cosine: 0.9")[0] for new in ("a.onnx", "b.onnx")] == [
        0,
        1,
    ]


def test_where_nothing_is_checked_it_cannot_tell():
    record()
    assert compare("goldens", "near.onnx", "--accuracy", "false")[0] == 3


def test_another_python_does_not_get_this_ones_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    (bare := tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    assert "cannot run ONNX Runtime" in compare("old.onnx", "--new-python", bare)[1]
