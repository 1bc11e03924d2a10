"""What a worker does for a profile."""

import json
import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from policy_engine.model.workload import Feed
from policy_engine.profiling.nodes import Node, nodes_of, split_runs
from policy_engine.runtime.options import SessionSpec
from policy_engine.runtime.session import open_session
from policy_engine.runtime.settings import THREADS
from policy_engine.tuning.worker_calls import Opening, load_providers
from policy_engine.types.plan import BASELINE

_LEAST_PASSES, _MOST_PASSES, _SECONDS = 3, 20, 1.0
_PEAK_SIZES, _PEAK_SECONDS = (256, 512, 1024), 0.2  # of square matrices, and for each size


def profile_nodes(
    opening: Opening, feeds: Sequence[Feed], weights: Sequence[float], folder: str
) -> list[Node]:
    """Open a session under ORT's profiler, and return its nodes."""
    providers = load_providers(opening.plugins)
    spec = opening.spec.adding(
        session={"enable_profiling": True, "profile_file_prefix": os.path.join(folder, "profile")}
    )
    unpacked = spec.adding(config={"session.disable_prepacking": "1"})
    shaped = _profiled_runs(open_session(opening.model, unpacked, providers), feeds, 1)
    timed = _profiled_runs(open_session(opening.model, spec, providers), feeds, 1 + _MOST_PASSES)
    return nodes_of(timed[len(feeds) :], shaped, weights)  # the first pass allocates


def peak(precision: str, threads: int) -> float:
    """Return the operations a second of the CPU provider's fastest large matrix product."""
    from onnx import helper, numpy_helper

    op, given, weights, made = {
        "float32": ("MatMul", "float32", "float32", "float32"),
        "int8": ("MatMulInteger", "uint8", "int8", "int32"),
    }[precision]
    ends = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)
        for name, dtype in (("x", given), ("y", made))
    ]
    spec = SessionSpec(BASELINE).adding(session={THREADS: threads})
    random, rates = np.random.default_rng(0), list[float]()
    for size in _PEAK_SIZES:
        x, w = (random.integers(64, size=(size, size)).astype(dtype) for dtype in (given, weights))
        nodes = [helper.make_node(op, ["x", "w"], ["y"])]
        graph = helper.make_graph(nodes, "peak", ends[:1], ends[1:], [numpy_helper.from_array(w, "w")])
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        session, end = open_session(model.SerializeToString(), spec, {}), time.perf_counter() + _PEAK_SECONDS
        while (started := time.perf_counter()) < end or not rates:
            session.run(None, {"x": x})
            rates.append(2 * size**3 / (time.perf_counter() - started))
    return float(max(rates))


def _profiled_runs(session: Any, feeds: Sequence[Feed], most_passes: int) -> list[list[Any]]:
    end = time.monotonic() + _SECONDS
    for done in range(most_passes):
        if done > _LEAST_PASSES and time.monotonic() > end:
            break
        for feed in feeds:
            session.run(None, feed)
    with open(session.end_profiling(), encoding="utf-8", errors="replace") as file:
        return split_runs(json.load(file, strict=False))
