"""How often `compare` is right: on a model and itself, on one that is 20% slower, and on a busy machine."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections import Counter
from statistics import median

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.report import Targets, progress, table
from tests.support import testbed
from tests.support.commands import command

RUNS, BUSY_RUNS, SLOWDOWN = 50, 10, 1.2


def _slowed(model, products, path):
    """The model, with its output multiplied by the identity so many times."""
    proto = onnx.load(model)
    graph, name = proto.graph, proto.graph.output[0].name
    next(node for node in graph.node if name in node.output).output[0] = "slow0"
    for step in range(products):
        # Each has a matrix of its own, as the model's layers do. Only the signs of its zeros differ.
        identity = np.eye(384, dtype=np.float32)
        identity[step, step + 1] = -0.0
        graph.initializer.append(numpy_helper.from_array(identity, f"identity{step}"))
        result = name if step == products - 1 else f"slow{step + 1}"
        graph.node.append(helper.make_node("MatMul", [f"slow{step}", f"identity{step}"], [result]))
    onnx.save(proto, path)
    return path


def _compare(old, new, inputs):
    started = time.monotonic()
    done = command("compare", old, new, "--inputs", inputs, "--json")
    result = json.loads(done.stdout)
    assert result["answers"]["status"] == "passed", result
    progress(result["latency"]["reason"])
    return done.returncode, result["latency"].get("ratio"), time.monotonic() - started


@contextlib.contextmanager
def _busy():
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def run(scratch):
    model, inputs = testbed.fetch("minilm"), scratch / "sample.npz"
    np.savez(inputs, **testbed.feeds("minilm"))
    probe = _slowed(model, 100, scratch / "slower.onnx")
    each = (median(filter(None, (_compare(model, probe, inputs)[1] for _ in range(5)))) - 1) / 100
    slower = _slowed(model, round((SLOWDOWN - 1) / each), probe)
    pairs = [(_compare(model, model, inputs), _compare(model, slower, inputs)) for _ in range(RUNS)]
    results = dict(zip(("The same model", "20% slower"), zip(*pairs, strict=True), strict=True))
    with _busy():
        results["20% slower, with every core busy"] = [
            _compare(model, slower, inputs) for _ in range(BUSY_RUNS)
        ]
    rows, exits = [], []
    for name, runs in results.items():
        statuses, ratios, seconds = zip(*runs, strict=True)
        exits.append(Counter(statuses))
        ratio = f"{median(filter(None, ratios)):.2f}" if any(ratios) else ""
        rows.append([name, *(exits[-1][status] for status in (0, 1, 3)), ratio, f"{median(seconds):.0f} s"])
    figures = [
        (f"False alarms, of {RUNS}", exits[0][1], 0),
        (f"Slowdowns that were not caught, of {RUNS}", RUNS - exits[1][1], 2),
        ("False passes", exits[1][0] + exits[2][0], 0),
    ]
    return [
        Targets(figures),
        table(["The new side", "Exit 0", "Exit 1", "Exit 3", "Median ratio", "Median time"], rows),
    ]
