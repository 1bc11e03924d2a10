"""Compares outputs with a reference. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policy_engine.policy.plan import Accuracy

Outputs = Mapping[str, Any]


class Reference(NamedTuple):
    """The right answers to one feed."""

    outputs: Outputs
    # Outputs that differ from run to run, each with the sizes that held still (None for one that moved).
    random: Mapping[str, tuple[int | None, ...]]


class Agreement(NamedTuple):
    fault: str | None
    max_error: float


def build_reference(runs: Sequence[Outputs], expected: Outputs | None) -> Reference:
    """From the baseline's repeated runs on one feed. What the caller expects is never taken as random."""
    first, expected = runs[0], expected or {}
    random = {}
    for name in first.keys() - expected.keys():
        if any(differs(first[name], run[name]) for run in runs[1:]):
            shapes = [getattr(run[name], "shape", ()) for run in runs]
            random[name] = tuple(
                axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=False)
            )
    return Reference({**first, **expected}, random)


def differs(one: Any, other: Any) -> bool:
    """Beyond the rounding noise of parallel sums."""
    return _compare_value(one, other, Accuracy()).fault is not None


def compare(references: Sequence[Reference], answers: Sequence[Outputs], bound: Accuracy) -> Agreement:
    worst = 0.0
    if not bound.check:
        return Agreement(None, worst)
    for index, (reference, outputs) in enumerate(zip(references, answers, strict=True)):
        for name, wanted in reference.outputs.items():
            if name in reference.random:
                fault, error = _compare_form(wanted, outputs[name], reference.random[name]), 0.0
            else:
                fault, error = _compare_value(wanted, outputs[name], bound)
            worst = max(worst, error)
            if fault:
                feed = f" on feed {index + 1}" if len(references) > 1 else ""
                return Agreement(f"output {name!r}{feed} {fault}", worst)
    return Agreement(None, worst)


def _leaves(value: Any) -> Iterator[Any]:
    """The arrays in a tensor, a sequence or a map."""
    if isinstance(value, Mapping):
        keys = sorted(value)
        yield from (np.asarray(keys), np.asarray([value[key] for key in keys]))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        array = np.asarray(value)
        yield array.astype(object) if array.dtype.kind == "U" else array


def _compare_value(wanted: Any, got: Any, bound: Accuracy) -> Agreement:
    left, right = list(_leaves(wanted)), list(_leaves(got))
    if len(left) != len(right):
        return Agreement("has another number of items", 0.0)
    results = [_compare_array(one, other, bound) for one, other in zip(left, right, strict=True)]
    return Agreement(
        next((each.fault for each in results if each.fault), None),
        max((each.max_error for each in results), default=0.0),
    )


def _compare_array(wanted: Any, got: Any, bound: Accuracy) -> Agreement:
    if fault := _shape_or_type_fault(wanted, got, wanted.shape):
        return Agreement(fault, 0.0)
    if wanted.dtype.kind != "f":
        wrong = int(np.count_nonzero(wanted != got))
        return Agreement(f"differs in {wrong} of {wanted.size} values" if wrong else None, 0.0)
    finite = np.isfinite(wanted)
    if not (
        np.array_equal(finite, np.isfinite(got))
        and np.array_equal(wanted[~finite], got[~finite], equal_nan=True)
    ):
        return Agreement("has NaN or infinity in other places than the reference", 0.0)
    wanted, got = wanted[finite].astype(np.float64), got[finite].astype(np.float64)
    error = float(np.abs(wanted - got).max(initial=0))
    peak = float(np.abs(wanted).max(initial=0))
    if bound.min_cosine is not None and peak > 0:
        length = np.linalg.norm(got)
        cosine = float(wanted @ got / (np.linalg.norm(wanted) * length)) if length else 0.0
        low = error > 0 and cosine < bound.min_cosine
        return Agreement(f"has cosine {cosine:.6g}, under {bound.min_cosine:g}" if low else None, error)
    # atol is capped so that an output of tiny values cannot be answered with zeros.
    allowed = min(bound.atol, peak / 10) + bound.rtol * peak if peak else bound.atol
    return Agreement(
        f"differs by {error:.2g}, where {allowed:.2g} is allowed" if error > allowed else None, error
    )


def _compare_form(wanted: Any, got: Any, sizes: Sequence[int | None]) -> str | None:
    if isinstance(wanted, np.ndarray) and (fault := _shape_or_type_fault(wanted, np.asarray(got), sizes)):
        return fault
    return "has NaN or infinity" if _all_finite(wanted) and not _all_finite(got) else None


def _all_finite(value: Any) -> bool:
    return all(np.isfinite(array).all() for array in _leaves(value) if array.dtype.kind == "f")


def _shape_or_type_fault(wanted: Any, got: Any, sizes: Sequence[int | None]) -> str | None:
    if got.dtype != wanted.dtype:
        return f"is {got.dtype}, not {wanted.dtype}"
    if got.ndim != len(sizes) or any(
        want not in (None, size) for want, size in zip(sizes, got.shape, strict=True)
    ):
        return f"has shape {list(got.shape)}, not {list(wanted.shape)}"
    return None
