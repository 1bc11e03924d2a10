"""Makes the model that an app ships: pinned, rewritten where that helps a phone, and checked."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from policy_engine.errors import ModelError
from policy_engine.model.hard_activations import HARD_ACTIVATIONS, lower_hard_activations
from policy_engine.model.inspection import all_nodes, inspect_model
from policy_engine.model.pin import load_pinned
from policy_engine.model.workload import Feed, feeds_for_trials, read_workload
from policy_engine.runtime.ort import import_ort, load_error, new_session, session_class
from policy_engine.tuning.accuracy import compare, right_answer
from policy_engine.types.declarations import Estimate, Transform
from policy_engine.types.plan import Accuracy

_LARGEST = 2**31 - 2**20  # one protobuf holds 2 GiB
_RUNS = 5  # to tell which outputs are random, and which of their sizes hold still
# No plugin declares it, since it adds nodes and would only cost a desktop a trial.
_LOWERING = Transform(
    name="hard-sigmoid-as-clip",
    exact=True,
    applies=lambda info: any(op in info.ops for op in HARD_ACTIVATIONS),
    apply=lower_hard_activations,
)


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
    transforms: Mapping[str, Transform],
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
    offered = {_LOWERING.name: _LOWERING, **transforms}  # it is first, so that the others fold what it adds
    rewrites = {name: rewrite for name, rewrite in offered.items() if rewrite.exact and rewrite.applies(info)}
    if not rewrites or "float16" in info.dtypes:  # optimizing that here would build this CPU's casts in
        return Shipment(best, [], {})
    kept, dropped = [], {}
    with TemporaryDirectory() as folder:
        current = _simplified(best, folder)  # as the phone's ORT would, so this is what a rewrite has to beat
        cost = _cost(current.SerializeToString(), folder, judge)
        for name, transform in rewrites.items():
            try:
                if (rewritten := transform.apply(copy.deepcopy(current))) is None:
                    continue
                new_cost = _cost(data := rewritten.SerializeToString(), folder, judge)
                reason = _no_gain(new_cost, cost) or fault(data)
            except Exception as error:  # a plugin's fault costs only its own rewrite
                reason = f"it failed: {error}"
            if reason:
                dropped[name] = reason
            else:
                best, cost, current = data, new_cost, rewritten
                kept.append(name)
    return Shipment(best, kept, dropped)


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


def _simplified(data: bytes, folder: str) -> Any:
    """Return the model after ORT's basic optimization, which is portable and which transforms expect."""
    import onnx

    path = os.path.join(folder, "basic.onnx")
    _open(data, "the new model", "ORT_ENABLE_BASIC", path)
    model = onnx.load(path)
    # ORT declares the newest version of every domain that it knows, which an older ORT refuses.
    used = {"", *(node.domain for node in all_nodes(model))}
    opsets = [opset for opset in model.opset_import if opset.domain in used]
    del model.opset_import[:]
    model.opset_import.extend(sorted(opsets, key=lambda opset: opset.domain))
    # ORT writes these in an order that changes from run to run, and an app knows its model by a checksum.
    _sort(model.graph.initializer, model.graph.value_info, *(node.attribute for node in all_nodes(model)))
    return model


def _sort(*fields: Any) -> None:
    for field in fields:
        field.sort(key=lambda entry: entry.name)


def _answers(model: str | bytes, label: str, feed: Feed, runs: int = 1) -> list[dict[str, Any]]:
    """Without optimization, since the model as written is the authority."""
    session = _open(model, label, "ORT_DISABLE_ALL")
    names = [output.name for output in session.get_outputs()]
    try:
        return [dict(zip(names, session.run(None, feed), strict=True)) for _ in range(runs)]
    except Exception as error:
        help = "check the sizes in --shape: the answers are compared on a seeded input of that shape"
        raise ModelError(f"{label} does not run: {error}", help) from None


def _open(model: str | bytes, label: str, level: str, save_as: str = "") -> Any:
    ort = import_ort()
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = save_as, 4
    try:
        return new_session(session_class(), model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise load_error(label, str(error)) from None
