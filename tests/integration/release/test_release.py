"""What the released commit wrote still opens, and what it offered is still offered."""

import json
import os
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

pytestmark = pytest.mark.external

RELEASE = "fb23b6a"
LISTENER = """
from policy_engine.plugin import hookimpl
CALLED = set()
@hookimpl
def ort_policy_on_decision(decision):
    CALLED.add("on_decision")
""" + "".join(
    f"@hookimpl\ndef ort_policy_{name}():\n    CALLED.add('{name}')\n    return []\n"
    for name in ("probes", "providers", "checks", "exporters")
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
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["git", "archive", "-o", folder / "source.tar.gz", RELEASE], cwd=ROOT, check=True)
    install = ["install", "-q", "--no-deps", "--target", folder / "site", folder / "source.tar.gz"]
    subprocess.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *install], check=True)
    return folder / "site"


@pytest.fixture(scope="module")
def written(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    for layers, name in enumerate(("real", "seeded", "expected"), 2):
        models.dense(folder / f"{name}.onnx", layers)
    return folder, as_user("write", folder, site)


@pytest.fixture
def told(written, tmp_path, monkeypatch):
    """What the release said about its files. The working folder is a copy of them."""
    monkeypatch.chdir(shutil.copytree(written[0], tmp_path / "work", symlinks=True))
    return written[1]


def assert_serves_compiled(decision, name):
    session = decision.create_session()
    assert (decision.source, session.decision.source) == ("cache", "cache")
    assert Path(session._model_path).is_relative_to(Path("cache/ort-policy/compiled").absolute())
    right = onnxruntime.InferenceSession(f"{name}.onnx").run(None, user.FEED)
    np.testing.assert_allclose(session.run(None, user.FEED), right, atol=1e-5)


def within(old, new):
    """Whether `new` says all that `old` does. It may have more keys, and word a reason otherwise."""
    if isinstance(old, dict):
        return all(key in new and (key == "reason" or within(old[key], new[key])) for key in old)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.mark.parametrize("name", ["real", "seeded", "expected"])
def test_a_decision_serves_with_its_compiled_model(told, name):
    assert_serves_compiled(user.decide(name, cached_only=True), name)


def test_the_cache_is_listed_pruned_and_cleared(told):
    def listed(entries):
        return sorted((each["model"], each["candidate"], each["created"], each["size"]) for each in entries)

    assert "Removed 0 entries" in user.run("cache prune --cache-dir cache")
    assert listed(json.loads(user.run("cache list --cache-dir cache --json"))) == listed(told["list"])
    assert f"Removed {len(told['list'])} entries" in user.run("cache clear --cache-dir cache")
    assert [path.name for path in Path("cache/ort-policy").iterdir()] == ["measuring.lock"]


def test_the_store_and_the_reports_are_judged_alike(told):
    assert told["status"]["releases"] == {"r1": 1, "r2": 1}
    for name in ("status", "check"):
        assert within(told[name], json.loads(user.run(f"fleet {name} {user.LOOK} --json", (0, 1, 3))))


def test_hosts_keep_their_releases_and_follow_the_store(told):
    assert (user.pull("steady"), user.pull("early")) == ("Still on r1.\n", "Still on r2.\n")
    user.run(f"fleet rollback {user.SIGN}")
    assert user.pull("early") == "Switched to r1.\n"
    decision = user.decide("real", "early", cached_only=True)
    assert (decision.release, decision.rule) == ("r1", "stable")
    assert_serves_compiled(decision, "real")
    user.run(f"fleet publish canary.yaml {user.SIGN}")
    assert user.pull("steady") == "Switched to r4.\n"
    user.run(f"fleet rollback {user.SIGN} --to r2")
    assert user.pull("steady") == "Switched to r2.\n"


def test_all_that_was_public_still_is(site, written, tmp_path, install_plugin):
    install_plugin("listener", LISTENER)
    released, today = (
        set(as_user("surface", shutil.copytree(written[0], tmp_path / name, symlinks=True), code))
        for name, code in (("released", site), ("today", None))
    )
    assert sum(line.startswith("hook ") for line in released) == 5
    assert {
        "policy_engine.Engine.decide(fixed_shapes=false)",
        "policy_engine.plugin.Provider.cache_options",
        "ort-policy fleet pull --on-change",
        "JSON of tune real.onnx: trials/latency_ms",
        "JSON of explain: estimates/partitions",
        "metric ort_policy_fallbacks_total['model']",
        "policy key rules.measure.effort",
    } <= released
    assert sorted(released - today) == []
