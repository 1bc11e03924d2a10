"""Makes the model that an app ships: pinned, converted and rewritten where that helps, and checked."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from policy_engine.errors import ModelError
from policy_engine.model.float32 import to_float32
from policy_engine.model.inspection import inspect_model
from policy_engine.model.pin import load_pinned
from policy_engine.model.variations import with_seeded_values
from policy_engine.model.workload import Feed, feeds_for_trials, read_workload
from policy_engine.runtime.context import applies
from policy_engine.runtime.options import SessionSpec
from policy_engine.runtime.ort import import_ort, load_error, new_session, session_class
from policy_engine.tuning.accuracy import RightAnswer, compare, non_finite_outputs, right_answer
from policy_engine.tuning.pipeline import Pipeline
from policy_engine.tuning.transform_order import apply_in_order
from policy_engine.types.declarations import CPU, PHONE, Estimate, Target, Transform, Vocabulary
from policy_engine.types.plan import Accuracy, Candidate

_LARGEST = 2**31 - 2**20  # one protobuf holds 2 GiB
_RUNS = 5  # to tell which outputs are random, and which of their sizes hold still
# Float16 keeps three digits, and a deep model loses one of them on the way.
_HALF_BOUND = Accuracy(atol=1e-2, rtol=4e-2)
_LEAST_HALF = float(np.finfo(np.float16).smallest_normal)
_SEE_OVERFLOW = frozenset({"IsInf", "IsNaN", "BitCast"})  # no sample is sure to reach such a value
_NEAR_TIES = 0.01  # the share of labels that rounding may change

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
    conversion: str | None = None  # what became of a float16 model


def prepare(
    model: str,
    shapes: Mapping[str, Sequence[int]] | None,
    vocabulary: Vocabulary,
    judge: Judge,
    inputs: Sequence[str] | None = None,
) -> Shipment:
    """Return the model to ship. It answers the real inputs, or else a seeded one, as the original does."""
    info = inspect_model(model)
    if info.size > _LARGEST:
        raise ModelError(f"{model} is over 2 GiB, so it does not fit one file", "ship a smaller model")
    best = load_pinned(model, shapes).SerializeToString()
    feeds = feeds_for_trials(info, read_workload(info, inputs, None if inputs else shapes, None))
    rights = [right_answer(_answers(model, model, [feed] * _RUNS), feed) for feed in feeds]
    if fault := _fault(best, rights):
        raise ModelError(f"the pinned model answers differently: {fault}", "ship the original")
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        verdicts = judge(_saved(best, folder))
    if not any(blocker.code == "float16" for estimate, _ in verdicts for blocker in estimate.blockers):
        if "float16" in info.dtypes:  # optimizing it here would build this CPU's casts in
            return Shipment(best, [], {}, "kept float16, which stops no candidate")
        return _rewritten(best, rights, vocabulary, judge)
    try:
        best, rights, conversion = _converted(best, [*rights, *_on_other_values(model, feeds[0])])
    except ModelError as error:
        return Shipment(best, [], {}, f"kept float16, since {error.message}")
    return _rewritten(best, rights[: len(feeds)], vocabulary, judge)._replace(conversion=conversion)


def _on_other_values(model: str, feed: Feed) -> Iterator[RightAnswer]:
    """Yield the model's answers to other values, where it takes them and float16 does not overflow."""
    for variation in with_seeded_values(feed):
        with contextlib.suppress(ModelError):
            runs = _answers(model, model, [variation.feed] * _RUNS)
            if not non_finite_outputs(runs):
                yield right_answer(runs, variation.feed)


def _converted(data: bytes, rights: Sequence[RightAnswer]) -> tuple[bytes, list[RightAnswer], str]:
    """Return the model in float32, its answers, to which rewrites are then held, and a report."""
    if seeing := _SEE_OVERFLOW.intersection(inspect_model(data).ops):
        raise ModelError(f"its {min(seeing)} may rely on float16's range")
    try:
        data = to_float32(data)
    except Exception as error:  # such as a model that no longer fits one file
        raise ModelError(f"the conversion to float32 failed: {error}") from None
    answers = _answers(data, "the model in float32", [right.feed for right in rights])
    pairs = list(zip(rights, answers, strict=True))
    excused = [
        {name: _without_rounding(value, right.outputs[name]) for name, value in outputs.items()}
        for right, outputs in pairs
    ]
    fault, error_size, _ = compare(rights, excused, _HALF_BOUND)
    if fault:
        raise ModelError(f"in float32 {fault}")
    report = f"converted float16 to float32, with answers within {max(error_size, _LEAST_HALF):.1g}"
    info = inspect_model(data)
    if ends := [tensor.name for tensor in (*info.inputs, *info.outputs) if tensor.dtype == "float16"]:
        report += f"; the app still sees float16 in {', '.join(ends)}"
    return data, [right._replace(outputs=outputs) for right, outputs in pairs], report


def _without_rounding(got: Any, wanted: Any) -> Any:
    """Return an output without the differences that no relative bound allows: underflow, and near ties."""
    if not (isinstance(got, np.ndarray) and (got.shape, got.dtype) == (wanted.shape, wanted.dtype)):
        return got
    if got.dtype.kind == "f":
        return np.where(np.isclose(got, wanted, rtol=0, atol=_LEAST_HALF), wanted, got)
    return wanted if np.count_nonzero(got != wanted) <= _NEAR_TIES * got.size else got


def _rewritten(best: bytes, rights: Sequence[RightAnswer], vocabulary: Vocabulary, judge: Judge) -> Shipment:
    info, phone = inspect_model(best), Target(PHONE, {})
    offered = [one for one in vocabulary.transforms.values() if one.exact and applies(one, info, phone)]
    if not offered:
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
                reason = _no_gain(new_cost, cost) or _fault(data, rights)
            except Exception as error:  # a plugin's fault costs only its own rewrite
                reason = f"it failed: {error}"
            if reason:
                dropped[transform.name] = reason
            else:
                best, cost = data, new_cost
                kept.append(transform)
    return Shipment(best, [transform.name for transform in kept], dropped)


def _fault(data: bytes, rights: Sequence[RightAnswer]) -> str | None:
    answers = _answers(data, "the new model", [right.feed for right in rights])
    return compare(rights, answers, Accuracy()).fault


def _saved(data: bytes, folder: str) -> str:
    path = os.path.join(folder, f"{len(os.listdir(folder))}.onnx")
    with open(path, "wb") as file:
        file.write(data)
    return path


def _cost(data: bytes, folder: str, judge: Judge) -> _Cost:
    verdicts = judge(_saved(data, folder))
    counts = [n for (nodes, taken, partitions, _), _ in verdicts for n in (nodes, nodes - taken, partitions)]
    return _Cost([int(rejected) for _, rejected in verdicts], counts)


def _no_gain(new: _Cost, old: _Cost) -> str | None:
    """Return why a rewrite does not pay. Getting a candidate within its limits outweighs any count."""
    ours, theirs = (new.counts, old.counts) if new.rejected == old.rejected else (new.rejected, old.rejected)
    if any(now > before for now, before in zip(ours, theirs, strict=True)):
        return "it adds nodes, partitions or work for the CPU"
    return "it changes no estimate" if ours == theirs else None


def _answers(model: str | bytes, label: str, feeds: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Without optimization, since the model as written is the authority."""
    session = _open(model, label)
    names = [output.name for output in session.get_outputs()]
    try:
        return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]
    except Exception as error:
        help = "check the sizes in --shape: the answers are compared on inputs of that shape"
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
