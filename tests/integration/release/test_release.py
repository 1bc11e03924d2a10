"""The released commits' own code as a witness: its cache still serves, and its documented interface holds."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.integration.release import user
from tests.support import models
from tests.support.commands import ROOT
from tests.support.releases import COMMITS, SECOND, installed

pytestmark = pytest.mark.external

# The starts of the lines of the released interface that CHANGELOG.md lists as changed.
CHANGED = ("JSON of doctor: plugins/",)
HOOKS = ("probes", "providers", "transforms", "checks", "exporters")
LISTENER = """
from policy_engine.plugin import hookimpl
CALLED = set()
@hookimpl
def ort_policy_on_decision(decision):
    CALLED.add("on_decision")
""" + "".join(
    f"@hookimpl\ndef ort_policy_{name}():\n    CALLED.add('{name}')\n    return []\n" for name in HOOKS
)


def as_user(job, folder, site=None):
    """Runs the code that is installed in `site`, or else today's."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORT_POLICY")}
    env["ORT_POLICY_CACHE_DIR"] = str(folder / "cache")
    if site:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), env.get("PYTHONPATH")]))
    command = [sys.executable, "-P", user.__file__, job]
    output = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, check=True, timeout=600)
    reply = json.loads(output.stdout)
    if site:
        assert [path for path in reply["origins"] if not Path(path).is_relative_to(site)] == []
    return reply["result"]


@pytest.fixture(scope="module")
def written_by(tmp_path_factory):
    """Returns a function that gives a folder which a commit has filled, and its list of the cache."""

    @functools.cache
    def write(commit):
        folder = tmp_path_factory.mktemp(commit)
        for layers, name in enumerate(("real", "seeded", "expected"), 2):
            models.dense(folder / f"{name}.onnx", layers)
        return folder, as_user("write", folder, installed(commit))

    return write


@pytest.fixture(params=COMMITS)
def listed(request, written_by, tmp_path, monkeypatch):
    """What a commit listed of its cache. The working folder is a copy of its files."""
    folder, entries = written_by(request.param)
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work", symlinks=True))
    return entries


@pytest.mark.parametrize("name", ["real", "seeded", "expected"])
def test_a_decision_serves_with_its_compiled_model(listed, name):
    session = user.decide(name, cached_only=True).create_session()
    assert session.decision.source == "cache"
    assert Path(session._model_path).is_relative_to(Path("cache/ort-policy/compiled").absolute())
    right = onnxruntime.InferenceSession(f"{name}.onnx").run(None, user.FEED)
    np.testing.assert_allclose(session.run(None, user.FEED), right, atol=1e-5)


def test_the_cache_is_listed_as_it_was(listed):
    def summary(entries):
        return sorted([entry[key] for key in ("model", "candidate", "created", "size")] for entry in entries)

    assert summary(json.loads(user.run("cache list --cache-dir cache --json"))) == summary(listed)


def test_pruning_keeps_the_whole_cache(listed):
    assert "Removed 0 entries" in user.run("cache prune --cache-dir cache")


def test_clearing_leaves_only_the_lock(listed):
    assert f"Removed {len(listed)} entries" in user.run("cache clear --cache-dir cache")
    assert [path.name for path in Path("cache/ort-policy").iterdir()] == ["measuring.lock"]


def documented_words(commit):
    """The words of a commit's manual."""
    command = ["git", "grep", "-I", "-h", "", commit, "--", "README.md", "docs"]
    return set(re.findall(r"\w+", subprocess.check_output(command, cwd=ROOT, encoding="utf-8")))


def is_documented(line, words):
    """A Python name counts if the manual has each of its parts. Commands, JSON and policy keys all count."""
    name = re.match(r"(?:policy_engine|Decision)\.([\w.]+)", line)
    return not name or words.issuperset(name[1].split("."))


def test_the_documented_interface_still_holds(written_by, tmp_path, install_plugin):
    def surface(name, site=None):
        folder = shutil.copytree(written_by(SECOND)[0], tmp_path / name, symlinks=True)
        return set(as_user("surface", folder, site))

    install_plugin("listener", LISTENER)
    words = documented_words(SECOND)
    released = {line for line in surface("released", installed(SECOND)) if is_documented(line, words)}
    assert sum(line.startswith("hook ") for line in released) == len(HOOKS) + 1
    assert {
        "policy_engine.Engine.decide(fixed_shapes=false)",
        "policy_engine.InferenceSession",
        "policy_engine.plugin.Provider.cache_options",
        "Decision.create_session",
        "ort-policy fleet advance --bake",
        "JSON of tune real.onnx: trials/latency_ms",
        "JSON of explain: estimates/partitions",
        "metric ort_policy_fallbacks_total['model']",
        "policy key rules.measure.effort",
    } <= released
    assert sorted(line for line in released - surface("today") if not line.startswith(CHANGED)) == []
