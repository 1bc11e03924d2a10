"""Other ORT builds and provider wheels, each in a folder of its own to put first on a process's path."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zlib
from pathlib import Path

from tests.support.testbed import FOLDER

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def packages(*requirements, with_dependencies=False):
    """The environment variables of a process that sees these packages before the installed ones."""
    name = "+".join(requirements).replace("=", "_") + "+dependencies" * with_dependencies
    if len(name) > 100:  # too long for a file's name
        name = f"{name[:60]}-{zlib.crc32(name.encode()):x}"
    folder = FOLDER / f"python{sys.version_info.minor}-{name}"
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            install = ["install", "-q", "--target", f"{scratch}/site", *requirements]
            install += [] if with_dependencies else ["--no-deps"]
            subprocess.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *install], check=True)
            Path(scratch, "site").rename(folder)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path}


def with_torch(*more):
    """The environment variables of a process that can export models. `more` brings no dependencies."""
    env = packages("optimum-onnx==0.1.0", "transformers==4.57.6", "torch==2.16.0", with_dependencies=True)
    if more:
        env["PYTHONPATH"] += os.pathsep + packages(*more)["PYTHONPATH"]
    return env


def copy_of_source(copy):
    """The working tree without its ignored files, where a stale build could hide a packaging mistake."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


def conda_package(*names, platform=None):
    """The prefix of conda-forge packages, installed once."""
    prefix = FOLDER / f"conda-{platform or names[0]}"
    if not (prefix / "complete").exists():
        create = ["micromamba", "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge"]
        create += [*names, *(["--platform", platform] if platform else [])]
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


def lowest_versions():
    """The dependencies, each pinned to its lower bound."""
    wanted = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["metrics"]]
    return [each.replace(">=", "==") for each in wanted]


if __name__ == "__main__":  # REQUIREMENT... -- COMMAND..., with the lowest versions of the other dependencies
    split = sys.argv.index("--")
    env = packages(*sys.argv[1:split], *lowest_versions())
    os.execvpe(sys.argv[split + 1], sys.argv[split + 1 :], env)
