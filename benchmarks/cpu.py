"""What the engine gains with the CPU provider alone, beside other runtimes and the last release."""

import contextlib
import os
import subprocess
import time
from statistics import geometric_mean, median

import numpy as np
import onnxruntime

from benchmarks.interleave import Contender, interleave, paired
from benchmarks.report import Targets, progress, table
from benchmarks.workloads import workload
from policy_engine import create_session
from tests.support import environments, releases, testbed
from tests.support.commands import COMMAND

PROCESSES, ROUNDS = 5, 8
TARGETS = {
    "rerank": 0.56,
    "magika": 0.7,
    "kokoro": 0.8,
    "dinov2": 0.85,
    "sst2": 0.9,
    "yolox": 0.93,
    "resnet18": 0.95,
}
GAINED_IN_THE_RELEASE = ("layout", "ocr_cls", "ocr_det", "ocr_rec", "pitch")
OUTSIDE_THE_MEAN = ("gpt2", "minilm_int8")
AMPLIFIES_ROUNDING = ("kokoro",)
POLICY = "version: 1\nrules: [{id: cpu, prefer: [cpu]}]"
INT8_POLICY = """version: 1
candidates: {small: {provider: cpu, transform: int8, accuracy: {min_cosine: 0.98}}}
rules: [{id: cpu, prefer: [cpu, small]}]
"""


def environment_of(contender):
    if contender == "release":  # ahead of the working folder, which has today's code
        path = os.pathsep.join(map(str, [releases.installed(releases.COMMITS[-1]), environments.ROOT]))
        return {**os.environ, "PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
    wheels = {"openvino": ["openvino"], "ncnn": ["ncnn", "pnnx"]}
    return environments.packages(*wheels[contender]) if contender in wheels else None


def cold_seconds(model, scratch, contender):
    """A whole `tune` command, which also fills the contender's cache."""
    np.savez(inputs := scratch / "inputs.npz", **workload(model, "application")[0])
    where = ["--policy", scratch / "cpu.yaml", "--cache-dir", scratch / contender]
    tune, env = (
        [*COMMAND, "tune", testbed.fetch(model), "--inputs", inputs, *where],
        environment_of(contender),
    )
    started = time.perf_counter()
    subprocess.run(tune, env=env, check=True, capture_output=True)
    return time.perf_counter() - started


def tuned(scratch, contender, policy="cpu.yaml", inputs="application"):
    return {
        "kind": "policy",
        "policy": str(scratch / policy),
        "cache": str(scratch / contender),
        "inputs": inputs,
    }


def compare(model, scratch, ours, peers, timed_on="application"):
    """The choice's label, its milliseconds, and its time over that of each peer that runs the model."""
    specs = {"default": {"kind": "default"}, "ours": ours, **peers}
    times = {name: [] for name in specs}
    for _ in range(PROCESSES):  # two processes of the same code can differ by 8% for as long as they live
        with contextlib.ExitStack() as stack:
            contenders, reference = {}, scratch / f"{model} {timed_on}.npz"
            for name, spec in specs.items():
                contender = Contender(model, spec | {"feeds": timed_on}, reference, environment_of(name))
                stack.callback(contender.close)
                contenders |= {name: contender} if contender.label != "failed" else {}
            may_differ = timed_on != ours["inputs"] or model in AMPLIFIES_ROUNDING
            assert contenders["ours"].accurate or may_differ, f"{model} answers wrongly"
            for name, blocks in interleave(contenders, ROUNDS).items():
                times[name] += blocks
    row = {name: paired(times["ours"], each) for name, each in times.items() if each}
    return row | {"label": contenders["ours"].label, "ms": median(times["ours"]) * 1e3}


def measure(model, scratch):
    cold = {contender: cold_seconds(model, scratch, contender) for contender in ("ours", "release")}
    peers = {"openvino": {"kind": "openvino runtime"}}
    peers |= {"release": tuned(scratch, "release")} if model in GAINED_IN_THE_RELEASE else {}
    peers |= {"ncnn": {"kind": "ncnn"}} if model == "resnet18" else {}
    row = compare(model, scratch, tuned(scratch, "ours"), peers)
    progress(row := row | {"model": model, "seconds": cold["ours"], "cold": cold["ours"] / cold["release"]})
    return row


def least_cosine(scratch):
    model = testbed.fetch("minilm")
    small = create_session(model, scratch / "int8.yaml", cache_dir=scratch / "ours")
    pairs = (
        [each.run(None, feed)[0].ravel() for each in (onnxruntime.InferenceSession(model), small)]
        for feed in workload("minilm", "unseen sentences")
    )
    return min(one @ other / np.linalg.norm(one) / np.linalg.norm(other) for one, other in pairs)


def run(scratch):
    (scratch / "cpu.yaml").write_text(POLICY)
    (scratch / "int8.yaml").write_text(INT8_POLICY)
    rows = {model: measure(model, scratch) for model in testbed.SUITE}
    small = tuned(scratch, "ours", "int8.yaml", "sentences to choose on")
    int8 = compare("minilm", scratch, small, {}, "unseen sentences")["default"]
    floats = [row["default"] for model, row in rows.items() if model not in OUTSIDE_THE_MEAN]
    openvino, cold = ([row[key] for row in rows.values() if key in row] for key in ("openvino", "cold"))
    summary = [
        (f"Geometric mean of {len(floats)} float models / ORT's default", geometric_mean(floats), 0.8),
        ("Worst model / ORT's default", max(row["default"] for row in rows.values()), 1.02),
        *((f"`{model}` / ORT's default", rows[model]["default"], most) for model, most in TARGETS.items()),
        *((f"`{model}` / the last release", rows[model]["release"], 1) for model in GAINED_IN_THE_RELEASE),
        ("Geometric mean / OpenVINO's own runtime", geometric_mean(openvino), 1),
        ("Worst model / OpenVINO's own runtime", max(openvino), 1),
        ("`resnet18` / ncnn", rows["resnet18"]["ncnn"], 1),
        (f"`minilm` with `int8` / ORT's default (least cosine {least_cosine(scratch):.3f})", int8, 0.65),
        ("Cold decision / the last release's, geometric mean", geometric_mean(cold), 1.5),
        ("Cold decision / the last release's, worst model", max(cold), 1.5),
        ("Cold decision / the last release's, `minilm`, which no rewrite fits", rows["minilm"]["cold"], 1),
    ]
    cells = [
        [
            f"`{model}`",
            f"{row['ms']:.3g}",
            f"{row['default']:.2f}",
            f"{row['openvino']:.2f}" if "openvino" in row else "it fails",
            f"{row['seconds']:.0f} s",
            row["label"].removeprefix("cpu").removeprefix(", ") or "none",
        ]
        for model, row in rows.items()
    ]
    header = ["Model", "ms", "/ ORT's default", "/ OpenVINO", "Tuning", "Rewrites that won"]
    mean = f"The geometric mean of the {len(floats)} float models is **{geometric_mean(floats):.2f}**."
    return [Targets(summary), table(header, cells), mean]
