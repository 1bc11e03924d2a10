"""Compares outputs with a reference, element by element. Pure."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policy_engine.tuning.tolerance import allowed_errors
from policy_engine.types.plan import Accuracy

Outputs = Mapping[str, Any]
_STEP_BELOW_HALF = 2.0**-25  # between two float32 values
_ROUNDING_NEAR_ONE = 5e-7


class RightAnswer(NamedTuple):
    """The outputs that one feed should give."""

    outputs: Outputs
    # Outputs that differ from run to run, each with the sizes that held still (None for one that moved).
    random: Mapping[str, tuple[int | None, ...]]
    feed: Mapping[str, Any] = {}

    def expecting(self, expected: Outputs) -> "RightAnswer":
        """Return it with the caller's own outputs in it, which are never taken as random."""
        random = {name: sizes for name, sizes in self.random.items() if name not in expected}
        return self._replace(outputs={**self.outputs, **expected}, random=random)

    def in_form_only(self) -> "RightAnswer":
        """Return it as one that any finite outputs of the same shapes and types match."""
        shapes = {name: getattr(value, "shape", ()) for name, value in self.outputs.items()}
        return self._replace(random=shapes | dict(self.random))


class Comparison(NamedTuple):
    """How answers compare with their references."""

    fault: str | None
    max_error: float
    excess: float = math.inf  # the error as a multiple of what is allowed, where that is a matter of degree

    @property
    def is_malformed(self) -> bool:
        """Whether the fault is in a shape, a type or a value that is not finite."""
        return self.excess == math.inf


def right_answer(runs: Sequence[Outputs], feed: Mapping[str, Any] | None = None) -> RightAnswer:
    """Return what a session's repeated runs on one feed show to be right."""
    first = runs[0]
    random = {}
    for name in first:
        if any(differs(first[name], run[name]) for run in runs[1:]):
            shapes = [getattr(run[name], "shape", ()) for run in runs]
            random[name] = tuple(
                axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=False)
            )
    return RightAnswer(first, random, feed or {})


def differs(one: Any, other: Any) -> bool:
    """Return whether two outputs differ by more than the rounding of parallel sums."""
    return _compare_value(one, other, Accuracy()).fault is not None


def compare(rights: Sequence[RightAnswer], answers: Sequence[Outputs], bound: Accuracy) -> Comparison:
    """Hold the answers to every feed to the bound, and return the first fault.

    Under a budget the distance between floats is not judged here.
    """
    if not bound.check:
        return _worst([])
    pairs = list(zip(rights, answers, strict=True))
    results = [
        _compare_outputs(right, outputs, bound, f" on feed {number}" if len(pairs) > 1 else "")
        for number, (right, outputs) in enumerate(pairs, 1)
    ]
    return _worst(results)


def excess_by_output(rights: Sequence[RightAnswer], answers: Sequence[Outputs]) -> dict[str, float]:
    """Return each output's worst error, as a multiple of what the default bound allows."""

    def excess(name: str) -> float:
        alone = [right._replace(outputs={name: right.outputs[name]}) for right in rights]
        return compare(alone, answers, Accuracy()).excess

    return {name: excess(name) for name in rights[0].outputs}


def non_finite_outputs(answers: Sequence[Outputs]) -> list[str]:
    return sorted({name for outputs in answers for name, value in outputs.items() if not _all_finite(value)})


def _compare_outputs(right: RightAnswer, outputs: Outputs, bound: Accuracy, feed: str) -> Comparison:
    results = []
    for name, wanted in right.outputs.items():
        if name in right.random or (bound.outputs and name not in bound.outputs):
            sizes = right.random.get(name, getattr(wanted, "shape", ()))
            result = _exactly(_compare_form(wanted, outputs[name], sizes))
        else:
            result = _compare_value(wanted, outputs[name], bound)
        results.append(result._replace(fault=result.fault and f"output {name!r}{feed} {result.fault}"))
    return _worst(results)


def _exactly(fault: str | None) -> Comparison:
    return Comparison(fault, 0.0, math.inf if fault else 0.0)


def _worst(results: Sequence[Comparison]) -> Comparison:
    return Comparison(
        next((result.fault for result in results if result.fault), None),
        max((result.max_error for result in results), default=0.0),
        max((result.excess for result in results), default=0.0),
    )


def leaves(value: Any) -> Iterator[Any]:
    """Yield the arrays in a tensor, a sequence or a map."""
    if isinstance(value, Mapping):
        keys = sorted(value)
        yield from (np.asarray(keys), np.asarray([value[key] for key in keys]))
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        array = np.asarray(value)
        yield array.astype(object) if array.dtype.kind == "U" else array


def _compare_value(wanted: Any, got: Any, bound: Accuracy) -> Comparison:
    left, right = list(leaves(wanted)), list(leaves(got))
    if len(left) != len(right):
        return Comparison("has another number of items", 0.0)
    return _worst([_compare_array(one, other, bound) for one, other in zip(left, right, strict=True)])


def _compare_array(wanted: Any, got: Any, bound: Accuracy) -> Comparison:
    if fault := _shape_or_type_fault(wanted, got, wanted.shape):
        return Comparison(fault, 0.0)
    if wanted.dtype.kind != "f":
        may_differ = bound.min_agreement is not None or bound.metrics
        wrong = 0 if may_differ else int(np.count_nonzero(wanted != got))
        return Comparison(f"differs in {wrong} of {wanted.size} values" if wrong else None, 0.0, 2.0 * wrong)
    finite = np.isfinite(wanted)
    if not (
        np.array_equal(finite, np.isfinite(got))
        and np.array_equal(wanted[~finite], got[~finite], equal_nan=True)
    ):
        return Comparison("has NaN or infinity in other places than the reference", 0.0)
    wanted, got = (np.where(finite, side, 0).astype(np.float64) for side in (wanted, got))
    errors = np.abs(wanted - got)
    error = float(errors.max(initial=0))
    if not error or bound.is_budget or is_rounding(wanted, error, bound):
        return Comparison(None, error, 0.0)
    allowed = allowed_errors(wanted, bound)
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.where(errors > 0, errors / allowed, 0)
    worst = np.unravel_index(excess.argmax(), excess.shape)
    place = f" at {list(map(int, worst))}" if wanted.size > 1 else ""
    fault = f"differs by {errors[worst]:.2g}{place}, where {allowed[worst]:.2g} is allowed"
    return Comparison(
        fault if excess[worst] > 1 else None, error, min(float(excess[worst]), sys.float_info.max)
    )


def is_rounding(wanted: Any, error: float, bound: Accuracy, is_roughly_alike: bool = False) -> bool:
    """Return whether tiny values are what float32 leaves of a difference near 1, as in a sigmoid far below 0.

    Those are multiples of its step. Later arithmetic hides that, so under a cosine a rough likeness does too.
    """
    is_slight = error <= min(_ROUNDING_NEAR_ONE, bound.atol) and wanted.any()
    return bool(is_slight and (is_roughly_alike or not np.fmod(wanted, _STEP_BELOW_HALF).any()))


def _compare_form(wanted: Any, got: Any, sizes: Sequence[int | None]) -> str | None:
    if isinstance(wanted, np.ndarray) and (fault := _shape_or_type_fault(wanted, np.asarray(got), sizes)):
        return fault
    return "has NaN or infinity" if _all_finite(wanted) and not _all_finite(got) else None


def _all_finite(value: Any) -> bool:
    return all(np.isfinite(array).all() for array in leaves(value) if array.dtype.kind == "f")


def _shape_or_type_fault(wanted: Any, got: Any, sizes: Sequence[int | None]) -> str | None:
    if got.dtype != wanted.dtype:
        return f"is {got.dtype}, not {wanted.dtype}"
    if got.ndim != len(sizes) or any(
        want not in (None, size) for want, size in zip(sizes, got.shape, strict=True)
    ):
        return f"has shape {list(got.shape)}, not {list(wanted.shape)}"
    return None
