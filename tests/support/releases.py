"""The released commits: their code, and the files in tests/fixtures that they wrote."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.commands import ROOT
from tests.support.testbed import FOLDER

FIRST, SECOND = COMMITS = ("fb23b6a", "6dc4c2d")
FIXTURES = ROOT / "tests/fixtures"
MODEL = FIXTURES / "model.onnx"
CRASH_KEY = {"model": "a model", "plan": "a plan"}
PHONE = (
    "os.name=android",
    "android.api_level=31",
    "android.fingerprint=build1",
    "ort.version=1.24.1",
    "ort.providers=cpu,nnapi,xnnpack",
)


def installed(commit):
    """The folder to put first on a process's path, so that it runs this commit's code."""
    site = FOLDER / f"ort-policy-{commit}"
    if not site.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            source = Path(scratch, "source.tar.gz")
            subprocess.run(["git", "archive", "-o", source, commit], cwd=ROOT, check=True)
            install = ["install", "-q", "--no-deps", "--no-compile", "--target", f"{scratch}/site", source]
            subprocess.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *install], check=True)
            Path(scratch, "site").rename(site)
    return site


def copy_of(commit, name, target):
    """Copies a folder that this commit wrote. Its cache is trusted whatever the umask of the checkout was."""
    shutil.copytree(FIXTURES / commit / name, target, symlinks=True, dirs_exist_ok=True)
    for root in Path(target).rglob("ort-policy"):
        root.chmod(0o755)
    return Path(target)


def is_within(old, new):
    """Whether `new` says all that `old` does. It may have more keys."""
    if isinstance(old, dict):
        return all(key in new and is_within(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new
