"""Every block of the manual works as it is written. Each test first makes what its page says you have."""

import os
import shutil
import site
import subprocess
import sys

import numpy as np
import onnx
import pytest

from policy_engine.testing import FakeHost
from tests.integration.android.test_logcat import summary
from tests.integration.manual.pages import WRITTEN, blocks, follow, not_printed, run_script
from tests.support import applications, environments, testbed
from tests.support.commands import COMMAND, ROOT, write_files
from tests.support.processes import free_port

DOCS = ROOT / "docs"
APP = """
import numpy as np, onnxruntime
session, feed = onnxruntime.InferenceSession("model.onnx"), dict(np.load("feed.npz"))
for _ in range(5):
    session.run(None, feed)
"""
SERVER = f"""{APP}
import os, time
open(f"serving-{{os.getppid()}}", "w").close()
while True:
    session.run(None, feed)
    time.sleep(0.05)
"""
CLIENT = "import glob, time\nwhile len(glob.glob('serving-*')) < 2: time.sleep(0.1)"
ROLLOUT = """\
Sequence 1: r1 is stable; it expires on ...
6 Switched to r1.
6 {"release": "r1", "candidate": "cpu", "source": "cache"}
Widened r2 to 50% of hosts: no class has regressed.
Widened r2 to 100% of hosts: no class has regressed.
Promoted r2 to every host: it passed every step.
6 {"release": "r2", "candidate": "lean", "source": "cache"}
No service was restarted.
Withdrew r6: rk3588: it is slower: model takes 14.59 times as long on real traffic.
Withdrew r8: rk3588: ... canaries refuse it (--health exited with 1), against 0 of 3 stable.
error: r8 was undone, and r2 is in force again: --health exited with 1
6 {"release": "r2", "candidate": "lean", "source": "cache"}
"""


@pytest.fixture
def work(tmp_path, install_plugin):
    """An empty folder, on a machine that counts as idle and has only the extra `cpu`, as the pages ask."""
    packages = install_plugin("calm_plugin", "from policy_engine.tuning import stats; stats._DISTURBED = 2")
    write_files(packages, {"onnxruntime_ep_openvino-0.dist-info/METADATA": "Version:\n"})  # hides that wheel
    (folder := tmp_path / "work").mkdir()
    return folder


def add_model(folder, model, feeds):
    shutil.copy(model, folder / "model.onnx")
    (folder / "samples").mkdir()
    for index, feed in enumerate(feeds):
        np.savez(folder / f"samples/{index}.npz", **feed)
    np.savez(folder / "feed.npz", **feeds[0])
    write_files(folder, {"app.py": APP, "server.py": SERVER, "send_requests.py": CLIENT})


def add_scripts(folder, scripts):
    for name, line in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)


def add_classifier(folder):
    add_model(folder, testbed.fetch("ocr_cls"), [testbed.feeds("ocr_cls")])


def test_every_page_with_blocks_is_followed():
    followed = {
        name.removeprefix("test_").replace("_", "-") for name in globals() if name.startswith("test_")
    }
    unfollowed = [page.name for page in WRITTEN if blocks(page) and page.stem.lower() not in followed]
    assert unfollowed == ["architecture.md"]  # whose one block is a picture


@pytest.mark.parametrize("shown", ["took 31 ms\n", "t...\n3 of 3 done\n", "4021 of 3 done\n"])
def test_shown_output_may_differ_in_its_times(shown):
    assert not_printed(shown, "took 2.5 ms\n3 of 3 done\n") == []


@pytest.mark.parametrize("shown", ["0 of 3 done\n", "3 of 3 done\ntook 3 ms\n", "gone\n"])
def test_other_counts_words_or_order_are_noticed(shown):
    assert not_printed(shown, "took 2.5 ms\n3 of 3 done\n") == [shown.splitlines()[-1]]


@pytest.mark.parametrize("block", ["sh\nfalse && true", "console\n$ sh -c 'exit 2'\n$ echo $?\n1"])
def test_a_page_with_a_failing_command_fails(tmp_path, block):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError):
        follow(tmp_path / "page.md", tmp_path)


@pytest.mark.external
def test_readme(work):
    shutil.copy(testbed.fetch("ocr_cls"), work / "model.onnx")
    follow(ROOT / "README.md", work)


@pytest.mark.external
@pytest.mark.long
def test_start(work):
    follow(DOCS / "start.md", environments.copy_of_source(work))


@pytest.mark.external
def test_speed_up(work):
    add_classifier(work)
    shutil.rmtree(work / "samples")
    follow(DOCS / "speed-up.md", work, applications.rapidocr(work)[2])
    assert "hard-swish" in (work / "report.html").read_text()


@pytest.mark.slow
def test_policy(work):
    follow(DOCS / "policy.md", work)


@pytest.mark.external
@pytest.mark.long
def test_accuracy(work):
    texts = [text for text in testbed.paragraphs() if 60 < len(text) < 600]
    add_model(work, testbed.fetch("minilm"), [testbed.tokens_of(texts[at::12][:16]) for at in range(12)])
    follow(DOCS / "accuracy.md", work)


@pytest.mark.external
def test_deploy(work):
    add_classifier(work)
    new = onnx.load(work / "model.onnx")
    next(node for node in new.graph.node if node.op_type == "Softmax").op_type = "LogSoftmax"
    onnx.save(new, work / "new.onnx")
    follow(DOCS / "deploy.md", work)
    assert (work / "repository/embedder/1/model.onnx").exists()


@pytest.mark.external
def test_fleet(work):
    add_classifier(work)
    policy = "version: 1\nrules: [{id: all, prefer: [cpu], measure: {effort: rapid, rewrite: false}}]\n"
    (work / "policy.yaml").write_text(policy)
    add_scripts(work, {"restart.sh": "true", "is-ready.sh": "true"})
    follow(DOCS / "fleet.md", work)


@pytest.mark.external
@pytest.mark.long
def test_the_rollout_script_promotes_the_good_release_and_withdraws_the_others(work):
    path = os.pathsep.join([str(environments.conda_package("minio-server") / "bin"), os.environ["PATH"]])
    settings = {"PATH": path, "WEB": str(free_port()), "S3": str(free_port())}
    done = run_script([ROOT / "examples/fleet/rollout.sh"], work, os.environ | settings)
    assert (done.returncode, not_printed(ROLLOUT, done.stdout)) == (0, []), done.stdout
    assert "manifest.json" in (work / "access.log").read_text()


@pytest.mark.external
def test_android(work, tmp_path, monkeypatch):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = shutil.copy(testbed.fetch("ocr_cls"), work / "model.onnx")
    onnx.save(convert_float_to_float16(onnx.load(model), keep_io_types=True), work / "half.onnx")
    add_scripts(tmp_path, {"adb": f"echo '{summary(1, 179, 179)}'"})  # there is no phone
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    follow(DOCS / "android.md", work)


@pytest.mark.external
def test_plugins(work, tmp_path):
    # An environment that sees this one's packages, so that the page's `pip install` changes nothing here.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv"], check=True)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    add_scripts(
        venv / "bin", {"pip": 'exec python -m pip "$@"', "ort-policy": f'exec python {COMMAND[0]} "$@"'}
    )
    follow(DOCS / "plugins.md", work, commands=venv / "bin")


def shown_function(name):
    [block] = (block for block in blocks(DOCS / "plugins.md") if f"def {name}(" in block.text)
    exec(block.text, names := {})
    return names[name]


def test_the_shown_metric_counts_changed_classes():
    reference, outputs = ({"logits": np.float32([row])} for row in ([0, 1, 2, 3, 4, 5], [9, 1, 2, 3, 4, 5]))
    assert shown_function("top5_change")({}, reference, outputs) == 0.2


def test_the_shown_probe_reads_the_rack():
    assert shown_function("read_rack")(FakeHost({"/etc/rack": "b12\n"})) == {"site.rack": "b12"}
