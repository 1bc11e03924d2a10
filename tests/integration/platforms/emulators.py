"""CPython and ORT's real wheels for Windows under Wine, and for aarch64 under qemu. Each installs once."""

import contextlib
import os
import shlex
import subprocess
import sys
import zlib

from tests.support.environments import PROJECT, conda_package
from tests.support.testbed import FOLDER

# cpuinfo, inside ORT, crashes on the x86 text that qemu passes through. This describes a Neoverse N1.
ARM_CORE = """processor\t: {}
Features\t: fp asimd aes crc32 atomics fphp asimdhp asimdrdm asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0c
CPU revision\t: 1

"""


def wheels(platforms, *extra):
    """A folder with the dependencies. pip reads markers for this machine, so `extra` names the others."""
    wanted = [each.partition(";")[0] for each in PROJECT["dependencies"]]
    wanted += ["onnxruntime", "pytest", "ml_dtypes<0.6", *extra]
    folder = FOLDER / f"{platforms[0]}-{zlib.crc32(repr(wanted).encode()):x}"
    if not (folder / "complete").exists():
        target = [
            "--python-version=3.12",
            "--only-binary=:all:",
            *(f"--platform={each}" for each in platforms),
        ]
        install = ["install", "-qU", "--no-compile", "--no-warn-conflicts", "-t", folder, *target, *wanted]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        (folder / "complete").touch()
    return folder


@contextlib.contextmanager
def windows(product):
    base = conda_package("python=3.12", platform="win-64")
    (base / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # it calls what Wine 8 lacks, as numpy 2 does
    site = wheels(["win_amd64"], "numpy<2", "colorama", "win32-setctime")
    prefix, venv = FOLDER / "wine", product.with_name("venv")
    environment = os.environ | {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "winedbg.exe=d",
    }
    quietly = {"env": environment, "input": b"", "capture_output": True, "check": True}
    try:
        if not prefix.exists():
            subprocess.run(["wine", "winecfg", "-v", "win10"], **quietly)
        # In a venv, python.exe is a launcher between a process and its child.
        subprocess.run(["wine", base / "python.exe", "-m", "venv", "--without-pip", f"Z:{venv}"], **quietly)
        (venv / "Lib/site-packages/wheels.pth").write_text(f"Z:{product}\nZ:{site}\n")
        yield (
            ["wine", venv / "Scripts/python.exe"],
            environment | {"WINEPATH": f"Z:{base};Z:{base}/Library/bin"},
        )
    finally:
        subprocess.run(["wineserver", "--kill"], env=environment)  # that of this prefix alone


@contextlib.contextmanager
def arm(product):
    base = conda_package("python=3.12", "sysroot_linux-aarch64=2.28", "libstdcxx", platform="linux-aarch64")
    site = wheels([f"manylinux{each}_aarch64" for each in ("_2_28", "_2_27", "2014")])
    root = base / "aarch64-conda-linux-gnu/sysroot"  # qemu looks for each file here first
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(map(ARM_CORE.format, range(os.cpu_count()))))
    # The kernel may not know qemu, so sys.executable is a script that starts it.
    python = base / "bin/python-emulated"
    qemu = ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", root, "-E", f"LD_LIBRARY_PATH={base}/lib"]
    command = shlex.join(map(str, [*qemu, "-0", python, base / "bin/python3.12"]))
    python.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    python.chmod(0o755)
    (base / "lib/python3.12/site-packages/wheels.pth").write_text(f"{product}\n{site}\n")
    yield [python], dict(os.environ)


PLATFORMS = {"windows": windows, "arm": arm}
