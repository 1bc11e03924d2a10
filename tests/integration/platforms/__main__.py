"""Runs the engine on other platforms. Its arguments are `[windows] [arm] [PYTEST OPTION...]`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.integration.platforms.emulators import PLATFORMS
from tests.support.commands import ROOT
from tests.support.environments import copy_of_source

TESTS = ["tests/integration/platforms/behaviour.py", "tests/unit/plugins/transforms/test_all_rewrites.py"]

names = [each for each in sys.argv[1:] if each in PLATFORMS] or list(PLATFORMS)
options = [each for each in sys.argv[1:] if each not in PLATFORMS]
failed = []
with tempfile.TemporaryDirectory() as scratch:
    product = Path(scratch, "product")
    source = copy_of_source(Path(scratch, "source"))
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", product, source], check=True
    )
    # Only the tests stay, so that they import the installed package.
    shutil.rmtree(source)
    shutil.copytree(ROOT / "tests", source / "tests")
    shutil.copy(ROOT / "pyproject.toml", source)
    for name in names:
        with PLATFORMS[name](product) as (python, environment):
            pytest = [*python, "-m", "pytest", "-m", "not external", "-rfE", *TESTS, *options]
            # Wine's Python needs a pipe or a console for each stream, and fails on a file.
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with subprocess.Popen(pytest, cwd=source, env=environment, **streams) as process:
                for line in process.stdout:
                    print(line.decode(errors="replace").rstrip(), flush=True)
            failed += [name] * bool(process.returncode)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
