"""Runs models on plain ONNX Runtime outside Python: on npm's onnxruntime-node, and on Maven's jar."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.integration.android import jvm
from tests.support.testbed import FOLDER

NODE = "onnxruntime-node@1.31.1"
JARS = {"java": "com.microsoft.onnxruntime:onnxruntime:1.29.0", "older java": jvm.NEWEST}
PROGRAMS = Path(__file__).with_name("programs")


def run_on(runtime, models, feed, scratch, rounds=0):
    """Each model's first output, flat, and for each round each model's time."""
    jobs = [Path(tempfile.mkdtemp(dir=scratch)) for _ in models]
    lines = [" ".join(map(str, [name, value.dtype, *value.shape])) for name, value in feed.items()]
    for job, model in zip(jobs, models, strict=True):
        (job / "job.txt").write_text("\n".join([str(model), *lines]))
        for index, value in enumerate(feed.values()):
            value.tofile(job / f"{index}.bin")
    if runtime == "node":
        command, variables = ["node", PROGRAMS / "run.cjs"], {"NODE_PATH": str(_node_modules())}
    else:
        command, variables = ["java", "-cp", *jvm.artifacts(JARS[runtime]), PROGRAMS / "Run.java"], {}
    printed = subprocess.check_output([*command, str(rounds), *jobs], env=os.environ | variables, timeout=600)
    outputs = [np.fromfile(job / "output.bin", np.float32) for job in jobs]
    return outputs, [list(map(float, line.split())) for line in printed.splitlines()]


def _node_modules():
    folder = FOLDER / f"npm-{NODE}"
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            # Its install script would fetch CUDA's libraries.
            install = [
                "npm",
                "install",
                "--silent",
                "--ignore-scripts",
                "--no-audit",
                "--prefix",
                f"{scratch}/p",
                NODE,
            ]
            subprocess.run(install, check=True)
            Path(scratch, "p").rename(folder)
    return folder / "node_modules"
