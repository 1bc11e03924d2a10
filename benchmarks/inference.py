"""The latency of the choice beside ORT's own defaults and the best configuration built by hand."""

import contextlib
import os
from statistics import geometric_mean, median

from benchmarks.interleave import Contender, interleave, paired
from benchmarks.report import Targets, progress, table
from tests.support import environments, testbed

CPUS = sorted(os.sched_getaffinity(0))
SETTINGS = {"whole machine": (1, None), "one usable CPU": (1, {CPUS[0]}), "two workers": (2, None)}
NO_SPIN = {"session.intra_op.allow_spinning": "0"}
PEERS = {"default": "ORT's default", "max_performance": "`MAX_PERFORMANCE`"}
ROUNDS, SCREENING_ROUNDS, FINALISTS, COLD_DECISIONS = 30, 5, 3, 10


def by_hand(threads, cores):
    """One change at a time from the plain configuration of each provider."""

    def cpu(config=(), **session):
        return {
            "kind": "hand",
            "session": {"intra_op_num_threads": threads, **session},
            "config": dict(config),
        }

    def openvino(count, **properties):
        return cpu(NO_SPIN) | {"openvino": {"INFERENCE_NUM_THREADS": str(count), **properties}}

    grid = {
        "cpu": cpu(),
        "cpu, extended optimization": cpu(graph_optimization_level="extended"),
        "cpu, no arena": cpu(enable_cpu_mem_arena=False),
        "cpu, no memory pattern": cpu(enable_mem_pattern=False),
        "openvino": openvino(threads, ENABLE_CPU_PINNING="false"),
    }
    if threads > 1:
        grid |= {
            "cpu, 1 thread": cpu(intra_op_num_threads=1),
            "cpu, no spinning": cpu(NO_SPIN),
            "cpu, dynamic blocks": cpu({"session.dynamic_block_base": "4"}),
            "openvino, 1 thread": openvino(1, ENABLE_CPU_PINNING="false"),
            "openvino, pinned": openvino(threads, ENABLE_CPU_PINNING="true"),
            "openvino, throughput hint": openvino(threads, PERFORMANCE_HINT="THROUGHPUT"),
        }
    elif cores > 1:
        grid["cpu, all cores, no spinning"] = cpu(NO_SPIN, intra_op_num_threads=cores)
    return grid


def compare(model, setting, scratch, caches):
    """Times relative to the best hand-built configuration, for the peers and for a decision in each cache."""
    (workers, cpus), env = SETTINGS[setting], environments.with_openvino()
    cores = len(cpus or CPUS)
    with contextlib.ExitStack() as stack:

        def start(spec):
            contender = Contender(model, spec, scratch / f"{model}.npz", env, workers, cpus)
            stack.callback(contender.close)
            return contender

        peers = {name: start({"kind": name}) for name in PEERS}
        choices = {
            cache: start({"kind": "policy", "cache": str(cache), "workers": workers}) for cache in caches
        }
        grid = {name: start(spec) for name, spec in by_hand(max(1, cores // workers), cores).items()}
        grid = {name: each for name, each in grid.items() if each.accurate} | {"default": peers["default"]}
        # The best is picked in one set of rounds and timed in another, so that luck does not flatter it.
        screened = interleave(grid, SCREENING_ROUNDS)
        finalists = sorted(grid, key=lambda name: paired(screened[name], screened["cpu"]))[:FINALISTS]
        semifinal = interleave({name: grid[name] for name in finalists}, 2 * SCREENING_ROUNDS)
        best = min(finalists, key=lambda name: paired(semifinal[name], semifinal[finalists[0]]))
        times = interleave(peers | choices | {best: grid[best]}, ROUNDS)
    progress({name: round(paired(each, screened["cpu"]), 2) for name, each in screened.items()})
    ours = times[caches[0]]
    row = {
        "model": model,
        "setting": setting,
        "label": choices[caches[0]].label,
        "ms": median(ours) * 1e3,
        "best": best,
        "to_best": [paired(times[cache], times[best]) for cache in caches],
        "to_peer": {name: paired(ours, times[name]) for name in PEERS},
        "inaccurate": [name for name in PEERS if not peers[name].accurate],
    }
    progress(row)
    return row


def run(scratch):
    rows = []
    for index, setting in enumerate(SETTINGS):
        for model in testbed.NAMES:
            repeats = COLD_DECISIONS if (index, model) == (0, "ocr_det") else 1
            rows.append(
                compare(model, setting, scratch, [scratch / f"{model}-{index}-{n}" for n in range(repeats)])
            )
    means = {
        setting: geometric_mean(row["to_best"][0] for row in rows if row["setting"] == setting)
        for setting in SETTINGS
    }
    repeated = next(row["to_best"] for row in rows if len(row["to_best"]) > 1)
    summary = [
        (f"Choice / best hand-built, geometric mean, {name}", mean, 1.05) for name, mean in means.items()
    ]
    summary += [
        ("Choice / ORT's default, worst model", max(row["to_peer"]["default"] for row in rows), 1.05),
        (
            "Of ten cold decisions on `ocr_det`, those over 10% from the best",
            sum(r > 1.1 for r in repeated),
            1,
        ),
    ]
    header = [
        "Setting",
        "Model",
        "Choice",
        "ms",
        *(f"/ {name}" for name in PEERS.values()),
        "/ best by hand",
        "That best",
    ]
    return [Targets(summary), table(header, map(_cells, rows))]


def _cells(row):
    peers = [
        f"{row['to_peer'][name]:.2f}{' (it answers wrongly)' * (name in row['inaccurate'])}" for name in PEERS
    ]
    return [
        row["setting"],
        f"`{row['model']}`",
        row["label"],
        f"{row['ms']:.3g}",
        *peers,
        f"{row['to_best'][0]:.2f}",
        row["best"],
    ]
