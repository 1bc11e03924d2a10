"""How a start grows with the model, beside plain ORT, and the memory that tuning a large one takes."""

import sys
from statistics import median

import numpy as np
import onnx

from benchmarks import generated
from benchmarks.commands import ORT_POLICY, in_turn, peak_of_all
from benchmarks.interleave import paired
from benchmarks.report import Targets, table
from tests.support import models, testbed

START = """
import sys, tempfile, numpy as np, onnxruntime
mode, model, policy, cache = sys.argv[1:]
feeds = {"x": np.ones((1, 2048), np.float32)}
with tempfile.TemporaryDirectory(dir=cache) as empty:
    if mode == "plain":
        session = onnxruntime.InferenceSession(model)
    else:
        from policy_engine import create_session
        session = create_session(model, policy, inputs=feeds, cache_dir=empty if mode == "cold" else cache)
    session.run(None, feeds)
"""
MODES = ("plain", "warm", "cold")


def tuning_peak(model, feed, scratch):
    np.savez(inputs := scratch / "inputs.npz", **feed)
    where = ["--policy", scratch / "policy.yaml", "--cache-dir", scratch / "large"]
    return peak_of_all([ORT_POLICY, "tune", model, "--inputs", inputs, *where])


def tuning_peaks(scratch):
    proto, feed = generated.gigabyte()
    onnx.save(proto, path := scratch / "gigabyte.onnx")
    large = {"`xlmr`": (testbed.fetch("xlmr"), testbed.feeds("xlmr")), "1 GB of convolutions": (path, feed)}
    return [
        (f"Peak memory of tuning {name}, in GB", tuning_peak(*one, scratch), 4) for name, one in large.items()
    ]


def run(scratch):
    policy = scratch / "policy.yaml"
    policy.write_text("version: 1\nrules: [{id: a, prefer: [cpu]}]")
    sizes = [models.dense(scratch / f"{layers}.onnx", layers, 2048) for layers in (4, 40)]
    commands = [
        [sys.executable, "-c", START, mode, model, policy, scratch] for mode in MODES for model in sizes
    ]
    in_turn(commands[2:4], rounds=1, statuses=(0,))  # fills the cache
    times, peaks = in_turn(commands, statuses=(0,))
    growth = {
        mode: (paired(times[2 * n + 1], times[2 * n]), peaks[2 * n + 1] / peaks[2 * n])
        for n, mode in enumerate(MODES)
    }
    rows = [
        (f"Growth of a {mode} start's {what} / plain ORT's", growth[mode][index] / growth["plain"][index], 1)
        for mode in MODES[1:]
        for index, what in enumerate(("time", "peak memory"))
    ]
    cells = [
        [mode, *(f"{median(times[2 * n + k]):.2f} s, {peaks[2 * n + k]:.0f} MB" for k in (0, 1))]
        for n, mode in enumerate(MODES)
    ]
    return [Targets(rows + tuning_peaks(scratch)), table(["Start", "64 MiB", "640 MiB"], cells)]
