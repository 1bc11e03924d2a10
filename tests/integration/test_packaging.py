"""The installed package works with no checkout beside it."""

import json
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support.environments import copy_of_source

pytestmark = pytest.mark.external

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    return copy_of_source(tmp_path / "source")


def built_wheel(source):
    run(sys.executable, "-m", "build", cwd=source)  # by way of the sdist, which checks that too
    return next((source / "dist").glob("*.whl")).as_uri()


def git_url(source):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test", cwd=source
    )
    return f"git+{source.as_uri()}"


def test_the_wheel_has_every_file_of_the_source(source):
    folders = tomllib.loads((source / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    wanted = {
        f"{package}/{file.relative_to(source / folder).as_posix()}"
        for package, folder in folders.items()
        for file in (source / folder).rglob("*.*")
    }
    run(sys.executable, "-m", "build", cwd=source)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        assert wanted - set(wheel.namelist()) == set()


@pytest.mark.parametrize("publish", [built_wheel, pytest.param(git_url, marks=pytest.mark.long)])
def test_an_install_tunes_a_model(publish, source, conv_model, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path)
    run(programs / "pip", "install", "--no-compile", publish(source), "onnxruntime", cwd=tmp_path)
    shutil.rmtree(source)

    tune = [programs / "ort-policy", "tune", conv_model, "--shape", "x=1,3,32,32", "--json"]
    decisions = [json.loads(run(*tune, cwd=tmp_path)) for _ in range(2)]

    assert [(d["provider"], d["source"]) for d in decisions] == [("cpu", "measured"), ("cpu", "cache")]

    run(programs / "ort-policy", "init", "policy", cwd=tmp_path)
    schema = "policy.schema.json"
    assert (tmp_path / "policy" / schema).read_bytes() == (ROOT / "schemas" / schema).read_bytes()


@pytest.mark.long
def test_a_frozen_application_decides_by_rules_and_says_so(source, conv_model, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path)
    run(programs / "pip", "install", "--no-compile", source, "onnxruntime", "pyinstaller", cwd=tmp_path)
    (tmp_path / "app.py").write_text(
        "import sys, policy_engine\nprint(policy_engine.create_session(sys.argv[1]).decision.explain())"
    )
    run(programs / "pyinstaller", "app.py", cwd=tmp_path)
    explanation = run(tmp_path / "dist/app/app", conv_model, cwd=tmp_path)
    assert "conv: cpu (rule default; by the rules alone" in explanation
    assert "no Python interpreter" in explanation
