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


def conda_package(name):
    """The prefix of a conda-forge package, installed once."""
    prefix = FOLDER / f"conda-{name}"
    if not (prefix / "complete").exists():
        create = [
            "micromamba",
            "create",
            "-qy",
            "-p",
            prefix,
            "--override-channels",
            "-c",
            "conda-forge",
            name,
        ]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL)
        (prefix / "complete").touch()
    return prefix


def with_webgpu():
    """On Mesa's software Vulkan driver."""
    driver = conda_package("mesa-lavapipe") / "share/vulkan/icd.d/lvp_icd.x86_64.json"
    software = {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1", "VK_ICD_FILENAMES": str(driver)}
    return packages("onnxruntime-ep-webgpu") | software


def with_openvino():
    """The plugin wheel offers devices only on Intel hardware; the full build runs on any x86-64 CPU."""
    if "GenuineIntel" in Path("/proc/cpuinfo").read_text():
        return dict(os.environ)
    return packages("onnxruntime-openvino")


if __name__ == "__main__":  # REQUIREMENT... -- COMMAND...
    split = sys.argv.index("--")
    os.execvpe(sys.argv[split + 1], sys.argv[split + 1 :], packages(*sys.argv[1:split]))
