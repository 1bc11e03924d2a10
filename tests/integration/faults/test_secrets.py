"""A stored copy of a model is never more readable than its source."""

import os
import stat
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from policy_engine import Engine, InferenceSession
from tests.integration.resolver.test_transforms import FEED, applied
from tests.support import transforming
from tests.support.commands import command
from tests.support.models import with_ballast

pytestmark = pytest.mark.slow

GAIN = (1234.5, 2345.5, 3456.5)


@pytest.fixture
def model(install_plugin, monkeypatch):
    """A model in a folder that every user may enter."""
    install_plugin("transforming_plugin", transforming.SOURCE)
    monkeypatch.setenv("STANDIN_REWRITES", "lighten")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        (path := with_ballast(Path(folder, "m.onnx"), gain=GAIN)).chmod(0o644)
        yield path


@pytest.fixture
def engine(model, policy_of):
    return lambda: Engine(policy_of(["cpu"]), workers=1024)


def copies(folder):
    return [
        path
        for path in folder.rglob("*")
        if path.is_file() and np.float32(GAIN).tobytes() in path.read_bytes()
    ]


def modes(folder):
    return {
        (stat.S_IMODE(path.parent.stat().st_mode), stat.S_IMODE(path.stat().st_mode))
        for path in copies(folder)
    }


@pytest.mark.parametrize(("mode", "is_noted"), [(0o755, True), (0o700, False)])
def test_a_cache_that_all_can_read_names_no_private_folder(model, policy_of, mode, is_noted):
    (folder := model.with_name("merger")).mkdir(mode)
    cache = model.with_name("cache")
    Engine(policy_of(["cpu"]), workers=1024, cache_dir=cache).decide(model.rename(folder / model.name))
    assert any(b"merger" in file.read_bytes() for file in cache.rglob("*.json")) == is_noted


def test_a_model_given_as_bytes_reaches_no_disk(engine, model, tmp_path):
    decision = engine().decide(model.read_bytes(), inputs=FEED)
    assert (decision.source, copies(tmp_path)) == ("measured", [])
    assert "ORT_POLICY_STORE_BYTES=1" in decision.explain()


def test_a_live_model_given_as_bytes_reaches_no_disk(engine, model, tmp_path):
    session = InferenceSession(model.read_bytes(), engine=engine())
    session.run(None, FEED)
    assert (session.tune().source, copies(tmp_path)) == ("measured", [])


def test_a_learned_model_given_as_bytes_reaches_no_disk(model, policy_of, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    code = """if True:
        import numpy, onnxruntime, shutil, sys
        session = onnxruntime.InferenceSession(open(sys.argv[1], "rb").read())
        session.run(None, {"x": numpy.ones((1, 3), "f")})
        shutil.copytree(sys.argv[2], sys.argv[2] + "-meanwhile", ignore=shutil.ignore_patterns("socket"))
    """
    options = ["--policy", policy_of(["cpu"]), "--workers", "1024", "--save-inputs", tmp_path / "saved"]
    done = command("learn", *options, "--", sys.executable, "-c", code, model, tmp_path / "scratch")
    assert (done.returncode, copies(tmp_path)) == (0, [])


def test_opting_in_gives_a_cached_model_its_rewrites_in_private(engine, model, cache_dir, monkeypatch):
    engine().decide(model.read_bytes(), inputs=FEED)
    monkeypatch.setenv("ORT_POLICY_STORE_BYTES", "1")
    assert applied(engine().create_session(model.read_bytes(), inputs=FEED)) == ["lighten"]
    assert modes(cache_dir) == {(0o700, 0o400)}


@pytest.mark.parametrize(("source", "stored"), [(0o644, (0o755, 0o444)), (0o600, (0o700, 0o400))])
def test_stored_weights_are_read_only_and_as_private_as_their_source(
    engine, model, cache_dir, source, stored
):
    model.chmod(source)
    engine().decide(model, inputs=FEED)
    assert modes(cache_dir) == {stored}


def test_a_stored_copy_is_closed_once_its_source_is(engine, model, cache_dir):
    engine().decide(model, inputs=FEED)
    model.parent.chmod(0o700)
    engine().create_session(model)
    assert {folder for folder, _ in modes(cache_dir)} == {0o700}
