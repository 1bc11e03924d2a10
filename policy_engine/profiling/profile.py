"""Takes a model's profile, before and after tuning, as plain data."""

import math
import tempfile
from typing import Any

from policy_engine.errors import ModelError, PolicyEngineError
from policy_engine.profiling import profile_calls
from policy_engine.profiling.advice import accuracy_of
from policy_engine.profiling.ideas import padding_share
from policy_engine.profiling.nodes import Node, summarize
from policy_engine.profiling.throughput import measure_throughput
from policy_engine.resolver.open import runnable_of
from policy_engine.resolver.request import Request
from policy_engine.resolver.resolver import Resolution
from policy_engine.runtime.context import Runnable
from policy_engine.runtime.options import accelerated
from policy_engine.runtime.settings import THREADS
from policy_engine.tuning.pool import Progress, WorkerPool
from policy_engine.tuning.worker import Worker, WorkerError

FORMAT = 1


def take_profile(request: Request, resolution: Resolution, progress: Progress) -> dict[str, Any]:
    """Return what `profile --json` prints, less the advice. `request` has the resolution's samples."""
    selection, notes = resolution.selection, []
    context = resolution.with_samples(request)
    plain, tuned = Runnable(context.model, context.baseline_spec()), runnable_of(selection)
    is_plain = tuned.model.source == plain.model.source and tuned.spec == context.baseline_spec(
        context.baseline
    )
    with (
        WorkerPool(context, math.inf, progress) as pool,
        tempfile.TemporaryDirectory(prefix="ort-policy-") as folder,
    ):
        try:
            progress("profiling the nodes")
            before = _nodes(pool, plain, folder)
        except WorkerError as error:
            raise ModelError(f"the model cannot be profiled: {error.reason}") from None
        try:
            after = before if is_plain else _nodes(pool, tuned, folder)
            peaks = _peaks(pool, {node.precision for node in (*before, *after) if node.operations})
            progress("measuring throughput")
            typical = max(zip(pool.timed.weights, pool.timed.indices, strict=True))[1]
            throughput = measure_throughput(pool, tuned, pool.feeds[typical])
        except WorkerError as error:
            raise PolicyEngineError(
                f"{tuned.spec.candidate.name} cannot be profiled: {error.reason}"
            ) from None
    if accelerated(tuned.spec.candidate):
        notes.append(
            "An accelerator's nodes may be whole partitions, and their times may leave out its own work."
        )
    return {
        "version": FORMAT,
        "model": context.model.name,
        **summarize(before, peaks),
        "tuned": None if is_plain else summarize(after, {} if accelerated(tuned.spec.candidate) else peaks),
        "peak_gflops": {precision: rate / 1e9 for precision, rate in peaks.items()},
        "padding": padding_share(context),
        "throughput": throughput,
        "accuracy": selection.winner and accuracy_of(selection.winner),
        "advice": None,
        "rejected": [],
        "notes": [*resolution.decision.notes, *notes],
        "decision": resolution.decision.to_dict(),
    }


def _nodes(pool: WorkerPool, way: Runnable, folder: str) -> list[Node]:
    feeds = [pool.feeds[index] for index in pool.timed.indices]
    with Worker() as worker:
        nodes: list[Node] = worker.call(
            pool.trial_deadline(),
            profile_calls.profile_nodes,
            pool.opening(*way),
            feeds,
            pool.timed.weights,
            folder,
        )
    return nodes


def _peaks(pool: WorkerPool, precisions: set[str]) -> dict[str, float]:
    pool.progress("measuring this machine's peak")
    threads = int(pool.context.baseline_spec().candidate.session[THREADS])
    with Worker() as worker:
        return {
            precision: worker.call(pool.trial_deadline(), profile_calls.peak, precision, threads)
            for precision in sorted(precisions)
        }
