"""Other ORT builds and provider wheels, each in a folder of its own to put first on a process's path."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.testbed import FOLDER


def packages(*requirements):
    """The environment variables of a process that sees these packages before the installed ones."""
    name = "+".join(requirements).replace("=", "_")
    folder = FOLDER / f"python{sys.version_info.minor}-{name}"
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            install = ["install", "-q", "--no-deps", "--target", f"{scratch}/site", *requirements]
            subprocess.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *install], check=True)
            Path(scratch, "site").rename(folder)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path}


def with_openvino():
    """The plugin wheel offers devices only on Intel hardware; the full build runs on any x86-64 CPU."""
    if "GenuineIntel" in Path("/proc/cpuinfo").read_text():
        return dict(os.environ)
    return packages("onnxruntime-openvino")
