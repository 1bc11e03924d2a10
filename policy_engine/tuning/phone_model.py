"""Makes the model that an app ships: pinned, rewritten where that helps a phone, and checked."""

import os
from collections.abc import Callable, Mapping, Sequence
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from policy_engine.errors import ModelError
from policy_engine.model.inspection import inspect_model
from policy_engine.model.pin import load_pinned
from policy_engine.model.workload import Feed, feeds_for_trials, read_workload
from policy_engine.runtime.context import applies
from policy_engine.runtime.options import SessionSpec
from policy_engine.runtime.ort import import_ort, load_error, new_session, session_class
from policy_engine.tuning.accuracy import compare, right_answer
from policy_engine.tuning.pipeline import Pipeline
from policy_engine.tuning.transform_order import apply_in_order
from policy_engine.types.declarations import CPU, PHONE, Estimate, Target, Transform, Vocabulary
from policy_engine.types.plan import Accuracy, Candidate

_LARGEST = 2**31 - 2**20  # one protobuf holds 2 GiB
_RUNS = 5  # to tell which outputs are random, and which of their sizes hold still

Judge = Callable[
    [str], Sequence[tuple[Estimate, bool]]
]  # for a path: each estimate, and whether it is rejected


class _Cost(NamedTuple):
    rejected: list[int]  # 1 for each candidate that misses its rule's limits
    counts: list[int]  # of each estimate: the nodes, those left to the CPU, and the partitions


class Shipment(NamedTuple):
    data: bytes
    kept: list[str]  # rewrites, in the order in which they were applied
    dropped: dict[str, str]  # those that fit the model and were not kept, with the reason


def prepare(
    model: str,
    shapes: Mapping[str, Sequence[int]] | None,
    vocabulary: Vocabulary,
    judge: Judge,
) -> Shipment:
    """Return the model to ship. Raises ModelError unless it answers a seeded input as the original does."""
    info = inspect_model(model)
    if info.size > _LARGEST:
        raise ModelError(f"{model} is over 2 GiB, so it does not fit one file", "ship a smaller model")
    best = load_pinned(model, shapes).SerializeToString()
    (feed,) = feeds_for_trials(info, read_workload(info, None, shapes, None))
    rights = [right_answer(_answers(model, model, feed, _RUNS))]

    def fault(data: bytes) -> str | None:
        return compare(rights, _answers(data, "the new model", feed), Accuracy()).fault

    if found := fault(best):
        raise ModelError(f"the pinned model answers differently: {found}", "ship the original")
    offered = [
        one for one in vocabulary.transforms.values() if one.exact and applies(one, info, Target(PHONE, {}))
    ]
    if not offered or "float16" in info.dtypes:  # optimizing that here would build this CPU's casts in
        return Shipment(best, [], {})
    kept: list[Transform] = []
    dropped = {}
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            pipeline = Pipeline(best, SessionSpec(Candidate(CPU, CPU)), vocabulary.providers, folder)
            pipeline.begin()  # the phone's ORT gets this far too, so this is what a rewrite has to beat
        except Exception as error:
            return Shipment(best, [], {one.name: f"it failed: {error}" for one in offered})
        cost = _cost(pipeline.to_proto().SerializeToString(), folder, judge)
        for transform in offered:
            try:
                pipeline.begin()
                if transform.name not in apply_in_order([*kept, transform], pipeline.apply):
                    continue
                new_cost = _cost(data := pipeline.to_proto().SerializeToString(), folder, judge)
                reason = _no_gain(new_cost, cost) or fault(data)
            except Exception as error:  # a plugin's fault costs only its own rewrite
                reason = f"it failed: {error}"
            if reason:
                dropped[transform.name] = reason
            else:
                best, cost = data, new_cost
                kept.append(transform)
    return Shipment(best, [transform.name for transform in kept], dropped)


def _cost(data: bytes, folder: str, judge: Judge) -> _Cost:
    path = os.path.join(folder, f"{len(os.listdir(folder))}.onnx")
    with open(path, "wb") as file:
        file.write(data)
    verdicts = judge(path)
    counts = [n for (nodes, taken, partitions, _), _ in verdicts for n in (nodes, nodes - taken, partitions)]
    return _Cost([int(rejected) for _, rejected in verdicts], counts)


def _no_gain(new: _Cost, old: _Cost) -> str | None:
    """Return why a rewrite does not pay. Getting a candidate within its limits outweighs any count."""
    ours, theirs = (new.counts, old.counts) if new.rejected == old.rejected else (new.rejected, old.rejected)
    if any(now > before for now, before in zip(ours, theirs, strict=True)):
        return "it adds nodes, partitions or work for the CPU"
    return "it changes no estimate" if ours == theirs else None


def _answers(model: str | bytes, label: str, feed: Feed, runs: int = 1) -> list[dict[str, Any]]:
    """Without optimization, since the model as written is the authority."""
    session = _open(model, label)
    names = [output.name for output in session.get_outputs()]
    try:
        return [dict(zip(names, session.run(None, feed), strict=True)) for _ in range(runs)]
    except Exception as error:
        help = "check the sizes in --shape: the answers are compared on a seeded input of that shape"
        raise ModelError(f"{label} does not run: {error}", help) from None


def _open(model: str | bytes, label: str) -> Any:
    ort = import_ort()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        return new_session(session_class(), model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise load_error(label, str(error)) from None
