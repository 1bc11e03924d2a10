"""What the engine gains with the CPU provider alone, and what rewrites add to a cold decision."""

import contextlib
import os
import subprocess
import time
from statistics import geometric_mean, median

import numpy as np
import onnxruntime

from benchmarks.interleave import Contender, interleave, paired
from benchmarks.report import progress, table, targets
from benchmarks.workloads import workload
from policy_engine import create_session
from tests.support import environments, testbed
from tests.support.commands import COMMAND

PROCESSES, ROUNDS, COLD_ROUNDS = 7, 10, 3
OCR_TARGETS = {"ocr_det": 0.78, "ocr_rec": 0.62, "ocr_cls": 0.62}
POLICY = "version: 1\nrules: [{id: cpu, prefer: [cpu], measure: {rewrite: %s}}]"
INT8_POLICY = """version: 1
candidates: {small: {provider: cpu, transform: int8, accuracy: {min_cosine: 0.98}}}
rules: [{id: cpu, prefer: [cpu, small]}]
"""


def compare(model, scratch, policy, timed_on="application", chosen_on="application"):
    """The choice's label, its milliseconds, and its time over that of each peer."""
    ours = {"kind": "policy", "policy": str(policy), "cache": str(scratch / "cache"), "inputs": chosen_on}
    specs = {"default": {"kind": "default"}, "ours": ours}
    specs |= {"openvino": {"kind": "openvino runtime"}} if model in OCR_TARGETS else {}
    times = {name: [] for name in specs}
    for _ in range(PROCESSES):  # two processes of the same code can differ by 8% for as long as they live
        with contextlib.ExitStack() as stack:
            contenders = {}
            for name, spec in specs.items():
                env = environments.packages("openvino") if name == "openvino" else None
                reference = scratch / f"{model} {timed_on}.npz"
                contenders[name] = Contender(model, spec | {"feeds": timed_on}, reference, env)
                stack.callback(contenders[name].close)
            assert contenders["ours"].accurate or timed_on != chosen_on, f"{model} answers wrongly"
            for name, blocks in interleave(contenders, ROUNDS).items():
                times[name] += blocks
    row = {name: paired(times["ours"], each) for name, each in times.items()}
    progress(
        row := row | {"model": model, "label": contenders["ours"].label, "ms": median(times["ours"]) * 1e3}
    )
    return row


def least_cosine(scratch, policy):
    model = testbed.fetch("minilm")
    sessions = onnxruntime.InferenceSession(model), create_session(model, policy, cache_dir=scratch / "cache")
    pairs = (
        [each.run(None, feed)[0].ravel() for each in sessions]
        for feed in workload("minilm", "unseen sentences")
    )
    return min(one @ other / np.linalg.norm(one) / np.linalg.norm(other) for one, other in pairs)


def cold_ratio(model, scratch):
    np.savez(inputs := scratch / "inputs.npz", **testbed.feeds(model))
    seconds = {"true": [], "false": []}
    for _ in range(COLD_ROUNDS):
        for rewrite, taken in seconds.items():
            where = ["--policy", scratch / f"{rewrite}.yaml", "--cache-dir", scratch / os.urandom(8).hex()]
            started = time.perf_counter()
            tune = [*COMMAND, "tune", testbed.fetch(model), "--inputs", inputs, *where]
            subprocess.run(tune, check=True, capture_output=True)
            taken.append(time.perf_counter() - started)
    progress(seconds)
    return paired(*seconds.values())


def run(scratch):
    for rewrite in ("true", "false"):
        (scratch / f"{rewrite}.yaml").write_text(POLICY % rewrite)
    (lossy := scratch / "int8.yaml").write_text(INT8_POLICY)
    rows = {model: compare(model, scratch, scratch / "true.yaml") for model in sorted(testbed.ALL)}
    int8 = compare("minilm", scratch, lossy, "unseen sentences", "sentences to choose on")
    floats = [row["default"] for model, row in rows.items() if model != "minilm_int8"]
    summary = [
        ("Geometric mean of the eight float models / ORT's default", geometric_mean(floats), 0.8),
        *(
            (f"`{model}` / ORT's default", rows[model]["default"], most)
            for model, most in OCR_TARGETS.items()
        ),
        *((f"`{model}` / OpenVINO's own runtime", rows[model]["openvino"], 1) for model in OCR_TARGETS),
        ("Worst model / ORT's default", max(row["default"] for row in rows.values()), 1.03),
        (
            f"`minilm` with `int8` / ORT's default (least cosine {least_cosine(scratch, lossy):.3f})",
            int8["default"],
            0.65,
        ),
        (
            "Cold decision / with `rewrite: false`, `minilm`, which no rewrite fits",
            cold_ratio("minilm", scratch),
            1.15,
        ),
        ("Cold decision / with `rewrite: false`, `ocr_rec`", cold_ratio("ocr_rec", scratch), 2),
    ]
    cells = [
        [f"`{model}`", f"{row['default']:.2f}", f"{row['ms']:.3g}", row["label"]]
        for model, row in rows.items()
    ]
    return [targets(summary), table(["Model", "/ ORT's default", "ms", "Choice"], cells)]
