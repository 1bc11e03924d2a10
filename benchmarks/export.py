"""What an exported model gains outside Python, and what the cache holds of a large model."""

import json
import os
import subprocess
import time
from statistics import median

import numpy as np

from benchmarks import traffic
from benchmarks.report import Targets, progress, table
from tests.support import other_runtimes, testbed
from tests.support.commands import COMMAND

QUANTIZE = """
version: 1
candidates:
  small: {provider: cpu, transform: quantize, accuracy: {min_cosine: 0.99, ignore_padding: true}}
rules: [{id: default, prefer: [cpu, small]}]
"""


def _run(*arguments, **keywords):
    started = time.monotonic()
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout, time.monotonic() - started


def _save(folder, feeds):
    folder.mkdir()
    for index, feed in enumerate(feeds):
        np.savez(folder / f"{index:03}.npz", **feed)
    return folder


def run(scratch):
    (scratch / "quantize.yaml").write_text(QUANTIZE)
    cases = {
        "layout": ([testbed.feeds("layout")], "builtin:default"),
        "rerank": ([testbed.feeds("rerank")], "builtin:default"),
        "minilm": (traffic.batches(False)[:12], scratch / "quantize.yaml"),
    }
    rows, figures = [], []
    for name, (feeds, policy) in cases.items():
        progress(name)
        model, out = testbed.fetch(name), scratch / f"{name}-out"
        tuning = [
            "--inputs",
            _save(scratch / name, feeds),
            "--policy",
            policy,
            "--cache-dir",
            scratch / "cache",
        ]
        _, cold = _run("tune", model, *tuning)
        _run("export", "--format", "tuned", "--model", model, *tuning, "--out", out)
        ratios = [json.loads((out / "session.json").read_text())["evidence"]["cost"]]
        for runtime in ("node", "java", "older java"):
            times = [
                pair
                for _ in range(3)
                for pair in other_runtimes.run_on(
                    runtime, [model, out / "model.onnx"], feeds[1 % len(feeds)], scratch, 8
                )[1]
            ]
            ratios.append(median(new / old for old, new in times))
        one_core = {min(os.sched_getaffinity(0))}
        _, threads = _run(
            "tune", model, *tuning, preexec_fn=lambda core=one_core: os.sched_setaffinity(0, core)
        )
        label = f"`{name}`" + ", quantized" * (name == "minilm")
        rows.append([label, *(f"{ratio:.2f}" for ratio in ratios), f"{cold:.0f} s", f"{threads:.0f} s"])
        if name == "layout":
            figures.append(
                ("`layout`, exported / the original, the worst from ORT 1.29 on", max(ratios[:3]), 0.7)
            )
            figures.append(("The same on ORT 1.24", ratios[3], 0.7))
    for name in ("gpt2", "sst2"):
        progress(name)
        model, cache = testbed.fetch(name), scratch / f"cache-{name}"
        _run("tune", model, "--inputs", _save(scratch / name, [testbed.feeds(name)]), "--cache-dir", cache)
        stored = sum(file.stat().st_size for file in cache.rglob("*") if file.is_file())
        figures.append((f"The cache of `{name}` / the model's size", stored / model.stat().st_size, 1.05))
    header = ["Model", "Python", "Node, 1.31", "Java, 1.29", "Java, 1.24", "First tuning", "Then on one core"]
    return [Targets(figures), table(header, rows)]
