"""What a start costs: from the cache beside plain ORT, and cold beside Olive's tuning pass."""

import json
import os
import subprocess
import sys
import time
from statistics import geometric_mean, median

import numpy as np

from benchmarks.interleave import paired
from benchmarks.report import Targets, progress, table
from tests.support import environments, testbed

REPEATS = 11
BUILT_IN_OPENVINO = "onnxruntime-openvino"
# Without the engine, for the memory of plain ORT with the same provider.
PLAIN_OPENVINO = """
import json, sys, numpy as np
from benchmarks.sessions import open_contender
session = open_contender(sys.argv[1], {"kind": "hand", "openvino": {}})
session.run(None, dict(np.load(sys.argv[2])))
print(next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmRSS")))
"""


def launch(env, *arguments):
    """The seconds until the process prints its first line, and that line."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        line = process.stdout.readline()
        return time.perf_counter() - started, json.loads(line)


def tune(env, model, inputs, cache, *more):
    script = os.path.join(os.path.dirname(sys.executable), "ort-policy")
    started = time.perf_counter()
    command = [script, "tune", model, "--inputs", inputs, "--cache-dir", cache, "--json", *more]
    decision = json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)
    return time.perf_counter() - started, decision


def starts(env, modes, *arguments):
    runs = {mode: [] for mode in modes}
    for _ in range(REPEATS):
        for mode in modes:
            seconds, figures = launch(env, "-m", "benchmarks.starter", mode, *arguments)
            assert figures.get("source", "cache") == "cache"
            runs[mode].append(figures | {"whole": seconds})
    return {mode: {key: [run[key] for run in each] for key in each[0]} for mode, each in runs.items()}


def saved_inputs(name, scratch):
    np.savez(scratch / f"{name}-inputs.npz", **testbed.feeds(name))
    return testbed.fetch(name), scratch / f"{name}-inputs.npz"


def measure_model(name, env, scratch, cache):
    model, inputs = saved_inputs(name, scratch)
    _, decision = tune(env, model, inputs, cache)
    runs = starts(env, ("warm", "original", "plain"), model, inputs, cache)
    warm, plain = runs["warm"], runs["plain"]
    same_provider = median(plain["memory"])
    if decision["provider"] == "openvino":
        same_provider = launch(env, "-c", PLAIN_OPENVINO, model, inputs)[1]
    # For a rewritten winner, `session_options` may be another provider's, which was best on the original.
    original = plain if decision["provider"] == "cpu" else runs["original"]
    row = {
        "model": name,
        "provider": decision["provider"],
        "create": paired(warm["create"], original["create"]),
        "whole": paired(warm["whole"], plain["whole"]),
        "decide": paired(warm["decide"], warm["import_ort"]),
        "memory": (median(warm["memory"]) - same_provider) / 1e6,
    }
    progress(row)
    return row


def with_many_rules(env, scratch, cache):
    rule = (
        "- {{id: r{0}, match: {{label.site: s{0}, cpu.usable: {{gte: 1}}, os.name: linux}}, prefer: [cpu]}}\n"
    )
    policy = scratch / "large.yaml"
    policy.write_text(
        "version: 1\nrules:\n" + "".join(map(rule.format, range(999))) + "- {id: z, prefer: [cpu, auto]}\n"
    )
    model, inputs = saved_inputs("vad", scratch)
    tune(env, model, inputs, cache, "--policy", policy)
    warm = starts(env, ("warm",), model, inputs, cache, policy)["warm"]
    return paired(warm["decide"], warm["import_ort"])


def beside_olive(scratch):
    """OLIVE_PYTHON names an interpreter that has olive-ai and onnxruntime."""
    model, inputs = saved_inputs("ocr_det", scratch)
    shapes = {"input_names": ["x"], "input_shapes": [[1, 3, 320, 320]], "input_types": ["float32"]}
    workflow = {
        "input_model": {"type": "ONNXModel", "model_path": str(model)},
        "data_configs": [{"name": "data", "type": "DummyDataContainer", "load_dataset_config": shapes}],
        "passes": {"tune": {"type": "OrtSessionParamsTuning", "data_config": "data"}},
    }
    ours, theirs = [], []
    for attempt in range(3):
        folder = scratch / f"olive-{attempt}"
        folder.mkdir()
        (folder / "workflow.json").write_text(json.dumps(workflow))
        command = [os.environ["OLIVE_PYTHON"], "-m", "olive", "run", "--config", "workflow.json"]
        started = time.perf_counter()
        subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"OLIVE_DISABLE_TELEMETRY": "1"},
            capture_output=True,
            check=True,
        )
        theirs.append(time.perf_counter() - started)
        ours.append(tune(environments.with_openvino(), model, inputs, folder / "cache")[0])
    progress({"olive": theirs, "ours": ours})
    return f"({median(ours):.1f} s and {median(theirs):.1f} s)", paired(ours, theirs)


def run(scratch):
    env, cache = dict(os.environ), scratch / "starts"
    rows = [measure_model(name, env, scratch, cache) for name in sorted((*testbed.NAMES, "ocr_rec"))]
    summary = [
        (
            "Warm creation / the same provider on the original, geometric mean without `vad`",
            geometric_mean(row["create"] for row in rows if row["model"] != "vad"),
            1 / 3,
        ),
        (
            "Whole process to first result, warm / plain ORT, worst model",
            max(row["whole"] for row in rows),
            1.1,
        ),
        (
            "Import and a warm decision / `import onnxruntime`, worst model",
            max(row["decide"] for row in rows),
            1.2,
        ),
        ("The same with 1,000 rules", with_many_rules(env, scratch, cache), 1.2),
    ]
    if environments.with_openvino() != env:
        row = measure_model("ocr_det", environments.with_openvino(), scratch, cache)
        rows.append(row | {"provider": BUILT_IN_OPENVINO})
    summary.append(
        ("Resident memory over plain ORT, worst model, MB", max(row["memory"] for row in rows), 15)
    )
    if "OLIVE_PYTHON" in os.environ:
        seconds, ratio = beside_olive(scratch)
        summary.append((f"Cold `tune` / Olive's whole run, `ocr_det` {seconds}", ratio, 0.5))
    header = ["Model", "Opening the session", "Whole process, to the first answer", "Extra memory, MB"]
    cells = [
        [f"`{row['model']}`", f"{row['create']:.2f}", f"{row['whole']:.2f}", f"{row['memory']:+.0f}"]
        for row in rows
        if row["provider"] != BUILT_IN_OPENVINO
    ]
    return [Targets(summary), table(header, cells)]
